//! The metric labels that clients choose, held to a limit.
//!
//! A client can make up any number of names, so there is a separate quota for each kind of evidence that a
//! name is real. Made-up names can then fill only the small quotas. A label is never taken away, so no
//! counter falls and no series comes and goes.

use std::hash::BuildHasher;
use std::sync::Arc;

use dashmap::DashMap;
use foldhash::HashSet;
use foldhash::fast::{FixedState, RandomState};
use parking_lot::Mutex;
use warmlane_metrics::{MAX_SERIES, OVERFLOW, Registry, clip};
use warmlane_types::InferenceRequest;

/// How many flows each kind of [`Evidence`] has room for, and how many bytes of their labels. Each byte is
/// repeated on some hundreds of lines.
const QUOTAS: [Quota; 5] = [
    Quota { flows: 32, bytes: 2 << 10 },
    Quota { flows: 32, bytes: 2 << 10 },
    Quota { flows: 64, bytes: 4 << 10 },
    Quota { flows: MAX_SERIES, bytes: 64 << 10 },
    Quota { flows: MAX_SERIES, bytes: 64 << 10 },
];

/// How many flows that were served without a label are remembered, in case they are served again.
const MAX_REMEMBERED: usize = 1 << 14;

/// The requests of one fairness id and priority for one model.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Flow {
    model: String,
    /// The model after a rewrite, if there was one.
    target_model: Option<String>,
    fairness_id: String,
    priority: i32,
}

impl Flow {
    fn of(request: &InferenceRequest) -> Self {
        Self {
            model: clip(request.requested_model()).to_owned(),
            target_model: request.rewritten_from.as_ref().map(|_| clip(&request.model).to_owned()),
            fairness_id: request.fairness_id.clone(),
            priority: request.priority,
        }
    }

    /// Whether it stands for flows that have no labels of their own.
    pub(crate) fn is_shared(&self) -> bool {
        self.fairness_id == OVERFLOW
    }

    /// The flow of its model's tenants that have no label.
    fn of_model(&self) -> Self {
        Self { fairness_id: OVERFLOW.to_owned(), ..self.clone() }
    }

    fn target(&self) -> &str {
        self.target_model.as_ref().unwrap_or(&self.model)
    }

    /// The values of the labels `model_name`, `target_model_name`, `fairness_id` and `priority`.
    pub(crate) fn labels(&self) -> [String; 4] {
        let (model, target) = (self.model.clone(), self.target().to_owned());
        [model, target, self.fairness_id.clone(), self.priority.to_string()]
    }
}

/// What shows that a flow's names are real.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Evidence {
    /// We have refused it.
    Refused,
    None,
    /// A pod has answered it with success.
    Served,
    /// Some engines answer for any name, so the quota for one success is small.
    ServedAgain,
    /// A pod's own metrics name its model.
    Reported,
}

#[derive(Clone, Copy, Debug)]
struct Quota {
    flows: usize,
    bytes: usize,
}

/// The flows that have labels of their own.
#[derive(Debug)]
pub(crate) struct FlowLabels {
    registry: Registry,
    admitted: Mutex<Admitted>,
}

#[derive(Debug)]
struct Admitted {
    flows: HashSet<Flow>,
    /// What is left of [`QUOTAS`].
    quotas: [Quota; QUOTAS.len()],
    served: HashSet<u64>,
}

impl FlowLabels {
    pub(crate) fn new(registry: &Registry) -> Self {
        let admitted =
            Admitted { flows: HashSet::default(), quotas: QUOTAS, served: HashSet::default() };
        Self { registry: registry.clone(), admitted: Mutex::new(admitted) }
    }

    /// The flow that `request` counts in: its own, else its model's, else that of all the rest.
    pub(crate) fn flow(&self, request: &InferenceRequest, evidence: Evidence) -> Flow {
        let (flow, mut admitted) = (Flow::of(request), self.admitted.lock());
        if admitted.admit(&flow, evidence) {
            return flow;
        }
        let of_model = flow.of_model();
        if admitted.flows.contains(&of_model) {
            return of_model;
        }
        // Only an operator can make more priorities.
        Flow { model: OVERFLOW.to_owned(), target_model: None, ..of_model }
    }

    /// Gives `request`'s names labels from the quota of `evidence`, and returns whether its model has one.
    pub(crate) fn add_evidence(&self, request: &InferenceRequest, evidence: Evidence) -> bool {
        let (flow, mut admitted) = (Flow::of(request), self.admitted.lock());
        let has_label = admitted.admit(&flow.of_model(), evidence);
        if has_label {
            self.registry.add_served_model(&flow.model);
            self.registry.add_served_model(flow.target());
        }
        // A pod's metrics name its models, but say nothing of tenants.
        if evidence != Evidence::Reported || flow.fairness_id == "default-flow" {
            admitted.admit(&flow, evidence);
        }
        has_label
    }
}

