//! A request's id, objective and fairness id, from its grant or its headers.

use dashmap::DashSet;
use warmlane_metrics::{Counter, Registry, clip, metrics};
use warmlane_plugin::runtime::{Named, Pipeline};
use warmlane_plugin::{Grant, Host};
use warmlane_types::InferenceRequest;

use crate::trust::{FAIRNESS_HEADERS, OBJECTIVE_HEADERS, header};

metrics! {
    /// Requests that named an objective that is not defined, and so got priority 0. The log has each name
    /// once.
    UNKNOWN_OBJECTIVES: Counter = "warmlane_unknown_objective_requests_total", [];
}

pub(crate) const REQUEST_ID_HEADER: &str = "x-request-id";

/// Requests choose the names, so only this many are remembered and logged.
const MAX_LOGGED_OBJECTIVES: usize = 100;

/// Gives the request an id if it has none, and returns whether it had to be generated.
pub(crate) fn give_id(host: &Host, request: &mut InferenceRequest) -> bool {
    if !request.id.is_empty() {
        return false;
    }
    if let Some(id) = request.headers.get(REQUEST_ID_HEADER).filter(|id| !id.is_empty()) {
        request.id = id.to_owned();
        return false;
    }
    let mut rng = host.rng();
    let bits = u128::from(rng.bits()) << 64 | u128::from(rng.bits());
    request.id = uuid::Builder::from_random_bytes(bits.to_le_bytes()).into_uuid().to_string();
    request.headers.append(REQUEST_ID_HEADER, &request.id);
    true
}

/// Fills in the request's fairness id, and returns the name of its objective. A `grant` comes before the headers.
pub(crate) fn identify(
    host: &Host,
    pipeline: &Pipeline,
    grant: Option<&Named<dyn Grant>>,
    request: &mut InferenceRequest,
) -> Option<String> {
    let read = |it: &(dyn Grant + 'static)| {
        (clip(it.tenant()).to_owned(), it.objective().map(str::to_owned))
    };
    if let Some((tenant, objective)) = grant.and_then(|it| it.call(host, "tenant", read)) {
        request.fairness_id = tenant;
        return objective;
    }
    let objective = header(&request.headers, OBJECTIVE_HEADERS).map(|it| clip(it).to_owned());
    if !request.fairness_id.is_empty() {
        return objective;
    }
    let identified = || {
        let mut identifiers = pipeline.identifiers.iter();
        identifiers.find_map(|it| it.call(host, "fairness_id", |it| it.fairness_id(request))?)
    };
    request.fairness_id = match header(&request.headers, FAIRNESS_HEADERS) {
        Some(id) => clip(id).to_owned(),
        None => clip(identified().as_deref().unwrap_or("default-flow")).to_owned(),
    };
    objective
}

/// Tells the operator of objectives that requests name and nothing defines.
#[derive(Debug)]
pub(crate) struct UnknownObjectives {
    requests: Counter,
    logged: DashSet<String>,
}

impl UnknownObjectives {
    pub(crate) fn new(registry: &Registry) -> Self {
        Self { requests: registry.series(&UNKNOWN_OBJECTIVES, []), logged: DashSet::new() }
    }

    pub(crate) fn report(&self, objective: &str) {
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
