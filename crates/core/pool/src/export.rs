//! The pool's metrics, worked out when they are asked for so that a departed endpoint leaves no series.

use std::sync::Arc;

use warmlane_metrics::{Counter, Labels, Registry};
use warmlane_plugin::runtime::Gauges;

use crate::Member;

/// A count of scheduling attempts. The pool exports those that succeeded, with their endpoints.
pub fn scheduler_attempts(registry: &Registry, labels: Labels<'_>) -> Counter {
    registry.counter("llm_d_epp_scheduler_attempts", "Attempts to pick an endpoint.", labels)
}

pub(crate) fn export(pool_name: &str, members: &[Arc<Member>], registry: &Registry) {
    for member in members {
        export_member(pool_name, member, registry);
    }

    let gauges: Vec<Gauges> = members.iter().map(|member| member.status.gauges()).collect();
    let set = |name, help, value| registry.gauge(name, help, &[("name", pool_name)]).set(value);
    let fresh = gauges.iter().filter(|&&gauges| gauges != Gauges::default()).count();
    set("llm_d_epp_ready_endpoints", "Endpoints with fresh metrics.", fresh as f64);
    let summarise = |mean_name, deviation_name, read: fn(&Gauges) -> Option<f64>| {
        let values: Vec<f64> = gauges.iter().filter_map(read).collect();
        let count = values.len().max(1) as f64;
        let mean = values.iter().fold(0.0, |sum, value| sum + value) / count;
        let variance = values.iter().fold(0.0, |sum, value| sum + (value - mean).powi(2)) / count;
        set(mean_name, "The mean over the endpoints with fresh metrics.", mean);
        set(
            deviation_name,
            "The standard deviation over the endpoints with fresh metrics.",
            variance.sqrt(),
        );
    };
    summarise("llm_d_epp_average_queue_size", "llm_d_epp_std_dev_queue_size", |gauges| {
        gauges.waiting.map(f64::from)
    });
    summarise(
        "llm_d_epp_average_running_requests",
        "llm_d_epp_std_dev_running_requests",
        |gauges| gauges.running.map(f64::from),
    );
    summarise(
        "llm_d_epp_average_kv_cache_utilization",
        "llm_d_epp_std_dev_kv_cache_utilization",
        |gauges| gauges.kv_usage,
    );
}

fn export_member(pool_name: &str, member: &Member, registry: &Registry) {
    let (id, load, gauges) = (member.endpoint().id(), member.load(), member.status.gauges());
    let labels = [("endpoint_name", id.name()), ("namespace", id.namespace())];
    let set = |name, help, value| registry.gauge(name, help, &labels).set(value);
    set("llm_d_epp_inflight_requests", "Requests in flight on the endpoint.", load.requests.into());
    set("llm_d_epp_inflight_tokens", "Tokens booked on the endpoint.", load.tokens as f64);
    set(
        "warmlane_endpoint_demoted",
        "1 while the endpoint is passed over for failing requests.",
        member.is_demoted().into(),
    );
    let is_stale = gauges == Gauges::default();
    set(
        "warmlane_endpoint_metrics_stale",
        "1 if the endpoint's own metrics are unknown or stale.",
        is_stale.into(),
    );
    let port = member.endpoint().address().port().to_string();
    for (model, &count) in member.status.picks.lock().iter() {
        let own = [("status", "success"), ("target_model_name", model), ("port", &port)];
        scheduler_attempts(registry, &[&own[..], &labels].concat()).add(count);
    }
    if let Some(waiting) = gauges.waiting {
        let labels = [("name", pool_name), ("model_server_endpoint", id.name())];
        registry
            .gauge("llm_d_epp_per_endpoint_queue_size", "Requests queued in the engine.", &labels)
            .set(waiting.into());
    }
}
