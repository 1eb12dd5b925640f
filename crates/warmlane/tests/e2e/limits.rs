//! A request past a limit is refused by that limit's name, and a response past one is delivered whole.
//! The limit on a body's size is in `bad_input`.

#[cfg(target_os = "linux")]
mod cgroup;
mod flood;
mod memory;

use std::io::Write;
use std::net::Ipv4Addr;

use axum::Router;
use bytes::Bytes;
use flate2::Compression;
use flate2::write::GzEncoder;
use http::Request;
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use warmlane_proto::processing_response::Response;

use crate::connections::wire::Wire;
use crate::support::body::{self, Feed};
use crate::support::chat::{self, ANSWER, DONE, FINISH, OpenStream, PATH};
use crate::support::client::{Pending, Reply, post, with_headers};
use crate::support::ext_proc::{self, Stream};
use crate::support::front::{Front, Stack, through_both_fronts};
use crate::support::pods::MockPods;
use crate::support::wait::eventually_eq;
use crate::support::warmlane::{LOG_USAGE, Warmlane, command, endpoints_flag, spawn};

through_both_fronts!(
    deep_json_and_long_names_get_400,
    a_request_with_no_room_gets_429_until_there_is,
    a_body_is_freed_before_its_answer_comes,
    a_large_body_of_unknown_length_arrives_whole,
    one_stream_too_many_gets_429,
    a_late_body_gets_408_and_a_late_answer_does_not,
    a_response_past_a_limit_is_delivered_and_is_no_failure,
    a_gzip_bomb_passes_unread_in_both_directions,
);

/// Checks that `reply` has `status` and that its message has `limit` in it.
async fn assert_refused(reply: Reply, status: u16, limit: &str) {
    assert_eq!(reply.status, status);
    assert_eq!(reply.headers.contains_key("retry-after"), status == 429);
    let error = reply.json().await;
    assert!(error["error"]["message"].as_str().unwrap().contains(limit), "{error}");
}

/// Starts an upload, which stops after `start`.
async fn begin_upload(stack: &Stack, start: &str) -> (Feed, Pending) {
    let (upload, body) = body::streamed();
    upload.send(start);
    (upload, stack.send(Request::post(PATH).body(body).unwrap()).await)
}

