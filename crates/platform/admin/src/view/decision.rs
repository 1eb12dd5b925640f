use std::time::Duration;

use serde::{Deserialize, Serialize};
use warmlane_director::{AttemptResult, Decision, FailedAttempt};
use warmlane_types::Api;

use super::{Ranking, milliseconds};
use crate::journal::{Entry, Undecided};

/// One decision in full.
#[derive(Debug, Deserialize, Serialize)]
pub(crate) struct Explanation {
    #[serde(flatten)]
    pub(crate) summary: Summary,
    /// How many other decisions in the journal have this request id.
    pub(crate) others_with_id: usize,
    pub(crate) profiles: Vec<Ranking>,
}

/// A decision without its candidates.
#[derive(Debug, Deserialize, Serialize)]
pub(crate) struct Summary {
    /// A dry run has none, and nor has a request that waits.
    pub(crate) number: Option<u64>,
    pub(crate) state: State,
    pub(crate) request_id: String,
    pub(crate) model: String,
    /// The base model whose pods it was routed to, if there are several.
    pub(crate) served_model: Option<String>,
    pub(crate) api: String,
    pub(crate) age_ms: f64,
    /// Its time in Warmlane's queue so far, if it had to wait.
    pub(crate) queue_ms: Option<f64>,
    /// The attempts that had failed before this decision.
    pub(crate) failed_attempts: Vec<Failed>,
    pub(crate) picked: Option<String>,
    pub(crate) refusal: Option<Refusal>,
    pub(crate) estimated_tokens: EstimatedTokens,
    pub(crate) end: Option<End>,
}

/// How far a request has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum State {
    Waiting,
    /// Its client left before any decision.
    Abandoned,
    Refused,
    InFlight,
    Ended,
    DryRun,
}

#[derive(Debug, Deserialize, Serialize)]
pub(crate) struct Failed {
    pub(crate) endpoint: String,
    pub(crate) failure: String,
    /// The time from the request's start.
    pub(crate) after_ms: f64,
    pub(crate) next: String,
}

#[derive(Debug, Deserialize, Serialize)]
pub(crate) struct Refusal {
    pub(crate) status: u16,
    pub(crate) message: String,
}

/// The index's prediction, if the profile has an index, at 4 bytes to a token.
#[derive(Debug, Deserialize, Serialize)]
pub(crate) struct EstimatedTokens {
    pub(crate) prompt: u64,
    pub(crate) best_cached: Option<u64>,
    pub(crate) predicted_cached: Option<u64>,
}

#[derive(Debug, Deserialize, Serialize)]
pub(crate) struct End {
    pub(crate) outcome: String,
    pub(crate) status: Option<u16>,
    /// `None` if the proxy chose an endpoint that was no candidate.
    pub(crate) served_by: Option<String>,
    pub(crate) ttft_ms: Option<f64>,
    pub(crate) duration_ms: f64,
    pub(crate) engine_tokens: EngineTokens,
}

/// What the engine counted, in its own tokens.
#[derive(Debug, Deserialize, Serialize)]
pub(crate) struct EngineTokens {
    pub(crate) prompt: Option<u64>,
    pub(crate) cached: Option<u64>,
    pub(crate) output: Option<u64>,
}

impl Explanation {
    pub(crate) fn new(summary: Summary, entry: &Entry, others_with_id: usize) -> Self {
        let profiles = match entry {
            Entry::Decided(it) => it.runs.iter().map(|run| Ranking::new(it, run)).collect(),
            Entry::Waiting(..) | Entry::Abandoned(..) => Vec::new(),
        };
        Self { summary, others_with_id, profiles }
    }
}

impl Summary {
    pub(crate) fn new(entry: &Entry, number: Option<u64>, age: Duration) -> Self {
        let summary = match entry {
            Entry::Waiting(it, waited) => Self::undecided(it, State::Waiting, Some(*waited)),
            Entry::Abandoned(it, waited) => Self::undecided(it, State::Abandoned, *waited),
            Entry::Decided(decision) => Self::decided(decision),
        };
        Self { number, age_ms: milliseconds(age), ..summary }
    }

