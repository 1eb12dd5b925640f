//! The queue's gauges, read from it when they are asked for, so that they cannot drift.

use std::collections::BTreeSet;

use warmlane_metrics::{Gauge, Histogram, Metric, Registry, metrics};

use super::state::State;

const CYCLE_SECONDS: &[f64] = &[0.0001, 0.0002, 0.0005, 0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1];

metrics! {
    /// Time that it took to decide whether a waiting request may go.
    CYCLE_TIME: Histogram = "llm_d_epp_flow_control_dispatch_cycle_duration_seconds",
        [], CYCLE_SECONDS;
    /// The saturation detector's reading, even with flow control off. From 1 up, requests wait or are shed.
    /// An empty pool reads 1. `stage` is always `effective`.
    SATURATION: Gauge = "llm_d_epp_flow_control_pool_saturation", ["inference_pool", "stage"];
    /// The share of the whole queue's `maxRequests` that is in use, if that is set.
    TOTAL_REQUESTS: Gauge = "llm_d_epp_flow_control_global_capacity_utilization_requests",
        ["inference_pool"];
    /// The share of the whole queue's `maxBytes` that is in use, if that is set.
    TOTAL_BYTES: Gauge = "llm_d_epp_flow_control_global_capacity_utilization_bytes",
        ["inference_pool"];
    /// The share of a priority band's `maxRequests` that is in use.
    BAND_REQUESTS: Gauge = "llm_d_epp_flow_control_capacity_utilization_requests",
        ["priority", "inference_pool"];
    /// The share of a priority band's `maxBytes` that is in use.
    BAND_BYTES: Gauge = "llm_d_epp_flow_control_capacity_utilization_bytes",
        ["priority", "inference_pool"];
}

pub(crate) fn cycle_time(registry: &Registry) -> Histogram {
    registry.series(&CYCLE_TIME, [])
}

pub(crate) fn export(pool: &str, state: &State, registry: &Registry) {
    registry.series(&SATURATION, [pool, "effective"]).set(state.saturation().unwrap_or(1.0));
    let Some(queueing) = &state.settings.queueing else { return };

    let (used, limit) = (state.queue.total(), queueing.capacity);
    set_share(registry, &TOTAL_REQUESTS, [pool], used.requests, limit.requests);
    set_share(registry, &TOTAL_BYTES, [pool], used.bytes, limit.bytes);
    let listed = queueing.bands.keys().copied().chain([0]);
    for priority in listed.chain(state.queue.priorities()).collect::<BTreeSet<_>>() {
        let (used, limit) = (state.queue.occupancy(priority), queueing.band(priority).capacity);
        let priority = priority.to_string();
        let labels = [priority.as_str(), pool];
        set_share(registry, &BAND_REQUESTS, labels, used.requests, limit.requests);
        set_share(registry, &BAND_BYTES, labels, used.bytes, limit.bytes);
    }
}

/// A limit of `u64::MAX` is none, and gives no series.
fn set_share<const N: usize>(
    registry: &Registry,
    gauge: &Metric<Gauge, N>,
    labels: [&str; N],
    used: u64,
    limit: u64,
) {
    if limit != u64::MAX {
        registry.series(gauge, labels).set(used as f64 / limit as f64);
    }
}
