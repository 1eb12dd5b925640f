//! Requests that are split among encode, prefill and decode pods, and data-parallel ranks.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use http::Request;
use serde_json::json;
use warmlane_sim::{PodConfig, SimPod};

use crate::support::body::{self, Body};
use crate::support::chat::{self, ANSWER, OpenStream, PATH};
use crate::support::client::{post, with_headers};
use crate::support::front::{Front, Stack, through_both_fronts};
use crate::support::pods::{Call, MockPods};
use crate::support::profile::LabelledProfile;
use crate::support::wait::eventually_eq;
use crate::support::warmlane::GAUGES;

through_both_fronts!(
    the_sidecar_is_told_of_the_stages_and_never_by_the_client,
    each_stage_is_booked_on_its_pod_and_released_however_the_request_ends,
    decode_serves_alone_while_no_prefill_pod_is_healthy,
    the_prompt_is_credited_to_both_pods_and_the_answer_to_decode_alone,
    a_rank_is_reached_through_the_primary_port,
);

const PREFILL_DECODE: &str = include_str!("../../profiles/prefill-decode.yaml");
const ENCODE_PREFILL_DECODE: &str = include_str!("../../profiles/encode-prefill-decode.yaml");
const PREFILLER: &str = "x-prefiller-host-port";
const ENCODERS: &str = "x-encoder-hosts-ports";
const RANK: &str = "x-data-parallel-host-port";

/// Each pod is named for its role, with any digit left off.
async fn start(front: Front, profile: &str, names: &[&str], pods: &[SocketAddr]) -> Stack {
    let pod = |(name, &address): (&&str, _)| {
        (
            (*name).to_owned(),
            address,
            json!({"llm-d.ai/role": name.trim_end_matches(char::is_numeric)}),
        )
    };
    Stack::start(
        front,
        &[],
        &[&LabelledProfile::new(profile, names.iter().zip(pods).map(pod)).flag],
    )
    .await
}

/// About 500 tokens that no other `topic` shares.
fn long(topic: &str) -> String {
    format!("{topic}. {}", "Why is the sea blue?".repeat(100))
}

fn with_image(text: &str) -> Request<Body> {
    let content = json!([{"type": "text", "text": text}, {"type": "image_url", "image_url": {"url": "data:,"}}]);
    post(
        PATH,
        json!({"model": "sim", "messages": [{"role": "user", "content": content}]}).to_string(),
    )
}

fn header(call: &Call, name: &str) -> Vec<SocketAddr> {
    let lists = call.head.headers.get_all(name).iter().map(|list| list.to_str().unwrap());
    let mut addresses: Vec<_> =
        lists.flat_map(|it| it.split(',')).map(|it| it.parse().unwrap()).collect();
    addresses.sort();
    addresses
}

async fn await_booked(stack: &Stack, gauge: &str, names: &[&str]) {
    let booked = async || stack.warmlane.metrics().await.above_zero(gauge, "endpoint_name");
    eventually_eq(names.join(" "), async || {
        booked().await.into_keys().collect::<Vec<_>>().join(" ")
    })
    .await;
}

async fn await_all_zero(stack: &Stack) {
    eventually_eq([0; 3], async || {
        let metrics = stack.warmlane.metrics().await;
        GAUGES.map(|name| metrics.sum(name))
    })
    .await;
    stack.warmlane.await_nothing_held().await;
}

