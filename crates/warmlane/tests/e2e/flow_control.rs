//! At saturation, requests wait in Warmlane or are turned away.

use std::fs;
use std::path::Path;

use http::Request;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::body::Body;
use crate::support::chat::{self, ANSWER};
use crate::support::client::{Pending, Reply, with_headers};
use crate::support::front::{Front, Stack, through_both_fronts};
use crate::support::pods::{Call, MockPods};
use crate::support::wait::eventually_eq;
use crate::support::warmlane::{GAUGES, TRUST_FRONT_HOP};

through_both_fronts!(
    higher_priorities_go_first,
    a_full_queue_refuses_until_a_client_leaves,
    a_request_waits_no_longer_than_its_ttl,
    a_request_waits_for_the_first_pod,
    without_the_gate_only_negative_priorities_are_shed,
    stopping_answers_the_queue,
);

const QUEUE_SIZE: &str = "llm_d_epp_flow_control_queue_size";

/// A profile under which one request fills a pod, with this `flowControl` section.
pub(crate) fn profile(mut section: Value) -> Value {
    section["saturationDetector"] = json!({"pluginRef": "concurrency-detector"});
    json!({
        "apiVersion": "llm-d.ai/v1alpha1",
        "kind": "EndpointPickerConfig",
        "featureGates": ["flowControl"],
        "plugins": [{"type": "concurrency-detector", "parameters": {"maxConcurrency": 1}}],
        "schedulingProfiles": [{"name": "default"}],
        "flowControl": section,
        "objectives": [{"name": "high", "priority": 1}, {"name": "low", "priority": -1}],
    })
}

/// A request whose question is the name of its objective.
fn request(objective: &str) -> Request<Body> {
    with_headers(chat::request(&[objective]), &[("x-llm-d-inference-objective", objective)])
}

fn replace(file: &Path, content: &Value) {
    let draft = file.with_extension("draft");
    fs::write(&draft, content.to_string()).unwrap();
    fs::rename(draft, file).unwrap();
}

/// The pool's only pod, and the request that fills it.
struct Saturated {
    stack: Stack,
    pods: MockPods,
    running: (Pending, Call),
}

impl Saturated {
    async fn start(front: Front, profile: &Value) -> Self {
        Self::with_flag(front, &format!("--config-text={profile}")).await
    }

    async fn with_flag(front: Front, flag: &str) -> Self {
        let mut pods = MockPods::start(1).await;
        let stack = Stack::start(front, &pods.addresses, &[flag, TRUST_FRONT_HOP]).await;
        let running = (stack.send(request("low")).await, pods.next_call().await);
        Self { stack, pods, running }
    }
}

async fn finish((pending, call): (Pending, Call)) {
    call.answer(ANSWER);
    assert_eq!(pending.reply().await.text().await, ANSWER);
}

pub(crate) async fn await_queue(stack: &Stack, length: u64) {
    eventually_eq(length, async || stack.warmlane.metrics().await.sum(QUEUE_SIZE)).await;
}

/// Sends `request`, and returns once it is in the queue.
async fn enqueue(stack: &Stack, request: Request<Body>) -> Pending {
    let length = stack.warmlane.metrics().await.sum(QUEUE_SIZE);
    let pending = stack.send(request).await;
    await_queue(stack, length + 1).await;
    pending
}

fn refusal(reply: &Reply) -> (u16, &str) {
    (reply.status, reply.headers["x-llm-d-request-dropped-reason"].to_str().unwrap())
}

