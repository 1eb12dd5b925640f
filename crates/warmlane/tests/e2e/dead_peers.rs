//! A peer that vanishes without closing its connections leaves no count behind, and one that is only
//! slow to read is served.
//!
//! It takes half a minute to notice, so one test has every kind of peer.

#![cfg(target_os = "linux")]

use std::net::SocketAddr;

use http::Request;
use hyper::client::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::net::{TcpListener, TcpStream};

use crate::connections::wire::{Wire, WirePod};
use crate::support::body;
use crate::support::chat::{self, ANSWER, OpenStream, PATH};
use crate::support::client::{Pending, post};
use crate::support::envoy::Envoy;
use crate::support::front::Stack;
use crate::support::network::{self, NEAR_ADDRESS, Network};
use crate::support::pods::MockPods;
use crate::support::process::Process;
use crate::support::wait::eventually_eq;
use crate::support::warmlane::{LOG_USAGE, PLAINTEXT, Warmlane, command, endpoints_flag};

/// A Warmlane that the far side can reach.
async fn start(pods: &[SocketAddr]) -> Warmlane {
    let mut command = command(&[PLAINTEXT, LOG_USAGE, &endpoints_flag(pods)]);
    command.env_remove("RUST_LOG").arg(format!("--bind={NEAR_ADDRESS}"));
    command.args(["--grpc-port=0", "--grpc-health-port=0", "--http-port=0", "--metrics-port=0"]);
    command.arg("--admin-addr=127.0.0.1:0");
    let process = Process::spawn(command);
    process.line_with("INFO ready").await;
    Warmlane::listening(process).await
}

#[tokio::test]
async fn vanished_peers_leave_no_count_and_slow_ones_are_served() {
    if Envoy::is_missing() || !network::isolate() {
        return;
    }
    let network = Network::new().await;
    let slow = SlowPeers::start().await;
    // Each proxy has its pod on its own side.
    network.go_far();
    let mut far_pods = MockPods::start(1).await;
    let mut lost_pod = WirePod::on(TcpListener::bind("192.0.2.2:0").await.unwrap());
    network.go_near();
    // The picker must find Envoy's pod alive, or it would blame the pod.
    let _far_pod_as_seen_here =
        WirePod::on(TcpListener::bind(far_pods.addresses[0]).await.unwrap());
    let mut near_pods = MockPods::start(1).await;
    let (picker, direct) =
        (start(&far_pods.addresses).await, Stack::without_envoy(start(&near_pods.addresses).await));

    network.go_far();
    let picker_line = |address| format!("=false.\n                      address: {address}");
    let envoy =
        Stack::behind_envoy(picker, &[(&picker_line("127.0.0.1"), &picker_line(NEAR_ADDRESS))])
            .await;
    let _through_envoy = OpenStream::start(&envoy, &mut far_pods, "Hello", "Hi").await;
    let (upload, unfinished) = body::streamed();
    upload.send("{");
    let _uploading = envoy.send(Request::post(PATH).body(unfinished).unwrap()).await;

    let silent = OpenStream::start(&direct, &mut near_pods, "Hello", "Hi").await;
    let talking = OpenStream::start(&direct, &mut near_pods, "Hello", "Hi").await;
    let socket = TokioIo::new(TcpStream::connect(direct.address()).await.unwrap());
    let (mut client, connection) = http2::handshake(TokioExecutor::new(), socket).await.unwrap();
    tokio::spawn(connection);
    let mut request = chat::request(&["Hello"]);
    *request.uri_mut() = format!("http://localhost{PATH}").parse().unwrap();
    let _response = client.send_request(request);
    let over_http2 = near_pods.next_call().await;

    network.go_near();
    eventually_eq(2, async || envoy.warmlane.metrics().await.sum("warmlane_open_streams")).await;
    let to_lost_pod = Stack::without_envoy(start(&[lost_pod.address]).await);
    let pending = to_lost_pod.send(chat::request(&["Hello"])).await;
    let mut used = lost_pod.accept().await;
    used.read_message().await;
    used.answer(ANSWER).await;
    assert_eq!(pending.reply().await.text().await, ANSWER);
    network.drop_packets();
    let unacknowledged = to_lost_pod.send(chat::request(&["Hello"])).await;
    // This is never acknowledged, which stops TCP's keepalive.
    talking.pod.send(chat::delta("Are you there?"));
    direct.warmlane.await_in_flight(3).await;
    envoy.warmlane.await_in_flight(1).await;

    tokio::join!(silent.pod.abandoned(), talking.pod.abandoned(), over_http2.abandoned());
    for (stack, requests) in [(&direct, 3), (&envoy, 1)] {
        stack.warmlane.assert_ended(&vec!["cancelled"; requests]).await;
        stack.warmlane.await_nothing_held().await;
    }
    assert_eq!(unacknowledged.reply().await.status, 502);
    // They have read nothing for longer than the others took to be given up on.
    slow.catch_up().await;
}

/// A pod that has yet to read a request, and a client that has yet to read an answer.
struct SlowPeers {
    _stack: Stack,
    pod: Wire,
    pending: Pending,
    client: Wire,
}

impl SlowPeers {
    /// More than a peer's socket takes.
    const BYTES: usize = 300_000;

    async fn start() -> Self {
        let mut pod = WirePod::start().await;
        let stack = Stack::without_envoy(start(&[pod.address]).await);
        let pending = stack.send(post("/v1/files", "x".repeat(Self::BYTES))).await;
        let slow_pod = pod.accept().await;
        let mut client = Wire::connect(stack.address()).await;
        client.write("GET /v1/files/a HTTP/1.1\r\nhost: a\r\n\r\n").await;
        let mut wire = pod.accept().await;
        wire.read_head().await;
        wire.answer(&"x".repeat(Self::BYTES)).await;
        client.readable().await;
        Self { _stack: stack, pod: slow_pod, pending, client }
    }

    async fn catch_up(mut self) {
        assert_eq!(self.client.read_message().await.1.len(), Self::BYTES);
        assert_eq!(self.pod.read_message().await.1.len(), Self::BYTES);
        self.pod.answer(ANSWER).await;
        assert_eq!(self.pending.reply().await.text().await, ANSWER);
    }
}
