//! `time-cost-scorer`: the hooks that track each endpoint's work, and turn estimates into scores and holds.

#[cfg(test)]
mod tests;

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use parking_lot::{RwLock, RwLockWriteGuard};
use warmlane_plugin::{
    BYTES_PER_TOKEN, Breakdown, Candidate, Departure, Endpoint, EndpointMetrics, EndpointWatcher,
    Error, Estimator, HeaderEdits, Host, InferenceRequest, InferenceResponse, Key, Need, Outcome,
    Plugin, PostResponse, PreRequest, Preference, PrefixMatch, ReleasePolicy, RequestState, Room,
    Scorer, Setup, TimeEstimate, register,
};

use crate::config::Config;
use crate::estimate::{Estimate, PodLoad, TERMS};
use crate::fleet::Fleet;
use crate::holding::{self, Held};
use crate::tracking::{Prompt, Sent};

register!(
    "time-cost-scorer",
    TimeCostScorer: Scorer + ReleasePolicy + Estimator + PreRequest + PostResponse + EndpointWatcher,
);

static NOTHING_CACHED: LazyLock<PrefixMatch> = LazyLock::new(PrefixMatch::default);

struct TimeCostScorer {
    config: Config,
    host: Host,
    fleet: Arc<RwLock<Fleet>>,
    prefix: Key<PrefixMatch>,
    sent: Key<Sent>,
    /// The request's entry on the prefill endpoint, if it is disaggregated.
    remote_prefill: Key<Sent>,
}

impl Plugin for TimeCostScorer {
    type Config = Config;

    fn build(config: Config, setup: &mut Setup<'_>) -> Result<Self, Error> {
        config.check()?;
        let host = setup.host().clone();
        Ok(Self {
            fleet: setup.lasting_state(|| RwLock::new(Fleet::new(host.now()))),
            prefix: setup.needs(config.prefix_match_info_producer_name.as_deref()),
            sent: setup.request_state(),
            remote_prefill: setup.request_state(),
            config,
            host,
        })
    }
}

