//! Replicas that share state through a real Valkey.

#![cfg(feature = "shared-state")]

mod access;
mod failover;
mod upgrade;

use rustix::process::Signal;
use serde_json::{Value, json};
use warmlane_sim::{PodConfig, SimPod};

use crate::support::chat::{self, ANSWER, FINISH, OpenStream, PATH};
use crate::support::client::{self, post, with_headers};
use crate::support::envoy::Envoy;
use crate::support::front::Stack;
use crate::support::pods::MockPods;
use crate::support::store::{SECRET, Store, VALKEY};
use crate::support::wait::{eventually, eventually_eq};
use crate::support::warmlane::{self, Warmlane, command, profile_flag};

const CONNECTED: &str = "warmlane_state_connected";
const BLOCKS: &str = "llm_d_epp_prefix_indexer_size";
const PEER_REQUESTS: &str = "warmlane_state_peer_requests";

async fn stack(store: &Store, pods: &MockPods, flags: &[&str]) -> Stack {
    Stack::without_envoy(store.replica(&pods.addresses, flags).await)
}

async fn envoy_before(replicas: &[Warmlane]) -> Envoy {
    let mut endpoints = vec!["- lb_endpoints:".to_owned()];
    endpoints.extend(replicas[1..].iter().map(|it| {
        json!({"endpoint": {"address": {"socket_address": {"address": "127.0.0.1", "port_value": it.grpc.port()}}}}).to_string()
    }));
    Envoy::start(replicas[0].grpc, &[("- lb_endpoints:", &endpoints.join("\n              - "))])
        .await
}

async fn await_metric(warmlane: &Warmlane, name: &str, value: u64) {
    eventually_eq(value, async || warmlane.metrics().await.sum(name)).await;
}

/// Waits until each shard of that many kinds is in the store.
async fn await_snapshots(store: &Store, kinds: usize) {
    let count = async || store.ask::<Vec<String>>(&["KEYS", "*:snapshot:*"]).len();
    eventually_eq(64 * kinds, count).await;
}

fn by_prefix_alone() -> String {
    profile_flag("[type: prefix-cache-scorer]", "[pluginRef: prefix-cache-scorer]")
}

/// It is four blocks long.
fn answer() -> String {
    "All work and no play. ".repeat(50)
}

/// Has a pod stream [`answer`] to `question`, which is shorter than a block.
async fn converse(stack: &Stack, pods: &mut MockPods, question: &str) {
    let mut stream = OpenStream::start(stack, pods, question, &answer()).await;
    stream.relay(FINISH).await;
    stream.end().await;
}

/// Sends the next turn, which is refused unless the pick is believed to hold the answer.
async fn go_on(stack: &Stack, pods: &mut MockPods, question: &str) {
    let request = chat::request(&[question, &answer(), "Go on"]);
    chat::complete(stack, pods, with_headers(request, &[("prefer", "if-available")])).await;
}

#[tokio::test]
async fn each_model_shares_its_own_index_by_changes_and_by_snapshots() {
    if VALKEY.is_missing() {
        return;
    }
    let (store, mut pods) = (Store::start().await, MockPods::serving(&["other", "sim"]).await);
    let profile = by_prefix_alone();
    let first = stack(&store, &pods, &[&profile]).await;
    let second = stack(&store, &pods, &[&profile]).await;
    converse(&first, &mut pods, "Hello").await;
    let sizes =
        async |stack: &Stack| stack.warmlane.metrics().await.above_zero(BLOCKS, "served_model");
    let expected = sizes(&first).await;
    assert_eq!(expected.keys().collect::<Vec<_>>(), ["sim"]);
    eventually_eq(expected.clone(), async || sizes(&second).await).await;

    store.ask::<()>(&["FLUSHALL"]);
    await_snapshots(&store, 2).await;
    let third = stack(&store, &pods, &[&profile]).await;
    assert_eq!(sizes(&third).await, expected);
    go_on(&third, &mut pods, "Hello").await;
}

