//! The metric labels that clients choose, held to a limit.

use dashmap::DashMap;
use warmlane_metrics::{MAX_SERIES, OVERFLOW, clip};
use warmlane_types::InferenceRequest;

const FAIRNESS_HEADERS: [&str; 2] =
    ["x-llm-d-inference-fairness-id", "x-gateway-inference-fairness-id"];

/// The requests of one fairness id for one model.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Flow {
    model: String,
    fairness_id: String,
}

impl Flow {
    fn of(request: &InferenceRequest) -> Self {
        let fairness_id = FAIRNESS_HEADERS.iter().find_map(|name| request.headers.get(name));
        Self {
            model: clip(&request.model).to_owned(),
            fairness_id: clip(fairness_id.unwrap_or("default-flow")).to_owned(),
        }
    }

    /// Its labels, and `more`.
    pub(crate) fn labels<'a>(
        &'a self,
        more: &[(&'static str, &'a str)],
    ) -> Vec<(&'static str, &'a str)> {
        let (model, fairness_id) = (self.model.as_str(), self.fairness_id.as_str());
        let own = [
            ("model_name", model),
            ("target_model_name", model),
            ("fairness_id", fairness_id),
            ("priority", "0"),
        ];
        [&own, more].concat()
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
            flow = Flow { model: OVERFLOW.to_owned(), fairness_id: OVERFLOW.to_owned() };
        }
        self.0.entry(flow.clone()).or_insert_with(|| create(&flow)).clone()
    }
}