/// Waits until every gauge is 0, and checks that these are the `outcomes` of all that came to the queue.
async fn assert_at_rest(stack: &Stack, outcomes: &[(&str, u64)]) {
    let of_queue = [QUEUE_SIZE, "llm_d_epp_flow_control_queue_bytes"];
    for gauge in GAUGES.into_iter().chain(of_queue) {
        eventually_eq(0, async || stack.warmlane.metrics().await.sum(gauge)).await;
    }
    let metrics = stack.warmlane.metrics().await;
    for share in ["pool_saturation", "capacity_utilization_requests", "capacity_utilization_bytes"]
    {
        assert_eq!(metrics.sum(&format!("llm_d_epp_flow_control_{share}")), 0);
    }
    let expected = outcomes.iter().map(|&(outcome, count)| (outcome.to_owned(), count)).collect();
    for counter in [
        "llm_d_epp_flow_control_requests_total",
        "llm_d_epp_flow_control_request_queue_duration_seconds_count",
        "llm_d_epp_flow_control_request_enqueue_duration_seconds_count",
        "inference_extension_flow_control_request_queue_duration_seconds_count",
        "inference_extension_flow_control_request_enqueue_duration_seconds_count",
    ] {
        assert_eq!(metrics.above_zero(counter, "outcome"), expected, "{counter}");
    }
}

async fn higher_priorities_go_first(front: Front) {
    let Saturated { stack, mut pods, mut running } =
        Saturated::start(front, &profile(json!({}))).await;
    let low = enqueue(&stack, request("low")).await;
    let plain = enqueue(&stack, request("plain")).await;
    let high = enqueue(&stack, request("high")).await;

    let metrics = stack.warmlane.metrics().await;
    let bytes: usize = ["low", "plain", "high"].map(|it| chat::body(&[it]).len()).iter().sum();
    for prefix in ["llm_d_epp_flow_control", "inference_extension_flow_control"] {
        let queued = metrics.above_zero(&format!("{prefix}_queue_size"), "priority");
        assert_eq!(queued.keys().collect::<Vec<_>>(), ["-1", "0", "1"]);
        assert_eq!(metrics.sum(&format!("{prefix}_queue_bytes")), bytes as u64);
        assert_eq!(metrics.sum(&format!("{prefix}_pool_saturation")), 1);
    }

    for (objective, pending) in [("high", high), ("plain", plain), ("low", low)] {
        pods.assert_no_call();
        finish(running).await;
        running = (pending, pods.next_call().await);
        assert_eq!(running.1.body, chat::body(&[objective]));
    }
    finish(running).await;
    assert_at_rest(&stack, &[("Dispatched", 4)]).await;
}

async fn a_full_queue_refuses_until_a_client_leaves(front: Front) {
    let Saturated { stack, mut pods, running } =
        Saturated::start(front, &profile(json!({"maxRequests": 1}))).await;
    let leaving = enqueue(&stack, request("leaving")).await;
    let reply = stack.fetch(request("high")).await;
    assert_eq!(refusal(&reply), (429, "rejected-saturated"));
    assert!(reply.headers["retry-after"].to_str().unwrap().parse::<u8>().unwrap() >= 1);
    assert!(reply.text().await.contains("maxRequests of 1"));

    drop(leaving);
    await_queue(&stack, 0).await;
    let staying = enqueue(&stack, request("staying")).await;
    finish(running).await;
    let call = pods.next_call().await;
    assert_eq!(call.body, chat::body(&["staying"]));
    finish((staying, call)).await;
    let outcomes = [("Dispatched", 2), ("RejectedCapacity", 1), ("EvictedContextCancelled", 1)];
    assert_at_rest(&stack, &outcomes).await;
}

async fn a_request_waits_no_longer_than_its_ttl(front: Front) {
    let Saturated { stack, pods, running } =
        Saturated::start(front, &profile(json!({"defaultRequestTTL": "20ms"}))).await;
    assert_eq!(refusal(&stack.fetch(request("high")).await), (429, "rejected-ttl-expired"));
    finish(running).await;
    assert_at_rest(&stack, &[("Dispatched", 1), ("EvictedTTL", 1)]).await;
    pods.assert_no_call();
}