#[tokio::test]
async fn each_turn_finds_its_chat_cached_whichever_replica_envoy_asks() {
    if VALKEY.is_missing() || Envoy::is_missing() {
        return;
    }
    let (store, mut pods, mut replicas) = (Store::start().await, Vec::new(), Vec::new());
    for _ in 0..4 {
        pods.push(
            SimPod::start(PodConfig { speed_up: 1000.0, ..PodConfig::default() }).await.unwrap(),
        );
    }
    let addresses: Vec<_> = pods.iter().map(SimPod::address).collect();
    let profile = by_prefix_alone();
    for _ in 0..3 {
        replicas.push(store.replica(&addresses, &[&profile]).await);
    }
    let envoy = envoy_before(&replicas).await;

    for topic in 0..5 {
        let (mut messages, mut known_tokens) = (Vec::new(), 0);
        for _ in 0..4 {
            messages.push(json!({"role": "user", "content": format!("Topic {topic}")}));
            let body = json!({"model": "sim", "messages": messages}).to_string();
            let reply = client::fetch(envoy.address, post(PATH, body)).await.json().await;
            let count = |value: &Value| value.as_u64().unwrap();
            assert!(
                count(&reply["usage"]["prompt_tokens_details"]["cached_tokens"]) + 18
                    > known_tokens,
                "{reply}"
            );
            known_tokens = count(&reply["usage"]["total_tokens"]);
            messages.push(reply["choices"][0]["message"].clone());
            eventually("the replicas to agree", async || {
                let mut sizes = Vec::new();
                for replica in &replicas {
                    sizes.push(replica.metrics().await.sum(BLOCKS));
                }
                sizes.iter().all(|&size| size == sizes[0]).then_some(())
            })
            .await;
        }
    }
    for replica in &replicas {
        assert!(replica.metrics().await.sum("llm_d_epp_request_total") >= 5);
    }
}

#[tokio::test]
async fn envoy_takes_new_requests_past_a_dead_replica() {
    if Envoy::is_missing() {
        return;
    }
    let mut pods = MockPods::start(1).await;
    let start = async || Warmlane::start(&pods.addresses, &[]).await;
    let mut replicas = [start().await, start().await];
    let envoy = envoy_before(&replicas).await;
    replicas[1].process.signal(Signal::KILL);
    replicas[1].process.exit_status().await;

    // Envoy takes turns, so the dead one comes up at least every other time.
    for _ in 0..6 {
        let pending = client::send(envoy.address, chat::request(&["Hello"])).await;
        pods.next_call().await.answer(ANSWER);
        assert_eq!(pending.reply().await.status, 200);
    }
}

#[tokio::test]
async fn a_limit_counts_the_load_of_all_until_a_replica_leaves_or_dies() {
    if VALKEY.is_missing() {
        return;
    }
    let (store, mut pods) = (Store::start().await, MockPods::start(1).await);
    let profile = profile_flag(
        "[{type: concurrency-detector, parameters: {maxConcurrency: 2}}]",
        "[pluginRef: concurrency-detector]",
    );
    let start = async || stack(&store, &pods, &[&profile]).await;
    let (watcher, stopped, killed) = (start().await, start().await, start().await);
    let finishing = OpenStream::start(&stopped, &mut pods, "Hello", "Hi").await;
    let _lost = OpenStream::start(&killed, &mut pods, "Hello", "Hi").await;
    await_metric(&watcher.warmlane, PEER_REQUESTS, 2).await;
    assert_eq!(watcher.fetch(chat::request(&["Hello"])).await.status, 429);
    assert_eq!(watcher.warmlane.metrics().await.sum("llm_d_epp_inflight_requests"), 0);

    stopped.warmlane.process.signal(Signal::TERM);
    finishing.end().await;
    await_metric(&watcher.warmlane, "warmlane_state_peers", 1).await;
    let mut own = OpenStream::start(&watcher, &mut pods, "Hello", "Hi").await;

    killed.warmlane.process.signal(Signal::KILL);
    await_metric(&watcher.warmlane, PEER_REQUESTS, 0).await;
    own.relay(FINISH).await;
    chat::complete(&watcher, &mut pods, chat::request(&["Hello"])).await;
}

