//! Why a request went where it did. None of it is text of the prompt or the answer.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use warmlane_metrics::clip;
use warmlane_plugin::runtime::Pipeline;
use warmlane_plugin::{Breakdown, Candidate, Miss, PrefixMatch, TimeEstimate};
use warmlane_pool::Snapshot;
use warmlane_types::{
    Api, Endpoint, EndpointKey, InferenceRequest, InferenceResponse, Outcome, Rejection, Usage,
};

use crate::history::FailedAttempt;

/// All that led to one pick or refusal.
#[derive(Debug)]
pub struct Decision {
    /// The request's id, cut at 256 bytes.
    pub request_id: String,
    /// The model asked for, cut at 256 bytes.
    pub model: String,
    /// The base model whose endpoints it was routed to, if there are several.
    pub served_model: Option<Arc<String>>,
    /// The API called.
    pub api: Api,
    /// Whether the client asked for a stream.
    pub is_streaming: bool,
    /// When the request began.
    pub time: Instant,
    /// How long it waited in the queue, if it had to.
    pub waited: Option<Duration>,
    /// The attempts that had failed before this pick.
    pub failed_attempts: Vec<FailedAttempt>,
    /// Whether a prefix index was asked. If not, the candidates' cached tokens are unknown, and read 0.
    pub has_forecast: bool,
    /// The estimated tokens of its prompt.
    pub prompt_tokens: u64,
    /// The endpoints that could have taken it. Every other part names them by their position here.
    pub candidates: Vec<Considered>,
    /// The scheduling profiles that ran, in order.
    pub runs: Vec<ProfileRun>,
    /// The candidate that it was sent to, or why there is none.
    pub result: Result<usize, Rejection>,
    /// Why no candidate held more of the prompt.
    pub miss: Miss,
    /// What it should take on the pick, if the profile has an estimator that knows.
    pub estimate: Option<TimeEstimate>,
    /// The requests that were queued in the pick's engine.
    pub engine_waiting: u32,
    pub(crate) members: Snapshot,
}

/// A candidate as it was at the pick.
#[derive(Clone, Copy, Debug)]
pub struct Considered {
    member: u32,
    /// The requests that Warmlane had in flight there.
    pub in_flight: u32,
    /// The estimated tokens of the prompt that it was believed to hold.
    pub cached_tokens: u32,
}

/// What one scheduling profile did.
#[derive(Debug)]
pub struct ProfileRun {
    /// The profile's name.
    pub name: Arc<str>,
    /// The filters that ran.
    pub filters: Vec<FilterRun>,
    /// The scorers that ran.
    pub scorers: Vec<ScorerRun>,
    /// The picker's name.
    pub picker: Arc<str>,
    /// The pick and then its fallbacks; empty if a filter stopped the profile.
    pub picked: Vec<usize>,
}

/// What one filter did.
#[derive(Debug)]
pub struct FilterRun {
    /// The filter's name.
    pub name: Arc<str>,
    /// The candidates that it kept, or `None` if it failed.
    pub kept: Option<Vec<usize>>,
}

/// What one scorer said.
#[derive(Debug)]
pub struct ScorerRun {
    /// The scorer's name.
    pub name: Arc<str>,
    /// Its weight in the profile.
    pub weight: f64,
    /// Its scores as they counted, or `None` if it failed. They follow the order of what the last
    /// filter kept, or of all candidates if there is no filter.
    pub scores: Option<Vec<f64>>,
    /// What the best of them are made of, if it says.
    pub terms: Breakdown,
}

/// What the prefix index promised, in estimated tokens.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Forecast {
    /// The whole prompt.
    pub prompt: u64,
    /// The most of it that any candidate was believed to hold.
    pub best: u64,
    /// What the pick was believed to hold.
    pub predicted: u64,
}

/// How an attempt ended.
#[derive(Clone, Copy, Debug)]
pub struct AttemptResult {
    /// Why it ended.
    pub outcome: Outcome,
    /// The status of the endpoint's response, if one began.
    pub status: Option<u16>,
    /// The endpoint that served it: the pick, unless the proxy tried a fallback.
    pub served_by: EndpointKey,
    /// The time from the request's start to the first token of a successful stream.
    pub first_chunk: Option<Duration>,
    /// The time from the request's start to its end.
    pub duration: Duration,
    /// What was expected of the cache.
    pub forecast: Forecast,
    /// What the engine reported, in its own tokens.
    pub usage: Usage,
}

impl AttemptResult {
    pub(crate) fn new(
        outcome: Outcome,
        response: &InferenceResponse<'_>,
        forecast: Forecast,
    ) -> Self {
        Self {
            outcome,
            status: response.status,
            served_by: response.endpoint.key(),
            first_chunk: response
                .first_chunk
                .filter(|_| response.is_success() && response.is_streaming),
            duration: response.elapsed,
            forecast,
            usage: response.usage,
        }
    }
}

