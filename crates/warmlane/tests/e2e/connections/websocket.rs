//! A WebSocket is one request, from its handshake until either side closes.

use rustix::process::Signal;

use super::wire::{Wire, WirePod};
use crate::shutdown::CLOSED;
use crate::support::client::get;
use crate::support::front::{Front, Stack, through_both_fronts};
use crate::support::warmlane::LOG_USAGE;

through_both_fronts!(a_websocket_carries_bytes_both_ways_and_keeps_its_pod_busy);

const UPGRADE: &str = "connection: upgrade\r\nupgrade: websocket\r\n";
const KEY: &str = "sec-websocket-key: abcdefghijklmnopqrstuv==\r\nsec-websocket-version: 13\r\n";
const ACCEPT: &str = "sec-websocket-accept: abcdefghijklmnopqrstuvwxyz0=\r\n";

/// The client's end and the pod's, once the pod has read the handshake.
async fn request(stack: &Stack, pod: &mut WirePod) -> (Wire, Wire) {
    let mut client = Wire::connect(stack.address()).await;
    client
        .write(format!("GET /v1/realtime?model=m HTTP/1.1\r\nhost: a\r\n{UPGRADE}{KEY}\r\n"))
        .await;
    let mut server = pod.accept().await;
    let head = server.read_head().await;
    assert!(head.starts_with("get /v1/realtime?model=m "), "{head}");
    assert!([UPGRADE, KEY].concat().lines().all(|line| head.contains(line)), "{head}");
    (client, server)
}

async fn open(stack: &Stack, pod: &mut WirePod) -> (Wire, Wire) {
    let (mut client, mut server) = request(stack, pod).await;
    // An engine greets at once, so its first frame can share a packet with the handshake.
    server.write(format!("HTTP/1.1 101 Switching Protocols\r\n{UPGRADE}{ACCEPT}\r\nhello")).await;
    let head = client.read_head().await;
    assert!(head.starts_with("http/1.1 101"), "{head}");
    assert!([UPGRADE, ACCEPT].concat().lines().all(|line| head.contains(line)), "{head}");
    assert_eq!(client.read(5).await, b"hello");
    (client, server)
}

async fn pass(from: &mut Wire, to: &mut Wire, length: usize) {
    let bytes: Vec<u8> = (0..=250).cycle().take(length).collect();
    assert!(tokio::join!(from.write(&bytes), to.read(length)).1 == bytes);
}

async fn a_websocket_carries_bytes_both_ways_and_keeps_its_pod_busy(front: Front) {
    let mut pod = WirePod::start().await;
    let stack = Stack::start(front, &[pod.address], &["--max-streams=1"]).await;
    for client_closes in [true, false] {
        let (mut client, mut server) = open(&stack, &mut pod).await;
        for length in [1, 300_000] {
            pass(&mut client, &mut server, length).await;
            pass(&mut server, &mut client, length).await;
        }
        stack.warmlane.await_in_flight(1).await;
        assert_eq!(stack.fetch(get("/v1/models")).await.status, 429);

        let (first, second) = if client_closes { (client, server) } else { (server, client) };
        drop(first);
        second.assert_closed().await;
        stack.warmlane.await_in_flight(0).await;
        stack.warmlane.await_nothing_held().await;
    }
}

#[tokio::test]
async fn a_refused_handshake_is_a_plain_answer() {
    let mut pod = WirePod::start().await;
    let stack = Stack::start(Front::HttpPort, &[pod.address], &[]).await;
    let (mut client, mut server) = request(&stack, &mut pod).await;
    server.write("HTTP/1.1 403 Forbidden\r\ncontent-length: 2\r\n\r\nno").await;
    let (head, body) = client.read_message().await;
    assert!(head.starts_with("http/1.1 403") && body == "no", "{head}{body}");
    stack.warmlane.await_nothing_held().await;
}

#[tokio::test]
async fn after_sigterm_a_websocket_goes_on_until_it_falls_silent() {
    let mut pod = WirePod::start().await;
    let mut stack = Stack::start(Front::HttpPort, &[pod.address], &[LOG_USAGE]).await;
    let (mut client, mut server) = open(&stack, &mut pod).await;
    let (other_client, other_server) = open(&stack, &mut pod).await;
    let mut idle = Wire::connect(stack.address()).await;
    idle.write("GET /").await;
    stack.warmlane.process.signal(Signal::TERM);
    stack.warmlane.process.line_with(CLOSED).await;
    idle.assert_closed().await;

    pass(&mut client, &mut server, 1).await;
    pass(&mut server, &mut client, 1).await;
    drop(other_server);
    for wire in [other_client, client, server] {
        wire.assert_closed().await;
    }
    assert!(stack.warmlane.process.exit_status().await.success());
    assert_eq!(stack.warmlane.logged("outcome"), ["completed", "cancelled"]);
}
