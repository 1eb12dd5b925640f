//! Under default settings, the process keeps within the memory that it is given.

#![cfg(target_os = "linux")]

use std::fs;

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::{self, FuturesUnordered};
use http::Request;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;

use super::assert_refused;
use super::cgroup::Cgroup;
use crate::connections::wire::WirePod;
use crate::support::chat::{self, ANSWER, PATH};
use crate::support::client::post;
use crate::support::front::{Front, Stack, through_both_fronts};
use crate::support::pods::MockPods;
use crate::support::tool::skip;
use crate::support::wait::{eventually, eventually_eq};
use crate::support::warmlane::{PLAINTEXT, Warmlane, command, endpoints_flag};

const MIB: usize = 1 << 20;

/// `resources.limits.memory` in the Helm chart.
const CHART_LIMIT_BYTES: usize = 2048 * MIB;

through_both_fronts!(under_the_charts_limit_a_flood_of_the_largest_bodies_is_refused);

fn cgroup(limit_bytes: usize) -> Option<Cgroup> {
    let fail = |error: &_| skip(&format!("no cgroup can be made to enforce a limit: {error}"));
    Cgroup::new(limit_bytes).inspect_err(fail).ok()
}

/// Without a cgroup the flood is still run, and judged by the peak resident size alone.
async fn under_the_charts_limit_a_flood_of_the_largest_bodies_is_refused(front: Front) {
    let (cgroup, mut pod) = (cgroup(CHART_LIMIT_BYTES), WirePod::start().await);
    let command = command(&[PLAINTEXT, &endpoints_flag(&[pod.address])]);
    let warmlane =
        Warmlane::launch(cgroup.as_ref().map(|it| it.confine(&command)).unwrap_or(command)).await;
    let stack = match front {
        Front::Envoy => Stack::behind_envoy(warmlane, &[]).await,
        Front::HttpPort => Stack::without_envoy(warmlane),
    };
    let frame = chat::body(&["@"]);
    let body = Bytes::from(frame.replace('@', &"x".repeat(64 * MIB + 1 - frame.len())));
    let request = |has_length| {
        if has_length {
            return post(PATH, body.clone());
        }
        let chunks = StreamBody::new(stream::iter([Ok(Frame::data(body.clone()))]));
        Request::post(PATH).body(BodyExt::boxed(chunks)).unwrap()
    };

    // Twice the limit in all. The pod reads nothing, so a body that is let in stays, there or in the queue.
    let (mut unanswered, mut unread, mut refusals) = (FuturesUnordered::new(), Vec::new(), 0);
    for _ in 0..4 {
        for number in 0..16 {
            unanswered.push(stack.send(request(number % 2 == 0)).await.reply());
        }
        let queued =
            async || stack.warmlane.metrics().await.sum("llm_d_epp_flow_control_queue_size");
        loop {
            let elsewhere = (unanswered.len() - unread.len()) as u64;
            tokio::select! {
                () = eventually_eq(elsewhere, &queued) => break,
                wire = pod.accept() => unread.push(wire),
                Some(reply) = unanswered.next() => {
                    assert_refused(reply, 429, "--max-buffered-size").await;
                    refusals += 1;
                }
            }
        }
    }
    assert!(!unread.is_empty() && refusals >= 32, "{refusals} were refused");
    drop((unanswered, unread));
    stack.warmlane.await_nothing_held().await;

    let pending = stack.send(chat::request(&["Hello"])).await;
    let mut wire = pod.accept().await;
    wire.read_head().await;
    wire.answer(ANSWER).await;
    assert_eq!(pending.reply().await.text().await, ANSWER);
    let peak = stack.warmlane.process.peak_resident_bytes().unwrap();
    println!("{refusals} were refused, and the peak resident size was {} MiB", peak / MIB);
    // The prefix index, which is empty here, may take a quarter, and open requests another.
    assert!(peak < CHART_LIMIT_BYTES / 2);
}

#[tokio::test]
async fn the_defaults_follow_the_cgroups_limit() {
    let Some(cgroup) = cgroup(400 * MIB) else { return };
    let pods = MockPods::start(1).await;
    let command = cgroup.confine(&command(&[PLAINTEXT, &endpoints_flag(&pods.addresses)]));
    let stack = Stack::without_envoy(Warmlane::launch(command).await);
    assert!(stack.warmlane.process.line_with("INFO limits").await.ends_with("max_streams=640"));
    let reply = stack.fetch(post(PATH, vec![b' '; 50 * MIB + 1])).await;
    assert_refused(reply, 413, &format!("{} bytes (half of --max-buffered-size)", 50 * MIB)).await;
}

#[tokio::test]
async fn memory_returns_once_a_burst_is_over() {
    let mut pods = MockPods::start(1).await;
    let mut command = command(&[PLAINTEXT, &endpoints_flag(&pods.addresses)]);
    // Each thread keeps a few MiB of its own.
    command.env("TOKIO_WORKER_THREADS", "2");
    let stack = Stack::without_envoy(Warmlane::launch(command).await);
    let resident = || {
        let path = format!("/proc/{}/statm", stack.warmlane.process.id());
        let pages = fs::read_to_string(path).unwrap().split(' ').nth(1).unwrap().parse::<usize>();
        pages.unwrap() * rustix::param::page_size()
    };
    chat::complete(&stack, &mut pods, chat::request(&["Hello"])).await;
    let before = resident();

    // Each upload ends only when all are nearly whole.
    let body = chat::body(&[&"x".repeat(5_000_000)]);
    let (start, end) = body.split_at(body.len() - 1);
    let uploads = join_all((0..40).map(|_| super::begin_upload(&stack, start))).await;
    let has_grown = async || (resident() > before + 160 * MIB).then_some(());
    eventually("the bodies to arrive", has_grown).await;
    let mut replies = Vec::new();
    for (upload, pending) in uploads {
        upload.send(end);
        upload.end();
        pods.next_call().await.answer(ANSWER);
        replies.push(pending.reply().await.text().await);
    }
    assert_eq!(replies, [ANSWER; 40]);
    eventually("memory to return", async || (resident() < before + 40 * MIB).then_some(())).await;
}
