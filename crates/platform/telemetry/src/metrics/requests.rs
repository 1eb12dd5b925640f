//! The metrics of requests that were picked for or refused.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Instant;

use warmlane_metrics::{Counter, Gauge, Histogram, LocalHistogram, Registry, metrics};
use warmlane_parser::Output;
use warmlane_pool::Member;
use warmlane_types::{InferenceRequest, InferenceResponse, Outcome};

use super::bounds;
use super::flows::{Evidence, Flow, FlowLabels, Flows};

const FLOW: [&str; 4] = ["model_name", "target_model_name", "fairness_id", "priority"];

metrics! {
    /// Requests that were given an endpoint.
    TOTAL: Counter = "llm_d_epp_request_total", FLOW;
    /// Requests that were given an endpoint and have not ended.
    RUNNING: Gauge = "llm_d_epp_request_running", FLOW;
    /// Requests that were refused or failed. `error_code` is `ModelServerError` for an engine's error, and
    /// otherwise names Warmlane's refusal, such as `BadRequest`.
    ERRORS: Counter = "llm_d_epp_request_error_total",
        ["model_name", "target_model_name", "fairness_id", "priority", "error_code"];
    /// Requests that were given an endpoint and have ended, by `outcome`: `completed`, `engine_error`,
    /// `cancelled`, `rejected`, `shutdown`, or `unobserved` if the proxy shows no response.
    ENDED: Counter = "warmlane_requests_ended_total", ["outcome"];
    /// Time from a request's arrival to its end, for those that completed.
    DURATION: Histogram = "llm_d_epp_request_duration_seconds", FLOW, bounds::SECONDS;
    /// Size of request bodies.
    REQUEST_SIZE: Histogram = "llm_d_epp_request_size_bytes", FLOW, bounds::REQUEST_BYTES;
    /// Size of the response bodies of requests that completed.
    RESPONSE_SIZE: Histogram = "llm_d_epp_response_size_bytes", FLOW, bounds::RESPONSE_BYTES;
    /// A request's prompt tokens, where the engine reports them.
    INPUT_TOKENS: Histogram = "llm_d_epp_request_input_tokens", FLOW, bounds::TOKENS;
    /// A request's generated tokens, where the engine reports them.
    OUTPUT_TOKENS: Histogram = "llm_d_epp_request_output_tokens", FLOW, bounds::OUTPUT_TOKENS;
    /// A request's prompt tokens that the engine had cached, where it reports them.
    CACHED_TOKENS: Histogram = "llm_d_epp_request_cached_tokens", FLOW, bounds::TOKENS;
    /// A completed request's duration, divided by the tokens generated.
    NORMALIZED_TOKEN_TIME: Histogram = "llm_d_epp_request_ntpot_seconds",
        FLOW, bounds::NORMALIZED_TOKEN_SECONDS;
    /// Time from a request's arrival to the first chunk of its response that carries output.
    FIRST_TOKEN_TIME: Histogram = "llm_d_epp_request_ttft_seconds",
        ["model_name", "target_model_name", "fairness_id", "priority", "streaming"], bounds::FIRST_TOKEN_SECONDS;
    /// A stream's mean time for each token after the first.
    TOKEN_TIME: Histogram = "llm_d_epp_request_streaming_tpot_seconds", FLOW, bounds::TOKEN_SECONDS;
    /// Time between the chunks of a stream that carry output.
    CHUNK_GAP: Histogram = "llm_d_epp_request_streaming_itl_seconds", FLOW, bounds::TOKEN_SECONDS;
}

#[derive(Debug)]
pub(crate) struct RequestMetrics {
    registry: Registry,
    series: Flows<Arc<Series>>,
    labels: Arc<FlowLabels>,
}

impl RequestMetrics {
    pub(crate) fn new(registry: &Registry, labels: &Arc<FlowLabels>) -> Self {
        Self { registry: registry.clone(), series: Flows::new(labels), labels: labels.clone() }
    }

    /// The series that `request` counts in.
    fn series(&self, request: &InferenceRequest) -> Arc<Series> {
        self.series.get(request, |flow| Arc::new(Series::new(&self.registry, flow.clone())))
    }

    pub(crate) fn count_refusal(&self, request: &InferenceRequest, code: &str) {
        count_error(&self.registry, &self.labels.flow(request, Evidence::Refused), code);
    }
}

fn count_error(registry: &Registry, flow: &Flow, code: &str) {
    let [model, target, tenant, priority] = &flow.labels();
    registry.series(&ERRORS, [model, target, tenant, priority, code]).increment();
}

