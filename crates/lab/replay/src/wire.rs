//! Encodes a turn as a legacy completion for the router, and as blocks for the engine.

use std::io::Write;
use std::net::SocketAddr;

use warmlane_director::LocalReply;
use warmlane_plugin::Headers;
use warmlane_sim::engine::Job;
use warmlane_workload::{Class, Segment, Turn};
use xxhash_rust::xxh3::xxh3_64_with_seed;

pub(crate) const PATH: &str = "/v1/completions";
pub(crate) const RENDER_PATH: &str = "/v1/completions/render";

/// The model that the pods serve, unless the fleet names others.
pub(crate) const MODEL: &str = "sim";

pub(crate) const OBJECTIVE_HEADER: &str = "x-llm-d-inference-objective";
pub(crate) const FAIRNESS_HEADER: &str = "x-llm-d-inference-fairness-id";

pub(crate) fn address(port: u16) -> SocketAddr {
    ([127, 0, 0, 1], port).into()
}

pub(crate) fn headers(class: Option<&Class>) -> Headers {
    let mut headers = Headers::from_iter([("content-type", "application/json")]);
    if let Some(Class { objective, tenant, .. }) = class {
        for (name, value) in [(OBJECTIVE_HEADER, objective), (FAIRNESS_HEADER, tenant)] {
            if let Some(value) = value {
                headers.append(name, value);
            }
        }
    }
    headers
}

/// The request. It has no `max_tokens`, which would give the answer's length away.
pub(crate) fn request(model: &str, turn: &Turn, bytes_per_token: usize) -> Vec<u8> {
    let mut body = Vec::with_capacity(turn.prompt_tokens() * bytes_per_token + 128);
    let Turn { is_streaming, asks_for_usage, .. } = turn;
    // Writing to a vector cannot fail.
    let _ = write!(
        body,
        r#"{{"model":"{model}","stream":{is_streaming},"stream_options":{{"include_usage":{asks_for_usage}}},"prompt":""#
    );
    for segment in &turn.prompt {
        segment.write_text(bytes_per_token, &mut body);
    }
    body.extend_from_slice(br#""}"#);
    body
}

/// The prompt of a [`request`]: its last string.
pub(crate) fn prompt_of(body: &[u8]) -> &[u8] {
    body.rsplit(|&byte| byte == b'"').nth(1).unwrap_or_default()
}

/// The ids of the tokens of `text`, from a vocabulary of a usual size.
pub(crate) fn token_ids(text: &[u8], bytes_per_token: usize) -> Vec<u32> {
    let id = |token| (xxh3_64_with_seed(token, 0) >> 47) as u32;
    text.chunks(bytes_per_token).map(id).collect()
}

/// The ids of the prompt and the answer of `turn`.
pub(crate) fn turn_token_ids(turn: &Turn, bytes_per_token: usize) -> Vec<u32> {
    let mut text = Vec::new();
    for segment in turn.prompt.iter().chain([&turn.answer]) {
        segment.write_text(bytes_per_token, &mut text);
    }
    token_ids(&text, bytes_per_token)
}

/// Replaces `out` with the event of one more token.
pub(crate) fn token_event(text: &[u8], out: &mut Vec<u8>) {
    out.clear();
    out.extend_from_slice(br#"data: {"choices":[{"text":""#);
    out.extend_from_slice(text);
    out.extend_from_slice(b"\"}]}\n\n");
}

/// The last chunk: all of a whole response, or the events that end a stream.
pub(crate) fn ending(turn: &Turn, text: &[u8], usage: Option<&str>) -> Vec<u8> {
    let usage = usage.unwrap_or("null");
    let object = |text: &[u8]| {
        [
            br#"{"choices":[{"text":""#,
            text,
            br#"","finish_reason":"stop"}],"usage":"#,
            usage.as_bytes(),
            b"}",
        ]
        .concat()
    };
    if turn.is_streaming {
        [b"data: ", &object(b"")[..], b"\n\ndata: [DONE]\n\n"].concat()
    } else {
        object(text)
    }
}

pub(crate) fn usage(turn: &Turn, cached_tokens: Option<usize>) -> String {
    let details = cached_tokens
        .map_or("null".to_owned(), |tokens| format!(r#"{{"cached_tokens":{tokens}}}"#));
    let (prompt, answer) = (turn.prompt_tokens(), turn.answer.tokens);
    format!(
        r#"{{"prompt_tokens":{prompt},"completion_tokens":{answer},"prompt_tokens_details":{details}}}"#
    )
}

/// The engine's job. Its hashes come from the segments' ids, independently of the router's.
pub(crate) fn job(turn: &Turn, block_tokens: usize) -> Job {
    let (prompt_tokens, output_tokens) = (turn.prompt_tokens(), turn.answer.tokens as usize);
    let mut block_hashes = Vec::with_capacity((prompt_tokens + output_tokens) / block_tokens);
    let (mut before, mut position) = (0, 0);
    for &Segment { id, tokens } in
        turn.prompt.iter().chain([&turn.answer]).filter(|segment| segment.tokens > 0)
    {
        let text = xxh3_64_with_seed(&id.to_le_bytes(), before);
        let up_to = |tokens: usize| xxh3_64_with_seed(&(tokens as u64).to_le_bytes(), text);
        let block_ends =
            (block_tokens - position % block_tokens..=tokens as usize).step_by(block_tokens);
        block_hashes.extend(block_ends.map(up_to));
        before = up_to(tokens as usize);
        position += tokens as usize;
    }
    Job { prompt_tokens, output_tokens, block_hashes, ..Job::default() }
}

/// The message that a client would read in `refusal`.
pub(crate) fn cause(refusal: &LocalReply) -> String {
    let body: serde_json::Value = serde_json::from_slice(&refusal.body).unwrap_or_default();
    body["error"]["message"].as_str().unwrap_or_default().to_owned()
}
