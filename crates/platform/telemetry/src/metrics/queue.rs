//! The metrics of requests' waits in the queue.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use warmlane_director::SCHEDULING_SECONDS;
use warmlane_metrics::{Counter, Gauge, Histogram, Registry};
use warmlane_types::InferenceRequest;

use super::bounds;
use super::flows::{Flow, FlowLabels, Flows};

/// Upstream's values of the label `outcome`, besides those of errors.
pub(super) const DISPATCHED: &str = "Dispatched";
pub(super) const CANCELLED: &str = "EvictedContextCancelled";

#[derive(Debug)]
pub(super) struct QueueMetrics {
    registry: Registry,
    pool: String,
    series: Flows<Arc<Series>>,
}

/// Those of one flow.
#[derive(Debug)]
struct Series {
    flow: Flow,
    requests: Gauge,
    bytes: Gauge,
    /// Those of the usual outcome, which saves looking them up.
    dispatched: OnceLock<Outcomes>,
}

#[derive(Debug)]
struct Outcomes {
    total: Counter,
    wait: Histogram,
    joining: Histogram,
}

/// A request that counts as being in the queue.
pub(super) struct Wait {
    series: Arc<Series>,
    bytes: f64,
    joined: Instant,
    joining: Duration,
}

impl QueueMetrics {
    pub(super) fn new(registry: &Registry, labels: &Arc<FlowLabels>, pool: &str) -> Self {
        Self { registry: registry.clone(), pool: pool.to_owned(), series: Flows::new(labels) }
    }

    pub(super) fn begin(
        &self,
        request: &InferenceRequest,
        now: Instant,
        joining: Duration,
    ) -> Wait {
        let series = self.series.get(request, |flow| Arc::new(self.series(flow)));
        let bytes = request.body.len() as f64;
        series.requests.add(1.0);
        series.bytes.add(bytes);
        Wait { series, bytes, joined: now, joining }
    }

    pub(super) fn end(&self, wait: Option<Wait>, now: Instant, outcome: &str) {
        let Some(Wait { series, bytes, joined, joining }) = wait else { return };
        let look_up = || self.outcomes(&series.flow, outcome);
        let outcomes =
            if outcome == DISPATCHED { series.dispatched.get_or_init(look_up) } else { &look_up() };
        outcomes.total.increment();
        outcomes.wait.observe((joining + (now - joined)).as_secs_f64());
        outcomes.joining.observe(joining.as_secs_f64());
        series.requests.add(-1.0);
        series.bytes.add(-bytes);
    }

    fn series(&self, flow: &Flow) -> Series {
        let gauge = |name, help| {
            let pool = ("inference_pool", self.pool.as_str());
            flow.with_labels(&[pool], |labels| self.registry.gauge(name, help, labels))
        };
        Series {
            requests: gauge("llm_d_epp_flow_control_queue_size", "Requests in the queue."),
            bytes: gauge("llm_d_epp_flow_control_queue_bytes", "The size of their bodies."),
            dispatched: OnceLock::new(),
            flow: flow.clone(),
        }
    }

    fn outcomes(&self, flow: &Flow, outcome: &str) -> Outcomes {
        flow.with_labels(&[("outcome", outcome), ("inference_pool", &self.pool)], |labels| {
            let only = |names: [&str; 3]| -> Vec<_> {
                labels.iter().copied().filter(|(name, _)| names.contains(name)).collect()
            };
            Outcomes {
                total: self.registry.counter(
                    "llm_d_epp_flow_control_requests",
                    "Requests that came to the queue, by how they left it.",
                    &only(["outcome", "priority", "inference_pool"]),
                ),
                wait: self.registry.histogram(
                    "llm_d_epp_flow_control_request_queue_duration_seconds",
                    "Time in the queue.",
                    bounds::QUEUE_SECONDS,
                    labels,
                ),
                joining: self.registry.histogram(
                    "llm_d_epp_flow_control_request_enqueue_duration_seconds",
                    "Time to join the queue.",
                    SCHEDULING_SECONDS,
                    &only(["fairness_id", "priority", "outcome"]),
                ),
            }
        })
    }
}
