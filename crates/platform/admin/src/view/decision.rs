use std::time::Duration;

use serde::{Deserialize, Serialize};
use warmlane_director::{AttemptResult, Decision, FailedAttempt, Standing};
use warmlane_types::Api;

use super::cause::Cause;
use super::misses::{self, CacheMiss};
use super::ranking::Ranking;
use super::time_split::TimeSplit;
use super::words::milliseconds;
use crate::journal::{Course, Entry, Undecided};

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
    /// Its place in that queue, from 1, while it waits.
    pub(crate) queue_place: Option<usize>,
    pub(crate) time: TimeSplit,
    /// What took longest. A dry run has none, and nor has a request that was refused at once.
    pub(crate) cause: Option<Cause>,
    pub(crate) cache_misses: Vec<CacheMiss>,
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
    /// `None` if the proxy chose an endpoint that was not in the pool.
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
            Entry::Decided(record) => {
                let decision = record.course().decision;
                decision.runs.iter().map(|run| Ranking::new(&decision, run)).collect()
            }
            Entry::Waiting(..) | Entry::Abandoned(..) => Vec::new(),
        };
        Self { summary, others_with_id, profiles }
    }
}

impl Summary {
    pub(crate) fn new(entry: &Entry, number: Option<u64>, age: Duration) -> Self {
        let summary = match entry {
            Entry::Waiting(it, waited, standing) => {
                Self::undecided(it, State::Waiting, Some(*waited), standing.as_deref())
            }
            Entry::Abandoned(it, waited) => Self::undecided(it, State::Abandoned, *waited, None),
            Entry::Decided(record) => Self::decided(&record.course(), age),
        };
        Self { number, age_ms: milliseconds(age), ..summary }
    }

    pub(crate) fn of_dry_run(entry: &Entry) -> Self {
        Self { state: State::DryRun, cause: None, ..Self::new(entry, None, Duration::ZERO) }
    }

    fn undecided(
        request: &Undecided,
        state: State,
        waited: Option<Duration>,
        standing: Option<&Standing>,
    ) -> Self {
        Self {
            number: None,
            state,
            request_id: request.request_id.clone(),
            model: request.model.clone(),
            served_model: None,
            api: api_name(request.api).to_owned(),
            age_ms: 0.0,
            queue_ms: waited.map(milliseconds),
            queue_place: standing.map(|it| it.ahead + 1),
            time: TimeSplit::of_wait(waited),
            cause: waited.map(|time| Cause::of_wait(milliseconds(time), standing)),
            cache_misses: Vec::new(),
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

    fn decided(course: &Course, age: Duration) -> Self {
        let (decision, ending) = (&*course.decision, course.ending.as_ref());
        let (time, cache_misses) = (TimeSplit::new(course, age), misses::of(course));
        let has_cause = decision.result.is_ok() || decision.waited.is_some();
        let forecast =
            |tokens: Option<u32>| tokens.filter(|_| decision.has_forecast).map(u64::from);
        let (picked, best) = (decision.pick(), decision.best_cached().map(|it| it.cached_tokens));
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
            queue_place: None,
            time,
            cause: has_cause.then(|| Cause::new(course, &time, &cache_misses)),
            cache_misses,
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
        let served_by = decision.member(ending.served_by);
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