#[tokio::test]
async fn a_new_replica_is_warm_when_it_is_ready_from_the_log_or_from_snapshots() {
    if VALKEY.is_missing() {
        return;
    }
    let (store, mut pods) = (Store::start().await, MockPods::start(1).await);
    let mut first = stack(&store, &pods, &[]).await;
    converse(&first, &mut pods, "First").await;
    first.warmlane.process.signal(Signal::TERM);
    assert!(first.warmlane.process.exit_status().await.success());

    let second = stack(&store, &pods, &[]).await;
    go_on(&second, &mut pods, "First").await;
    await_snapshots(&store, 2).await;
    drop(second);
    for key in store.ask::<Vec<String>>(&["KEYS", "*"]) {
        assert!(
            key.starts_with("warmlane:default/epp:") && store.ask::<i64>(&["TTL", &key]) > 0,
            "{key}"
        );
    }
    store.ask::<()>(&["DEL", "warmlane:default/epp:changes"]);

    go_on(&stack(&store, &pods, &[]).await, &mut pods, "First").await;
    let other_pool = stack(&store, &pods, &["--pool-name=other"]).await;
    assert_eq!(other_pool.warmlane.metrics().await.sum(BLOCKS), 0);
}

#[tokio::test]
async fn replicas_go_on_alone_while_the_store_hangs_is_full_or_is_gone_and_then_converge() {
    if VALKEY.is_missing() {
        return;
    }
    let (mut store, mut pods) = (Store::start().await, MockPods::start(2).await);
    let profile = by_prefix_alone();
    let stacks = [stack(&store, &pods, &[&profile]).await, stack(&store, &pods, &[&profile]).await];
    for (round, fault) in (1..).zip(["hangs", "is full", "is gone"]) {
        match fault {
            "hangs" => store.process.signal(Signal::STOP),
            "is full" => store.ask(&["CONFIG", "SET", "maxmemory", "1"]),
            _ => store.process.signal(Signal::KILL),
        }
        for (number, stack) in stacks.iter().enumerate() {
            await_metric(&stack.warmlane, CONNECTED, 0).await;
            converse(stack, &mut pods, &format!("{number} {fault}")).await;
        }
        match fault {
            "hangs" => store.process.signal(Signal::CONT),
            "is full" => store.ask(&["CONFIG", "SET", "maxmemory", "0"]),
            _ => store = store.restart().await,
        }
        for (number, stack) in stacks.iter().enumerate() {
            await_metric(&stack.warmlane, CONNECTED, 1).await;
            await_metric(&stack.warmlane, BLOCKS, 8 * round).await;
            go_on(stack, &mut pods, &format!("{} {fault}", 1 - number)).await;
        }
    }

    store.process.signal(Signal::KILL);
    let cold = stack(&store, &pods, &["--state-warm-up-timeout=100ms"]).await;
    cold.warmlane.process.line_with("the shared state was not read within 100ms").await;
    converse(&cold, &mut pods, "Alone from the start").await;
}

#[tokio::test]
async fn what_a_replica_cannot_use_is_ignored_with_a_warning() {
    if VALKEY.is_missing() {
        return;
    }
    let (store, mut pods) = (Store::start().await, MockPods::start(1).await);
    let usual = store.replica(&pods.addresses, &[]).await;
    let profile = profile_flag(
        "[{type: approx-prefix-cache-producer, parameters: {blockSizeTokens: 32}}]",
        "[]",
    );
    let mut stranger = store.replica_command(&pods.addresses, &[]);
    stranger.env("WARMLANE_STATE_SECRET", "some other long secret");
    let others = [
        stack(&store, &pods, &[&profile]).await,
        Stack::without_envoy(Warmlane::launch(stranger).await),
    ];
    for other in &others {
        converse(other, &mut pods, "Hello").await;
    }
    store.ask::<()>(&[
        "XADD",
        "warmlane:default/epp:changes",
        "*",
        "m",
        "\u{2}from a later release",
    ]);

    for cause in [
        "it holds \"prefix-index:hash=1:block-tokens=32\", and this replica has only",
        "it has another secret",
        "it has the format version 2, and this replica has 1",
    ] {
        usual.process.line_with(&format!("another replica of this pool is ignored: {cause}")).await;
    }
    let metrics = usual.metrics().await;
    assert_eq!(metrics.above_zero("warmlane_state_ignored_total", "reason").len(), 3);
    assert_eq!([BLOCKS, "warmlane_state_peers"].map(|name| metrics.sum(name)), [0, 1]);
}