impl Decision {
    pub(crate) fn new(
        request: &InferenceRequest,
        time: Instant,
        members: Snapshot,
        notes: Notes,
        result: Result<usize, Rejection>,
    ) -> Self {
        Self {
            request_id: clip(&request.id).to_owned(),
            model: clip(&request.model).to_owned(),
            served_model: notes.served_model,
            api: request.api,
            is_streaming: request.is_streaming,
            time,
            waited: notes.waited,
            failed_attempts: notes.failed_attempts,
            has_forecast: notes.has_index && !notes.candidates.is_empty(),
            prompt_tokens: request.prompt.tokens(),
            candidates: notes.candidates,
            runs: notes.runs,
            result,
            miss: notes.miss,
            estimate: notes.estimate,
            engine_waiting: notes.engine_waiting,
            members,
        }
    }

    /// The endpoint that `candidate`, one of this decision's, stands for.
    pub fn endpoint(&self, candidate: &Considered) -> &Endpoint {
        self.members[candidate.member as usize].endpoint()
    }

    /// The endpoint of its pool that has this `key`.
    pub fn member(&self, key: EndpointKey) -> Option<&Endpoint> {
        Some(self.members[self.members.position(key)?].endpoint())
    }

    /// The candidate that it was sent to.
    pub fn pick(&self) -> Option<&Considered> {
        self.candidates.get(*self.result.as_ref().ok()?)
    }

    /// The candidate that held the most of its prompt.
    pub fn best_cached(&self) -> Option<&Considered> {
        self.candidates.iter().max_by_key(|it| it.cached_tokens)
    }

    /// A copy whose size does not grow with the pool: it has no runs, and no candidates but those two.
    #[must_use]
    pub fn abridged(&self) -> Self {
        Self {
            request_id: self.request_id.clone(),
            model: self.model.clone(),
            served_model: self.served_model.clone(),
            failed_attempts: self.failed_attempts.clone(),
            candidates: self.pick().into_iter().chain(self.best_cached()).copied().collect(),
            runs: Vec::new(),
            result: self.result.clone().map(|_| 0),
            members: self.members.clone(),
            ..*self
        }
    }

    /// The address and the weighted sum of each candidate that `profile` scored.
    pub(crate) fn scores(&self, profile: &str) -> Vec<(SocketAddr, f64)> {
        let Some(run) = self.runs.iter().find(|run| *run.name == *profile) else {
            return Vec::new();
        };
        let address = |index: usize| self.endpoint(&self.candidates[index]).address();
        run.totals(self.candidates.len()).map(|(index, total)| (address(index), total)).collect()
    }
}

impl ProfileRun {
    /// Each of the decision's `candidates` that reached the scorers, with its weighted sum.
    pub fn totals(&self, candidates: usize) -> impl Iterator<Item = (usize, f64)> {
        let scored = match self.filters.last() {
            Some(filter) => filter.kept.clone().unwrap_or_default(),
            None => (0..candidates).collect(),
        };
        scored.into_iter().enumerate().map(|(position, index)| {
            let weighted = |it: &ScorerRun| Some(it.weight * it.scores.as_ref()?.get(position)?);
            (index, self.scorers.iter().filter_map(weighted).fold(0.0, |sum, part| sum + part))
        })
    }
}

/// The parts of a [`Decision`] that are gathered while it is made.
#[derive(Debug, Default)]
pub(crate) struct Notes {
    pub(crate) candidates: Vec<Considered>,
    pub(crate) runs: Vec<ProfileRun>,
    pub(crate) waited: Option<Duration>,
    pub(crate) served_model: Option<Arc<String>>,
    pub(crate) failed_attempts: Vec<FailedAttempt>,
    pub(crate) miss: Miss,
    pub(crate) estimate: Option<TimeEstimate>,
    pub(crate) engine_waiting: u32,
    has_index: bool,
}

impl Notes {
    pub(crate) fn new(pipeline: &Pipeline) -> Self {
        Self { has_index: pipeline.prefix_match.is_some(), ..Self::default() }
    }
}

impl Considered {
    /// `candidate`, which is at the position `member` in the pool's snapshot.
    pub(crate) fn new(member: usize, candidate: &Candidate<'_>, prefix: &PrefixMatch) -> Self {
        Self {
            member: member.try_into().unwrap_or(u32::MAX),
            in_flight: candidate.load().requests,
            cached_tokens: prefix.tokens(candidate).try_into().unwrap_or(u32::MAX),
        }
    }
}
