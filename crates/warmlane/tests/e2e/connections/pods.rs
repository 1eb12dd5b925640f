//! The HTTP port's connections to its pods.

use std::net::SocketAddr;

use tokio::io::AsyncWriteExt;

use super::wire::{Wire, WirePod};
use crate::support::chat::{self, ANSWER, DONE, FINISH};
use crate::support::client::post;
use crate::support::front::{Front, Stack};
use crate::support::pods::MockPods;
use crate::support::wait::eventually_eq;
use crate::support::warmlane::{LOG_USAGE, PLAINTEXT, Warmlane, command, endpoints_flag};

/// Each worker has pod connections of its own, and each request here may come to another worker.
async fn with_one_worker(pods: &[SocketAddr], flags: &[&str]) -> Stack {
    let mut command = command(&[&[PLAINTEXT, &endpoints_flag(pods)], flags].concat());
    command.env("TOKIO_WORKER_THREADS", "1");
    Stack::without_envoy(Warmlane::launch(command).await)
}

#[tokio::test]
async fn a_pod_that_closes_after_each_stream_without_reading_on_loses_no_request() {
    let mut pod = WirePod::start().await;
    let stack = with_one_worker(&[pod.address], &[LOG_USAGE]).await;
    let events = [&chat::delta("Hi"), FINISH, DONE].concat();
    let mut used = None::<Wire>;
    for number in 0..6 {
        let body = chat::body(&[&"Hello. ".repeat(if number < 3 { 1 } else { 100_000 })]);
        let pending = stack.send(post(chat::PATH, body.clone())).await;
        if let Some(mut used) = used.take() {
            used.readable().await;
            // Some servers shut a connection down first, so that it ends before it is reset.
            if number % 2 == 0 {
                _ = used.0.shutdown().await;
            }
        }
        let mut wire = pod.accept().await;
        assert!(wire.read_message().await.1 == body);
        let head =
            "HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked";
        wire.write(format!("{head}\r\n\r\n{:x}\r\n{events}\r\n0\r\n\r\n", events.len())).await;
        let reply = pending.reply().await;
        assert_eq!((reply.status, reply.text().await), (200, events.clone()));
        used = Some(wire);
    }
    stack.warmlane.assert_ended(&["completed"; 6]).await;
    stack.warmlane.await_nothing_held().await;
}

#[tokio::test]
async fn a_request_is_sent_again_only_once_and_only_while_its_body_is_kept() {
    let mut pods = MockPods::start(1).await;
    let stack = with_one_worker(&pods.addresses, &[]).await;
    let request = || chat::request(&["Hello"]);

    chat::complete(&stack, &mut pods, request()).await;
    let pending = stack.send(request()).await;
    drop(pods.next_call().await);
    drop(pods.next_call().await);
    assert_eq!(pending.reply().await.status, 502);

    chat::complete(&stack, &mut pods, request()).await;
    let pending = stack.send(request()).await;
    let call = pods.next_call().await;
    eventually_eq(0, async || stack.warmlane.metrics().await.sum("warmlane_buffered_bytes")).await;
    drop(call);
    assert_eq!(pending.reply().await.status, 502);
    pods.assert_no_call();
}

#[tokio::test]
async fn a_connection_is_used_again_unless_there_is_no_room_to_keep_the_body() {
    let mut pod = WirePod::start().await;
    let stack = with_one_worker(&[pod.address], &["--max-buffered-size=400k"]).await;
    let mut used = None;
    for (length, is_new) in [(1, true), (1, false), (120_000, true), (1, false)] {
        let pending = stack.send(chat::request(&[&"x".repeat(length)])).await;
        if is_new {
            used = Some(pod.accept().await);
        }
        let wire = used.as_mut().unwrap();
        wire.read_message().await;
        wire.answer(ANSWER).await;
        assert_eq!(pending.reply().await.text().await, ANSWER);
    }
}

#[tokio::test]
async fn an_answer_that_comes_before_the_body_is_read_is_delivered() {
    let mut pod = WirePod::start().await;
    let stack = Stack::start(Front::HttpPort, &[pod.address], &[]).await;
    let mut left_open = Vec::new();
    for closes in [true, false].repeat(3) {
        let pending = stack.send(post("/v1/files", vec![b'x'; 16 << 20])).await;
        let mut wire = pod.accept().await;
        wire.read_head().await;
        wire.write("HTTP/1.1 401 Unauthorized\r\ncontent-length: 6\r\n\r\nno key").await;
        left_open.extend((!closes).then_some(wire));
        let reply = pending.reply().await;
        assert_eq!((reply.status, reply.text().await.as_str()), (401, "no key"));
    }
    stack.warmlane.await_nothing_held().await;
}

#[tokio::test]
async fn trailers_reach_a_client_that_takes_them() {
    let mut pod = WirePod::start().await;
    let stack = Stack::start(Front::HttpPort, &[pod.address], &[]).await;
    let mut client = Wire::connect(stack.address()).await;
    client.write("POST /v1/files HTTP/1.1\r\nhost: a\r\nte: gzip, trailers\r\n\r\n").await;
    let mut wire = pod.accept().await;
    let head = wire.read_head().await;
    assert!(head.contains("\r\nte: trailers\r\n") && head.contains("\r\ncontent-length: 0\r\n"));
    let chunks = "2\r\nhi\r\n0\r\nx-sum: 7\r\n\r\n";
    wire.write("HTTP/1.1 103 Early Hints\r\n\r\n").await;
    wire.write("HTTP/1.1 200 OK\r\ntrailer: x-sum\r\ntransfer-encoding: chunked\r\n\r\n").await;
    wire.write(chunks).await;
    assert!(client.read_head().await.starts_with("http/1.1 200"));
    assert_eq!(client.read_head().await, chunks);
}