/// The metrics of one model and fairness id.
#[derive(Debug)]
pub(crate) struct Series {
    registry: Registry,
    flow: Flow,
    /// Whether its model has a label that all its tenants can fall back on.
    has_model_label: AtomicBool,
    total: Counter,
    running: Gauge,
    completed: Counter,
    duration: Histogram,
    request_size: Histogram,
    response_size: Histogram,
    input_tokens: Histogram,
    output_tokens: Histogram,
    cached_tokens: Histogram,
    normalized_token_time: Histogram,
    /// For whole responses, then for streams.
    first_token_time: [Histogram; 2],
    token_time: Histogram,
    chunk_gap: Histogram,
}

impl Series {
    fn new(registry: &Registry, flow: Flow) -> Self {
        let labels = flow.labels();
        let labels @ [model, target, tenant, priority] = labels.each_ref().map(String::as_str);
        let first_token_time = |streaming| {
            registry.series(&FIRST_TOKEN_TIME, [model, target, tenant, priority, streaming])
        };
        Self {
            registry: registry.clone(),
            has_model_label: AtomicBool::new(false),
            total: registry.series(&TOTAL, labels),
            running: registry.series(&RUNNING, labels),
            completed: registry.series(&ENDED, [Outcome::Completed.as_str()]),
            duration: registry.series(&DURATION, labels),
            request_size: registry.series(&REQUEST_SIZE, labels),
            response_size: registry.series(&RESPONSE_SIZE, labels),
            input_tokens: registry.series(&INPUT_TOKENS, labels),
            output_tokens: registry.series(&OUTPUT_TOKENS, labels),
            cached_tokens: registry.series(&CACHED_TOKENS, labels),
            normalized_token_time: registry.series(&NORMALIZED_TOKEN_TIME, labels),
            first_token_time: ["false", "true"].map(first_token_time),
            token_time: registry.series(&TOKEN_TIME, labels),
            chunk_gap: registry.series(&CHUNK_GAP, labels),
            flow,
        }
    }
}

/// Measures one request. A chunk writes only to it, and to no memory that threads share.
#[derive(Debug)]
pub(crate) struct Meter {
    series: Arc<Series>,
    start: Instant,
    /// The size of the body, until the request has been counted.
    uncounted_bytes: Option<usize>,
    outputs: Option<Outputs>,
    chunk_gaps: LocalHistogram,
    response_bytes: usize,
}

/// When a response's output came.
#[derive(Clone, Copy, Debug)]
struct Outputs {
    first: Instant,
    latest_tokens: Instant,
    /// That may be a finish reason, since engines count the token that ends an answer.
    latest: Instant,
}

impl Meter {
    /// Starts on `request`, which has been given to `member`.
    pub(crate) fn start(
        metrics: &RequestMetrics,
        request: &InferenceRequest,
        member: &Member,
        start: Instant,
    ) -> Self {
        let mut series = metrics.series(request);
        if !series.has_model_label.load(Relaxed) && reports_model(member, request.requested_model())
        {
            series = add_evidence(metrics, request, &series, Evidence::Reported);
        }
        series.running.add(1.0);
        let mut meter = Self {
            chunk_gaps: series.chunk_gap.local(),
            series,
            start,
            uncounted_bytes: Some(request.body.len()),
            outputs: None,
            response_bytes: 0,
        };
        // A request without labels of its own is counted later, since a successful answer may give it some.
        if !meter.series.flow.is_shared() {
            meter.count_request();
        }
        meter
    }

    /// Notes whether the pod `has_served` the request, and so shown that its names are real.
    pub(crate) fn on_headers(
        &mut self,
        metrics: &RequestMetrics,
        request: &InferenceRequest,
        has_served: bool,
    ) {
        if has_served
            && (self.series.flow.is_shared() || !self.series.has_model_label.load(Relaxed))
        {
            let series = add_evidence(metrics, request, &self.series, Evidence::Served);
            self.series.running.add(-1.0);
            series.running.add(1.0);
            self.series = series;
        }
        self.count_request();
    }

    fn count_request(&mut self) {
        if let Some(bytes) = self.uncounted_bytes.take() {
            self.series.total.increment();
            self.series.request_size.observe(bytes as f64);
        }
    }

