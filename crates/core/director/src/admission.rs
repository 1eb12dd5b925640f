//! Takes a request through the gate, and measures its wait.

use std::sync::{Arc, OnceLock};
use std::time::Instant;

use warmlane_flow_control::{Ticket, Turnaway};
use warmlane_metrics::{Counter, Gauge, Histogram, Registry};
use warmlane_types::Rejection;

use crate::bounds;
use crate::director::Shared;
use crate::flows::Flow;
use crate::intake::Arrival;
use crate::routing::Unplaced;

const DISPATCHED: &str = "Dispatched";

/// Returns once the request may be placed, with any ticket to keep until it is booked.
pub(crate) async fn admit(unplaced: &mut Unplaced<'_>) -> Result<Option<Ticket>, Rejection> {
    let Arrival { shared, plan, request, .. } = unplaced.arrival;
    let is_queueing = plan.pipeline.flow_control.queueing.is_some();
    if request.body.is_empty() || (!is_queueing && request.priority >= 0) {
        return Ok(None);
    }
    if !is_queueing {
        let mut ticket = shared.gate.enter(request)?;
        return Ok(ticket.wait().await.map(|()| Some(ticket))?);
    }

    let series =
        shared.metrics.queues.get(request, |flow| Arc::new(Series::new(shared, flow.clone())));
    let mut wait = Wait::start(shared, &series, request.body.len());
    let entered = shared.gate.enter(request);
    wait.enqueue_seconds = (shared.host.now() - wait.start).as_secs_f64();
    let admitted = match entered {
        Ok(mut ticket) => {
            if ticket.is_queued() {
                unplaced.begin_wait();
            }
            ticket.wait().await.map(|()| Some(ticket))
        }
        Err(turnaway) => Err(turnaway),
    };
    wait.outcome = admitted.as_ref().map_or_else(Turnaway::outcome, |_| DISPATCHED);
    Ok(admitted?)
}

/// The queue's metrics for one flow, under upstream's names.
#[derive(Debug)]
pub(crate) struct Series {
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
    enqueue: Histogram,
}

impl Series {
    fn new(shared: &Shared, flow: Flow) -> Self {
        let gauge = |name, help| {
            let pool = ("inference_pool", shared.pool.settings().name.as_str());
            flow.with_labels(&[pool], |labels| shared.host.metrics().gauge(name, help, labels))
        };
        Self {
            requests: gauge("llm_d_epp_flow_control_queue_size", "Requests in the queue."),
            bytes: gauge("llm_d_epp_flow_control_queue_bytes", "The size of their bodies."),
            dispatched: OnceLock::new(),
            flow,
        }
    }

    fn outcomes(&self, registry: &Registry, pool: &str, outcome: &str) -> Outcomes {
        self.flow.with_labels(&[("outcome", outcome), ("inference_pool", pool)], |labels| {
            let only = |names: [&str; 3]| -> Vec<_> {
                labels.iter().copied().filter(|(name, _)| names.contains(name)).collect()
            };
            Outcomes {
                total: registry.counter(
                    "llm_d_epp_flow_control_requests",
                    "Requests that came to the queue, by how they left it.",
                    &only(["outcome", "priority", "inference_pool"]),
                ),
                wait: registry.histogram(
                    "llm_d_epp_flow_control_request_queue_duration_seconds",
                    "Time in the queue.",
                    bounds::QUEUE_SECONDS,
                    labels,
                ),
                enqueue: registry.histogram(
                    "llm_d_epp_flow_control_request_enqueue_duration_seconds",
                    "Time to join the queue.",
                    bounds::SCHEDULING_SECONDS,
                    &only(["fairness_id", "priority", "outcome"]),
                ),
            }
        })
    }
}

/// Counts a request as waiting until this is dropped, which is all that happens when its client leaves.
struct Wait<'a> {
    shared: &'a Shared,
    series: &'a Series,
    bytes: f64,
    start: Instant,
    enqueue_seconds: f64,
    outcome: &'static str,
}

impl<'a> Wait<'a> {
    fn start(shared: &'a Shared, series: &'a Series, bytes: usize) -> Self {
        let (bytes, start) = (bytes as f64, shared.host.now());
        series.requests.add(1.0);
        series.bytes.add(bytes);
        Self {
            shared,
            series,
            bytes,
            start,
            enqueue_seconds: 0.0,
            outcome: "EvictedContextCancelled",
        }
    }
}

impl Drop for Wait<'_> {
    fn drop(&mut self) {
        let Self { shared, series, outcome, .. } = *self;
        let look_up =
            || series.outcomes(shared.host.metrics(), &shared.pool.settings().name, outcome);
        let outcomes =
            if outcome == DISPATCHED { series.dispatched.get_or_init(look_up) } else { &look_up() };
        outcomes.total.increment();
        outcomes.wait.observe((shared.host.now() - self.start).as_secs_f64());
        outcomes.enqueue.observe(self.enqueue_seconds);
        series.requests.add(-1.0);
        series.bytes.add(-self.bytes);
    }
}
