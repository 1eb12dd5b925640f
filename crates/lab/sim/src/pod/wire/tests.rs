//! Each test writes a response that was recorded from vLLM 0.32.0, and compares the bytes.

use axum::response::IntoResponse;

use super::*;
use crate::pod::error::ApiError;

macro_rules! recorded {
    ($name:literal) => {
        include_str!(concat!("../../../tests/fixtures/", $name, ".body"))
            .replace("vllm-0.32.0-1a306055", "warmlane-sim")
    };
}

const CHAT: [&str; 7] = ["The", " capital", " of", " France", " is", " Paris", "."];
const COMPLETION: [&str; 12] = [
    " Paris", ".", " Paris", " is", " the", " largest", " city", " in", " France", " and", " the",
    " capital",
];
const ARGUMENTS: [&str; 7] = ["{\"", "city", "\":", " \"", "Paris", "\"", "}"];

/// The envelope of the first JSON object in `recorded`.
fn envelope(api: Api, recorded: &str) -> Envelope {
    let line = recorded.lines().next().unwrap().trim_start_matches("data: ");
    let object: Value = serde_json::from_str(line).unwrap();
    let (_, id) = object["id"].as_str().unwrap().split_once('-').unwrap();
    let id = u64::from_str_radix(id, 16).unwrap();
    Envelope { api, id, created: object["created"].as_u64().unwrap(), model: "smol".into() }
}

fn usage(prompt_tokens: usize, completion_tokens: usize, found: usize, created: usize) -> Usage {
    Usage { prompt_tokens, completion_tokens, cache: Some(CacheUsage { found, created }) }
}

fn assert_whole(api: Api, recorded: &str, answer: Answer, usage: Usage) {
    assert_eq!(envelope(api, recorded).whole(&[answer], usage), recorded);
}

fn assert_stream(api: Api, recorded: &str, pieces: &[Piece<'_>], usage: Option<Usage>) {
    let envelope = envelope(api, recorded);
    let (mut stream, ending) = match api {
        Api::Chat => (envelope.role_event(0), "stop"),
        Api::Completions => (String::new(), "length"),
    };
    for (count, &piece) in (1..).zip(pieces) {
        let finish_reason = (count == pieces.len()).then_some(ending);
        let ends_stream = finish_reason.is_some() && usage.is_none();
        stream += &envelope.delta_event(Delta { choice: 0, piece, finish_reason, ends_stream });
    }
    stream.extend(usage.map(|usage| envelope.usage_event(usage)));
    assert_eq!(stream + DONE_EVENT, recorded);
}

#[test]
fn chat() {
    let answer = Answer { call: None, text: CHAT.concat(), tokens: 8, finish_reason: "stop" };
    assert_whole(Api::Chat, &recorded!("chat"), answer, usage(37, 8, 0, 32));
    let pieces = [&CHAT.map(Piece::Text)[..], &[Piece::Nothing]].concat();
    assert_stream(Api::Chat, &recorded!("chat-stream"), &pieces, None);
    assert_stream(Api::Chat, &recorded!("chat-stream-usage"), &pieces, Some(usage(37, 8, 32, 0)));
}

#[test]
fn tool_call() {
    let call = Some(Call::new(0xa83c_5828_f4d4_f34e, "get_weather"));
    let answer = Answer { call, text: ARGUMENTS.concat(), tokens: 31, finish_reason: "stop" };
    assert_whole(Api::Chat, &recorded!("chat-tool"), answer, usage(70, 31, 0, 64));
    let call = Call::new(0xae9e_facd_be0b_413b, "get_weather");
    let pieces =
        [&[Piece::Call(&call)], &ARGUMENTS.map(Piece::Arguments)[..], &[Piece::Nothing]].concat();
    assert_stream(Api::Chat, &recorded!("chat-tool-stream"), &pieces, Some(usage(70, 31, 64, 0)));
}

#[test]
fn completion() {
    let (api, usage) = (Api::Completions, usage(5, 12, 0, 0));
    let text = COMPLETION.concat();
    let answer = Answer { call: None, text, tokens: 12, finish_reason: "length" };
    assert_whole(api, &recorded!("completion"), answer, usage);
    let pieces = COMPLETION.map(Piece::Text);
    assert_stream(api, &recorded!("completion-stream"), &pieces, None);
    assert_stream(api, &recorded!("completion-stream-usage"), &pieces, Some(usage));
}

#[tokio::test]
async fn unknown_model() {
    let error = ApiError::UnknownModel { asked: "nope".into(), served: "smol".into() };
    let body = axum::body::to_bytes(error.into_response().into_body(), 1024).await.unwrap();
    assert_eq!(body, recorded!("error-unknown-model"));
}
