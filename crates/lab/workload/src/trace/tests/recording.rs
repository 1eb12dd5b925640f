use super::*;
use crate::Conversation;
use warmlane_trace::Request;

const HEADER: &str =
    r#"{"format":"warmlane-trace","version":1,"block_bytes":100,"started_unix_ms":5000}"#;

/// A request of one second, with five bytes to a token.
fn request(second: u64, prompt: (u32, &[u64]), answer: (u32, &[u64])) -> Request {
    Request {
        served: None,
        arrival_us: second * 1_000_000,
        duration_us: 1_000_000,
        stream: true,
        usage: false,
        outcome: "completed".to_owned(),
        status: None,
        prompt_tokens: prompt.0 / 5,
        output_tokens: answer.0 / 5,
        prompt_bytes: prompt.0,
        answer_bytes: answer.0,
        prompt_blocks: prompt.1.to_vec(),
        answer_blocks: answer.1.to_vec(),
    }
}

fn recording(requests: &[Request]) -> String {
    let line = |request| serde_json::to_string(request).unwrap() + "\n";
    format!("{HEADER}\n{}", requests.iter().map(line).collect::<String>())
}

/// Two turns, a retry of the second, and a stranger with the same first block.
pub(super) fn chat() -> String {
    recording(&[
        request(10, (250, &[1, 2]), (280, &[3, 4, 5])),
        request(14, (640, &[1, 2, 3, 4, 5, 6]), (20, &[])),
        request(20, (640, &[1, 2, 3, 4, 5, 6]), (20, &[])),
        request(30, (200, &[1, 9]), (0, &[])),
    ])
}

#[test]
fn a_turn_waits_for_the_answer_that_it_contains() {
    let workload = read(chat());
    let shape = |chat: &Conversation| (chat.start.as_secs(), chat.turns.len());
    let shapes: Vec<_> = workload.conversations().iter().map(shape).collect();
    assert_eq!(shapes, [(0, 2), (10, 1), (20, 1)]);
    let [first, second, retry, stranger] = turns(&workload)[..] else { panic!("{workload:?}") };
    assert_eq!([first, second, retry, stranger].map(Turn::prompt_tokens), [50, 128, 128, 40]);
    assert_eq!([first, second, stranger].map(|turn| turn.answer.tokens), [56, 4, 1]);
    assert_eq!(second.think_time, Duration::from_secs(3));
    assert_eq!(shared_tokens(first, second), 100);
    assert_eq!(shared_tokens(second, retry), 120);
    assert_eq!(shared_tokens(first, stranger), 20);
    assert!(first.is_streaming && !first.asks_for_usage);
}

#[test]
fn shared_text_keeps_the_length_that_it_was_first_given() {
    let first = Request { prompt_tokens: 100, ..request(0, (200, &[1, 2]), (0, &[])) };
    let later =
        |prompt_tokens| Request { prompt_tokens, ..request(1, (300, &[1, 2, 3]), (0, &[])) };
    for (reported, replayed) in [(110, [100, 10]), (60, [100, 20])] {
        assert_eq!(
            lengths(turns(&read(recording(&[first.clone(), later(reported)])))[1]),
            replayed
        );
    }
}

#[test]
fn all_is_replayed_but_what_was_invalid() {
    let ended = |second, (outcome, status, answer_bytes): (&str, _, _)| Request {
        outcome: outcome.into(),
        status,
        ..request(second, (9, &[]), (answer_bytes, &[]))
    };
    let endings = [
        ("completed", Some(200), 50),
        ("completed", None, 100),
        ("completed", Some(200), 900),
        ("cancelled", Some(200), 15),
        ("cancelled", None, 0),
        ("shutdown", None, 0),
        ("rejected", Some(429), 0),
        ("engine_error", Some(500), 0),
        ("engine_error", None, 0),
        ("rejected", Some(413), 0),
        ("engine_error", Some(400), 0),
    ];
    let requests: Vec<_> = (0..).zip(endings).map(|(second, it)| ended(second, it)).collect();
    let workload = read(recording(&requests));
    let answers: Vec<_> = turns(&workload).iter().map(|turn| turn.answer.tokens).collect();
    assert_eq!(answers, [10, 20, 180, 3, 20, 20, 20, 20, 20]);
    assert_eq!(workload.gaps(), crate::Gaps { invalid: 2, unanswered: 5 });
}

#[test]
fn recordings_line_up_by_the_clock() {
    let one = recording(&[request(1, (9, &[]), (0, &[]))]);
    let workload = read(one.replace("5000", "9000") + &one);
    assert_eq!(workload.conversations()[1].start, Duration::from_secs(4));
}

#[test]
fn only_the_last_line_may_be_torn() {
    let chat = chat();
    let torn = &chat[..chat.len() - 30];
    assert_eq!(read(torn).requests(), 3);
    assert_eq!(
        error(format!("{torn}\n{chat}")),
        "trace: line 5: the JSON object that starts here is cut off"
    );
}

#[test]
fn a_bad_recording_is_refused() {
    for (good, bad, message) in [
        (
            r#""version":1,"block_bytes""#,
            r#""version":2,"size""#,
            "line 1: version: this Warmlane reads 1, not 2",
        ),
        (HEADER, "", "line 2: this recording lacks its first line, which states the block size"),
        ("[1,9]", "[1,9,9]", "line 5: prompt_blocks: 200 bytes hold only 2"),
        ("[3,4,5]", "[3,4,5,6]", "line 2: answer_blocks: 280 bytes complete only 3"),
        (
            ":56,",
            ":4000000000,",
            "line 2: output_tokens: 4000000000 is over the limit of 1000000 tokens",
        ),
    ] {
        assert_eq!(error(chat().replace(good, bad)), format!("trace: {message}"));
    }
    assert_eq!(error(HEADER), "trace has no requests to replay");
}
