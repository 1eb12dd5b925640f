//! One request as a span. It holds names and counts, and no text of a prompt or an answer.

use std::sync::Arc;
use std::time::{Instant, SystemTime};

use opentelemetry::KeyValue;
use opentelemetry::propagation::{Extractor, Injector, TextMapPropagator};
use opentelemetry::trace::{Span as _, SpanKind, Status, TraceContextExt, Tracer as _};
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::{SdkTracer, Span};
use warmlane_director::{AttemptResult, Ending, Event, FailedAttempt, Observer, Watcher};
use warmlane_metrics::clip;
use warmlane_types::{Endpoint, HeaderEdits, Headers, InferenceRequest, Outcome};

#[derive(Debug)]
pub(crate) struct RequestTracer(pub(crate) SdkTracer);

impl Observer for RequestTracer {
    fn watch(self: Arc<Self>, request: &InferenceRequest, _: Instant) -> Option<Watcher> {
        let caller = TraceContextPropagator::new().extract(&Incoming(&request.headers));
        let span = self.0.span_builder("gateway.request").with_kind(SpanKind::Server);
        // The span ends when it is dropped.
        let mut span =
            Some(span.start_with_context(&self.0, &caller)).filter(Span::is_recording)?;
        Some(Box::new(move |request, _, event| match event {
            Event::Sending { endpoint, headers } => on_sending(&mut span, endpoint, headers),
            Event::AttemptFailed(failed, _) => on_attempt_failed(&mut span, failed),
            Event::Ended(ending) => on_ended(&mut span, request, ending),
            _ => {}
        }))
    }
}

fn on_sending(span: &mut Span, endpoint: &Endpoint, headers: &mut HeaderEdits) {
    span.add_event("dispatched", vec![KeyValue::new(ENDPOINT, endpoint.id().to_string())]);
    let own = opentelemetry::Context::new().with_remote_span_context(span.span_context().clone());
    TraceContextPropagator::new().inject_context(&own, &mut Outgoing(headers));
}

fn on_attempt_failed(span: &mut Span, failed: &FailedAttempt) {
    let attributes = vec![
        KeyValue::new(ENDPOINT, failed.endpoint.to_string()),
        KeyValue::new("warmlane.failure", failed.failure.to_string()),
        KeyValue::new("warmlane.next", failed.next.as_str()),
    ];
    span.add_event("attempt failed", attributes);
}

fn on_ended(span: &mut Span, request: &InferenceRequest, ending: &Ending<'_>) {
    describe(span, request);
    if let Some(rejection) = ending.rejection {
        span.set_attribute(KeyValue::new(STATUS_CODE, i64::from(rejection.code.status())));
        span.set_status(Status::error(rejection.message.clone()));
    }
    if let Some((response, attempt)) = ending.response.zip(ending.attempt()) {
        span.set_attribute(KeyValue::new(ENDPOINT, response.endpoint.id().to_string()));
        describe_attempt(span, &attempt);
    }
}

fn describe_attempt(span: &mut Span, attempt: &AttemptResult) {
    let AttemptResult { outcome, forecast, usage, .. } = attempt;
    let counts = [
        (STATUS_CODE, attempt.status.map(u64::from)),
        ("gen_ai.usage.input_tokens", usage.input_tokens),
        ("gen_ai.usage.output_tokens", usage.output_tokens),
        ("gen_ai.usage.cache_read.input_tokens", usage.cached_tokens),
        ("warmlane.estimated_tokens.prompt", Some(forecast.prompt)),
        ("warmlane.estimated_tokens.best_cached", Some(forecast.best)),
        ("warmlane.estimated_tokens.predicted_cached", Some(forecast.predicted)),
    ];
    let known =
        |(key, count): (_, Option<u64>)| Some(KeyValue::new(key, i64::try_from(count?).ok()?));
    span.set_attributes(counts.into_iter().filter_map(known));
    span.set_attribute(KeyValue::new("warmlane.outcome", outcome.as_str()));
    if let Some(first_chunk) = attempt.first_chunk {
        let time = SystemTime::now() - attempt.duration.saturating_sub(first_chunk);
        span.add_event_with_timestamp("first chunk", time, Vec::new());
    }
    if *outcome == Outcome::EngineError {
        span.set_status(Status::error("the model server failed"));
    }
}

const ENDPOINT: &str = "warmlane.endpoint";
const STATUS_CODE: &str = "http.response.status_code";

fn describe(span: &mut Span, request: &InferenceRequest) {
    let texts = [
        ("warmlane.request_id", request.id.as_str()),
        ("gen_ai.request.model", request.requested_model()),
        ("warmlane.target_model", &request.model),
    ];
    span.set_attributes(texts.map(|(key, text)| KeyValue::new(key, clip(text).to_owned())));
    span.set_attribute(KeyValue::new("warmlane.priority", i64::from(request.priority)));
}

struct Incoming<'a>(&'a Headers);

impl Extractor for Incoming<'_> {
    fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key)
    }

    fn keys(&self) -> Vec<&str> {
        self.0.iter().map(|(name, _)| name).collect()
    }
}

struct Outgoing<'a>(&'a mut HeaderEdits);

impl Injector for Outgoing<'_> {
    fn set(&mut self, key: &str, value: String) {
        if !value.is_empty() {
            self.0.set(key, value);
        }
    }
}
