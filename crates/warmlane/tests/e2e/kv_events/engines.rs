//! What vLLM and SGLang do that the simulated pods otherwise would not.

use std::net::SocketAddr;

use serde_json::{Value, json};
use warmlane_sim::kv_events::Encoding;
use warmlane_sim::{EventsConfig, PodConfig, SimPod};

use super::facade::{Facade, Habits};
use super::{PRECISE, ask, await_endpoints, pod};
use crate::support::chat::PATH;
use crate::support::client::{self, post};
use crate::support::profile::LabelledProfile;
use crate::support::wait::{eventually, eventually_eq};
use crate::support::warmlane::Warmlane;

const NAMES: [&str; 2] = ["a", "b"];

/// Two pods, each of which has told of a first prompt, and a router with the precise profile.
struct Fleet {
    warmlane: Warmlane,
    pods: [SimPod; 2],
    _facades: Vec<Facade>,
    _profile: LabelledProfile,
}

async fn publishing_pods(encodings: [Encoding; 2]) -> [SimPod; 2] {
    let events = encodings.map(|encoding| Some(EventsConfig { encoding, subscriber: None }));
    [pod(NAMES[0], 0, events[0]).await, pod(NAMES[1], 0, events[1]).await]
}

impl Fleet {
    async fn start(pods: [SimPod; 2], habits: [Habits; 2]) -> Self {
        let (mut facades, mut entries) = (Vec::new(), Vec::new());
        for ((name, pod), habits) in NAMES.into_iter().zip(&pods).zip(habits) {
            ask(pod.address(), "First", "").await;
            let facade = Facade::before(pod.address(), habits).await;
            // The ports that the engine was started with, to which it adds its rank.
            let rank = if let Habits::VllmRank(rank) = habits { rank } else { 0 };
            let first = |port: String| (port.parse::<u16>().unwrap() - rank).to_string();
            let labels = pod.event_labels().map(|(label, port)| (label, first(port)));
            entries.push((name.to_owned(), facade.address, labels.collect::<Value>()));
            facades.push(facade);
        }
        let profile = LabelledProfile::new(PRECISE, entries);
        let warmlane = Warmlane::start(&[], &[&profile.flag]).await;
        await_endpoints(&warmlane, "exact", 2).await;
        Self { warmlane, pods, _facades: facades, _profile: profile }
    }

    async fn matches(&self, basis: &str) -> u64 {
        let counts = self.warmlane.metrics().await.above_zero("warmlane_kv_matches_total", "basis");
        counts.get(basis).copied().unwrap_or(0)
    }
}

/// Sends a chat on `topic` that has these further `fields`, and returns the pod that answered.
async fn chat(address: SocketAddr, topic: &str, mut fields: Value) -> String {
    let question = format!("{topic}. {}", "Why is the sea blue?".repeat(120));
    fields["messages"] = json!([{"role": "user", "content": question}]);
    (fields["model"], fields["max_tokens"]) = ("sim".into(), 1.into());
    let reply = client::fetch(address, post(PATH, fields.to_string())).await;
    assert_eq!(reply.status, 200);
    let pod = reply.headers["x-sim-pod"].to_str().unwrap().to_owned();
    reply.text().await;
    pod
}

#[tokio::test]
async fn streamed_chats_on_sglang_find_the_blocks_of_their_own_salt() {
    let pods = publishing_pods([Encoding::SglangArrays, Encoding::SglangMaps]).await;
    // Both pods have each topic, under different salts.
    let chats = || {
        (0..8).map(|it| (format!("Topic {}", it / 2), it % 2, ["red", "blue"][(it + it / 2) % 2]))
    };
    for (topic, pod, salt) in chats() {
        ask(pods[pod].address(), &topic, salt).await;
    }
    let fleet = Fleet::start(pods, [Habits::Sglang; 2]).await;
    let send = async |topic: &str, salt: &str| {
        let fields =
            json!({"stream": true, "stream_options": {"include_usage": true}, "cache_salt": salt});
        chat(fleet.warmlane.http, topic, fields).await
    };
    eventually("events to bear the tokens out", async || {
        send("Another", "green").await;
        (fleet.matches("exact").await > 0).then_some(())
    })
    .await;

    for (topic, pod, salt) in chats() {
        assert_eq!(send(&topic, salt).await, NAMES[pod], "{topic} {salt}");
    }
    let metrics = fleet.warmlane.metrics().await;
    let results = metrics.above_zero("warmlane_tokenize_requests_total", "result");
    assert_eq!(results.into_keys().collect::<Vec<_>>(), ["ok"]);
    assert_eq!(metrics.sum("warmlane_kv_events_skipped_total"), 0);
}

#[tokio::test]
async fn chats_that_tokenize_gets_wrong_still_return_to_their_pods() {
    let pods = publishing_pods([Encoding::Maps; 2]).await;
    let fleet = Fleet::start(pods, [Habits::VllmWithoutScaleOut; 2]).await;
    for topic in 0..10 {
        let (topic, fields) = (format!("Topic {topic}"), json!({"tool_choice": "required"}));
        let first = chat(fleet.warmlane.http, &topic, fields.clone()).await;
        fleet.warmlane.await_in_flight(0).await;
        assert_eq!(chat(fleet.warmlane.http, &topic, fields).await, first, "{topic}");
    }
    assert_eq!([fleet.matches("unconfirmed").await, fleet.matches("exact").await], [20, 0]);
}

#[tokio::test]
async fn a_rank_of_a_group_that_spans_pods_is_heard_on_the_port_of_its_rank_in_the_group() {
    let pods = publishing_pods([Encoding::Maps; 2]).await;
    ask(pods[1].address(), "Replayed", "").await;
    let fleet = Fleet::start(pods, [Habits::VllmRank(0), Habits::VllmRank(8)]).await;
    ask(fleet.pods[1].address(), "Live", "").await;
    let blocks = "llm_d_epp_kv_cache_index_admissions_total";
    eventually_eq(4 * 38, async || fleet.warmlane.metrics().await.sum(blocks)).await;
    for topic in ["Replayed", "Live"] {
        assert_eq!(ask(fleet.warmlane.http, topic, "").await.0, "b");
    }
}

#[tokio::test]
async fn a_replay_that_the_engine_cuts_short_is_taken_up_where_it_stopped() {
    let kv_events = Some(EventsConfig::default());
    let mut config =
        PodConfig { name: "b".into(), speed_up: 1e6, kv_events, ..PodConfig::default() };
    // Each token of an answer then makes a batch.
    config.engine.block_tokens = 1;
    let [first, _] = publishing_pods([Encoding::Maps; 2]).await;
    let busy = SimPod::start(config).await.unwrap();
    let long = json!({"prompt": "Count", "max_tokens": 1200, "ignore_eos": true}).to_string();
    client::fetch(busy.address(), post("/v1/completions", long)).await.text().await;
    ask(busy.address(), "Late", "").await;

    let fleet = Fleet::start([first, busy], [Habits::VllmRank(0); 2]).await;
    let (served_by, cached) = ask(fleet.warmlane.http, "Late", "").await;
    assert_eq!((&*served_by, cached > 600), ("b", true));
    fleet.warmlane.await_in_flight(0).await;
    let metrics = fleet.warmlane.metrics().await;
    assert_eq!(metrics.sum("warmlane_kv_predicted_tokens_total"), cached);
    assert_eq!(metrics.sum("warmlane_kv_index_resets_total"), 0);
    assert_eq!(metrics.above_zero("warmlane_kv_replays_total", "result").get("failed"), None);
}