async fn deep_json_and_long_names_get_400(front: Front) {
    let mut pods = MockPods::start(1).await;
    let stack = Stack::start(front, &pods.addresses, &[]).await;
    let nested = |depth| format!(r#"{{"a":{}{}}}"#, "[".repeat(depth), "]".repeat(depth));
    assert_refused(stack.fetch(post(PATH, nested(256))).await, 400, "limit of 256").await;
    chat::complete(&stack, &mut pods, post(PATH, nested(255))).await;
    for field in ["model", "cache_salt", "previous_response_id"] {
        let named =
            |length| post("/v1/responses", format!(r#"{{"{field}":"{}"}}"#, "x".repeat(length)));
        let limit = format!("{field} is longer than the limit of 4096 bytes");
        assert_refused(stack.fetch(named(4097)).await, 400, &limit).await;
        chat::complete(&stack, &mut pods, named(4096)).await;
    }
}

async fn a_request_with_no_room_gets_429_until_there_is(front: Front) {
    let mut pods = MockPods::start(1).await;
    let stack = Stack::start(front, &pods.addresses, &["--max-buffered-size=100000"]).await;
    let large = || post(PATH, format!("{:20000}", chat::body(&["Hello"])));
    let holder = begin_upload(&stack, &" ".repeat(40_000)).await;
    eventually_eq(80_000, async || stack.warmlane.metrics().await.sum("warmlane_buffered_bytes"))
        .await;

    assert_refused(stack.fetch(large()).await, 429, "--max-buffered-size").await;
    let (_upload, undeclared) = begin_upload(&stack, &" ".repeat(20_000)).await;
    assert_refused(undeclared.reply().await, 429, "--max-buffered-size").await;
    chat::complete(&stack, &mut pods, chat::request(&["A small one fits."])).await;
    drop(holder);
    stack.warmlane.await_nothing_held().await;
    chat::complete(&stack, &mut pods, large()).await;

    // Each token id of two bytes takes four in the prompt.
    let ids = format!(r#"{{"prompt":[{}1]}}"#, "1,".repeat(20_000));
    assert_refused(stack.fetch(post("/v1/completions", ids)).await, 413, "--max-buffered-size")
        .await;
    let never_fits = post(PATH, " ".repeat(50_001));
    assert_refused(stack.fetch(never_fits).await, 413, "half of --max-buffered-size").await;
    stack.warmlane.await_nothing_held().await;
}

async fn a_large_body_of_unknown_length_arrives_whole(front: Front) {
    let mut pods = MockPods::start(1).await;
    let stack = Stack::start(front, &pods.addresses, &["--max-body-size=3MiB"]).await;
    let sent: Vec<u8> = (0..=250).cycle().take(3 << 20).collect();
    let (upload, body) = body::streamed();
    sent.chunks(50_001).for_each(|chunk| upload.send(chunk));
    upload.end();
    let _pending = stack.send(Request::post("/v1/files").body(body).unwrap()).await;
    assert!(pods.next_call().await.body == sent);
}

async fn one_stream_too_many_gets_429(front: Front) {
    let mut pods = MockPods::start(1).await;
    let stack = Stack::start(front, &pods.addresses, &["--max-streams=2"]).await;
    let answering = OpenStream::start(&stack, &mut pods, "Hello", "Hi").await;
    let uploading = begin_upload(&stack, "{").await;
    eventually_eq(2, async || stack.warmlane.metrics().await.sum("warmlane_open_streams")).await;
    assert_refused(stack.fetch(chat::request(&["Hello"])).await, 429, "--max-streams").await;
    drop((answering, uploading));
    stack.warmlane.await_nothing_held().await;
    chat::complete(&stack, &mut pods, chat::request(&["Hello"])).await;
}

async fn a_late_body_gets_408_and_a_late_answer_does_not(front: Front) {
    let mut pods = MockPods::start(1).await;
    let stack = Stack::start(front, &pods.addresses, &["--receive-timeout=2s"]).await;
    let mut older = OpenStream::start(&stack, &mut pods, "Hello", "Hi").await;
    let (_upload, pending) = begin_upload(&stack, "{").await;
    assert_refused(pending.reply().await, 408, "2s (--receive-timeout)").await;
    older.relay(&[FINISH, DONE].concat()).await;
    older.end().await;
    stack.warmlane.await_nothing_held().await;
}

#[tokio::test]
async fn a_stream_that_says_nothing_gets_408() {
    let pods = MockPods::start(1).await;
    let warmlane = Warmlane::start(&pods.addresses, &["--receive-timeout=50ms"]).await;
    let mut stream = Stream::open(&ext_proc::connect(warmlane.grpc).await).await;
    let Response::ImmediateResponse(refusal) = stream.next().await else { panic!("not refused") };
    assert_eq!(refusal.status.unwrap().code, 408);
}

#[tokio::test]
async fn a_receive_timeout_of_zero_is_no_limit() {
    let mut pods = MockPods::start(1).await;
    let stack = Stack::start(Front::HttpPort, &pods.addresses, &["--receive-timeout=0s"]).await;
    let mut stream = Stream::open(&ext_proc::connect(stack.warmlane.grpc).await).await;
    let (upload, pending) = begin_upload(&stack, "{").await;
    eventually_eq(1, async || stack.warmlane.metrics().await.sum("warmlane_open_streams")).await;
    upload.send("}");
    upload.end();
    pods.next_call().await.answer(ANSWER);
    assert_eq!(pending.reply().await.status, 200);
    assert_eq!(stream.route("Hello", None).await, pods.addresses[0].to_string());
}

#[tokio::test]
async fn a_size_means_the_same_in_a_flag_and_in_a_profile() {
    let pods = MockPods::start(1).await;
    let profile = |size| {
        format!(
            "--config-text={{apiVersion: llm-d.ai/v1alpha1, kind: EndpointPickerConfig, \
             featureGates: [flowControl], flowControl: {{maxBytes: {size}}}}}"
        )
    };
    let flags = ["--max-buffered-size=16GiB", "--max-body-size=5GB", &profile("4GiB")];
    let stack = Stack::start(Front::HttpPort, &pods.addresses, &flags).await;
    let (_upload, body) = body::streamed();
    let request = Request::post(PATH).header("content-length", 5_000_000_001_u64).body(body);
    assert_refused(stack.fetch(request.unwrap()).await, 413, "limit of 5000000000 bytes").await;

    for flag in ["--max-body-size=500m", &profile("500m")] {
        let mut process = spawn(command(&[flag, &endpoints_flag(&pods.addresses)]));
        process.line_with("`m` is thousandths to Kubernetes").await;
        assert!(!process.exit_status().await.success());
    }
}

#[tokio::test]
async fn the_oldest_connection_to_the_metrics_port_gives_way_to_a_scraper() {
    let pods = MockPods::start(1).await;
    let warmlane = Warmlane::start(&pods.addresses, &[]).await;
    let mut idle = Vec::new();
    for _ in 0..128 {
        idle.push(Wire::connect(warmlane.metrics).await);
    }
    assert_eq!(warmlane.metrics().await.sum("llm_d_epp_info"), 1);
    idle.swap_remove(0).assert_closed().await;
}

async fn a_response_past_a_limit_is_delivered_and_is_no_failure(front: Front) {
    let events = |bytes| {
        let event = chat::delta("@").replace('@', &"x".repeat(bytes));
        ("text/event-stream", [&chat::delta("Hi"), &event, FINISH, DONE].concat())
    };
    let whole = |bytes| ("application/json", ANSWER.replace("Hi", &"x".repeat(bytes)));
    // First past the limits on an event and on an answer, and then past the budget.
    for (budget, responses) in [
        ("--max-buffered-size=1GiB", [events(5 << 20), whole(17 << 20)]),
        ("--max-buffered-size=2MiB", [events(3 << 20), whole(3 << 20)]),
    ] {
        let mut pods = MockPods::start(1).await;
        let stack = Stack::start(front, &pods.addresses, &[LOG_USAGE, budget]).await;
        for (content_type, response) in responses {
            let (pending, response) =
                (stack.send(chat::request(&["Hello"])).await, Bytes::from(response));
            let headers = [("content-type", content_type)];
            pods.next_call().await.respond(200, &headers, body::whole(response.clone()));
            let delivered = pending.reply().await.bytes().await.unwrap();
            assert!(delivered == response, "{content_type} with {budget}");
        }
        stack.warmlane.assert_ended(&["completed"; 2]).await;
        stack.warmlane.await_nothing_held().await;
    }
}

async fn a_gzip_bomb_passes_unread_in_both_directions(front: Front) {
    let mut member = GzEncoder::new(Vec::new(), Compression::best());
    member.write_all(&vec![b'['; 1 << 20]).unwrap();
    // Members join up, so this inflates to 1 GiB, which would also be refused as too deep.
    let bomb = Bytes::from(member.finish().unwrap().repeat(1024));
    let mut pods = MockPods::start(1).await;
    let stack = Stack::start(front, &pods.addresses, &[LOG_USAGE]).await;
    let encoding = ("content-encoding", "gzip");
    for content_type in ["application/json", "text/event-stream"] {
        let pending = stack.send(with_headers(post(PATH, bomb.clone()), &[encoding])).await;
        let call = pods.next_call().await;
        assert!(call.body == bomb && call.head.headers[encoding.0] == encoding.1);
        call.respond(200, &[("content-type", content_type), encoding], body::whole(bomb.clone()));
        let reply = pending.reply().await;
        assert!(reply.headers[encoding.0] == encoding.1 && reply.bytes().await.unwrap() == bomb);
    }
    stack.warmlane.assert_ended(&["completed"; 2]).await;
    assert!(stack.warmlane.process.peak_resident_bytes().is_none_or(|peak| peak < 256 << 20));
}

#[tokio::test]
async fn a_pod_whose_metrics_are_too_large_is_served_on_our_own_counts() {
    let page = Bytes::from(vec![b'\n'; (8 << 20) + 1]);
    let pod = Router::new()
        .route("/metrics", axum::routing::get(async || page))
        .fallback(async || ANSWER);
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
    let (address, mut server) = (listener.local_addr().unwrap(), JoinSet::new());
    server.spawn(axum::serve(listener, pod).into_future());
    let stack =
        Stack::start(Front::HttpPort, &[address], &["--metrics-staleness-threshold=100ms"]).await;
    stack.warmlane.process.line_with("larger than the limit of 8388608 bytes").await;
    assert_eq!(stack.fetch(chat::request(&["Hello"])).await.text().await, ANSWER);
}

#[tokio::test]
async fn label_values_are_cut_and_then_counted_as_other() {
    let pods = MockPods::start(1).await;
    let stack = Stack::start(Front::HttpPort, &pods.addresses, &[]).await;
    // Refusals make few series for each name, which keeps the page small.
    for number in 0..1010 {
        let broken = format!(r#"{{"model":"{number:04}{}","#, "x".repeat(1000));
        assert_eq!(stack.fetch(post(PATH, broken)).await.status, 400);
    }
    let mut models =
        stack.warmlane.metrics().await.above_zero("llm_d_epp_request_error_total", "model_name");
    assert_eq!(models.remove("other"), Some(1007));
    assert_eq!(models.len(), 3);
    assert!(models.keys().all(|model| model.len() == 256));
}

async fn a_body_is_freed_before_its_answer_comes(front: Front) {
    let mut pods = MockPods::start(1).await;
    let stack = Stack::start(front, &pods.addresses, &[]).await;
    let _pending = stack.send(chat::request(&[&"Long. ".repeat(100_000)])).await;
    let _unanswered = pods.next_call().await;
    eventually_eq(0, async || stack.warmlane.metrics().await.sum("warmlane_buffered_bytes")).await;
}
