use std::fs;
use std::sync::mpsc;

use tempfile::NamedTempFile;
use warmlane_parser::Output;
use warmlane_plugin::{DeltaKind, ErrorCode, InferenceResponse, Outcome, Prompt, Rejection};
use warmlane_testkit::{Pod, TestWorld, request, request_with_prompt};
use warmlane_workload::{Segment, TraceLimits, read_trace};

use super::file::open_locked;
use super::*;
use crate::background::QUEUE_LINES;

fn start(file: impl Write + Send + 'static, host: &Host) -> Arc<Recorder> {
    Arc::new(Recorder::on(file, host).unwrap())
}

/// Shows `recorder` a request that completes with these `answers`, one for each choice.
fn serve(recorder: &Arc<Recorder>, request: &InferenceRequest, answers: &[&str], usage: Usage) {
    let pod = Pod::new("pod");
    let mut deltas = Deltas::default();
    for (choice, answer) in (0..).zip(answers) {
        deltas.push(choice, DeltaKind::Text, answer);
        deltas.push(choice, DeltaKind::Finish, "stop");
    }
    let mut response = InferenceResponse::pending(&request.id, pod.endpoint());
    (response.deltas, response.usage) = (&deltas, usage);
    let ending = ending(Outcome::Completed, Some(&response));
    let chunk = Event::Chunk(&response, Output::Finish);
    show(recorder, request, [Event::Parsed { rewrite: None }, chunk, Event::Ended(&ending)]);
}

fn ending<'a>(outcome: Outcome, response: Option<&'a InferenceResponse<'a>>) -> Ending<'a> {
    Ending { outcome, rejection: None, response, forecast: <_>::default(), unread_bytes: 0 }
}

