//! Routing by the KV events of simulated pods, over real ZeroMQ sockets.

#![cfg(feature = "kv-events")]

mod engines;
mod facade;

use std::net::SocketAddr;

use serde_json::{Value, json};
use warmlane_sim::kv_events::Encoding;
use warmlane_sim::{EventsConfig, PodConfig, SimPod};

use crate::support::chat::PATH;
use crate::support::client::{self, post};
use crate::support::profile::LabelledProfile;
use crate::support::wait::{eventually, eventually_eq};
use crate::support::warmlane::Warmlane;

const PRECISE: &str = include_str!("../../profiles/precise.yaml");

async fn pod(name: &str, port: u16, events: Option<EventsConfig>) -> SimPod {
    let config = PodConfig {
        name: name.into(),
        port,
        speed_up: 1000.0,
        kv_events: events,
        ..PodConfig::default()
    };
    SimPod::start(config).await.unwrap()
}

/// Returns the pod that answered, and the tokens that it had cached.
async fn ask(address: SocketAddr, topic: &str, salt: &str) -> (String, u64) {
    let question = format!("{topic}. {}", "Why is the sea blue?".repeat(120));
    let body = json!({"model": "sim", "cache_salt": salt, "max_tokens": 1, "messages": [{"role": "user", "content": question}]});
    let reply = client::fetch(address, post(PATH, body.to_string())).await;
    let pod = reply.headers["x-sim-pod"].to_str().unwrap().to_owned();
    (pod, reply.json().await["usage"]["prompt_tokens_details"]["cached_tokens"].as_u64().unwrap())
}

async fn await_endpoints(warmlane: &Warmlane, knowledge: &str, count: u64) {
    let counts = async || warmlane.metrics().await.above_zero("warmlane_kv_endpoints", "knowledge");
    eventually_eq(Some(count), async || counts().await.get(knowledge).copied()).await;
}

#[tokio::test]
async fn requests_follow_prompts_that_the_router_never_saw() {
    let events = |encoding| Some(EventsConfig { encoding, subscriber: None });
    let pods =
        [pod("a", 0, events(Encoding::Maps)).await, pod("b", 0, events(Encoding::Arrays)).await];
    let topics =
        || (0..8).map(|number| (format!("Topic {number}"), number % 2, ["", "salt"][number / 4]));
    // These come before the router, so only a replay can tell of them.
    for (topic, pod, salt) in topics() {
        ask(pods[pod].address(), &topic, salt).await;
    }
    let labelled = |(name, pod): (&str, &SimPod)| {
        (name.to_owned(), pod.address(), pod.event_labels().collect::<Value>())
    };
    let profile = LabelledProfile::new(PRECISE, ["a", "b"].into_iter().zip(&pods).map(labelled));
    let warmlane = Warmlane::start(&[], &[&profile.flag]).await;
    await_endpoints(&warmlane, "exact", 2).await;

    let blocks = async || warmlane.metrics().await.sum("llm_d_epp_kv_cache_index_admissions_total");
    eventually_eq(8 * 38, blocks).await;
    ask(pods[1].address(), "Live", "").await;
    eventually_eq(9 * 38, blocks).await;

    for (topic, pod, salt) in topics().chain([("Live".into(), 1, "")]) {
        let (served_by, cached) = ask(warmlane.http, &topic, salt).await;
        assert_eq!((&*served_by, cached >= 592), (["a", "b"][pod], true), "{topic}");
    }
    warmlane.await_in_flight(0).await;
    let metrics = warmlane.metrics().await;
    assert!(metrics.sum("warmlane_kv_reported_tokens_total") >= 9 * 592);
    assert_eq!(metrics.sum("warmlane_kv_mispredicted_tokens_total"), 0);
    assert_eq!(metrics.sum("kvcache_index_lookup_requests_total"), 9);
}

#[tokio::test]
async fn a_bound_socket_hears_of_a_restart_and_a_pod_without_events_shows_as_silent() {
    let reserved = [pod("a", 0, None).await, pod("b", 0, None).await];
    let addresses = reserved.each_ref().map(SimPod::address);
    let profile = PRECISE.replace(
        "podDiscoveryConfig:",
        "zmqEndpoint: tcp://127.0.0.1:0\n        podDiscoveryConfig:",
    );
    let warmlane = Warmlane::start(&addresses, &[&format!("--config-text={profile}")]).await;
    let line = warmlane.process.line_with("listening for KV events").await;
    let subscriber = line.rsplit("address=").next().unwrap().parse().ok();
    let [mut publishing, _silent] = reserved;

    for restarts in 0..2 {
        drop(publishing);
        publishing = pod(
            "a",
            addresses[0].port(),
            Some(EventsConfig { subscriber, ..EventsConfig::default() }),
        )
        .await;
        let mut topics = 0..;
        eventually("the pod's events to arrive", async || {
            ask(addresses[0], &format!("{restarts} {:?}", topics.next()), "").await;
            let metrics = warmlane.metrics().await;
            let resets = metrics.above_zero("warmlane_kv_index_resets_total", "reason");
            let has_blocks = metrics.sum("llm_d_epp_kv_cache_index_admissions_total") > 0;
            (has_blocks && resets.get("restart").copied().unwrap_or(0) == restarts).then_some(())
        })
        .await;
    }

    let mut topics = 0..;
    eventually("a request to reach the other pod", async || {
        (ask(warmlane.http, &format!("{:?}", topics.next()), "").await.0 == "b").then_some(())
    })
    .await;
    await_endpoints(&warmlane, "silent", 1).await;
    warmlane.process.line_with("publishes no KV events").await;
}