async fn the_sidecar_is_told_of_the_stages_and_never_by_the_client(front: Front) {
    let mut pods = MockPods::start(4).await;
    let names = ["decode", "prefill", "encode1", "encode2"];
    let stack = start(front, ENCODE_PREFILL_DECODE, &names, &pods.addresses).await;
    let (prefiller, mut encoders) = (pods.addresses[1..2].to_vec(), pods.addresses[2..].to_vec());
    encoders.sort();

    let forged = [PREFILLER, ENCODERS, RANK].map(|name| (name, "127.0.0.1:9"));
    for (request, expected) in [
        (chat::request(&["Hello"]), [vec![], vec![]]),
        (chat::request(&[&long("New")]), [prefiller.clone(), vec![]]),
        (chat::request(&[&long("New"), "Hi", "The decode pod has most of this"]), [vec![], vec![]]),
        (with_image("Look"), [vec![], encoders.clone()]),
        (with_image(&long("Look")), [prefiller, encoders]),
    ] {
        let pending = stack.send(with_headers(request, &forged)).await;
        let call = pods.next_call().await;
        assert_eq!((call.pod, header(&call, RANK)), (0, vec![]));
        assert_eq!([PREFILLER, ENCODERS].map(|name| header(&call, name)), expected);
        call.answer(ANSWER);
        assert_eq!(pending.reply().await.text().await, ANSWER);
    }
    let decisions = [
        ("decode-only", 2),
        ("prefill-decode", 1),
        ("encode-decode", 1),
        ("encode-prefill-decode", 1),
    ];
    let metrics = stack.warmlane.metrics().await;
    for name in
        ["llm_d_epp_disagg_decision_total", "llm_d_inference_scheduler_disagg_decision_total"]
    {
        let expected = BTreeMap::from(decisions.map(|(kind, count)| (kind.to_owned(), count)));
        assert_eq!(metrics.above_zero(name, "decision_type"), expected);
    }
}

async fn each_stage_is_booked_on_its_pod_and_released_however_the_request_ends(front: Front) {
    const REQUESTS: &str = "llm_d_epp_inflight_requests";
    let (mut pods, names) = (MockPods::start(3).await, ["decode", "encode", "prefill"]);
    let stack = start(front, ENCODE_PREFILL_DECODE, &names, &pods.addresses).await;
    let mut begin = async |topic| {
        let pending = stack.send(with_image(&long(topic))).await;
        let call = pods.next_call().await;
        await_booked(&stack, REQUESTS, &names).await;
        await_booked(&stack, "llm_d_epp_inflight_tokens", &names[1..]).await;
        (pending, call)
    };

    // The client leaves while the sidecar waits for an encoder or the prefiller.
    let (pending, call) = begin("Left before the headers").await;
    drop(pending);
    call.abandoned().await;
    await_all_zero(&stack).await;

    let (pending, call) = begin("Left before the first chunk").await;
    let feed = call.stream();
    await_booked(&stack, REQUESTS, &names).await;
    drop(pending);
    feed.abandoned().await;
    await_all_zero(&stack).await;

    let (pending, call) = begin("A stage failed").await;
    call.respond(400, &[], body::whole(""));
    assert_eq!(pending.reply().await.status, 400);
    await_all_zero(&stack).await;

    for ending in ["Left while decoding", "Cut while decoding", "Completed"] {
        let (pending, call) = begin(ending).await;
        let stream = OpenStream::open(pending, call, "Hi").await;
        await_booked(&stack, REQUESTS, &["decode"]).await;
        match ending {
            "Left while decoding" => stream.hang_up().await,
            "Cut while decoding" => stream.cut().await,
            _ => stream.end().await,
        }
        await_all_zero(&stack).await;
    }
}

async fn decode_serves_alone_while_no_prefill_pod_is_healthy(front: Front) {
    let fast = PodConfig { speed_up: 1000.0, ..PodConfig::default() };
    let (decode, prefill) =
        (SimPod::start(fast.clone()).await.unwrap(), SimPod::start(fast).await.unwrap());
    let pods = [decode.address(), prefill.address()];
    let ask = async |stack: &Stack, topic: &str| {
        let reply = stack.fetch(chat::request(&[&long(topic)])).await;
        let seen = (reply.status, reply.headers.contains_key("x-sim-prefiller"));
        reply.text().await;
        stack.warmlane.await_in_flight(0).await;
        seen
    };
    let alone = start(front, PREFILL_DECODE, &["decode"], &pods).await;
    assert_eq!(ask(&alone, "None in the pool").await, (200, false));

    let stack = start(front, PREFILL_DECODE, &["decode", "prefill"], &pods).await;
    assert_eq!(ask(&stack, "Healthy").await, (200, true));
    drop(prefill);
    let metric = async |name| stack.warmlane.metrics().await.sum(name);
    eventually_eq(1, async || metric("warmlane_endpoint_metrics_stale").await).await;
    // Envoy has no second decode pod to try, but the HTTP port asks the same one without the stage.
    let status = if front == Front::Envoy { 502 } else { 200 };
    for topic in ["One", "Two", "Three"] {
        assert_eq!(ask(&stack, topic).await, (status, false));
    }
    assert_eq!(ask(&stack, "Demoted").await, (200, false));
    assert_eq!(metric("warmlane_failed_attempts_total").await, 3);
}

