//! A store that the first release wrote opens whole.
//!
//! The fixture has every key and entry that the binary of commit 6b4b3fa left in a Valkey, after one
//! turn of each conversation and with one more request in flight. It also has the next turn of each,
//! with the endpoint and the cached tokens that the same binary gave for it. Never record it again
//! with a later release.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use serde::Deserialize;
use serde_json::Value;

use super::{BLOCKS, PEER_REQUESTS};
use crate::support::client::{self, post};
use crate::support::pods::MockPods;
use crate::support::store::{Store, VALKEY};
use crate::support::wait::eventually_eq;
use crate::support::warmlane::{Warmlane, profile_flag};

/// The values from the store are in hexadecimal.
#[derive(Deserialize)]
struct Fixture {
    endpoints: Vec<SocketAddr>,
    changes: Vec<String>,
    loads: Vec<String>,
    snapshots: BTreeMap<String, String>,
    blocks: u64,
    next_turns: Vec<NextTurn>,
}

#[derive(Deserialize)]
struct NextTurn {
    path: String,
    body: String,
    endpoint: String,
    cached_tokens: u64,
}

impl Fixture {
    fn read() -> Self {
        serde_json::from_str(include_str!("../../stored/0.1.0/store.json")).unwrap()
    }

    /// An endpoint's key in the store is a hash of its address, so the replica needs the recorded ones.
    /// It never connects to them: it scrapes `pods` instead, and gets only dry runs.
    async fn replica(&self, store: &Store, pods: &MockPods) -> Warmlane {
        let port = pods.addresses[0].port();
        let plugins = format!(
            "[type: prefix-cache-scorer, {{type: metrics-data-source, parameters: {{port: {port}}}}}]"
        );
        let profile = profile_flag(&plugins, "[pluginRef: prefix-cache-scorer]");
        store.replica(&self.endpoints, &[&profile]).await
    }

    async fn assert_routes_as_recorded(&self, replica: &Warmlane) {
        let metrics = replica.metrics().await;
        assert_eq!(metrics.sum("warmlane_state_ignored_total"), 0);
        assert_eq!(metrics.sum(BLOCKS), self.blocks);
        for NextTurn { path, body, endpoint, cached_tokens } in &self.next_turns {
            let request = post(&format!("/api/v1/dry-run{path}"), body.clone());
            let decision: Value = client::fetch(replica.admin, request).await.json().await;
            assert_eq!(decision["picked"], **endpoint, "{body}");
            assert_eq!(decision["estimated_tokens"]["predicted_cached"], *cached_tokens, "{body}");
            // Otherwise the pick could have been luck.
            let candidates = decision["profiles"][0]["candidates"].as_array().unwrap();
            let mut others = candidates[1..].iter();
            assert!(others.all(|it| it["total"].as_f64() < candidates[0]["total"].as_f64()));
        }
    }
}

/// Runs the command of these `words`, with the bytes of `hex` as its last argument.
fn write(store: &Store, words: &[&str], hex: &str) {
    let byte = |at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap();
    let bytes: Vec<u8> = (0..hex.len()).step_by(2).map(byte).collect();
    let mut connection = redis::Client::open(("127.0.0.1", store.port)).unwrap();
    redis::cmd(words[0]).arg(&words[1..]).arg(bytes).exec(&mut connection).unwrap();
}

fn append(store: &Store, stream: &str, entries: &[String]) {
    for entry in entries {
        write(store, &["XADD", &format!("warmlane:default/epp:{stream}"), "*", "m"], entry);
    }
}

#[tokio::test]
async fn the_first_releases_log_routes_each_conversation_to_its_endpoint() {
    if VALKEY.is_missing() {
        return;
    }
    let (fixture, store, pods) = (Fixture::read(), Store::start().await, MockPods::start(1).await);
    append(&store, "changes", &fixture.changes);

    fixture.assert_routes_as_recorded(&fixture.replica(&store, &pods).await).await;
}

#[tokio::test]
async fn the_first_releases_snapshots_route_each_conversation_to_its_endpoint() {
    if VALKEY.is_missing() {
        return;
    }
    let (fixture, store, pods) = (Fixture::read(), Store::start().await, MockPods::start(1).await);
    for (key, snapshot) in &fixture.snapshots {
        write(&store, &["SET", key], snapshot);
    }

    fixture.assert_routes_as_recorded(&fixture.replica(&store, &pods).await).await;
}

#[tokio::test]
async fn the_first_releases_load_counts_on_its_endpoint() {
    if VALKEY.is_missing() {
        return;
    }
    let (fixture, store, pods) = (Fixture::read(), Store::start().await, MockPods::start(1).await);
    let replica = fixture.replica(&store, &pods).await;

    // A peer's load expires unless it keeps reporting.
    eventually_eq([1, 1, 0], async || {
        append(&store, "loads", &fixture.loads);
        let metrics = replica.metrics().await;
        ["warmlane_state_peers", PEER_REQUESTS, "warmlane_state_ignored_total"]
            .map(|name| metrics.sum(name))
    })
    .await;
}
