//! The engines' pages of metrics.

mod mock;

use std::collections::BTreeMap;
use std::net::SocketAddr;

use axum::Router;
use axum::response::Redirect;
use axum::routing::get;
use http::HeaderMap;

use self::mock::{Engine, serve, served_by};
use crate::support::wait::eventually_eq;
use crate::support::warmlane::{Warmlane, profile_flag};

const VLLM: &str = include_str!("../pages/vllm.metrics");
const SGLANG: &str = include_str!("../pages/sglang.metrics");
const LLAMA_CPP: &str = include_str!("../pages/llama.cpp.metrics");

/// `page` with each series of the metrics whose names end in one of `endings` set to `value`.
fn with(page: &str, endings: &[&str], value: u32) -> String {
    let edit = |line: &str| {
        let name = line.split(['{', ' ']).next().unwrap();
        match line.rsplit_once(' ').filter(|_| endings.iter().any(|it| name.ends_with(it))) {
            Some((series, _)) => format!("{series} {value}\n"),
            None => format!("{line}\n"),
        }
    };
    page.lines().map(edit).collect()
}

/// Each engine's page when it is idle, and with 200 requests waiting.
fn pages() -> [[String; 2]; 3] {
    [
        [VLLM.into(), with(VLLM, &[":num_requests_waiting"], 200)],
        [with(SGLANG, &["_reqs", ":token_usage"], 0), SGLANG.into()],
        [LLAMA_CPP.into(), with(LLAMA_CPP, &[":requests_deferred"], 200)],
    ]
}

/// Waits until all `pods` have been read, and the `busy` ones have 200 requests waiting.
async fn await_queues(warmlane: &Warmlane, pods: u64, busy: &[SocketAddr]) {
    let queues: BTreeMap<_, _> = busy.iter().map(|pod| (pod.to_string(), 200)).collect();
    eventually_eq((pods, queues), async || {
        let metrics = warmlane.metrics().await;
        let queues =
            metrics.above_zero("llm_d_epp_per_endpoint_queue_size", "model_server_endpoint");
        (metrics.sum("llm_d_epp_ready_endpoints"), queues)
    })
    .await;
}

#[tokio::test]
async fn a_busy_sglang_pod_is_avoided_without_a_profile() {
    let [_, [idle, busy], _] = pages();
    let engines =
        [Engine::start(&idle).await, Engine::start(&busy).await, Engine::start(&idle).await];
    let pods = engines.each_ref().map(|engine| engine.address);
    let warmlane = Warmlane::start(&pods, &[]).await;
    await_queues(&warmlane, 3, &[pods[1]]).await;
    for number in 0..20 {
        assert_ne!(served_by(&warmlane, &format!("Question {number}")).await, pods[1]);
    }
}

#[tokio::test]
async fn a_pool_of_three_kinds_of_engine_is_routed_by_load_and_by_prefix() {
    let pages = pages();
    let engines = [Engine::start("").await, Engine::start("").await, Engine::start("").await];
    let pods = engines.each_ref().map(|engine| engine.address);
    let warmlane = Warmlane::start(&pods, &[]).await;
    let set_busy = async |busy: &[SocketAddr]| {
        for (engine, page) in engines.iter().zip(&pages) {
            engine.show(&page[usize::from(busy.contains(&engine.address))]);
        }
        await_queues(&warmlane, 3, busy).await;
    };
    let long_chat = |pod: SocketAddr| format!("A long chat that starts on {pod}. ").repeat(400);

    for idle in pods {
        set_busy(&pods.into_iter().filter(|&pod| pod != idle).collect::<Vec<_>>()).await;
        for number in 0..20 {
            assert_eq!(served_by(&warmlane, &format!("Question {number}")).await, idle);
        }
        assert_eq!(served_by(&warmlane, &long_chat(idle)).await, idle);
    }
    set_busy(&[]).await;
    for pod in pods.repeat(5) {
        assert_eq!(served_by(&warmlane, &long_chat(pod)).await, pod);
    }
}

#[tokio::test]
async fn an_adapter_that_runs_and_waits_leaves_the_second_slot_free() {
    let page = |adapters: &str| {
        format!(
            "{VLLM}vllm:lora_requests_info{{max_lora=\"2\",running_lora_adapters=\"{adapters}\",\
             waiting_lora_adapters=\"{adapters}\"}} 1.8e9\n"
        )
    };
    let (full, free) = (Engine::start(&page("a,b")).await, Engine::start(&page("a")).await);
    let profile =
        profile_flag("[{type: lora-affinity-scorer}]", "[{pluginRef: lora-affinity-scorer}]");
    let warmlane = Warmlane::start(&[full.address, free.address], &[&profile]).await;
    await_queues(&warmlane, 2, &[]).await;
    for _ in 0..20 {
        assert_eq!(served_by(&warmlane, "Hello").await, free.address);
    }
}

#[tokio::test]
async fn the_index_of_a_hybrid_model_holds_the_tokens_that_its_engine_states() {
    let page = VLLM
        .replace(r#"num_gpu_blocks="728""#, r#"num_gpu_blocks="6000""#)
        .replace(r#"kv_cache_size_tokens="23296""#, r#"kv_cache_size_tokens="24000""#);
    let engine = Engine::start(&page).await;
    let plain = profile_flag(
        "[{type: prefix-cache-scorer}, \
          {type: approx-prefix-cache-producer, parameters: {learnFromUsage: false}}]",
        "[{pluginRef: prefix-cache-scorer}]",
    );
    // The built-in profile learns the capacity, and starts 15% above the engine's figure.
    for (profile, tokens) in [(&*plain, 24_000), ("--config-text=", 27_600)] {
        let warmlane = Warmlane::start(&[engine.address], &[profile]).await;
        await_queues(&warmlane, 1, &[]).await;
        for number in 0..10 {
            served_by(&warmlane, &format!("{number} is 4000 tokens").repeat(1000)).await;
        }
        let blocks = async || warmlane.metrics().await.sum("llm_d_epp_prefix_indexer_size");
        eventually_eq(tokens / 64, blocks).await;
    }
}

#[tokio::test]
async fn a_redirect_is_followed_only_on_the_same_pod() {
    let [[_, busy], ..] = pages();
    let elsewhere = Engine::start(&busy).await;
    let redirecting = async |target: Option<SocketAddr>, path: &'static str| {
        let redirect = move |headers: HeaderMap| async move {
            let own = || headers["host"].to_str().unwrap().to_owned();
            let host = target.map_or_else(own, |target| target.to_string());
            Redirect::temporary(&format!("http://{host}{path}"))
        };
        let page = get(busy.clone());
        serve(Router::new().route("/metrics", get(redirect)).route("/metrics/", page)).await
    };
    let pods = [
        redirecting(None, "/metrics/").await,
        redirecting(Some(elsewhere.address), "/metrics").await,
        redirecting(None, "/metrics").await,
    ];
    let warmlane = Warmlane::start(&pods, &["--metrics-staleness-threshold=1ms"]).await;
    for (pod, cause) in [(1, "only on the same address"), (2, "more redirects than the limit")] {
        let warning = warmlane.process.line_with(cause).await;
        assert!(warning.contains(&pods[pod].to_string()), "{warning}");
    }
    await_queues(&warmlane, 1, &pods[..1]).await;
}
