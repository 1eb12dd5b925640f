use std::fs;
use std::path::Path;

use proptest::prelude::*;
use warmlane_parser::{Progress, ResponseReader};
use warmlane_types::{Api, Headers};

use crate::{Reading, read_response, seeded};

/// Each recorded body with its name and API.
fn captures() -> Vec<(String, Api, Vec<u8>)> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/captures");
    let mut captures = Vec::new();
    for engine in ["vllm", "llama.cpp"] {
        for file in fs::read_dir(folder.join(engine)).unwrap() {
            let path = file.unwrap().path();
            let name = path.file_stem().unwrap().to_str().unwrap();
            let api = match name.split('-').next().unwrap() {
                "chat" => Api::Chat,
                "completion" => Api::Completions,
                "messages" => Api::Messages,
                _ => Api::Responses,
            };
            captures.push((format!("{engine}/{name}"), api, fs::read(&path).unwrap()));
        }
    }
    captures.sort_by(|a, b| a.0.cmp(&b.0));
    captures
}

fn capture(name: &str) -> Reading {
    let (_, api, body) = captures().into_iter().find(|capture| capture.0 == name).unwrap();
    read_response(api, &body, &[], |_| {})
}

fn read(api: Api, body: &str) -> Reading {
    read_response(api, body.as_bytes(), &[], |_| {})
}

fn counts(reading: &Reading) -> [Option<u64>; 3] {
    [reading.usage.input_tokens, reading.usage.output_tokens, reading.usage.cached_tokens]
}

#[test]
fn every_api_of_both_engines_gives_the_answer_and_its_usage() {
    for (name, cached, finish_reason) in [
        ("vllm/chat-stream-usage", 32, "stop"),
        ("vllm/messages", 32, "end_turn"),
        ("vllm/messages-stream", 32, "end_turn"),
        ("vllm/responses", 32, "completed"),
        ("vllm/responses-stream", 32, "completed"),
        ("llama.cpp/chat", 24, "stop"),
        ("llama.cpp/chat-stream-usage", 36, "stop"),
        ("llama.cpp/messages-stream", 36, "end_turn"),
        ("llama.cpp/responses", 36, "completed"),
        ("llama.cpp/responses-stream", 36, "completed"),
    ] {
        let reading = capture(name);
        assert_eq!(reading.answer.text(), "The capital of France is Paris.", "{name}");
        assert_eq!(
            reading.answer.choices().next().unwrap().finish_reason.as_deref(),
            Some(finish_reason)
        );
        assert_eq!(counts(&reading), [Some(37), Some(8), Some(cached)], "{name}");
    }
}

#[test]
fn a_type_or_a_status_may_be_spelt_with_escapes() {
    let stream = r#"data: {"type":"response.output_item.added","item":{"type":"function_call","name":"f"}}

data: {"response":{"status":"completed"}}"#;
    let escaped = stream.replace("nse.", r"nse\u002e").replace('c', r"\u0063");
    assert_eq!(read(Api::Responses, &escaped), read(Api::Responses, stream));
    assert_eq!(read(Api::Responses, stream).progress, Progress::Finished);
}

