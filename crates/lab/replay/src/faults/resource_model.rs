//! What each open request should hold, counted apart from the pool and the budgets.

use std::collections::BTreeMap;
use std::sync::Arc;

use warmlane_director::Director;
use warmlane_plugin::{Load, TokenCost};
use warmlane_pool::Member;

use super::Id;

/// The gauges that must be 0 when no request is open.
const GAUGES: [&str; 12] = [
    "llm_d_epp_inflight_requests",
    "llm_d_epp_inflight_tokens",
    "llm_d_epp_request_running",
    "llm_d_epp_flow_control_queue_size",
    "llm_d_epp_flow_control_queue_bytes",
    "llm_d_epp_flow_control_pool_saturation",
    "llm_d_epp_flow_control_capacity_utilization_requests",
    "llm_d_epp_flow_control_capacity_utilization_bytes",
    "llm_d_epp_flow_control_global_capacity_utilization_requests",
    "llm_d_epp_flow_control_global_capacity_utilization_bytes",
    "warmlane_buffered_bytes",
    "warmlane_open_streams",
];

#[derive(Default)]
pub(super) struct ResourceModel {
    open: BTreeMap<Id, Held>,
    memory: usize,
    /// Every pod that there has been, by its port, with the load that it should have.
    pods: BTreeMap<u16, (Arc<Member>, Load)>,
    /// The ports of those that are in the pool.
    pub(super) ports: Vec<u16>,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Held {
    pub(super) memory: usize,
    /// The part of that which a retry may take beyond the limit.
    pub(super) overdraft: usize,
    /// The port of its pod, if it has one.
    pub(super) port: Option<u16>,
    pub(super) cost: TokenCost,
}

impl ResourceModel {
    pub(super) fn streams(&self) -> usize {
        self.open.len()
    }

    pub(super) fn memory(&self) -> usize {
        self.memory
    }

    pub(super) fn requests_on(&self, port: u16) -> u32 {
        self.pods[&port].1.requests
    }

    pub(super) fn is_demoted(&self, port: u16) -> bool {
        self.pods[&port].0.is_demoted()
    }

    /// The requests on each pod that counts towards capacity: a demoted one does not, unless all are.
    pub(super) fn serving(&self) -> Vec<u32> {
        let pods = || self.ports.iter().map(|port| &self.pods[port]);
        let is_all_demoted = pods().all(|(member, _)| member.is_demoted());
        let serving = pods().filter(|(member, _)| is_all_demoted || !member.is_demoted());
        serving.map(|(_, load)| load.requests).collect()
    }

    pub(super) fn add_pod(&mut self, member: &Arc<Member>) {
        let port = member.endpoint().address().port();
        self.pods.entry(port).or_insert_with(|| (member.clone(), Load::default()));
    }

    /// Changes what `id` holds, and opens it if it is new.
    pub(super) fn update(&mut self, id: Id, change: impl FnOnce(&mut Held)) {
        let mut held = self.close(id);
        change(&mut held);
        self.memory += held.memory;
        if let Some((_, load)) = held.port.and_then(|port| self.pods.get_mut(&port)) {
            *load = Load::new(load.requests + 1, load.tokens + held.cost.total());
        }
        self.open.insert(id, held);
    }

    pub(super) fn close(&mut self, id: Id) -> Held {
        let held = self.open.remove(&id).unwrap_or_default();
        self.memory -= held.memory;
        if let Some((_, load)) = held.port.and_then(|port| self.pods.get_mut(&port)) {
            *load = Load::new(load.requests - 1, load.tokens - held.cost.total());
        }
        held
    }

    pub(super) fn audit(&self, director: &Director) {
        for (port, (member, load)) in &self.pods {
            assert_eq!(member.load(), *load, "the load of pod {port}");
        }
        assert_eq!(director.memory().used(), self.memory, "the memory in use");
        let limits = director.limits();
        let overdraft: usize = self.open.values().map(|held| held.overdraft).sum();
        assert!(
            self.memory - overdraft <= limits.max_buffered_bytes,
            "the memory is over its limit"
        );
        assert!(self.streams() <= limits.max_streams, "the streams are over their limit");
    }
}

pub(super) fn audit_at_rest(metrics: &str) {
    for gauge in GAUGES {
        let mut series = metrics.lines().filter(|line| line.starts_with(gauge)).peekable();
        assert!(series.peek().is_some(), "there is no {gauge}");
        for line in series {
            let value = line.rsplit(' ').next().and_then(|value| value.parse().ok());
            assert_eq!(value, Some(0.0), "at rest, {line}");
        }
    }
}
