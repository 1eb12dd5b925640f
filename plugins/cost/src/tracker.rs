//! The hooks that track each endpoint's work, and learn from it what the engines cost.

use std::sync::{Arc, LazyLock};

use parking_lot::{RwLock, RwLockWriteGuard};
use warmlane_plugin::{
    BYTES_PER_TOKEN, Candidate, Departure, Endpoint, EndpointMetrics, EndpointWatcher, Error,
    Estimator, HeaderEdits, Host, InferenceRequest, InferenceResponse, Key, Outcome, PostResponse,
    PreRequest, PrefixMatch, RequestState, Setup, TimeEstimate,
};

use crate::estimate::PodLoad;
use crate::fleet::Fleet;
use crate::tracking::{Prompt, Sent};

static NOTHING_CACHED: LazyLock<PrefixMatch> = LazyLock::new(PrefixMatch::default);

/// What a plugin whose parameters are `C` knows of the fleet. Each instance learns by itself.
pub(crate) struct Tracker<C> {
    pub(crate) config: C,
    pub(crate) host: Host,
    pub(crate) fleet: Arc<RwLock<Fleet>>,
    prefix: Key<PrefixMatch>,
    sent: Key<Sent>,
    /// The request's entry on the prefill endpoint, if it is disaggregated.
    remote_prefill: Key<Sent>,
}

impl<C> Tracker<C> {
    pub(crate) fn new(config: C, prefix: Key<PrefixMatch>, setup: &mut Setup<'_>) -> Self {
        let host = setup.host().clone();
        Self {
            fleet: setup.lasting_state(|| RwLock::new(Fleet::new(host.now()))),
            prefix,
            sent: setup.request_state(),
            remote_prefill: setup.request_state(),
            config,
            host,
        }
    }

    pub(crate) fn prefix<'a>(&self, state: &'a RequestState) -> &'a PrefixMatch {
        state.get(self.prefix).unwrap_or_else(|| &NOTHING_CACHED)
    }

    /// The time is read under the lock, so that it never goes back from one change to the next.
    fn fleet_now(&self) -> (RwLockWriteGuard<'_, Fleet>, f64) {
        let fleet = self.fleet.write();
        let now = fleet.seconds(self.host.now());
        (fleet, now)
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

impl<C: Send + Sync> Estimator for Tracker<C> {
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

impl<C: Send + Sync> PreRequest for Tracker<C> {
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

impl<C: Send + Sync> PostResponse for Tracker<C> {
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

impl<C: Send + Sync> EndpointWatcher for Tracker<C> {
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
