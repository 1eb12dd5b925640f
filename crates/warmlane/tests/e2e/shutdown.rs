//! SIGTERM loses no request.

use std::process::Command;

use rustix::process::Signal;
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_client::HealthClient;

use crate::connections::wire::Wire;
use crate::support::chat::{self, DONE, FINISH, OpenStream};
use crate::support::envoy::Envoy;
use crate::support::ext_proc;
use crate::support::front::{Front, Stack, through_both_fronts};
use crate::support::pods::MockPods;
use crate::support::wait::{bounded, eventually_eq};
use crate::support::warmlane::{LOG_USAGE, Warmlane, command, spawn};

/// What the log says once the drain timeout is over.
pub(crate) const CLOSED: &str = "taking no new requests";

through_both_fronts!(a_hundred_streams_outlast_the_drain_timeout, a_late_request_is_still_served);

async fn a_hundred_streams_outlast_the_drain_timeout(front: Front) {
    let mut pods = MockPods::start(2).await;
    let flags = [LOG_USAGE, "--drain-timeout=10ms"];
    let mut stack = Stack::start(front, &pods.addresses, &flags).await;
    // A connection that never speaks has no request to wait for.
    let _silent = TcpStream::connect(stack.warmlane.grpc).await.unwrap();
    let mut streams = Vec::new();
    for _ in 0..100 {
        streams.push(OpenStream::start(&stack, &mut pods, "Hello", "Hi").await);
    }
    stack.warmlane.process.signal(Signal::TERM);
    stack.warmlane.process.line_with(CLOSED).await;
    for port in [stack.warmlane.grpc, stack.warmlane.http] {
        eventually_eq(false, async || TcpStream::connect(port).await.is_ok()).await;
    }
    for mut stream in streams {
        stream.relay(&[&chat::delta(" there"), FINISH, DONE].concat()).await;
        stream.end().await;
    }
    assert!(stack.warmlane.process.exit_status().await.success());
    assert_eq!(stack.warmlane.logged("outcome"), ["completed"; 100]);
}

async fn a_late_request_is_still_served(front: Front) {
    let mut pods = MockPods::start(1).await;
    let stack = Stack::start(front, &pods.addresses, &[LOG_USAGE, "--drain-timeout=1h"]).await;
    stack.warmlane.process.signal(Signal::TERM);
    stack.warmlane.process.line_with("not ready").await;
    chat::complete(&stack, &mut pods, chat::request(&["Hello"])).await;
    stack.warmlane.assert_ended(&["completed"]).await;
}

#[tokio::test]
async fn connections_without_a_request_do_not_hold_up_the_exit() {
    const PREFACE: &str = "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
    const REQUEST: &str = "GET /v1/models HTTP/1.1\r\nhost: localhost\r\n\r\n";
    let mut pods = MockPods::start(1).await;
    let mut warmlane = Warmlane::start(&pods.addresses, &[]).await;
    let mut wires = Vec::new();
    // The last is a client of HTTP/2 that has sent its settings, and answers no ping.
    let settings = format!("{PREFACE}\0\0\0\x04\0\0\0\0\0");
    for start in ["", "POST /v1/ch", "GET / HTTP/1.1\r\nhos", &PREFACE[..9], PREFACE, &settings] {
        for port in [warmlane.http, warmlane.metrics, warmlane.admin] {
            let mut wire = Wire::connect(port).await;
            wire.write(start).await;
            wires.push(wire);
        }
    }
    for next in ["", "POST /v1/ch"] {
        let mut wire = Wire::connect(warmlane.http).await;
        wire.write([REQUEST, next].concat()).await;
        pods.next_call().await.answer(chat::ANSWER);
        assert_eq!(wire.read_message().await.1, chat::ANSWER);
        wires.push(wire);
    }
    warmlane.process.signal(Signal::TERM);
    assert!(warmlane.process.exit_status().await.success());
}

#[tokio::test]
async fn a_signal_ends_a_start_that_is_stuck() {
    let folder = tempfile::tempdir().unwrap();
    let pipe = folder.path().join("profile.yaml");
    assert!(Command::new("mkfifo").arg(&pipe).status().unwrap().success());
    let mut command = command(&["--enable-pprof", "--config-file"]);
    command.arg(pipe);
    let mut process = spawn(command);
    process.line_with("--enable-pprof has no effect").await;
    process.signal(Signal::TERM);
    assert!(process.exit_status().await.success());
}

#[tokio::test]
async fn a_health_watch_does_not_hold_up_the_exit() {
    let pods = MockPods::start(1).await;
    let mut warmlane = Warmlane::start(&pods.addresses, &["--health-checking"]).await;
    let mut health = HealthClient::new(ext_proc::connect(warmlane.grpc).await);
    let mut watch = health.watch(HealthCheckRequest::default()).await.unwrap().into_inner();
    assert!(watch.message().await.unwrap().is_some());
    warmlane.process.signal(Signal::TERM);
    assert!(warmlane.process.exit_status().await.success());
}

/// The chart relies on this to move the sidecar's clients off a pod that is going.
#[tokio::test]
async fn envoy_ends_an_old_connection_but_not_its_answer() {
    if Envoy::is_missing() {
        return;
    }
    let mut pods = MockPods::start(1).await;
    let anchor = "stat_prefix: inference";
    let lifetime = "common_http_protocol_options: {max_connection_duration: 0.5s}";
    let edit = [anchor, lifetime, "drain_timeout: 0.1s"].join("\n                ");
    let warmlane = Warmlane::start(&pods.addresses, &[]).await;
    let stack = Stack::behind_envoy(warmlane, &[(anchor, &edit)]).await;
    let mut stream = OpenStream::start(&stack, &mut pods, "Hello", "Hi").await;
    // Two lifetimes, so that the stream's connection is past its drain too.
    for _ in 0..2 {
        let mut idle = TcpStream::connect(stack.address()).await.unwrap();
        assert_eq!(bounded("Envoy to hang up", idle.read(&mut [0])).await.unwrap(), 0);
    }
    stream.relay(&[FINISH, DONE].concat()).await;
    stream.end().await;
}
