//! A peer that vanishes without closing its connections leaves no count behind.
//!
//! It takes half a minute to notice, so one test has every kind of peer.

#![cfg(target_os = "linux")]

use http::Request;
use hyper::client::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::net::TcpStream;

use crate::support::body;
use crate::support::chat::{self, OpenStream, PATH};
use crate::support::envoy::Envoy;
use crate::support::front::Stack;
use crate::support::network::{self, NEAR_ADDRESS, Network};
use crate::support::pods::MockPods;
use crate::support::process::Process;
use crate::support::wait::eventually_eq;
use crate::support::warmlane::{LOG_USAGE, PLAINTEXT, Warmlane, command, endpoints_flag};

/// A Warmlane that the far side can reach.
async fn start(pods: &MockPods) -> Warmlane {
    let mut command = command(&[PLAINTEXT, LOG_USAGE, &endpoints_flag(&pods.addresses)]);
    command.env_remove("RUST_LOG").arg(format!("--bind={NEAR_ADDRESS}"));
    command.args(["--grpc-port=0", "--grpc-health-port=0", "--http-port=0", "--metrics-port=0"]);
    command.arg("--admin-addr=127.0.0.1:0");
    let process = Process::spawn(command);
    process.line_with("INFO ready").await;
    Warmlane::listening(process).await
}

#[tokio::test]
async fn the_counts_of_a_vanished_envoy_and_of_vanished_clients_return_to_zero() {
    if Envoy::is_missing() || !network::isolate() {
        return;
    }
    let network = Network::new().await;
    // Each proxy has its pod on its own side.
    network.go_far();
    let mut far_pods = MockPods::start(1).await;
    network.go_near();
    let mut near_pods = MockPods::start(1).await;
    let (picker, direct) = (start(&far_pods).await, Stack::without_envoy(start(&near_pods).await));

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
    network.drop_packets();
    // This is never acknowledged, which stops TCP's keepalive.
    talking.pod.send(chat::delta("Are you there?"));
    direct.warmlane.await_in_flight(3).await;
    envoy.warmlane.await_in_flight(1).await;

    tokio::join!(silent.pod.abandoned(), talking.pod.abandoned(), over_http2.abandoned());
    for (stack, requests) in [(&direct, 3), (&envoy, 1)] {
        stack.warmlane.assert_ended(&vec!["cancelled"; requests]).await;
        stack.warmlane.await_nothing_held().await;
    }
}