#[test]
fn completions_choices_and_tool_calls_read_the_same_streamed_or_whole() {
    assert_eq!(
        capture("vllm/completion").answer.text(),
        " Paris. Paris is the largest city in France and the capital"
    );
    assert_eq!(capture("vllm/completion").answer, capture("vllm/completion-stream-usage").answer);
    assert_eq!(capture("vllm/chat-n2").answer.choices().len(), 2);
    assert_eq!(capture("vllm/chat-n2").answer, capture("vllm/chat-n2-stream").answer);

    let answer = capture("vllm/chat-tool-stream").answer;
    let call = &answer.choices().next().unwrap().tool_calls[&0];
    assert_eq!((&*call.name, &*call.arguments), ("get_weather", r#"{"city": "Paris"}"#));
    assert_eq!(capture("vllm/chat-tool").answer, answer);
}

#[test]
fn every_single_cut_of_every_capture_gives_the_same_reading() {
    for (name, api, body) in captures() {
        let whole = read_response(api, &body, &[], |_| {});
        assert_eq!(whole.progress, Progress::Finished, "{name}");
        let every_byte: Vec<_> = (0..body.len()).collect();
        assert_eq!(read_response(api, &body, &every_byte, |_| {}), whole, "{name}");
    }
}

#[test]
fn usage_that_cannot_be_read_is_unknown() {
    for usage in ["null", r#""x""#, r#"{"prompt_tokens":"3","prompt_tokens_details":7}"#] {
        let reading =
            read(Api::Chat, &format!(r#"{{"usage":{usage},"choices":[{{"text":"a"}}]}}"#));
        assert_eq!((reading.answer.text(), counts(&reading)), ("a", [None; 3]));
    }
}

#[test]
fn failures_and_cuts_are_told_from_success() {
    let text = "data: {\"choices\":[{\"delta\":{\"content\":\"a\"}}]}\n\n";
    for (api, body, progress) in [
        (Api::Chat, format!("{text}data: [DONE]\n\n"), Progress::Generating),
        (Api::Chat, format!("{text}data: {{\"error\":{{\"code\":500}}}}\n\n"), Progress::Failed),
        (
            Api::Chat,
            format!("{text}data: {{\"choices\":[{{\"finish_reason\":\"abort\"}}]}}"),
            Progress::Failed,
        ),
        (
            Api::Chat,
            format!("{text}data: {{\"choices\":[{{\"finish_reason\":\"length\"}}]}}"),
            Progress::Finished,
        ),
        (Api::Chat, r#"{"choices":[{"message":{"content":"a"#.to_owned(), Progress::Failed),
        (Api::Chat, r#"{"choices":[{"finish_reason":nu"#.to_owned(), Progress::Failed),
        (Api::Chat, ": ping\n\n".to_owned(), Progress::Generating),
        (Api::Messages, r#"data: {"type":"error","error":{}}"#.to_owned(), Progress::Failed),
        (Api::Responses, r#"data: {"response":{"status":"failed"}}"#.to_owned(), Progress::Failed),
    ] {
        assert_eq!(read(api, &body).progress, progress, "{body}");
    }
}

#[test]
fn an_answer_is_finished_only_when_every_choice_is() {
    let mut reader = ResponseReader::new(
        Api::Chat,
        2,
        200,
        &Headers::from_iter([("content-type", "text/event-stream")]),
    );
    for (index, progress) in [(0, Progress::Idle), (0, Progress::Idle), (1, Progress::Finished)] {
        let event =
            format!("data: {{\"choices\":[{{\"finish_reason\":\"stop\",\"index\":{index}}}]}}\n\n");
        reader.read(event.as_bytes(), false);
        assert_eq!(reader.progress(), progress);
    }
}

#[test]
fn errors_and_compressed_bodies_are_not_read() {
    for (status, encoding, deltas) in [(200, "identity", 1), (200, "gzip", 0), (503, "identity", 0)]
    {
        let mut reader = ResponseReader::new(
            Api::Chat,
            1,
            status,
            &Headers::from_iter([("content-encoding", encoding)]),
        );
        reader.read(br#"{"choices":[{"text":"a"}]}"#, true);
        assert_eq!(reader.deltas().iter().len(), deltas);
    }
}

#[test]
fn large_embeddings_give_their_usage() {
    let body = format!(
        r#"{{"data":[{{"embedding":[{}1]}}],"usage": {{"prompt_tokens":9}}}}"#,
        "0.5,".repeat(50_000)
    );
    for cuts in [&[][..], &[10, 5000, body.len() - 12]] {
        assert_eq!(
            counts(&read_response(Api::Embeddings, body.as_bytes(), cuts, |_| {})),
            [Some(9), None, None]
        );
    }
}

proptest! {
    #![proptest_config(seeded())]

    /// Trailing spaces, which mean nothing, make every event unlike the one before.
    #[test]
    fn events_that_repeat_read_as_those_that_do_not(
        events in prop::collection::vec(
            (
                prop::sample::select(&[
                    r#"{"choices":[{"delta":{"content":"@"}}]}"#,
                    r#"{"choices":[{"delta":{"content":"@"},"index":1}]}"#,
                    r#"{"choices":[{"delta":{"reasoning":"r","reasoning_content":"@"}}]}"#,
                    r#"{"choices":[{"delta":{"reasoning":"@","content":"c"}}]}"#,
                    r#"{"choices":[{"delta":{"tool_calls":[{"function":{"arguments":"@"}}]}}]}"#,
                ][..]),
                prop::collection::vec(prop::sample::select(&["", "a", r"\n", r"\", r"\q", r#"","content":"b"#][..]), 1..5),
            ),
            1..6,
        ),
    ) {
        let events = events.iter().flat_map(|(event, tokens)| tokens.iter().map(|token| event.replace('@', token)));
        let stream = |gap: usize| {
            let framed = events.clone().enumerate().map(|(at, event)| format!("data: {event}{}\n\n", " ".repeat(at * gap)));
            read(Api::Chat, &framed.collect::<Vec<_>>().concat()).answer
        };
        prop_assert_eq!(stream(0), stream(1));
    }

    #[test]
    fn cuts_change_nothing_even_in_a_damaged_body(
        (_, api, mut body) in prop::sample::select(captures()),
        damage in prop::collection::vec((1..9999_usize, prop::sample::select(&b"\r\n\"\\{:\xff"[..])), 0..4),
        cuts in prop::collection::vec(any::<usize>(), 1..20),
    ) {
        for (at, byte) in damage {
            let at = at % body.len();
            body[at] = byte;
        }
        prop_assert_eq!(read_response(api, &body, &cuts, |_| {}), read_response(api, &body, &[], |_| {}));
    }
}

#[test]
fn the_engines_own_apis_give_their_usage_and_their_end() {
    let sglang = |reason: &str| {
        let usage = r#""prompt_tokens":9,"completion_tokens":2,"cached_tokens":4"#;
        format!(r#"{{"text":"Hi","meta_info":{{"finish_reason":{reason},{usage}}}}}"#)
    };
    let (going, stopped) = (sglang("null"), sglang(r#"{"type":"stop"}"#));
    let vllm = r#"{"choices":[{"index":0,"token_ids":[5,6],"finish_reason":"stop"}],"usage":
        {"prompt_tokens":9,"completion_tokens":2,"prompt_tokens_details":{"cached_tokens":4}}}"#;
    for (api, body, progress) in [
        (Api::VllmGenerate, vllm, Progress::Finished),
        (Api::SglangGenerate, &stopped, Progress::Finished),
        (Api::SglangGenerate, &format!("data: {going}\n\n"), Progress::Generating),
        (Api::SglangGenerate, &format!("data: {going}\n\ndata: {stopped}\n\n"), Progress::Finished),
    ] {
        let Reading { usage, progress: reached, .. } = read(api, body);
        let counts = [usage.input_tokens, usage.output_tokens, usage.cached_tokens];
        assert_eq!((counts, reached), ([Some(9), Some(2), Some(4)], progress), "{body}");
    }
}