    pub(crate) fn on_chunk(&mut self, now: Instant, bytes: usize, output: Output) {
        self.response_bytes = self.response_bytes.saturating_add(bytes);
        if output == Output::Nothing {
            return;
        }
        let Some(outputs) = &mut self.outputs else {
            self.outputs = Some(Outputs { first: now, latest_tokens: now, latest: now });
            return;
        };
        outputs.latest = now;
        if output == Output::Tokens {
            let gap = now - std::mem::replace(&mut outputs.latest_tokens, now);
            self.chunk_gaps.observe(gap.as_secs_f64());
        }
    }

    pub(crate) fn count_error(&self, code: &str) {
        count_error(&self.series.registry, &self.series.flow, code);
    }

    pub(crate) fn end(&mut self, now: Instant, response: &InferenceResponse<'_>, outcome: Outcome) {
        self.count_request();
        let (series, usage) = (&self.series, response.usage);
        for (histogram, tokens) in [
            (&series.input_tokens, usage.input_tokens),
            (&series.output_tokens, usage.output_tokens),
            (&series.cached_tokens, usage.cached_tokens),
        ] {
            if let Some(tokens) = tokens {
                histogram.observe(tokens as f64);
            }
        }
        if let Some(Outputs { first, latest, .. }) = self.outputs.filter(|_| response.is_success())
        {
            series.first_token_time[usize::from(response.is_streaming)]
                .observe((first - self.start).as_secs_f64());
            if response.is_streaming {
                series.chunk_gap.merge(&self.chunk_gaps);
                if let Some(tokens @ 2..) = usage.output_tokens {
                    series.token_time.observe((latest - first).as_secs_f64() / (tokens - 1) as f64);
                }
            }
        }
        if outcome == Outcome::Completed {
            let seconds = (now - self.start).as_secs_f64();
            series.duration.observe(seconds);
            series.response_size.observe(self.response_bytes as f64);
            if let Some(tokens @ 1..) = usage.output_tokens {
                series.normalized_token_time.observe(seconds / tokens as f64);
            }
            series.completed.increment();
        } else {
            series.registry.series(&ENDED, [outcome.as_str()]).increment();
        }
        series.running.add(-1.0);
    }
}

/// The series of `request` once there is `evidence` for it. It was in `series` before.
fn add_evidence(
    metrics: &RequestMetrics,
    request: &InferenceRequest,
    series: &Series,
    evidence: Evidence,
) -> Arc<Series> {
    if metrics.labels.add_evidence(request, evidence) && !series.flow.is_shared() {
        series.has_model_label.store(true, Relaxed);
    }
    metrics.series(request)
}

/// Whether `member`'s own metrics name `model`.
fn reports_model(member: &Member, model: &str) -> bool {
    let metrics = member.candidate(0).metrics();
    let adapters = metrics.adapters.iter().flat_map(|it| it.running.iter().chain(&it.waiting));
    metrics.model.iter().chain(adapters).any(|name| name == model)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use warmlane_testkit::TestWorld;
    use warmlane_types::{Endpoint, EndpointId};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn only_output_is_timed() {
        let host = TestWorld::new().host();
        let pool = warmlane_pool::Pool::new(&host, &<_>::default(), <_>::default());
        let address = ([127, 0, 0, 1], 1).into();
        pool.set_endpoints([Endpoint::new(EndpointId::new("test", "a"), address, <_>::default())]);
        let (member, start) = (pool.snapshot()[0].clone(), host.now());
        let metrics =
            RequestMetrics::new(host.metrics(), &Arc::new(FlowLabels::new(host.metrics())));
        let mut meter = Meter::start(&metrics, &InferenceRequest::default(), &member, start);
        let at = |seconds| start + Duration::from_secs(seconds);
        for (seconds, output) in [
            (0, Output::Nothing),
            (1, Output::Tokens),
            (2, Output::Nothing),
            (3, Output::Tokens),
            (7, Output::Finish),
            (9, Output::Nothing),
        ] {
            meter.on_chunk(at(seconds), 1, output);
        }

        let mut response = InferenceResponse::pending("id", member.endpoint());
        (response.status, response.is_streaming) = (Some(200), true);
        response.usage.output_tokens = Some(3);
        meter.end(at(9), &response, Outcome::Completed);
        let page = host.metrics().render();
        let sums = ["ttft", "streaming_itl", "streaming_tpot"].map(|name| {
            let name = format!("llm_d_epp_request_{name}_seconds_sum");
            page.lines().find(|line| line.starts_with(&name))?.rsplit(' ').next()
        });
        assert_eq!(sums, ["1.0", "2.0", "3.0"].map(Some));
    }
}
