//! Each request that was given a pod ends exactly once, and leaves nothing in flight.

use std::net::Ipv4Addr;

use bytes::{BufMut, Bytes};
use prost::Message;
use rustix::process::Signal;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpSocket, TcpStream};
use warmlane_proto::ProcessingRequest;
use warmlane_proto::processing_request::Request;

use crate::shutdown::CLOSED;
use crate::support::body;
use crate::support::chat::{self, ANSWER, DONE, FINISH, OpenStream};
use crate::support::client::with_headers;
use crate::support::ext_proc::{self, Stream, headers};
use crate::support::front::{Front, Stack, through_both_fronts};
use crate::support::pods::MockPods;
use crate::support::wait::bounded;
use crate::support::warmlane::{GAUGES, LOG_USAGE, Warmlane};

through_both_fronts!(
    a_client_leaves_at_each_stage,
    done_is_only_text,
    requests_with_one_id_end_apart,
    a_pod_refuses_the_connection,
    a_pod_fails_its_answer,
    a_pod_dies_amid_its_answer,
    sigterm_lets_a_stream_finish,
    sigint_ends_a_stream_as_shutdown,
);

async fn a_client_leaves_at_each_stage(front: Front) {
    let (mut pods, stack) = start(front).await;
    leave_during_upload(&stack).await;

    let pending = stack.send(chat::request(&["Before the headers"])).await;
    let call = pods.next_call().await;
    assert_eq!(call.body, chat::body(&["Before the headers"]));
    let metrics = stack.warmlane.metrics().await;
    assert!(matches!(GAUGES.map(|name| metrics.sum(name)), [1, 1, tokens] if tokens > 0));
    drop(pending);
    call.abandoned().await;
    stack.warmlane.assert_ended(&["cancelled"]).await;

    OpenStream::start(&stack, &mut pods, "Amid the stream", "Hi").await.hang_up().await;
    stack.warmlane.assert_ended(&["cancelled", "cancelled"]).await;

    let mut stream = OpenStream::start(&stack, &mut pods, "At the end", "Hi").await;
    stream.relay(&[FINISH, DONE].concat()).await;
    stream.hang_up().await;
    stack.warmlane.assert_ended(&["cancelled", "cancelled", "completed"]).await;
}

async fn done_is_only_text(front: Front) {
    let (mut pods, stack) = start(front).await;
    let endings: [&[&str]; 3] = [&[DONE], &["data: [DO", "NE]\n", "\n"], &[]];
    for (ended, chunks) in endings.into_iter().enumerate() {
        let mut stream = OpenStream::start(&stack, &mut pods, "Hello", "Hi").await;
        for chunk in [FINISH].iter().chain(chunks) {
            stream.relay(chunk).await;
        }
        assert_eq!(stack.warmlane.metrics().await.sum("llm_d_epp_request_running"), 1);
        stream.end().await;
        stack.warmlane.assert_ended(&["completed"].repeat(ended + 1)).await;
    }
}

async fn requests_with_one_id_end_apart(front: Front) {
    let (mut pods, stack) = start(front).await;
    let request = || with_headers(chat::request(&["Hello"]), &[("x-request-id", "same")]);
    let (leaves, left_call) = (stack.send(request()).await, pods.next_call().await);
    let (stays, call) = (stack.send(request()).await, pods.next_call().await);
    drop(leaves);
    left_call.abandoned().await;
    stack.warmlane.await_in_flight(1).await;
    call.answer(ANSWER);
    assert_eq!(stays.reply().await.text().await, ANSWER);
    stack.warmlane.assert_ended(&["cancelled", "completed"]).await;
}

async fn a_pod_refuses_the_connection(front: Front) {
    // Bound, so that nothing else takes the port, but not listening.
    let pod = TcpSocket::new_v4().unwrap();
    pod.bind((Ipv4Addr::LOCALHOST, 0).into()).unwrap();
    let stack = Stack::start(front, &[pod.local_addr().unwrap()], &[LOG_USAGE]).await;
    let reply = stack.fetch(chat::request(&["Hello"])).await;
    assert_eq!(reply.status, if front == Front::Envoy { 503 } else { 502 });
    stack.warmlane.assert_ended(&["engine_error"]).await;
}

async fn a_pod_fails_its_answer(front: Front) {
    let (mut pods, stack) = start(front).await;
    let pending = stack.send(chat::request(&["An error"])).await;
    pods.next_call().await.respond(500, &[], body::whole("out of memory"));
    assert_eq!(pending.reply().await.status, 500);
    stack.warmlane.assert_ended(&["engine_error"]).await;

    OpenStream::start(&stack, &mut pods, "No finish reason", "Hi").await.end().await;
    stack.warmlane.assert_ended(&["engine_error", "engine_error"]).await;

    OpenStream::start(&stack, &mut pods, "A broken connection", "Hi").await.cut().await;
    // Envoy ends the ext_proc stream in the same way whichever side broke off, and this pod lives.
    let outcome = if front == Front::Envoy { "cancelled" } else { "engine_error" };
    stack.warmlane.assert_ended(&["engine_error", "engine_error", outcome]).await;
}

async fn a_pod_dies_amid_its_answer(front: Front) {
    let (mut pods, stack) = start(front).await;
    let stream = OpenStream::start(&stack, &mut pods, "Hello", "Hi").await;
    drop(pods);
    assert!(stream.client.bytes().await.is_err());
    stack.warmlane.assert_ended(&["engine_error"]).await;
}