async fn the_prompt_is_credited_to_both_pods_and_the_answer_to_decode_alone(front: Front) {
    let mut pods = MockPods::start(2).await;
    let stack = start(front, PREFILL_DECODE, &["decode", "prefill"], &pods.addresses).await;
    let (question, answer) = (long("Question"), long("Answer"));
    let mut stream = OpenStream::start(&stack, &mut pods, &question, &answer).await;
    stream.relay(chat::FINISH).await;
    stream.end().await;

    // The decode pod has the answer, so the next turn is not handed over.
    let pending = stack.send(chat::request(&[&question, &answer, "Go on"])).await;
    let call = pods.next_call().await;
    assert_eq!(header(&call, PREFILLER), []);
    call.answer(ANSWER);
    pending.reply().await.text().await;

    // The prefill pod is booked for the answer and the new question, but not for the first.
    let _pending = stack.send(chat::request(&[&question, &answer, &long("More")])).await;
    let _call = pods.next_call().await;
    let booked =
        stack.warmlane.metrics().await.above_zero("llm_d_epp_inflight_tokens", "endpoint_name");
    assert!((1000..1100).contains(&booked["prefill"]), "{booked:?}");
}

async fn a_rank_is_reached_through_the_primary_port(front: Front) {
    let rank = |name: &str| {
        SimPod::start(PodConfig { name: name.into(), speed_up: 1000.0, ..PodConfig::default() })
    };
    let ranks = [rank("first").await.unwrap(), rank("second").await.unwrap()];
    let profile = format!(
        "apiVersion: llm-d.ai/v1alpha1\nkind: EndpointPickerConfig\nplugins:\n  \
         - type: decode-filter\n  \
         - {{type: data-parallel-profile-handler, parameters: {{primaryPort: {}}}}}",
        ranks[0].address().port()
    );
    let mut sidecar = MockPods::start(1).await;
    let stack =
        start(front, &profile, &["encode", "decode"], &ranks.each_ref().map(SimPod::address)).await;
    assert_eq!(stack.fetch(chat::request(&["Hello"])).await.headers["x-sim-pod"], "second");

    let profile = profile
        .replace(&ranks[0].address().port().to_string(), &sidecar.addresses[0].port().to_string());
    let stack =
        start(front, &profile, &["encode", "decode"], &[sidecar.addresses[0], ranks[1].address()])
            .await;
    let pending = stack.send(chat::request(&["Hello"])).await;
    let call = sidecar.next_call().await;
    assert_eq!(header(&call, RANK), [ranks[1].address()]);
    let _stream = OpenStream::open(pending, call, "Hi").await;
    await_booked(&stack, "llm_d_epp_inflight_requests", &["decode"]).await;
}

#[tokio::test]
async fn a_pool_in_which_no_pod_has_the_prefill_role_is_served_with_one_warning() {
    let mut pods = MockPods::start(2).await;
    let stack =
        start(Front::HttpPort, PREFILL_DECODE, &["decode", "prefil"], &pods.addresses).await;
    for topic in ["One", "Two"] {
        assert_eq!(chat::complete(&stack, &mut pods, chat::request(&[&long(topic)])).await, 0);
    }
    let misses = stack.warmlane.metrics().await;
    let misses = misses.above_zero("warmlane_disagg_stage_misses_total", "profile");
    assert_eq!(misses, BTreeMap::from([("prefill".to_owned(), 2)]));

    let (process, warning) = (&stack.warmlane.process, "check the label llm-d.ai/role");
    assert!(process.line_with(warning).await.contains("prefill"));
    assert_eq!(process.lines().iter().filter(|line| line.contains(warning)).count(), 1);
}