impl Scorer for TimeCostScorer {
    fn score(
        &self,
        request: &InferenceRequest,
        state: &RequestState,
        candidates: &[Candidate<'_>],
        scores: &mut [f64],
    ) {
        _ = self.try_score(request, state, candidates, scores);
    }

    fn try_score(
        &self,
        request: &InferenceRequest,
        state: &RequestState,
        candidates: &[Candidate<'_>],
        scores: &mut [f64],
    ) -> Result<Breakdown, Error> {
        let (prefix, tokens) = (self.prefix(state), request.prompt.tokens() as f64);
        let fleet = self.fleet.read();
        let now = fleet.seconds(self.host.now());
        let loads: Vec<PodLoad> =
            candidates.iter().map(|candidate| PodLoad::of(candidate, &fleet, now)).collect();
        let estimate = Estimate::new(&self.config, &fleet, prefix, tokens, candidates, &loads);
        for ((candidate, load), cost) in candidates.iter().zip(&loads).zip(scores.iter_mut()) {
            *cost = estimate.terms(candidate, load).iter().sum();
        }
        let mut terms = Breakdown::new(&TERMS);
        for at in cheapest(scores) {
            terms.push(&candidates[at], &estimate.terms(&candidates[at], &loads[at]));
        }
        let least = scores.iter().copied().fold(f64::INFINITY, f64::min);
        for score in scores {
            *score = least / *score;
        }
        Ok(terms)
    }
}

/// The positions of as many of the lowest `costs` as a breakdown keeps.
fn cheapest(costs: &[f64]) -> Vec<usize> {
    let mut positions: Vec<usize> = (0..costs.len()).collect();
    if positions.len() > Breakdown::MAX_CANDIDATES {
        positions.select_nth_unstable_by(Breakdown::MAX_CANDIDATES, |&a, &b| {
            costs[a].total_cmp(&costs[b])
        });
        positions.truncate(Breakdown::MAX_CANDIDATES);
    }
    positions
}

impl Estimator for TimeCostScorer {
    fn estimate(
        &self,
        request: &InferenceRequest,
        state: &RequestState,
        candidate: &Candidate<'_>,
    ) -> Option<TimeEstimate> {
        let fleet = self.fleet.read();
        let load = PodLoad::of(candidate, &fleet, fleet.seconds(self.host.now()));
        let (cached, tokens) = (self.prefix(state).tokens(candidate), request.prompt.tokens());
        fleet.engine.is_learned().then(|| load.usual_times(&fleet, cached as f64, tokens as f64))
    }

    fn slowdown(&self, endpoint: &Endpoint) -> Option<f64> {
        let fleet = self.fleet.read();
        let pod = fleet.pods.get(&endpoint.key()).filter(|_| fleet.engine.is_learned())?;
        Some(fleet.relative_slowdown(pod, fleet.seconds(self.host.now())))
    }

    fn pods_needed(&self, waiting: usize) -> Option<f64> {
        let fleet = self.fleet.read();
        fleet.pods_needed(waiting, fleet.seconds(self.host.now()))
    }
}

impl ReleasePolicy for TimeCostScorer {
    fn room(&self, candidate: &Candidate<'_>) -> Room {
        let fleet = self.fleet.read();
        holding::room(&fleet, candidate, fleet.seconds(self.host.now()))
    }

    fn need(
        &self,
        request: &InferenceRequest,
        state: &RequestState,
        candidate: &Candidate<'_>,
        waited: Duration,
    ) -> Option<Need> {
        // A call without a prompt does not queue in an engine.
        let has_prompt = request.prompt.tokens() > 0;
        has_prompt.then(|| self.held(&self.fleet.read(), request, state).need(candidate, waited))?
    }

    fn preference(
        &self,
        request: &InferenceRequest,
        state: &RequestState,
        candidates: &[Candidate<'_>],
        picked: &Candidate<'_>,
    ) -> Preference {
        let fleet = self.fleet.read();
        self.held(&fleet, request, state).preference(
            candidates,
            picked,
            fleet.seconds(self.host.now()),
        )
    }
}

impl PreRequest for TimeCostScorer {
    fn pre_request(
        &self,
        request: &InferenceRequest,
        state: &mut RequestState,
        departure: &mut Departure<'_>,
    ) -> Result<(), Error> {
        let (picked, prefix) = (departure.prefiller().first(), self.prefix(state));
        let (mut fleet, now) = self.fleet_now();
        let (mut prompt, before) =
            Prompt::on(&fleet, picked, prefix, request.prompt.tokens() as f64);
        prompt.is_streaming = request.is_streaming;
        if !departure.is_retry() {
            fleet.priorities.count(request.priority, now);
            fleet.shares.count(&request.fairness_id, prompt.tokens, now);
            prompt.count(&mut fleet, picked, (prefix, before), now);
        }
        // The size of a prompt that was not read is a guess, so its time says nothing of speed.
        let is_read = request.prompt.sequences().len() > 0;
        let sent = Sent::to_pick(&mut fleet, picked, (prompt, prefix), is_read, now);
        if departure.prefiller().stage().is_some() {
            let (decoder, prompt) =
                (departure.primary().first(), Prompt { cached: prompt.tokens, ..prompt });
            state.insert(self.remote_prefill, sent);
            state.insert(
                self.sent,
                Sent::untimed(&mut fleet, decoder.endpoint().key(), prompt, now),
            );
        } else {
            state.insert(self.sent, sent);
        }
        Ok(())
    }

    fn on_attempt_failed(&self, _: &InferenceRequest, state: &mut RequestState, _: &Endpoint) {
        let (mut fleet, now) = self.fleet_now();
        for sent in [self.remote_prefill, self.sent].into_iter().filter_map(|key| state.remove(key))
        {
            sent.close(&mut fleet, now);
        }
    }
}

impl PostResponse for TimeCostScorer {
    fn wants_chunks(&self) -> bool {
        true
    }

    /// Ends any prefill stage, and moves the request to the endpoint that serves it, if that is a fallback.
    fn on_headers(
        &self,
        _: &InferenceRequest,
        state: &mut RequestState,
        response: &InferenceResponse<'_>,
        _: &mut HeaderEdits,
    ) {
        self.end_prefill_stage(state, response);
        let server = response.endpoint.key();
        if let Some(sent) = state.get_mut(self.sent).filter(|sent| sent.endpoint != server) {
            let (mut fleet, now) = self.fleet_now();
            sent.close(&mut fleet, now);
            *sent = Sent::untimed(&mut fleet, server, sent.prompt, now);
        }
    }

    fn on_chunk(
        &self,
        _: &InferenceRequest,
        state: &mut RequestState,
        response: &InferenceResponse<'_>,
    ) {
        // Some APIs open a stream with events that come before any prefill, so only output counts.
        let has_output = !response.deltas.is_empty()
            || (response.is_streaming && response.is_success() && response.first_chunk.is_some());
        let Some(sent) = state.get_mut(self.sent).filter(|_| has_output) else { return };
        // A stream that comes all at once was buffered on its way, and is timed as a whole response.
        if sent.answer_bytes.is_none() && response.is_streaming && !response.end_of_stream {
            let (mut fleet, now) = self.fleet_now();
            sent.on_first_token(&mut fleet, now);
        }
        *sent.answer_bytes.get_or_insert(0) +=
            response.deltas.iter().map(|delta| delta.text.len()).sum::<usize>();
    }

    fn on_end(
        &self,
        request: &InferenceRequest,
        state: &mut RequestState,
        response: &InferenceResponse<'_>,
        outcome: Outcome,
    ) {
        self.end_prefill_stage(state, response);
        let Some(sent) = state.remove(self.sent) else { return };
        let (mut fleet, now) = self.fleet_now();
        sent.close(&mut fleet, now);
        let Some(bytes) = sent.answer_bytes.filter(|_| outcome == Outcome::Completed) else {
            return;
        };
        let estimate = (bytes > 0).then_some((bytes / BYTES_PER_TOKEN) as u64);
        if let Some(all_tokens) = response.usage.output_tokens.or(estimate) {
            let steps = all_tokens.min(u32::MAX.into()) as f64 / f64::from(request.choices.max(1));
            sent.on_answered(&mut fleet, steps, (bytes / BYTES_PER_TOKEN) as f64, now);
        }
    }
}

impl EndpointWatcher for TimeCostScorer {
    fn on_added(&self, endpoint: &Endpoint, _: &EndpointMetrics) {
        self.fleet.write().pods.entry(endpoint.key()).or_default();
    }

    fn on_scraped(&self, endpoint: &Endpoint, metrics: &EndpointMetrics) {
        let (mut fleet, now) = self.fleet_now();
        fleet.on_scraped(endpoint.key(), metrics, now);
    }

    fn on_removed(&self, endpoint: &Endpoint) {
        self.fleet.write().pods.remove(&endpoint.key());
    }
}

impl TimeCostScorer {
    fn prefix<'a>(&self, state: &'a RequestState) -> &'a PrefixMatch {
        state.get(self.prefix).unwrap_or_else(|| &NOTHING_CACHED)
    }

    /// The time is read under the lock, so that it never goes back from one change to the next.
    fn fleet_now(&self) -> (RwLockWriteGuard<'_, Fleet>, f64) {
        let fleet = self.fleet.write();
        let now = fleet.seconds(self.host.now());
        (fleet, now)
    }

    fn held<'a>(
        &'a self,
        fleet: &'a Fleet,
        request: &InferenceRequest,
        state: &'a RequestState,
    ) -> Held<'a> {
        let (prefix, tokens) = (self.prefix(state), request.prompt.tokens() as f64);
        let (priority, is_over_share) =
            (request.priority, fleet.shares.is_over(&request.fairness_id));
        Held { config: &self.config, fleet, prefix, tokens, priority, is_over_share }
    }

    /// A sidecar sends no headers until the prefiller has answered.
    fn end_prefill_stage(&self, state: &mut RequestState, response: &InferenceResponse<'_>) {
        if let Some(mut sent) = state.remove(self.remote_prefill) {
            sent.answer_bytes = response.is_success().then_some(0);
            let (mut fleet, now) = self.fleet_now();
            sent.close(&mut fleet, now);
        }
    }
}
