//! SIGTERM loses no request.

use std::process::Command;

use rustix::process::Signal;
use tokio::net::TcpStream;

use crate::support::chat::{self, DONE, FINISH, OpenStream};
use crate::support::front::{Front, Stack, through_both_fronts};
use crate::support::pods::MockPods;
use crate::support::wait::eventually_eq;
use crate::support::warmlane::{LOG_USAGE, command, spawn};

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
