//! What the access log says of a request.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use serde::{Serialize, Serializer};
use warmlane_director::{Ending, Event};
use warmlane_metrics::clip;
use warmlane_types::{Failure, InferenceRequest, Outcome};

/// What only a request's events tell.
pub(super) struct Progress {
    began: Instant,
    attempts: u32,
    waiting_since: Option<Instant>,
    waited: Duration,
}

#[derive(Serialize)]
pub(super) struct Line {
    #[serde(serialize_with = "to_the_millisecond")]
    time: Timestamp,
    request_id: String,
    path: String,
    tenant: String,
    priority: i32,
    model: String,
    target_model: String,
    endpoint: Option<String>,
    status: Option<u16>,
    outcome: &'static str,
    error: Option<String>,
    attempts: u32,
    queue_ms: f64,
    ttft_ms: Option<f64>,
    duration_ms: f64,
    input_tokens: Option<u64>,
    cached_tokens: Option<u64>,
    output_tokens: Option<u64>,
}

impl Progress {
    pub(super) fn new(began: Instant) -> Self {
        Self { began, attempts: 0, waiting_since: None, waited: Duration::ZERO }
    }

    pub(super) fn note(&mut self, event: &Event<'_>, now: Instant) {
        match event {
            Event::Queued { ticket: Some(_), .. } => self.waiting_since = Some(now),
            Event::Dequeued(_) | Event::Ended(_) => {
                self.waited += self.waiting_since.take().map_or(Duration::ZERO, |it| now - it);
            }
            Event::AttemptBegan { .. } => self.attempts += 1,
            // The proxy has gone on to a fallback by itself.
            Event::AttemptFailed(failed, _) if failed.failure == Failure::Skipped => {
                self.attempts += 1;
            }
            _ => {}
        }
    }
}

impl Line {
    pub(super) fn new(
        request: &InferenceRequest,
        progress: &Progress,
        ending: &Ending<'_>,
        now: Instant,
    ) -> Self {
        let (text, attempt) = (|it: &str| clip(it).to_owned(), ending.attempt());
        let usage = attempt.map(|it| it.usage).unwrap_or_default();
        let own_status = match ending.rejection {
            Some(rejection) => Some(rejection.code.status()),
            None => (ending.outcome == Outcome::Completed).then_some(200),
        };
        Self {
            time: Timestamp::now(),
            request_id: text(&request.id),
            // A query may hold a secret.
            path: text(warmlane_parser::bare_path(&request.path)),
            tenant: request.fairness_id.clone(),
            priority: request.priority,
            model: text(request.requested_model()),
            target_model: text(&request.model),
            endpoint: ending.response.map(|it| it.endpoint.id().to_string()),
            status: attempt.and_then(|it| it.status).or(own_status),
            outcome: ending.outcome.as_str(),
            error: ending.rejection.map(|it| text(&it.message)),
            attempts: progress.attempts,
            queue_ms: milliseconds(progress.waited),
            ttft_ms: attempt.and_then(|it| it.first_chunk).map(milliseconds),
            duration_ms: milliseconds(now - progress.began),
            input_tokens: usage.input_tokens,
            cached_tokens: usage.cached_tokens,
            output_tokens: usage.output_tokens,
        }
    }
}

fn milliseconds(time: Duration) -> f64 {
    time.as_micros() as f64 / 1e3
}

fn to_the_millisecond<S: Serializer>(time: &Timestamp, out: S) -> Result<S::Ok, S::Error> {
    out.collect_str(&format_args!("{time:.3}"))
}