async fn a_request_waits_for_the_first_pod(front: Front) {
    let (folder, mut pods) = (tempfile::tempdir().unwrap(), MockPods::start(1).await);
    let file = folder.path().join("pods.json");
    replace(&file, &json!({"endpoints": []}));
    let section =
        json!({"maxRequests": 1, "defaultRequestTTL": "1ms", "noEndpointRequestTTL": "0s"});
    let mut profile = profile(section);
    let discovery =
        json!({"type": "file-discovery", "parameters": {"path": file, "watchFile": true}});
    profile["plugins"].as_array_mut().unwrap().push(discovery);
    profile["dataLayer"] = json!({"discovery": {"pluginRef": "file-discovery"}});
    let stack =
        Stack::start(front, &[], &[&format!("--config-text={profile}"), TRUST_FRONT_HOP]).await;

    let pending = enqueue(&stack, request("first")).await;
    assert_eq!(refusal(&stack.fetch(request("second")).await), (503, "rejected-no-endpoints"));
    let address = pods.addresses[0];
    let pod = json!({"name": "pod", "address": address.ip(), "port": address.port()});
    replace(&file, &json!({"endpoints": [pod]}));
    finish((pending, pods.next_call().await)).await;
    assert_at_rest(&stack, &[("Dispatched", 1), ("RejectedNoEndpoints", 1)]).await;
}

async fn without_the_gate_only_negative_priorities_are_shed(front: Front) {
    let mut profile = profile(json!({}));
    profile["featureGates"] = json!([]);
    let Saturated { stack, mut pods, running } = Saturated::start(front, &profile).await;
    assert_eq!(refusal(&stack.fetch(request("low")).await), (429, "rejected-saturated"));
    chat::complete(&stack, &mut pods, request("plain")).await;
    finish(running).await;
    assert_at_rest(&stack, &[]).await;
    chat::complete(&stack, &mut pods, request("low")).await;
}

async fn stopping_answers_the_queue(front: Front) {
    let Saturated { mut stack, pods: _pods, running } =
        Saturated::start(front, &profile(json!({}))).await;
    let waiting = enqueue(&stack, request("high")).await;
    stack.warmlane.process.signal(Signal::TERM);
    assert_eq!(refusal(&waiting.reply().await), (503, "rejected-shutting-down"));
    finish(running).await;
    assert!(stack.warmlane.process.exit_status().await.success());
}

#[tokio::test]
async fn a_burst_never_has_more_than_the_limit_at_the_pods() {
    const PODS: usize = 4;
    const BURST: u64 = 60;
    let mut pods = MockPods::start(PODS).await;
    let flag = format!("--config-text={}", profile(json!({})));
    let stack = Stack::start(Front::HttpPort, &pods.addresses, &[&flag, TRUST_FRONT_HOP]).await;
    let mut clients = Vec::new();
    for _ in 0..BURST {
        clients.push(stack.send(request("plain")).await);
    }
    for waiting in (0..=BURST - PODS as u64).rev().step_by(PODS) {
        let mut calls = Vec::new();
        for _ in 0..PODS {
            calls.push(pods.next_call().await);
        }
        await_queue(&stack, waiting).await;
        pods.assert_no_call();
        for call in calls {
            call.answer(ANSWER);
        }
    }
    for client in clients {
        assert_eq!(client.reply().await.text().await, ANSWER);
    }
    assert_at_rest(&stack, &[("Dispatched", BURST)]).await;
}

#[tokio::test]
async fn a_reload_keeps_the_queue_and_applies_to_it() {
    let folder = tempfile::tempdir().unwrap();
    let (file, mut profile) = (folder.path().join("profile.yaml"), profile(json!({})));
    replace(&file, &profile);
    let Saturated { stack, mut pods, running } =
        Saturated::with_flag(Front::HttpPort, &format!("--config-file={}", file.display())).await;
    let low = enqueue(&stack, request("low")).await;
    let high = enqueue(&stack, request("high")).await;

    profile["plugins"][0]["parameters"]["maxConcurrency"] = 2.into();
    replace(&file, &profile);
    let call = pods.next_call().await;
    assert_eq!(call.body, chat::body(&["high"]));
    await_queue(&stack, 1).await;
    finish((high, call)).await;
    finish((low, pods.next_call().await)).await;
    finish(running).await;
    assert_at_rest(&stack, &[("Dispatched", 3)]).await;
}