impl Admitted {
    fn admit(&mut self, flow: &Flow, evidence: Evidence) -> bool {
        if self.flows.contains(flow) {
            return true;
        }
        let is_admitted = self.take_quota(flow, evidence)
            || (evidence == Evidence::Served
                && self.was_served_before(flow)
                && self.take_quota(flow, Evidence::ServedAgain));
        if is_admitted {
            self.flows.insert(flow.clone());
        }
        is_admitted
    }

    fn take_quota(&mut self, flow: &Flow, evidence: Evidence) -> bool {
        let quota = &mut self.quotas[evidence as usize];
        let bytes = flow.model.len() + flow.target().len() + flow.fairness_id.len();
        let fits = quota.flows > 0 && quota.bytes >= bytes;
        if fits {
            *quota = Quota { flows: quota.flows - 1, bytes: quota.bytes - bytes };
        }
        fits
    }

    fn was_served_before(&mut self, flow: &Flow) -> bool {
        if self.served.len() == MAX_REMEMBERED {
            self.served.clear();
        }
        !self.served.insert(FixedState::default().hash_one(flow))
    }
}

/// A `T` for each flow that has labels.
#[derive(Debug)]
pub(crate) struct Flows<T> {
    labels: Arc<FlowLabels>,
    values: DashMap<Flow, T, RandomState>,
}

impl<T: Clone> Flows<T> {
    pub(crate) fn new(labels: &Arc<FlowLabels>) -> Self {
        Self { labels: labels.clone(), values: DashMap::default() }
    }

    /// The value for `request`'s flow, which `create` makes the first time.
    pub(crate) fn get(&self, request: &InferenceRequest, create: impl FnOnce(&Flow) -> T) -> T {
        if let Some(value) = self.values.get(&Flow::of(request)) {
            return value.clone();
        }
        let flow = self.labels.flow(request, Evidence::None);
        self.values.entry(flow.clone()).or_insert_with(|| create(&flow)).clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn request(model: &str, tenant: &str) -> InferenceRequest {
        let mut request = InferenceRequest::default();
        (request.model, request.fairness_id) = (model.to_owned(), tenant.to_owned());
        request
    }

    /// The model's and the tenant's label once `evidence` has come.
    fn after(labels: &FlowLabels, [model, tenant]: [&str; 2], evidence: &[Evidence]) -> String {
        let request = request(model, tenant);
        labels.flow(&request, Evidence::None);
        for &evidence in evidence {
            labels.add_evidence(&request, evidence);
        }
        let flow = labels.flow(&request, Evidence::None);
        format!("{} {}", flow.model, flow.fairness_id)
    }

    #[test]
    fn names_that_are_refused_leave_room_for_one_that_is_served() {
        let labels = FlowLabels::new(&Registry::default());
        for number in 0..2000 {
            after(&labels, [&number.to_string(), "a"], &[]);
        }
        assert_eq!(after(&labels, ["0", "a"], &[]), "0 a");
        assert_eq!(after(&labels, ["real", "a"], &[]), "other other");
        assert_eq!(after(&labels, ["real", "a"], &[Evidence::Served]), "real a");
        assert_eq!(after(&labels, ["real", "b"], &[]), "real other");
    }

    #[test]
    fn where_any_name_is_served_one_must_recur_or_be_reported() {
        let labels = FlowLabels::new(&Registry::default());
        for number in 0..2000 {
            after(&labels, [&number.to_string(), "a"], &[Evidence::Served]);
        }
        assert_eq!(after(&labels, ["real", "a"], &[Evidence::Served]), "other other");
        assert_eq!(after(&labels, ["real", "a"], &[Evidence::Served]), "real a");
        assert_eq!(after(&labels, ["base", "a"], &[Evidence::Reported]), "base other");
        let anonymous = ["base", "default-flow"];
        assert_eq!(after(&labels, anonymous, &[Evidence::Reported]), "base default-flow");
    }

    #[test]
    fn a_thousand_tenants_that_recur_all_get_labels() {
        let labels = FlowLabels::new(&Registry::default());
        for tenant in (0..1000).map(|number| format!("tenant-{number}")) {
            let label = after(&labels, ["llama", &tenant], &[Evidence::Served; 2]);
            assert_eq!(label, format!("llama {tenant}"));
        }
    }
}
