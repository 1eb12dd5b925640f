//! Clients' connections to the HTTP port.

use futures_util::future::select_all;
use http::Request;
use hyper::client::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::wire::{Wire, WirePod};
use crate::support::body;
use crate::support::chat::{self, ANSWER, DONE, FINISH, OpenStream};
use crate::support::front::{Front, Stack};
use crate::support::pods::MockPods;
use crate::support::wait::bounded;

const GET: &str = "GET /v1/models HTTP/1.1\r\nhost: a\r\n";

#[tokio::test]
async fn the_idle_timeout_closes_only_connections_without_a_request() {
    let mut pods = MockPods::start(1).await;
    let stack = Stack::start(Front::HttpPort, &pods.addresses, &["--http-idle-timeout=1s"]).await;
    let mut older = OpenStream::start(&stack, &mut pods, "Hello", "Hi").await;
    let mut used = Wire::connect(stack.address()).await;
    used.write(format!("{GET}\r\n")).await;
    pods.next_call().await.answer(ANSWER);
    assert_eq!(used.read_message().await.1, ANSWER);
    let mut unfinished = Wire::connect(stack.address()).await;
    unfinished.write(GET).await;
    for wire in [Wire::connect(stack.address()).await, used, unfinished] {
        wire.assert_closed().await;
    }
    older.relay(&[FINISH, DONE].concat()).await;
    older.end().await;
}

#[tokio::test]
async fn at_the_limit_idle_connections_give_way_to_a_new_one() {
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files }).unwrap();
    let mut pods = MockPods::start(1).await;
    let stack = Stack::start(Front::HttpPort, &pods.addresses, &["--max-streams=2"]).await;
    let mut older = OpenStream::start(&stack, &mut pods, "Hello", "Hi").await;
    let mut idle = Vec::new();
    for _ in 0..1025 {
        idle.push(Wire::connect(stack.address()).await);
    }
    chat::complete(&stack, &mut pods, chat::request(&["Hello"])).await;
    select_all(idle.into_iter().map(|wire| Box::pin(wire.assert_closed()))).await;
    older.relay(&[FINISH, DONE].concat()).await;
    older.end().await;
}

#[tokio::test]
async fn headers_pass_up_to_their_limits_and_the_refusal_names_them() {
    let mut pod = WirePod::start().await;
    let stack = Stack::start(Front::HttpPort, &[pod.address], &[]).await;
    let many = |count: usize| format!("{GET}{}\r\n", "x-tag: a\r\n".repeat(count - 1));
    let large =
        |bytes: usize| format!("{GET}x-tag: {}\r\n\r\n", "a".repeat(bytes - GET.len() - 11));

    for (fits, is_over) in
        [(many(101), many(2000)), (many(1000), many(1001)), (large(65536), large(65537))]
    {
        let mut client = Wire::connect(stack.address()).await;
        client.write(&fits).await;
        let mut wire = pod.accept().await;
        assert_eq!(wire.read_head().await.matches("x-tag").count(), fits.matches("x-tag").count());
        // A pod's own refusal passes as it is, and may have many headers too.
        let headers = "x-tag: a\r\n".repeat(101) + "connection: close\r\ncontent-length: 0";
        wire.write(format!("HTTP/1.1 431 Request Header Fields Too Large\r\n{headers}\r\n\r\n"))
            .await;
        let (head, body) = client.read_message().await;
        assert!(head.starts_with("http/1.1 431") && body.is_empty(), "{head}{body}");

        client.write(is_over).await;
        let (head, body) = client.read_message().await;
        assert!(head.starts_with("http/1.1 431"), "{head}");
        assert_eq!(
            serde_json::from_str::<serde_json::Value>(&body).unwrap()["error"]["message"],
            "the request's headers are over the limit of 65536 bytes, or of 1000 headers"
        );
    }
}

#[tokio::test]
async fn a_client_that_expects_100_is_told_to_go_on_or_is_refused() {
    let mut pods = MockPods::start(1).await;
    let stack = Stack::start(Front::HttpPort, &pods.addresses, &["--max-body-size=1k"]).await;
    let begin = async |framing: &str| {
        let mut client = Wire::connect(stack.address()).await;
        let head = "POST /v1/files HTTP/1.1\r\nhost: a\r\nexpect: 100-continue";
        client.write(format!("{head}\r\n{framing}\r\n\r\n")).await;
        (client.read_head().await[9..12].to_owned(), client)
    };
    assert_eq!(begin("content-length: 1001").await.0, "413");

    let (status, mut client) = begin("content-length: 2").await;
    assert_eq!(status, "100");
    client.write("hi").await;
    let call = pods.next_call().await;
    assert!(call.body == "hi" && !call.head.headers.contains_key("expect"));
    call.answer(ANSWER);
    assert_eq!(client.read_message().await.1, ANSWER);

    // This client reads no refusal until it has sent more than the sockets hold.
    let (status, mut client) = begin("transfer-encoding: chunked").await;
    assert_eq!(status, "100");
    client.write(format!("1000000\r\n{}\r\n0\r\n\r\n", "x".repeat(16 << 20))).await;
    assert!(client.read_message().await.1.contains("--max-body-size"));
}

#[tokio::test]
async fn a_pod_gets_the_host_and_the_cookies_of_http2_as_http1_has_them() {
    let mut pods = MockPods::start(1).await;
    let stack = Stack::start(Front::HttpPort, &pods.addresses, &[]).await;
    let socket = TokioIo::new(Wire::connect(stack.address()).await.0);
    let (mut client, connection) = http2::handshake(TokioExecutor::new(), socket).await.unwrap();
    tokio::spawn(connection);
    let request = Request::get("http://llm.example:8080/v1/models?a");
    let request = request.header("cookie", "a=1").header("cookie", "b=2");
    let response = client.send_request(request.body(body::whole("")).unwrap());
    let call = pods.next_call().await;
    assert_eq!(call.head.uri, "/v1/models?a");
    assert_eq!(call.head.headers["host"], "llm.example:8080");
    assert_eq!(call.head.headers["cookie"], "a=1; b=2");
    call.answer(ANSWER);
    assert_eq!(bounded("a response", response).await.unwrap().status(), 200);
}

#[tokio::test]
async fn an_upgrade_to_h2c_is_served_as_a_plain_request() {
    let mut pods = MockPods::start(1).await;
    let stack = Stack::start(Front::HttpPort, &pods.addresses, &[]).await;
    let mut client = Wire::connect(stack.address()).await;
    for _ in 0..2 {
        client.write(format!("{GET}connection: upgrade\r\nupgrade: h2c\r\n\r\n")).await;
        let call = pods.next_call().await;
        assert!(!call.head.headers.contains_key("upgrade"));
        call.answer(ANSWER);
        assert_eq!(client.read_message().await.1, ANSWER);
    }
}
