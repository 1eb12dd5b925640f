//! The metrics of requests' waits in the queue.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use warmlane_director::SCHEDULING_SECONDS;
use warmlane_metrics::{Counter, Gauge, Histogram, Registry, metrics};
use warmlane_types::InferenceRequest;

use super::bounds;
use super::flows::{Flow, FlowLabels, Flows};

/// Upstream's values of the label `outcome`, besides those of errors.
pub(super) const DISPATCHED: &str = "Dispatched";
pub(super) const CANCELLED: &str = "EvictedContextCancelled";

const QUEUED: [&str; 5] =
    ["model_name", "target_model_name", "fairness_id", "priority", "inference_pool"];

metrics! {
    /// Requests that are waiting in the queue.
    SIZE: Gauge = "llm_d_epp_flow_control_queue_size", QUEUED;
    /// Size of the bodies of the requests that are waiting in the queue.
    BYTES: Gauge = "llm_d_epp_flow_control_queue_bytes", QUEUED;
    /// Requests that came to the queue, by `outcome`: `Dispatched`, `RejectedCapacity` (it was full),
    /// `EvictedTTL` (the wait was too long), `RejectedNoEndpoints` and `EvictedNoEndpoints` (the same two
    /// with an empty pool), `EvictedContextCancelled` (the client left) or `EvictedOther` (shutdown).
    TOTAL: Counter = "llm_d_epp_flow_control_requests_total",
        ["priority", "outcome", "inference_pool"];
    /// Time that a request spent in the queue.
    WAIT: Histogram = "llm_d_epp_flow_control_request_queue_duration_seconds",
        ["model_name", "target_model_name", "fairness_id", "priority", "outcome", "inference_pool"], bounds::QUEUE_SECONDS;
    /// Time that it took to put a request in the queue.
    JOINING: Histogram = "llm_d_epp_flow_control_request_enqueue_duration_seconds",
        ["fairness_id", "priority", "outcome"], SCHEDULING_SECONDS;
}

#[derive(Debug)]
pub(super) struct QueueMetrics {
    registry: Registry,
    series: Flows<Arc<Series>>,
}

/// Those of one flow.
#[derive(Debug)]
struct Series {
    flow: Flow,
    /// The pool of its first request. Its model decides that.
    pool: String,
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
    pub(super) fn new(registry: &Registry, labels: &Arc<FlowLabels>) -> Self {
        Self { registry: registry.clone(), series: Flows::new(labels) }
    }

    pub(super) fn begin(
        &self,
        request: &InferenceRequest,
        pool: &str,
        now: Instant,
        joining: Duration,
    ) -> Wait {
        let series = self.series.get(request, |flow| Arc::new(self.series(flow, pool)));
        let bytes = request.body.len() as f64;
        series.requests.add(1.0);
        series.bytes.add(bytes);
        Wait { series, bytes, joined: now, joining }
    }

    pub(super) fn end(&self, wait: Option<Wait>, now: Instant, outcome: &str) {
        let Some(Wait { series, bytes, joined, joining }) = wait else { return };
        let look_up = || self.outcomes(&series, outcome);
        let outcomes =
            if outcome == DISPATCHED { series.dispatched.get_or_init(look_up) } else { &look_up() };
        outcomes.total.increment();
        outcomes.wait.observe((joining + (now - joined)).as_secs_f64());
        outcomes.joining.observe(joining.as_secs_f64());
        series.requests.add(-1.0);
        series.bytes.add(-bytes);
    }

    fn series(&self, flow: &Flow, pool: &str) -> Series {
        let [model, target, tenant, priority] = &flow.labels();
        let labels = [model.as_str(), target, tenant, priority, pool];
        Series {
            requests: self.registry.series(&SIZE, labels),
            bytes: self.registry.series(&BYTES, labels),
            dispatched: OnceLock::new(),
            flow: flow.clone(),
            pool: pool.to_owned(),
        }
    }

    fn outcomes(&self, Series { flow, pool, .. }: &Series, outcome: &str) -> Outcomes {
        let [model, target, tenant, priority] = &flow.labels();
        Outcomes {
            total: self.registry.series(&TOTAL, [priority, outcome, pool]),
            wait: self.registry.series(&WAIT, [model, target, tenant, priority, outcome, pool]),
            joining: self.registry.series(&JOINING, [tenant, priority, outcome]),
        }
    }
}
