//! `time-cost-scorer`: the hooks that track each endpoint's backlog and turn estimates into scores.

#[cfg(test)]
mod tests;

use std::sync::Arc;

use parking_lot::RwLock;
use warmlane_plugin::{
    BYTES_PER_TOKEN, Candidate, Departure, Endpoint, EndpointKey, EndpointMetrics, EndpointWatcher,
    Error, HeaderEdits, Host, InferenceRequest, InferenceResponse, Key, Outcome, Plugin,
    PostResponse, PreRequest, PrefixMatch, RequestState, Scorer, Setup, register,
};

use crate::backlog::{Entry, Job};
use crate::engine_model;
use crate::estimate::{Config, Estimate, PodLoad};
use crate::fleet::{Fleet, Timed, update_average};

register!("time-cost-scorer", TimeCostScorer: Scorer + PreRequest + PostResponse + EndpointWatcher);

struct TimeCostScorer {
    config: Config,
    host: Host,
    fleet: Arc<RwLock<Fleet>>,
    prefix: Key<PrefixMatch>,
    sent: Key<Sent>,
    /// The request's entry on the prefill endpoint, if it is disaggregated.
    remote_prefill: Key<Sent>,
}

/// A request in an endpoint's backlog.
struct Sent {
    endpoint: EndpointKey,
    entry: Entry,
    /// `None` until some of the answer has come.
    answer_bytes: Option<usize>,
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
        let nothing_cached = PrefixMatch::default();
        let (prefix, tokens) =
            (state.get(self.prefix).unwrap_or(&nothing_cached), request.prompt.tokens() as f64);
        let fleet = self.fleet.read();
        let now = fleet.seconds(self.host.now());
        let loads: Vec<PodLoad> =
            candidates.iter().map(|candidate| PodLoad::of(candidate, &fleet, now)).collect();
        let estimate = Estimate::new(&self.config, &fleet, prefix, tokens, candidates, &loads);
        for ((candidate, load), cost) in candidates.iter().zip(&loads).zip(scores.iter_mut()) {
            *cost = estimate.cost(candidate, load);
        }
        let least = scores.iter().copied().fold(f64::INFINITY, f64::min);
        for score in scores {
            *score = least / *score;
        }
    }
}

impl PreRequest for TimeCostScorer {
    fn pre_request(
        &self,
        request: &InferenceRequest,
        state: &mut RequestState,
        departure: &mut Departure<'_>,
    ) -> Result<(), Error> {
        let (picked, prefix, tokens) =
            (departure.prefiller().first(), state.get(self.prefix), request.prompt.tokens());
        let prefill = engine_model::prefill(
            prefix.map_or(0, |prefix| prefix.tokens(picked)) as f64,
            tokens as f64,
        );
        let mut fleet = self.fleet.write();
        let now = fleet.seconds(self.host.now());
        let load = PodLoad::of(picked, &fleet, now);
        if !departure.is_retry() {
            fleet.popularity.count(prefix.and_then(PrefixMatch::longest_id));
            let first_token_time = load.first_token_time(prefill) / fleet.usual_slowdown();
            update_average(&mut fleet.typical.first_token_time, first_token_time);
            update_average(&mut fleet.typical.prompt_tokens, tokens as f64);
        }

        let job = Job {
            prefill,
            start_up: engine_model::start_up(load.decode),
            step: engine_model::step(load.decode + engine_model::decode(1.0, tokens as f64)),
            context_tokens: tokens,
            is_streaming: request.is_streaming,
        };
        let is_disaggregated = departure.prefiller().stage().is_some();
        if let Some(mut sent) = self.enter(&mut fleet, picked.endpoint().key(), job) {
            // The size of a prompt that was not read is a guess, so its time says nothing of speed.
            sent.entry.is_timed &= request.prompt.sequences().len() > 0;
            state.insert(if is_disaggregated { self.remote_prefill } else { self.sent }, sent);
        }
        if is_disaggregated {
            let decoder = departure.primary().first().endpoint().key();
            self.enter_untimed(&mut fleet, decoder, Job { prefill: 0.0, ..job }, state);
        }
        Ok(())
    }

