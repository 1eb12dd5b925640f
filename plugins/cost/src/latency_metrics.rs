//! What was predicted for each request, and which of its goals it missed.

use std::time::Duration;

use warmlane_plugin::{
    Counter, Family, Histogram, InferenceRequest, InferenceResponse, Latency, Outcome, Setup,
};

use crate::goals::Goals;

const FIRST_TOKEN_SECONDS: &[f64] = &[
    0.005, 0.025, 0.05, 0.1, 0.2, 0.4, 0.6, 0.8, 1.0, 1.25, 1.5, 2.0, 3.0, 4.0, 5.0, 6.0, 8.0,
    10.0, 15.0, 20.0, 30.0, 45.0, 60.0, 120.0, 180.0, 240.0, 300.0, 360.0, 480.0, 600.0, 900.0,
    1200.0, 1800.0, 2700.0, 3600.0,
];
const TOKEN_SECONDS: &[f64] = &[
    0.0005, 0.00205, 0.005, 0.01, 0.02, 0.04, 0.06, 0.08, 0.1, 0.125, 0.15, 0.2, 0.3, 0.4, 0.5,
    0.6, 0.8, 1.0, 1.5, 2.0, 3.0, 4.5, 6.0, 12.0, 18.0, 24.0, 30.0, 36.0, 48.0, 60.0, 90.0, 120.0,
    180.0, 270.0, 360.0,
];

pub(crate) struct LatencyMetrics {
    first_token: Family<Histogram, 2>,
    per_token: Family<Histogram, 2>,
    violations: Family<Counter, 3>,
}

/// What is kept of a request from its departure to its end.
#[derive(Debug)]
pub(crate) struct Record {
    pub(crate) goals: Goals,
    predicted: Option<Latency>,
    /// The pieces of text so far, which stand for tokens if the engine reports no usage.
    pieces: u64,
    last_piece: Duration,
}

impl LatencyMetrics {
    pub(crate) fn new(setup: &mut Setup<'_>) -> Self {
        let [model, target] = ["model_name", "target_model_name"];
        Self {
            first_token: setup.histograms(
                "llm_d_epp_request_predicted_ttft_seconds",
                "The time to the first token that was predicted on the endpoint picked.",
                FIRST_TOKEN_SECONDS,
                [model, target],
            ),
            per_token: setup.histograms(
                "llm_d_epp_request_predicted_tpot_seconds",
                "The time for each later token that was predicted on the endpoint picked.",
                TOKEN_SECONDS,
                [model, target],
            ),
            violations: setup.counters(
                "llm_d_epp_request_slo_violation",
                "Requests that missed their goal of the `type` `ttft` or `tpot`.",
                [model, target, "type"],
            ),
        }
    }

    pub(crate) fn count(
        &self,
        request: &InferenceRequest,
        record: &Record,
        response: &InferenceResponse<'_>,
        outcome: Outcome,
    ) {
        let (model, target) = (request.requested_model(), request.model.as_str());
        if let Some(Latency { first_token, per_token, .. }) = record.predicted {
            self.first_token.with([model, target]).observe(first_token.predicted.as_secs_f64());
            self.per_token.with([model, target]).observe(per_token.predicted.as_secs_f64());
        }
        if matches!(outcome, Outcome::Unobserved | Outcome::Rejected) {
            return;
        }
        // A request that ends without a token has waited for one until then.
        let first_token = response.first_chunk.unwrap_or(response.elapsed);
        for (kind, time, goal) in [
            ("ttft", Some(first_token), record.goals.first_token),
            ("tpot", record.per_token(response, request.choices), record.goals.per_token),
        ] {
            if let Some((time, goal)) = time.zip(goal) {
                self.violations.with([model, target, kind]).add((time > goal).into());
            }
        }
    }
}

impl Record {
    pub(crate) fn new(goals: Goals, predicted: Option<Latency>) -> Self {
        Self { goals, predicted, pieces: 0, last_piece: Duration::ZERO }
    }

    /// The same request, on the endpoints of its next attempt.
    pub(crate) fn retried(self, predicted: Option<Latency>) -> Self {
        Self { predicted, ..self }
    }

    pub(crate) fn on_chunk(&mut self, response: &InferenceResponse<'_>) {
        for _ in response.deltas.iter().filter(|delta| !delta.text.is_empty()) {
            self.pieces += 1;
            self.last_piece = response.elapsed;
        }
    }

    /// A stream's mean time for each token after the first.
    fn per_token(&self, response: &InferenceResponse<'_>, choices: u32) -> Option<Duration> {
        let first = response.first_chunk.filter(|_| response.is_streaming)?;
        let tokens =
            response.usage.output_tokens.unwrap_or(self.pieces) / u64::from(choices.max(1));
        let steps = u32::try_from(tokens.checked_sub(1)?).ok()?;
        self.last_piece.saturating_sub(first).checked_div(steps)
    }
}