fn show<const N: usize>(
    recorder: &Arc<Recorder>,
    request: &InferenceRequest,
    events: [Event<'_>; N],
) {
    let now = tokio::time::Instant::now().into_std();
    let mut watcher = recorder.clone().watch(request, now).unwrap();
    for mut event in events {
        watcher(request, now, &mut event);
    }
}

fn usage(input_tokens: u64, output_tokens: u64) -> Usage {
    let mut usage = Usage::default();
    (usage.input_tokens, usage.output_tokens) = (Some(input_tokens), Some(output_tokens));
    usage
}

fn start_on_file() -> (Arc<Recorder>, NamedTempFile) {
    let file = NamedTempFile::new().unwrap();
    (start(open_locked(file.path()).unwrap(), &TestWorld::new().host()), file)
}

fn lines(traffic: impl FnOnce(&Arc<Recorder>)) -> Vec<Request> {
    let (recorder, file) = start_on_file();
    traffic(&recorder);
    drop(recorder);
    let text = fs::read_to_string(file).unwrap();
    text.lines().skip(1).map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn metric(host: &Host, what: &str) -> usize {
    let (page, name) = (host.metrics().render(), format!("warmlane_trace_lines_{what}_total"));
    let line = page.lines().find(|line| line.starts_with(&name)).unwrap();
    line.rsplit(' ').next().unwrap().parse().unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_recorded_chat_replays_with_its_answer_shared() {
    let (question, answer) = ("q".repeat(300), "a".repeat(1000));
    let (recorder, file) = start_on_file();
    serve(&recorder, &request_with_prompt(&*question), &[&answer], usage(60, 200));
    tokio::time::advance(Duration::from_secs(7)).await;
    let next = request_with_prompt(format!("{question}{answer}{question}"));
    serve(&recorder, &next, &["ok"], usage(320, 1));
    drop(recorder);
    let workload = read_trace(file.path(), &TraceLimits::default(), 1).unwrap();
    let [first, second] = &workload.conversations()[0].turns[..] else { panic!("{workload:?}") };
    assert_eq!(
        (first.prompt_tokens(), first.answer.tokens, second.prompt_tokens()),
        (60, 200, 320)
    );
    // The last whole block ends 20 bytes, or 4 tokens, before the answer does.
    assert_eq!(second.prompt[..2], [first.prompt[0], Segment { tokens: 196, ..first.answer }]);
    assert_eq!(second.think_time, Duration::from_secs(7));
}

#[test]
fn hashes_match_only_within_a_recording_a_model_and_a_salt() {
    let plain = request_with_prompt("x".repeat(256));
    let (mut other_model, mut salted) = (plain.clone(), plain.clone());
    (other_model.model, salted.cache_salt) = ("other".into(), "salt".into());
    let traffic = |recorder: &Arc<Recorder>| {
        for request in [&plain, &plain, &other_model, &salted] {
            serve(recorder, request, &[], Usage::default());
        }
    };
    let all = [lines(traffic), lines(traffic)].concat();
    let is_like_first = all.iter().map(|line| line.prompt_blocks[0] == all[0].prompt_blocks[0]);
    assert_eq!(is_like_first.take(5).collect::<Vec<_>>(), [true, true, false, false, false]);
}

#[test]
fn lengths_are_estimated_where_usage_does_not_give_them() {
    let (mut batch, mut unreadable, mut other) = (request(), request(), request());
    (batch.prompt, batch.choices) = (Prompt::new(vec![0; 48].into(), vec![8, 48], true), 2);
    unreadable.prompt = Prompt::unreadable(400);
    other.api = Api::Other;
    let lines = lines(|recorder| {
        serve(recorder, &request(), &["123456789"], Usage::default());
        serve(recorder, &batch, &["1234", "second choice", "12345", "second"], usage(90, 90));
        serve(recorder, &unreadable, &[], Usage::default());
        serve(recorder, &other, &[], Usage::default());
    });
    let lengths = lines.iter().map(|line| (line.prompt_tokens, line.output_tokens, line.usage));
    assert_eq!(
        lengths.collect::<Vec<_>>(),
        [(2, 3, false), (2, 1, true), (10, 2, true), (100, 0, false)]
    );
}

#[test]
fn a_stalled_file_loses_lines_and_stalls_no_request() {
    /// Takes nothing until the sender is dropped.
    struct Stalled(mpsc::Receiver<()>);
    impl Write for Stalled {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            let _ = self.0.recv();
            Ok(bytes.len())
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }
    let (host, (stall, stalled)) = (TestWorld::new().host(), mpsc::channel());
    let recorder = start(Stalled(stalled), &host);
    for _ in 0..QUEUE_LINES + 10 {
        serve(&recorder, &request(), &[], Usage::default());
    }
    drop((stall, recorder));
    // The thread may have taken one line before it stalled.
    assert!((9..=10).contains(&metric(&host, "dropped")));
    assert_eq!(metric(&host, "written") + metric(&host, "dropped"), QUEUE_LINES + 10);
}

#[test]
fn a_full_disk_ends_the_recording() {
    let host = TestWorld::new().host();
    let recorder = start(io::Cursor::new([0; 400]), &host);
    for _ in 0..5 {
        serve(&recorder, &request(), &[], Usage::default());
    }
    drop(recorder);
    assert_eq!([metric(&host, "written"), metric(&host, "dropped")], [1, 4]);
}

#[test]
fn a_file_is_neither_shared_nor_overwritten() {
    let (unused, file) = start_on_file();
    drop(unused);
    let mut locked = open_locked(file.path()).unwrap();
    assert!(matches!(open_locked(file.path()), Err(RecordError::InUse)));
    locked.write_all(b"kept").unwrap();
    drop(locked);
    assert!(matches!(open_locked(file.path()), Err(RecordError::NotEmpty)));
    assert_eq!(fs::read(file).unwrap(), b"kept");
}

#[test]
fn a_body_that_was_refused_unread_is_recorded_by_its_size() {
    let mut unread = request();
    unread.prompt = Prompt::default();
    let rejection = Rejection::new(ErrorCode::ResourceExhausted, "full");
    let ending = Ending {
        rejection: Some(&rejection),
        unread_bytes: 40_000,
        ..ending(Outcome::Rejected, None)
    };
    let [line] = &lines(|recorder| show(recorder, &unread, [Event::Ended(&ending)]))[..] else {
        panic!()
    };
    assert_eq!((line.prompt_tokens, line.status, line.usage), (10_000, Some(429), false));
}