async fn sigterm_lets_a_stream_finish(front: Front) {
    let (mut pods, mut stack) = start(front).await;
    let mut stream = OpenStream::start(&stack, &mut pods, "Hello", "Hi").await;
    stack.warmlane.process.signal(Signal::TERM);
    stack.warmlane.process.line_with(CLOSED).await;
    for chunk in [&chat::delta(" there"), FINISH, DONE] {
        stream.relay(chunk).await;
    }
    stream.end().await;
    assert!(stack.warmlane.process.exit_status().await.success());
    assert_eq!(stack.warmlane.logged("outcome"), ["completed"]);
}

async fn sigint_ends_a_stream_as_shutdown(front: Front) {
    let (mut pods, mut stack) = start(front).await;
    let stream = OpenStream::start(&stack, &mut pods, "Hello", "Hi").await;
    stack.warmlane.process.signal(Signal::INT);
    assert!(stack.warmlane.process.exit_status().await.success());
    assert_eq!(stack.warmlane.logged("outcome"), ["shutdown"]);
    assert!(stream.client.bytes().await.is_err());
}

#[tokio::test]
async fn a_second_signal_cuts_off_the_drain() {
    for (flag, stage) in [("--drain-timeout=1h", "draining"), ("--drain-timeout=10ms", CLOSED)] {
        let mut pods = MockPods::start(1).await;
        let mut stack = Stack::start(Front::HttpPort, &pods.addresses, &[LOG_USAGE, flag]).await;
        let _stream = OpenStream::start(&stack, &mut pods, "Hello", "Hi").await;
        stack.warmlane.process.signal(Signal::TERM);
        stack.warmlane.process.line_with(stage).await;
        stack.warmlane.process.signal(Signal::TERM);
        assert!(stack.warmlane.process.exit_status().await.success());
        assert_eq!(stack.warmlane.logged("outcome"), ["shutdown"]);
    }
}

#[tokio::test]
async fn the_proxy_closes_its_stream() {
    let pods = MockPods::start(1).await;
    let warmlane = Warmlane::start(&pods.addresses, &[LOG_USAGE]).await;
    let channel = ext_proc::connect(warmlane.grpc).await;
    let uploading = Stream::open(&channel).await;
    uploading.send(Request::RequestHeaders(headers(&[(":path", chat::PATH)], false)));
    uploading.send(Request::RequestBody(ext_proc::body("{", false)));
    let mut routed = Stream::open(&channel).await;
    routed.route("Hello", None).await;
    drop((uploading, routed));
    warmlane.assert_ended(&["cancelled"]).await;
}

/// This speaks HTTP/2 itself, since a tonic client can only close a stream politely.
#[tokio::test]
async fn the_proxy_resets_a_stream_or_loses_its_connection() {
    let pods = MockPods::start(1).await;
    let warmlane = Warmlane::start(&pods.addresses, &[LOG_USAGE]).await;
    let socket = TcpStream::connect(warmlane.grpc).await.unwrap();
    let (client, connection) = h2::client::handshake(socket).await.unwrap();
    let connection = tokio::spawn(connection);
    let mut streams = Vec::new();
    for _ in 0..3 {
        let method = "http://localhost/envoy.service.ext_proc.v3.ExternalProcessor/Process";
        let call = http::Request::post(method).header("content-type", "application/grpc");
        let mut client = client.clone().ready().await.unwrap();
        let (replies, mut messages) = client.send_request(call.body(()).unwrap(), false).unwrap();
        let request = Request::RequestHeaders(headers(&[(":path", "/v1/models")], true));
        messages.send_data(grpc_frame(request), false).unwrap();
        streams.push((messages, replies));
    }
    warmlane.await_in_flight(3).await;

    streams[0].0.send_reset(h2::Reason::CANCEL);
    warmlane.await_in_flight(2).await;
    connection.abort();
    warmlane.assert_ended(&["cancelled"; 3]).await;
}

async fn start(front: Front) -> (MockPods, Stack) {
    let pods = MockPods::start(1).await;
    let stack = Stack::start(front, &pods.addresses, &[LOG_USAGE]).await;
    (pods, stack)
}

/// Sends the start of a body once the front has asked for it, and hangs up.
async fn leave_during_upload(stack: &Stack) {
    let mut socket = BufReader::new(TcpStream::connect(stack.address()).await.unwrap());
    let fields = "host: localhost\r\ncontent-length: 1000\r\nexpect: 100-continue";
    let head = format!("POST {} HTTP/1.1\r\n{fields}\r\n\r\n", chat::PATH);
    socket.write_all(head.as_bytes()).await.unwrap();
    let mut status = String::new();
    bounded("leave to upload", socket.read_line(&mut status)).await.unwrap();
    assert_eq!(status, "HTTP/1.1 100 Continue\r\n");
    socket.write_all(br#"{"model":"#).await.unwrap();
}

fn grpc_frame(request: Request) -> Bytes {
    let message = ProcessingRequest { request: Some(request), ..Default::default() };
    let mut frame = vec![0];
    frame.put_u32(message.encoded_len().try_into().unwrap());
    message.encode(&mut frame).unwrap();
    frame.into()
}
