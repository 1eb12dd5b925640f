//! A request's priority and fairness id, from its headers.

use dashmap::DashSet;
use warmlane_metrics::{Counter, Registry, clip};

use crate::intake::Arrival;
use crate::trust::{FAIRNESS_HEADERS, OBJECTIVE_HEADERS, header};

/// Requests choose the names, so only this many are remembered and logged.
const MAX_LOGGED_OBJECTIVES: usize = 100;

/// Fills in the request's priority and fairness id.
pub(crate) fn identify(Arrival { shared, plan, request, .. }: &mut Arrival) {
    if let Some(objective) = header(&request.headers, OBJECTIVE_HEADERS) {
        match shared.policies.load().priority(&plan.pipeline.policies, objective) {
            Some(priority) => request.priority = priority,
            None if request.is_dry_run => {}
            None => shared.unknown_objectives.report(clip(objective)),
        }
    }
    let identified = || {
        let mut identifiers = plan.pipeline.identifiers.iter();
        identifiers
            .find_map(|it| it.call(&shared.host, "fairness_id", |it| it.fairness_id(request))?)
    };
    request.fairness_id = match header(&request.headers, FAIRNESS_HEADERS) {
        Some(id) => clip(id).to_owned(),
        None => clip(identified().as_deref().unwrap_or("default-flow")).to_owned(),
    };
}

/// Tells the operator of objectives that requests name and nothing defines.
#[derive(Debug)]
pub(crate) struct UnknownObjectives {
    requests: Counter,
    logged: DashSet<String>,
}

impl UnknownObjectives {
    pub(crate) fn new(registry: &Registry) -> Self {
        let help = "Requests that named an objective that is not defined, and so got priority 0.";
        let requests = registry.counter("warmlane_unknown_objective_requests", help, &[]);
        Self { requests, logged: DashSet::new() }
    }

    fn report(&self, objective: &str) {
        self.requests.increment();
        if self.logged.len() < MAX_LOGGED_OBJECTIVES && self.logged.insert(objective.to_owned()) {
            tracing::warn!(
                objective,
                "no objective has this name, so its requests get priority 0; names are \
                 case-sensitive"
            );
        }
    }
}