    pub(crate) fn of_dry_run(entry: &Entry) -> Self {
        Self { state: State::DryRun, ..Self::new(entry, None, Duration::ZERO) }
    }

    fn undecided(request: &Undecided, state: State, waited: Option<Duration>) -> Self {
        Self {
            number: None,
            state,
            request_id: request.request_id.clone(),
            model: request.model.clone(),
            served_model: None,
            api: api_name(request.api).to_owned(),
            age_ms: 0.0,
            queue_ms: waited.map(milliseconds),
            failed_attempts: Vec::new(),
            picked: None,
            refusal: None,
            estimated_tokens: EstimatedTokens {
                prompt: request.prompt_tokens,
                best_cached: None,
                predicted_cached: None,
            },
            end: None,
        }
    }

    fn decided(decision: &Decision) -> Self {
        let ending = decision.ending.get();
        let forecast =
            |tokens: Option<u32>| tokens.filter(|_| decision.has_forecast).map(u64::from);
        let picked = decision.result.as_ref().ok().and_then(|&at| decision.candidates.get(at));
        let best = decision.candidates.iter().map(|candidate| candidate.cached_tokens).max();
        Self {
            number: None,
            state: match (&decision.result, ending) {
                (Err(_), _) => State::Refused,
                (Ok(_), None) => State::InFlight,
                (Ok(_), Some(_)) => State::Ended,
            },
            request_id: decision.request_id.clone(),
            model: decision.model.clone(),
            served_model: decision.served_model.as_deref().cloned(),
            api: api_name(decision.api).to_owned(),
            age_ms: 0.0,
            queue_ms: decision.waited.map(milliseconds),
            failed_attempts: decision.failed_attempts.iter().map(Failed::new).collect(),
            picked: picked.map(|picked| decision.endpoint(picked).id().to_string()),
            refusal: decision.result.as_ref().err().map(|rejection| Refusal {
                status: rejection.code.status(),
                message: rejection.message.clone(),
            }),
            estimated_tokens: EstimatedTokens {
                prompt: decision.prompt_tokens,
                best_cached: forecast(best),
                predicted_cached: forecast(picked.map(|picked| picked.cached_tokens)),
            },
            end: ending.map(|ending| End::new(decision, ending)),
        }
    }
}

impl Failed {
    fn new(attempt: &FailedAttempt) -> Self {
        Self {
            endpoint: attempt.endpoint.to_string(),
            failure: attempt.failure.to_string(),
            after_ms: milliseconds(attempt.elapsed),
            next: attempt.next.as_str().to_owned(),
        }
    }
}

impl End {
    fn new(decision: &Decision, ending: &AttemptResult) -> Self {
        let mut endpoints = decision.candidates.iter().map(|it| decision.endpoint(it));
        let served_by = endpoints.find(|endpoint| endpoint.key() == ending.served_by);
        Self {
            outcome: ending.outcome.to_string(),
            status: ending.status,
            served_by: served_by.map(|endpoint| endpoint.id().to_string()),
            ttft_ms: ending.first_chunk.map(milliseconds),
            duration_ms: milliseconds(ending.duration),
            engine_tokens: EngineTokens {
                prompt: ending.usage.input_tokens,
                cached: ending.usage.cached_tokens,
                output: ending.usage.output_tokens,
            },
        }
    }
}

fn api_name(api: Api) -> &'static str {
    match api {
        Api::Chat => "chat",
        Api::Completions => "completions",
        Api::Responses => "responses",
        Api::Embeddings => "embeddings",
        Api::Messages => "messages",
        Api::VllmGenerate | Api::SglangGenerate => "generate",
        _ => "other",
    }
}
