//! NGINX Gateway Fabric, whose shim asks for a pick on the side and never shows the response.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use serde_json::json;
use warmlane_proto::processing_request::Request;

use super::questions;
use crate::support::chat::{self, ANSWER};
use crate::support::client;
use crate::support::ext_proc::{self, Stream, body, destination, headers, in_value_field};
use crate::support::pods::MockPods;
use crate::support::wait::eventually_eq;
use crate::support::warmlane::{LOG_USAGE, Warmlane};

/// On a connection of its own: the headers without pseudo-headers, the whole body, and a half-close.
async fn ask(picker: SocketAddr, request_body: Option<String>) -> Stream {
    let mut stream = Stream::open(&ext_proc::connect(picker).await).await;
    let fields = [("Content-Type", "application/json"), ("x-epp-host", "epp.llm")];
    let fields = in_value_field(headers(&fields, request_body.is_none()), |_| true);
    stream.send(Request::RequestHeaders(fields));
    if let Some(request_body) = request_body {
        stream.send(Request::RequestBody(body(request_body, true)));
    }
    stream.half_close();
    stream
}

/// It uses the pick only once the stream has ended well, and takes it for one address.
async fn pick(stream: Stream) -> SocketAddr {
    destination(&stream.rest().await[0]).parse().unwrap()
}

#[tokio::test]
async fn a_repeated_chat_matches_by_prefix() {
    let pods = MockPods::start(3).await;
    let warmlane = Warmlane::start(&pods.addresses, &[LOG_USAGE]).await;
    for (asked, question) in questions().iter().enumerate() {
        let first = pick(ask(warmlane.grpc, Some(chat::body(&[question]))).await).await;
        warmlane.assert_ended(&["unobserved"].repeat(2 * asked + 1)).await;
        let second = ask(warmlane.grpc, Some(chat::body(&[question, "Hi", "More"]))).await;
        assert_eq!(pick(second).await, first);
    }
    let tokens = warmlane.metrics().await.above_zero("warmlane_prompt_tokens_total", "part");
    assert!(tokens["predicted"] * 100 > tokens["all"] * 45, "{tokens:?}");
    assert!(pods.addresses.contains(&pick(ask(warmlane.grpc, None).await).await));
}

/// Otherwise a burst would all go to the pod that looked idle at its last scrape.
#[tokio::test]
async fn a_pick_stays_booked_for_several_scrapes() {
    let pods = MockPods::start(1).await;
    let warmlane = Warmlane::start(&pods.addresses, &[]).await;
    let start = Instant::now();
    pick(ask(warmlane.grpc, Some(chat::body(&["Hello"]))).await).await;
    warmlane.await_in_flight(0).await;
    assert!(start.elapsed() >= Duration::from_millis(200));
}

#[tokio::test]
async fn a_half_closed_stream_waits_for_room() {
    let profile = json!({
        "apiVersion": "llm-d.ai/v1alpha1",
        "kind": "EndpointPickerConfig",
        "featureGates": ["flowControl"],
        "plugins": [{"type": "concurrency-detector", "parameters": {"maxConcurrency": 1}}],
        "schedulingProfiles": [{"name": "default"}],
        "flowControl": {"saturationDetector": {"pluginRef": "concurrency-detector"}},
    });
    let mut pods = MockPods::start(1).await;
    let warmlane = Warmlane::start(&pods.addresses, &[&format!("--config-text={profile}")]).await;
    let _running = client::send(warmlane.http, chat::request(&["First"])).await;
    let call = pods.next_call().await;

    let waiting = ask(warmlane.grpc, Some(chat::body(&["Second"]))).await;
    let queued = async || warmlane.metrics().await.sum("llm_d_epp_flow_control_queue_size");
    eventually_eq(1, queued).await;
    call.answer(ANSWER);
    assert_eq!(pick(waiting).await, pods.addresses[0]);
}
