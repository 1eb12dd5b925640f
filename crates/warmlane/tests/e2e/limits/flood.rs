//! Many clients at once, each far past a limit, against a budget of 256 MiB.

use std::collections::BTreeSet;

use bytes::Bytes;
use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use http::Request;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;

use crate::support::body::{self, Body};
use crate::support::chat::{self, PATH};
use crate::support::client::{post, with_headers};
use crate::support::front::{Front, Stack, through_both_fronts};
use crate::support::pods::MockPods;

const MIB: usize = 1 << 20;
const CAP_BYTES: usize = 512 * MIB;

const BODY: &str = "--max-body-size";
const BUDGET: &str = "--max-buffered-size";
const STREAMS: &str = "--max-streams";
const TIME: &str = "--receive-timeout";
const DEPTH: &str = "nesting deeper";

through_both_fronts!(it_is_refused_within_the_cap_on_memory);

async fn it_is_refused_within_the_cap_on_memory(front: Front) {
    let mut pods = MockPods::start(1).await;
    let flags = ["--max-buffered-size=256MiB", "--max-streams=64"];
    let stack = Stack::start(front, &pods.addresses, &flags).await;
    let brackets = Bytes::from(vec![b'['; 17 * MIB]);
    let endless = |mebibytes| {
        let frames = stream::repeat(brackets.slice(..MIB)).take(mebibytes).chain(stream::pending());
        let body = StreamBody::new(frames.map(|chunk| Ok(Frame::data(chunk))));
        Request::post(PATH).body(BodyExt::boxed(body)).unwrap()
    };
    let declared = |length: usize, sent| {
        with_headers(endless(sent), &[("content-length", &(length * MIB).to_string())])
    };

    assert_eq!(refusals(&stack, (32, 0), || declared(1024, 1)).await, [BODY].into());
    // Which of the two it meets first is a race.
    assert!(refusals(&stack, (16, 0), || endless(1024)).await.is_subset(&[BODY, BUDGET].into()));
    assert_eq!(refusals(&stack, (32, 2), || declared(60, 59)).await, [BUDGET].into());
    assert_eq!(refusals(&stack, (200, 64), || endless(1)).await, [STREAMS].into());
    let deep = || post(PATH, brackets.slice(..8 * MIB));
    assert!(refusals(&stack, (48, 0), deep).await.contains(DEPTH));

    // Together these answers are more than the cap, and each is more than is ever read.
    let mut replies = Vec::new();
    for _ in 0..32 {
        replies.push((stack.send(chat::request(&["Hello"])).await, pods.next_call().await));
    }
    join_all(replies.into_iter().map(async |(pending, call)| {
        call.respond(200, &[("content-type", "application/json")], body::whole(brackets.clone()));
        assert!(pending.reply().await.bytes().await.unwrap() == brackets);
    }))
    .await;

    assert_unharmed(&stack, &mut pods).await;

    // With this limit the waves above would race the clock.
    let stack = Stack::start(front, &pods.addresses, &[flags[0], "--receive-timeout=1s"]).await;
    assert!(refusals(&stack, (200, 0), || endless(1)).await.contains(TIME));
    assert_unharmed(&stack, &mut pods).await;
}

async fn assert_unharmed(stack: &Stack, pods: &mut MockPods) {
    stack.warmlane.await_nothing_held().await;
    chat::complete(stack, pods, chat::request(&["Hello"])).await;
    if let Some(peak) = stack.warmlane.process.peak_resident_bytes() {
        println!("the peak resident size was {} MiB", peak / MIB);
        assert!(peak < CAP_BYTES);
    }
}

/// Sends `count` of `request` at once, and returns the limits that their refusals name. There may be
/// room for the last `stalled`, which then hang up.
async fn refusals(
    stack: &Stack,
    (count, stalled): (usize, usize),
    request: impl Fn() -> Request<Body>,
) -> BTreeSet<&'static str> {
    let limits = stream::iter(0..count).map(async |_| {
        let reply = stack.fetch(request()).await;
        let (status, error) = (reply.status, reply.text().await);
        let known = [(413, BODY), (429, BUDGET), (429, STREAMS), (408, TIME), (400, DEPTH)];
        let found =
            known.into_iter().find(|&(code, limit)| code == status && error.contains(limit));
        found.unwrap_or_else(|| panic!("{status} names no limit: {error}")).1
    });
    let limits = limits.buffer_unordered(count).take(count - stalled).collect().await;
    stack.warmlane.await_nothing_held().await;
    limits
}
