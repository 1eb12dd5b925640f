//! The metric labels that clients choose, held to a limit.

use dashmap::DashMap;
use warmlane_metrics::{Labels, MAX_SERIES, OVERFLOW, clip};
use warmlane_types::InferenceRequest;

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

    /// Has `find` look a series up by this flow's labels and `more`.
    pub(crate) fn with_labels<T>(&self, more: Labels<'_>, find: impl FnOnce(Labels<'_>) -> T) -> T {
        let priority = self.priority.to_string();
        let own = [
            ("model_name", self.model.as_str()),
            ("target_model_name", self.target_model.as_ref().unwrap_or(&self.model)),
            ("fairness_id", &self.fairness_id),
            ("priority", &priority),
        ];
        find(&[&own, more].concat())
    }
}

/// A `T` for each flow.
#[derive(Debug)]
pub(crate) struct Flows<T>(DashMap<Flow, T, foldhash::fast::RandomState>);

impl<T> Default for Flows<T> {
    fn default() -> Self {
        Self(DashMap::default())
    }
}

impl<T: Clone> Flows<T> {
    /// The value for `request`'s flow, which `create` makes the first time.
    pub(crate) fn get(&self, request: &InferenceRequest, create: impl FnOnce(&Flow) -> T) -> T {
        let mut flow = Flow::of(request);
        if let Some(value) = self.0.get(&flow) {
            return value.clone();
        }
        if self.0.len() >= MAX_SERIES {
            // Only an operator can make more priorities.
            let (model, fairness_id) = (OVERFLOW.to_owned(), OVERFLOW.to_owned());
            flow = Flow { model, target_model: None, fairness_id, ..flow };
        }
        self.0.entry(flow.clone()).or_insert_with(|| create(&flow)).clone()
    }
}
