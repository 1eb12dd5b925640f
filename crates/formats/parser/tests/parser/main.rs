//! The parser from outside: bodies in, prompts and answers out.

#![expect(clippy::disallowed_methods, reason = "the fixtures are files")]
#![expect(clippy::unwrap_used, reason = "a test's helpers may panic")]

mod claims;
mod model_name;
mod next_turn;
mod output;
mod requests;
mod responses;
mod shapes;

use proptest::test_runner::{Config, RngSeed};
use warmlane_parser::{Progress, ResponseReader, read_request};
use warmlane_types::{Answer, Api, Delta, Headers, InferenceRequest, Usage};

fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

fn unread(api: Api, body: impl Into<Vec<u8>>) -> InferenceRequest {
    let mut request = InferenceRequest::default();
    request.api = api;
    request.body = body.into().into();
    request
}

fn request(api: Api, body: impl Into<Vec<u8>>) -> InferenceRequest {
    let mut request = unread(api, body);
    read_request(&mut request).unwrap();
    request
}

fn sequences(api: Api, body: &str) -> Vec<Vec<u8>> {
    request(api, body).prompt.sequences().map(<[u8]>::to_vec).collect()
}

/// All that a reader makes of a response.
#[derive(Debug, PartialEq)]
struct Reading {
    answer: Answer,
    usage: Usage,
    progress: Progress,
}

/// Reads `body`, cut at each of `cuts`, as a stream unless it starts with a brace.
fn read_response(
    api: Api,
    body: &[u8],
    cuts: &[usize],
    mut on_delta: impl FnMut(Delta<'_>),
) -> Reading {
    let content_type =
        if body.starts_with(b"{") { "application/json" } else { "text/event-stream" };
    let mut reader =
        ResponseReader::new(api, 1, 200, &Headers::from_iter([("content-type", content_type)]));
    let mut ends: Vec<_> =
        cuts.iter().map(|cut| cut % (body.len() + 1)).chain([body.len()]).collect();
    ends.sort_unstable();
    let (mut answer, mut start) = (Answer::default(), 0);
    for (number, &end) in ends.iter().enumerate() {
        reader.read(&body[start..end], number == cuts.len());
        for delta in reader.deltas().iter() {
            answer.push(delta);
            on_delta(delta);
        }
        start = end;
    }
    Reading { answer, usage: reader.usage(), progress: reader.progress() }
}