    fn on_attempt_failed(&self, _: &InferenceRequest, state: &mut RequestState, _: &Endpoint) {
        let mut fleet = self.fleet.write();
        for sent in [self.remote_prefill, self.sent].into_iter().filter_map(|key| state.remove(key))
        {
            self.close(&mut fleet, &sent);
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
        if state.get(self.sent).is_some_and(|sent| sent.endpoint != server)
            && let Some(sent) = state.remove(self.sent)
        {
            let mut fleet = self.fleet.write();
            self.close(&mut fleet, &sent);
            self.enter_untimed(&mut fleet, server, sent.entry.job, state);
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
        if sent.answer_bytes.is_none() && response.is_streaming {
            let mut fleet = self.fleet.write();
            let now = fleet.seconds(self.host.now());
            if let Some((backlog, slowdown)) = fleet.backlog(sent.endpoint, now) {
                backlog.begin(&sent.entry, now, slowdown);
            }
            fleet.observe(sent.endpoint, Timed::FirstToken, sent.entry.timing(0.0, now), now);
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
        let mut fleet = self.fleet.write();
        self.close(&mut fleet, &sent);
        let Some(bytes) = sent.answer_bytes.filter(|_| outcome == Outcome::Completed) else {
            return;
        };
        let estimate = (bytes > 0).then_some((bytes / BYTES_PER_TOKEN) as u64);
        let Some(all_tokens) = response.usage.output_tokens.or(estimate) else { return };
        let steps = all_tokens.min(u32::MAX.into()) as f64 / f64::from(request.choices.max(1));
        update_average(&mut fleet.typical.answer_tokens, steps);
        if !response.is_streaming {
            let now = fleet.seconds(self.host.now());
            fleet.observe(sent.endpoint, Timed::WholeResponse, sent.entry.timing(steps, now), now);
        }
    }
}

impl EndpointWatcher for TimeCostScorer {
    fn on_added(&self, endpoint: &Endpoint, _: &EndpointMetrics) {
        self.fleet.write().pods.entry(endpoint.key()).or_default();
    }

    fn on_removed(&self, endpoint: &Endpoint) {
        self.fleet.write().pods.remove(&endpoint.key());
    }
}

impl TimeCostScorer {
    fn enter(&self, fleet: &mut Fleet, endpoint: EndpointKey, job: Job) -> Option<Sent> {
        let now = fleet.seconds(self.host.now());
        fleet.count_request(endpoint, now);
        let (backlog, slowdown) = fleet.backlog(endpoint, now)?;
        Some(Sent { endpoint, entry: backlog.enter(job, now, slowdown), answer_bytes: None })
    }

    /// Adds a request that reaches `endpoint` at an unknown time, so that it cannot measure speed.
    fn enter_untimed(
        &self,
        fleet: &mut Fleet,
        endpoint: EndpointKey,
        job: Job,
        state: &mut RequestState,
    ) {
        if let Some(mut sent) = self.enter(fleet, endpoint, job) {
            sent.entry.is_timed = false;
            state.insert(self.sent, sent);
        }
    }

    /// A sidecar sends no headers until the prefiller has answered.
    fn end_prefill_stage(&self, state: &mut RequestState, response: &InferenceResponse<'_>) {
        if let Some(mut sent) = state.remove(self.remote_prefill) {
            sent.answer_bytes = response.is_success().then_some(0);
            self.close(&mut self.fleet.write(), &sent);
        }
    }

    fn close(&self, fleet: &mut Fleet, sent: &Sent) {
        let now = fleet.seconds(self.host.now());
        match (fleet.backlog(sent.endpoint, now), sent.answer_bytes) {
            (Some((backlog, slowdown)), Some(_)) => backlog.complete(&sent.entry, now, slowdown),
            (Some((backlog, slowdown)), None) => backlog.withdraw(&sent.entry, now, slowdown),
            (None, _) => {}
        }
    }
}
