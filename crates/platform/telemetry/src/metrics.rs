//! The metrics of requests, under upstream's names.

mod aliases;
mod bounds;
mod flows;
mod queue;
mod requests;

use std::sync::Arc;
use std::time::Instant;

use warmlane_director::{Event, Forecast, Observer, Watcher};
use warmlane_metrics::{Counter, Family, Registry, metrics};
use warmlane_types::{InferenceRequest, Outcome};

pub use self::aliases::metric_aliases;
use self::flows::FlowLabels;
use self::queue::{QueueMetrics, Wait};
use self::requests::{Meter, RequestMetrics};

metrics! {
    /// Requests whose model was changed by a rewrite rule.
    REWRITES: Counter = "llm_d_epp_model_rewrite_decisions_total",
        ["model_rewrite_name", "model_name", "target_model"];
    /// Attempts that failed. `failure` is `unreachable`, `broken`, `stalled`, `empty`, a status, or `skipped` if
    /// Envoy went on to a fallback. `next` is `retry`, `resume`, `over_budget` or `none`.
    FAILED_ATTEMPTS: Counter = "warmlane_failed_attempts_total", ["failure", "next"];
    /// Estimated prompt tokens, by `part`: `all` of them, those cached on the `best` candidate, and those
    /// `predicted` to be cached on the endpoint that was picked.
    PROMPT_TOKENS: Counter = "warmlane_prompt_tokens_total", ["part"];
}

/// Counts and times each request.
#[derive(Debug)]
pub struct Metrics {
    requests: RequestMetrics,
    queue: QueueMetrics,
    /// By the rewrite's name, the client's model and the target.
    rewrites: Family<Counter, 3>,
    failed_attempts: Family<Counter, 2>,
    /// The sums of the parts of each [`Forecast`].
    forecasts: [Counter; 3],
}

impl Metrics {
    /// The metrics, in `registry`, of all requests.
    pub fn new(registry: &Registry) -> Self {
        let labels = Arc::new(FlowLabels::new(registry));
        Self {
            requests: RequestMetrics::new(registry, &labels),
            queue: QueueMetrics::new(registry, &labels),
            rewrites: registry.family(REWRITES, &[]),
            failed_attempts: registry.family(FAILED_ATTEMPTS, &[]),
            forecasts: ["all", "best", "predicted"]
                .map(|part| registry.series(&PROMPT_TOKENS, [part])),
        }
    }

    fn count_forecast(&self, Forecast { prompt, best, predicted }: Forecast) {
        for (counter, tokens) in self.forecasts.iter().zip([prompt, best, predicted]) {
            counter.add(tokens);
        }
    }
}

impl Observer for Metrics {
    fn watch(self: Arc<Self>, _: &InferenceRequest, began: Instant) -> Option<Watcher> {
        let (mut wait, mut meter) = (None::<Wait>, None::<Meter>);
        Some(Box::new(move |request, now, event| match (&*event, &mut meter) {
            (&Event::Parsed { rewrite: Some(rewrite) }, _) => {
                self.rewrites
                    .with([rewrite, request.requested_model(), &request.model])
                    .increment();
            }
            (&Event::Queued { pool, joining, .. }, _) => {
                wait = Some(self.queue.begin(request, pool, now, joining));
            }
            (Event::Dequeued(error), _) => {
                let outcome = error.map_or(queue::DISPATCHED, |error| error.outcome());
                self.queue.end(wait.take(), now, outcome);
            }
            (&Event::AttemptBegan { member, forecast, .. }, None) => {
                self.count_forecast(forecast);
                meter = Some(Meter::start(&self.requests, request, member, began));
            }
            (Event::AttemptFailed(failed, _), _) => {
                let labels = [&failed.failure.to_string(), failed.next.as_str()];
                self.failed_attempts.with(labels).increment();
            }
            (Event::Headers(response), Some(meter)) => {
                // A pod answers a request without a body, such as for its health, whatever model that names.
                let has_served = response.is_success() && request.prompt.tokens() > 0;
                meter.on_headers(&self.requests, request, has_served);
            }
            (&Event::Chunk(response, output), Some(meter)) => {
                meter.on_chunk(now, response.body.len(), output);
            }
            (Event::Ended(ending), Some(meter)) => {
                match (ending.outcome, ending.rejection) {
                    (Outcome::EngineError, _) => meter.count_error("ModelServerError"),
                    (_, Some(rejection)) => meter.count_error(rejection.code.as_str()),
                    _ => {}
                }
                if let Some(response) = ending.response {
                    meter.end(now, response, ending.outcome);
                }
            }
            (Event::Ended(ending), None) => {
                self.queue.end(wait.take(), now, queue::CANCELLED);
                if let Some(rejection) = ending.rejection {
                    self.requests.count_refusal(request, rejection.code.as_str());
                }
            }
            _ => {}
        }))
    }
}