#[tokio::test]
async fn one_that_starts_on_an_emptied_store_learns_from_the_others_and_overwrites_nothing() {
    if VALKEY.is_missing() {
        return;
    }
    let (store, mut pods) = (Store::start().await, MockPods::start(1).await);
    let warm = stack(&store, &pods, &[]).await;
    converse(&warm, &mut pods, "First").await;
    await_snapshots(&store, 2).await;
    store.ask::<()>(&["FLUSHALL"]);

    let cold = stack(&store, &pods, &[]).await;
    await_metric(&cold.warmlane, BLOCKS, 4).await;
    go_on(&cold, &mut pods, "First").await;
}

#[tokio::test]
async fn the_log_keeps_to_its_share_of_the_stores_memory_and_shrinks_if_that_is_not_there() {
    const LOG_BYTES: u64 = 4 << 20;
    if VALKEY.is_missing() {
        return;
    }
    let (store, mut pods) = (Store::start().await, MockPods::start(1).await);
    let profile = profile_flag(
        "[{type: approx-prefix-cache-producer, parameters: {blockSizeTokens: 16}}]",
        "[]",
    );
    let stack = stack(&store, &pods, &[&profile, "--state-max-size=16MiB"]).await;
    let mut numbers = 0..;
    while stack.warmlane.metrics().await.sum("warmlane_state_sent_bytes_total") < 2 * LOG_BYTES {
        let pending =
            stack.send(chat::request(&[&format!("{:?}", numbers.next()).repeat(35_000)])).await;
        pods.next_call().await.answer(ANSWER);
        pending.reply().await.text().await;
    }
    let used: u64 = store.ask(&["MEMORY", "USAGE", "warmlane:default/epp:changes", "SAMPLES", "0"]);
    assert!((LOG_BYTES / 2..LOG_BYTES + (1 << 20)).contains(&used), "{used}");

    let memory: String = store.ask(&["INFO", "memory"]);
    let total = memory.lines().find_map(|line| line.strip_prefix("used_memory:")).unwrap();
    let less = total.parse::<u64>().unwrap() - used / 2;
    store.ask::<()>(&["CONFIG", "SET", "maxmemory", &less.to_string()]);
    stack.warmlane.process.line_with("maxmemory").await;
    await_metric(&stack.warmlane, CONNECTED, 1).await;
}

#[tokio::test]
async fn the_demo_takes_turns_among_its_replicas() {
    if VALKEY.is_missing() {
        return;
    }
    let store = Store::start().await;
    let mut demo = command(&[
        "demo",
        "--replicas=2",
        &format!("--state-url=redis://127.0.0.1:{}", store.port),
    ]);
    demo.env("WARMLANE_STATE_SECRET", SECRET);
    let mut demo = warmlane::spawn(demo);
    demo.line_with("Replica 2 is at").await;
    let lines = demo.lines();
    let rows: Vec<Vec<_>> = lines
        .iter()
        .filter(|line| line.starts_with("baking"))
        .map(|it| it.split_whitespace().collect())
        .collect();
    assert_eq!(
        rows.iter().map(|row| (row[2], row[7])).collect::<Vec<_>>(),
        ["1", "2", "1"].map(|it| (rows[0][2], it))
    );
    demo.signal(Signal::INT);
    assert!(demo.exit_status().await.success());
}
