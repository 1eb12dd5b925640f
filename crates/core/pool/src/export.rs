//! The pool's metrics. They are computed at each scrape, so a removed endpoint leaves no series.

use std::sync::Arc;

use warmlane_metrics::{Counter, Gauge, Registry, metrics};
use warmlane_plugin::runtime::Gauges;

use crate::Member;

const ENDPOINT: [&str; 2] = ["endpoint_name", "namespace"];

metrics! {
    /// Picks, by `status`: `success`, with the endpoint, or `failure`, with only the model. An endpoint has
    /// labels for 32 models, or 128 that pods serve, and the rest are `other`.
    pub SCHEDULER_ATTEMPTS: Counter = "llm_d_epp_scheduler_attempts_total",
        ["status", "target_model_name", "port", "endpoint_name", "namespace"];
    /// Endpoints whose own metrics are fresh. `name` is the pool.
    READY: Gauge = "llm_d_epp_ready_endpoints", ["name"];
    /// Mean of the requests queued in an engine, over the endpoints with fresh metrics.
    MEAN_QUEUE: Gauge = "llm_d_epp_average_queue_size", ["name"];
    /// Standard deviation of the requests queued in an engine, over the endpoints with fresh metrics.
    DEVIATION_QUEUE: Gauge = "llm_d_epp_std_dev_queue_size", ["name"];
    /// Mean of the requests running in an engine, over the endpoints with fresh metrics.
    MEAN_RUNNING: Gauge = "llm_d_epp_average_running_requests", ["name"];
    /// Standard deviation of the requests running in an engine, over the endpoints with fresh metrics.
    DEVIATION_RUNNING: Gauge = "llm_d_epp_std_dev_running_requests", ["name"];
    /// Mean of the share of an engine's KV cache in use, over the endpoints with fresh metrics.
    MEAN_KV_USAGE: Gauge = "llm_d_epp_average_kv_cache_utilization", ["name"];
    /// Standard deviation of the share of an engine's KV cache in use, over the endpoints with fresh
    /// metrics.
    DEVIATION_KV_USAGE: Gauge = "llm_d_epp_std_dev_kv_cache_utilization", ["name"];
    /// Requests queued in an endpoint's engine, as it last reported.
    QUEUE: Gauge = "llm_d_epp_per_endpoint_queue_size", ["name", "model_server_endpoint"];
    /// This replica's requests in flight on an endpoint.
    REQUESTS: Gauge = "llm_d_epp_inflight_requests", ENDPOINT;
    /// Tokens that this replica's requests have booked on an endpoint.
    TOKENS: Gauge = "llm_d_epp_inflight_tokens", ENDPOINT;
    /// 1 while an endpoint is passed over because its requests fail, else 0.
    DEMOTED: Gauge = "warmlane_endpoint_demoted", ENDPOINT;
    /// 1 while an endpoint's engine sleeps, else 0.
    ASLEEP: Gauge = "warmlane_endpoint_asleep", ENDPOINT;
    /// 1 while an endpoint is being drained, else 0.
    DRAINING: Gauge = "warmlane_endpoint_draining", ENDPOINT;
    /// 1 while an endpoint's own metrics are unknown or stale, else 0.
    STALE: Gauge = "warmlane_endpoint_metrics_stale", ENDPOINT;
}

pub(crate) fn export(pool_name: &str, members: &[Arc<Member>], registry: &Registry) {
    for member in members {
        export_member(pool_name, member, registry);
    }

    let gauges: Vec<Gauges> = members.iter().map(|member| member.status.gauges()).collect();
    let set = |gauge, value| registry.series::<Gauge, 1>(&gauge, [pool_name]).set(value);
    let fresh = gauges.iter().filter(|&&gauges| gauges != Gauges::default()).count();
    set(READY, fresh as f64);
    let summarise = |mean_gauge, deviation_gauge, read: fn(&Gauges) -> Option<f64>| {
        let values: Vec<f64> = gauges.iter().filter_map(read).collect();
        let count = values.len().max(1) as f64;
        let mean = values.iter().fold(0.0, |sum, value| sum + value) / count;
        let variance = values.iter().fold(0.0, |sum, value| sum + (value - mean).powi(2)) / count;
        set(mean_gauge, mean);
        set(deviation_gauge, variance.sqrt());
    };
    summarise(MEAN_QUEUE, DEVIATION_QUEUE, |gauges| gauges.waiting.map(f64::from));
    summarise(MEAN_RUNNING, DEVIATION_RUNNING, |gauges| gauges.running.map(f64::from));
    summarise(MEAN_KV_USAGE, DEVIATION_KV_USAGE, |gauges| gauges.kv_usage);
}

fn export_member(pool_name: &str, member: &Member, registry: &Registry) {
    let (id, load, gauges) = (member.endpoint().id(), member.load(), member.status.gauges());
    let labels @ [name, namespace] = [id.name(), id.namespace()];
    registry.series(&REQUESTS, labels).set(load.requests.into());
    registry.series(&TOKENS, labels).set(load.tokens as f64);
    registry.series(&DEMOTED, labels).set(member.is_demoted().into());
    registry.series(&ASLEEP, labels).set(member.is_asleep().into());
    registry.series(&DRAINING, labels).set(member.is_draining().into());
    registry.series(&STALE, labels).set((gauges == Gauges::default()).into());
    let port = member.endpoint().address().port().to_string();
    for (model, &count) in member.status.picks.lock().iter() {
        registry.series(&SCHEDULER_ATTEMPTS, ["success", model, &port, name, namespace]).add(count);
    }
    if let Some(waiting) = gauges.waiting {
        registry.series(&QUEUE, [pool_name, name]).set(waiting.into());
    }
}
