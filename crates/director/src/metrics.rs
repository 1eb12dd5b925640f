//! The request metrics, under upstream's names.

use std::sync::Arc;
use std::time::Instant;

use warmlane_metrics::{Counter, Family, Gauge, Histogram, Labels, Registry, Tally};
use warmlane_types::{InferenceRequest, InferenceResponse, Outcome};

use crate::flows::{Flow, Flows};
use crate::{Forecast, admission, bounds};

const REWRITES: &str = "llm_d_epp_model_rewrite_decisions";

#[derive(Debug)]
pub(crate) struct RequestMetrics {
    registry: Registry,
    series: Flows<Arc<Series>>,
    /// Apart from the series, so that junk that is refused cannot crowd out real traffic.
    refused: Flows<Flow>,
    pub(crate) queues: Flows<Arc<admission::Series>>,
    pub(crate) scheduling: Histogram,
    /// By the rewrite's name, the client's model and the target.
    pub(crate) rewrites: Family<Counter, 3>,
    /// By the target model.
    pub(crate) failed_attempts: Family<Counter, 1>,
    /// The sums of the parts of each [`Forecast`].
    forecasts: [Counter; 3],
}

impl RequestMetrics {
    pub(crate) fn new(registry: &Registry) -> Self {
        let scheduling = registry.histogram(
            "llm_d_epp_scheduler_e2e_duration_seconds",
            "Time spent in filters, scorers and pickers.",
            bounds::SCHEDULING_SECONDS,
            &[],
        );
        Self {
            registry: registry.clone(),
            series: Flows::default(),
            refused: Flows::default(),
            queues: Flows::default(),
            scheduling,
            rewrites: registry.family(
                REWRITES,
                &[],
                ["model_rewrite_name", "model_name", "target_model"],
                |registry, labels| registry.counter(REWRITES, "Rewrite rules applied.", labels),
            ),
            failed_attempts: registry.family(
                "llm_d_epp_scheduler_attempts",
                &[("status", "failure")],
                ["target_model_name"],
                warmlane_pool::scheduler_attempts,
            ),
            forecasts: ["all", "best", "predicted"].map(|part| {
                let help = "Estimated prompt tokens: all, those cached on the best candidate, and \
                            those cached on the pick.";
                registry.counter("warmlane_prompt_tokens", help, &[("part", part)])
            }),
        }
    }

    pub(crate) fn count_forecast(&self, Forecast { prompt, best, predicted }: Forecast) {
        for (counter, tokens) in self.forecasts.iter().zip([prompt, best, predicted]) {
            counter.add(tokens);
        }
    }

    /// The series that `request` counts in.
    pub(crate) fn series(&self, request: &InferenceRequest) -> Arc<Series> {
        self.series.get(request, |flow| {
            Arc::new(
                flow.with_labels(&[], |labels| Series::new(&self.registry, flow.clone(), labels)),
            )
        })
    }

    pub(crate) fn count_refusal(&self, request: &InferenceRequest, code: &str) {
        count_error(&self.registry, &self.refused.get(request, Flow::clone), code);
    }
}

fn count_error(registry: &Registry, flow: &Flow, code: &str) {
    flow.with_labels(&[("error_code", code)], |labels| {
        registry
            .counter("llm_d_epp_request_error", "Requests refused or failed.", labels)
            .increment();
    });
}

/// The metrics of one model and fairness id.
#[derive(Debug)]
pub(crate) struct Series {
    registry: Registry,
    flow: Flow,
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

fn ended(registry: &Registry, outcome: Outcome) -> Counter {
    let help = "Requests that were given an endpoint and have ended.";
    registry.counter("warmlane_requests_ended", help, &[("outcome", outcome.as_str())])
}

impl Series {
    fn new(registry: &Registry, flow: Flow, common: Labels<'_>) -> Self {
        let histogram = |name, help, bounds| registry.histogram(name, help, bounds, common);
        let first_token_time = |streaming| {
            let (labels, help) =
                ([common, &[("streaming", streaming)]].concat(), "Time to the first chunk.");
            registry.histogram(
                "llm_d_epp_request_ttft_seconds",
                help,
                bounds::FIRST_TOKEN_SECONDS,
                &labels,
            )
        };
        Self {
            registry: registry.clone(),
            total: registry.counter(
                "llm_d_epp_request",
                "Requests that were given an endpoint.",
                common,
            ),
            running: registry.gauge("llm_d_epp_request_running", "Requests in flight.", common),
            completed: ended(registry, Outcome::Completed),
            duration: histogram(
                "llm_d_epp_request_duration_seconds",
                "Time to complete.",
                bounds::SECONDS,
            ),
            request_size: histogram(
                "llm_d_epp_request_size_bytes",
                "Request bodies.",
                bounds::REQUEST_BYTES,
            ),
            response_size: histogram(
                "llm_d_epp_response_size_bytes",
                "Response bodies.",
                bounds::RESPONSE_BYTES,
            ),
            input_tokens: histogram(
                "llm_d_epp_request_input_tokens",
                "Prompt tokens.",
                bounds::TOKENS,
            ),
            output_tokens: histogram(
                "llm_d_epp_request_output_tokens",
                "Tokens generated.",
                bounds::OUTPUT_TOKENS,
            ),
            cached_tokens: histogram(
                "llm_d_epp_request_cached_tokens",
                "Prompt tokens found cached.",
                bounds::TOKENS,
            ),
            normalized_token_time: histogram(
                "llm_d_epp_request_ntpot_seconds",
                "Time to complete, divided by the tokens generated.",
                bounds::NORMALIZED_TOKEN_SECONDS,
            ),
            first_token_time: ["false", "true"].map(first_token_time),
            token_time: histogram(
                "llm_d_epp_request_streaming_tpot_seconds",
                "A stream's mean time for each token after the first.",
                bounds::TOKEN_SECONDS,
            ),
            chunk_gap: histogram(
                "llm_d_epp_request_streaming_itl_seconds",
                "Time between the chunks of a stream.",
                bounds::TOKEN_SECONDS,
            ),
            flow,
        }
    }
}

/// Measures one request in private, so that a chunk touches nothing shared.
#[derive(Debug)]
pub(crate) struct Meter {
    series: Arc<Series>,
    start: Instant,
    /// When the first and the latest chunk came.
    chunks: Option<(Instant, Instant)>,
    chunk_gaps: Tally,
    response_bytes: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Chunk {
    First,
    Later,
}

impl Meter {
    pub(crate) fn start(series: Arc<Series>, start: Instant, request_bytes: usize) -> Self {
        series.total.increment();
        series.running.add(1.0);
        series.request_size.observe(request_bytes as f64);
        Self {
            chunk_gaps: series.chunk_gap.tally(),
            series,
            start,
            chunks: None,
            response_bytes: 0,
        }
    }

    pub(crate) fn on_chunk(&mut self, now: Instant, bytes: usize) -> Chunk {
        self.response_bytes = self.response_bytes.saturating_add(bytes);
        let Some((_, latest)) = &mut self.chunks else {
            self.chunks = Some((now, now));
            return Chunk::First;
        };
        self.chunk_gaps.observe((now - std::mem::replace(latest, now)).as_secs_f64());
        Chunk::Later
    }

    pub(crate) fn count_error(&self, code: &str) {
        count_error(&self.series.registry, &self.series.flow, code);
    }

    pub(crate) fn end(&self, now: Instant, response: &InferenceResponse<'_>, outcome: Outcome) {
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
        if let Some((first, latest)) = self.chunks.filter(|_| response.is_success()) {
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
            ended(&series.registry, outcome).increment();
        }
        series.running.add(-1.0);
    }
}
