//! The queue's gauges, read from it when they are asked for, so that they cannot drift.

use std::collections::BTreeSet;

use warmlane_metrics::{Histogram, Labels, Registry};
use warmlane_plugin::runtime::Capacity;

use super::state::State;
use super::waiters::Occupancy;

const CYCLE_SECONDS: &[f64] = &[0.0001, 0.0002, 0.0005, 0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1];

pub(crate) fn cycle_time(registry: &Registry) -> Histogram {
    let name = "llm_d_epp_flow_control_dispatch_cycle_duration_seconds";
    registry.histogram(name, "Time to decide whether a waiting request may go.", CYCLE_SECONDS, &[])
}

pub(crate) fn export(pool_name: &str, state: &State, registry: &Registry) {
    let pool = ("inference_pool", pool_name);
    let help = "How full the pool is. From 1 up, requests wait or are shed.";
    registry
        .gauge("llm_d_epp_flow_control_pool_saturation", help, &[pool, ("stage", "effective")])
        .set(state.saturation().unwrap_or(1.0));
    let Some(queueing) = &state.settings.queueing else { return };

    let set = |names: [&'static str; 2],
               labels: Labels<'_>,
               used: Occupancy,
               capacity: Capacity| {
        let parts = [(used.requests, capacity.requests), (used.bytes, capacity.bytes)];
        for (name, (used, limit)) in names.into_iter().zip(parts).filter(|it| it.1.1 != u64::MAX) {
            let help = "The share of the queue's limit that is in use.";
            registry.gauge(name, help, labels).set(used as f64 / limit as f64);
        }
    };
    let names = [
        "llm_d_epp_flow_control_global_capacity_utilization_requests",
        "llm_d_epp_flow_control_global_capacity_utilization_bytes",
    ];
    set(names, &[pool], state.queue.total(), queueing.capacity);
    let names = [
        "llm_d_epp_flow_control_capacity_utilization_requests",
        "llm_d_epp_flow_control_capacity_utilization_bytes",
    ];
    let listed = queueing.bands.keys().copied().chain([0]);
    for priority in listed.chain(state.queue.priorities()).collect::<BTreeSet<_>>() {
        let (label, capacity) = (priority.to_string(), queueing.band(priority).capacity);
        set(names, &[("priority", &label), pool], state.queue.occupancy(priority), capacity);
    }
}
