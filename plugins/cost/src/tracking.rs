//! Follows one request on an endpoint, and learns from its timings.

use warmlane_plugin::{Candidate, EndpointKey, PrefixMatch};

use crate::backlog::{Entry, Job};
use crate::demand::Size;
use crate::engine_model::Work;
use crate::estimate::PodLoad;
use crate::fleet::{Fleet, Timed, update_average};
use crate::meter::Meter;
use crate::sessions::{LONGEST_PAUSE, Turn};

/// A request measures speed only if the prefill ahead of it is less than this share of its own work.
const NEGLIGIBLE_SHARE: f64 = 0.1;

/// An engine that gave no output within this share of the prefill has refused the request.
const REFUSAL_SHARE: f64 = 0.25;

/// A stream with fewer steps than this is too short to time.
const MIN_TIMED_STEPS: f64 = 8.0;

/// What a request gives an endpoint to do.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Prompt {
    pub(crate) tokens: f64,
    pub(crate) cached: f64,
    /// The part that other conversations hold too, and that so takes no room.
    pub(crate) shared: f64,
    pub(crate) is_streaming: bool,
}

/// A request on an endpoint.
#[derive(Debug)]
pub(crate) struct Sent {
    pub(crate) endpoint: EndpointKey,
    pub(crate) prompt: Prompt,
    /// `None` until some of the answer has come.
    pub(crate) answer_bytes: Option<usize>,
    /// Its place in the backlog, unless the endpoint had just left the pool.
    entry: Option<Entry>,
    /// The timing under way: the endpoint's meter at its start, and any work to the first token.
    timing: Option<(Meter, Option<Work>)>,
    /// When it was counted in the demand, if it was.
    counted_at: Option<f64>,
}

impl Prompt {
    /// A prompt of `tokens` on `candidate`, and the turn that it follows there.
    pub(crate) fn on(
        fleet: &Fleet,
        candidate: &Candidate<'_>,
        prefix: &PrefixMatch,
        tokens: f64,
    ) -> (Self, Option<Turn>) {
        let (cached, shared) =
            (prefix.tokens(candidate) as f64, fleet.popularity.shared_tokens(prefix, candidate));
        let pod = fleet.pods.get(&candidate.endpoint().key()).filter(|_| shared == 0.0);
        let before = pod.and_then(|pod| pod.sessions.before(cached, tokens)).copied();
        let shared = before.map_or(shared, |turn| turn.shared_tokens);
        let cached = if before.is_some_and(|turn| turn.is_evicted) { shared } else { cached };
        (Self { tokens, cached, shared, is_streaming: false }, before)
    }

    /// Counts it among the typical requests. It is for `picked`, and may follow a turn `before` it.
    pub(crate) fn count(
        self,
        fleet: &mut Fleet,
        picked: &Candidate<'_>,
        (prefix, before): (&PrefixMatch, Option<Turn>),
        now: f64,
    ) {
        let prefill = fleet.engine.prefill(self.cached, self.tokens);
        let load = PodLoad::of(picked, fleet, now);
        let first_token_time = load.first_token_time(prefill) / fleet.usual_slowdown();
        update_average(&mut fleet.typical.first_token_time, first_token_time);
        let answer_time = fleet.typical.answer_tokens * fleet.engine.step(load.decode);
        update_average(&mut fleet.typical.answer_time, answer_time);
        update_average(&mut fleet.typical.prompt_tokens, self.tokens);

        let is_sequel =
            before.is_some_and(|turn| turn.is_evicted || now - turn.ended < LONGEST_PAUSE);
        update_average(&mut fleet.typical.sequel_share, is_sequel.into());
        if let Some((turn, pod)) = before.zip(fleet.pods.get_mut(&picked.endpoint().key())) {
            pod.sessions.resume(prefix.tokens(picked) as f64, self.tokens);
            // The time of an evicted one includes its wait in the queue.
            if !turn.is_evicted {
                update_average(&mut fleet.typical.pause, now - turn.ended);
            }
        }
        fleet.popularity.count(prefix.longest_id());
    }

    fn size(self) -> Size {
        let prefill = Work::prefill(self.cached, self.tokens);
        Size { prefill, prompt_tokens: self.tokens, own_tokens: self.tokens - self.shared }
    }
}

impl Sent {
    /// Adds a request that is sent to `picked` now. It is timed if it `may_be_timed` and has little ahead of it.
    pub(crate) fn to_pick(
        fleet: &mut Fleet,
        picked: &Candidate<'_>,
        (prompt, prefix): (Prompt, &PrefixMatch),
        may_be_timed: bool,
        now: f64,
    ) -> Self {
        let load = PodLoad::of(picked, fleet, now);
        let work = Work::prefill(prompt.cached, prompt.tokens)
            + Work::start_up(load.requests, load.context_tokens);
        let is_timed = may_be_timed
            && load.backlog < NEGLIGIBLE_SHARE * load.slowdown * fleet.engine.seconds(work);
        let mut sent = Self::untimed(fleet, picked.endpoint().key(), prompt, now);
        if prompt.tokens > 0.0 {
            fleet.demand.count(prompt.size(), now);
            sent.counted_at = Some(now);
        }
        if let Some(pod) = fleet.pods.get_mut(&sent.endpoint) {
            pod.kv_cache.capacity =
                prefix.cache(picked).map_or(0.0, |it| it.capacity_tokens as f64);
            pod.kv_cache.add(prompt.tokens - prompt.shared);
            sent.timing = is_timed.then_some((pod.meter, Some(work)));
        }
        sent
    }

    /// Adds a request that reaches `endpoint` at an unknown time, so that its first token cannot measure speed.
    pub(crate) fn untimed(
        fleet: &mut Fleet,
        endpoint: EndpointKey,
        prompt: Prompt,
        now: f64,
    ) -> Self {
        let Prompt { tokens, cached, is_streaming, .. } = prompt;
        let job = Job { prefill: fleet.engine.prefill(cached, tokens), is_streaming };
        fleet.count_request(endpoint, now);
        let entry = fleet.pod(endpoint, now).map(|(pod, slowdown)| {
            pod.meter.add(tokens, Work::prefill(cached, tokens), now);
            pod.backlog.enter(job, now, slowdown)
        });
        Self { endpoint, prompt, answer_bytes: None, entry, timing: None, counted_at: None }
    }

    pub(crate) fn on_first_token(&mut self, fleet: &mut Fleet, now: f64) {
        let Some(((pod, slowdown), entry)) = fleet.pod(self.endpoint, now).zip(self.entry) else {
            return;
        };
        pod.backlog.begin(entry, now, slowdown);
        if let Some((start, Some(work))) = self.timing.replace((pod.meter.read(now), None)) {
            fleet.observe(self.endpoint, Timed::FirstToken, work, now - start.time, now);
        }
    }

    /// Takes it off its endpoint.
    pub(crate) fn close(&self, fleet: &mut Fleet, now: f64) {
        if let Some(then) = self.counted_at.filter(|_| self.answer_bytes.is_none())
            && now - then
                < REFUSAL_SHARE * fleet.engine.prefill(self.prompt.cached, self.prompt.tokens)
        {
            fleet.demand.take_back(self.prompt.size(), then);
        }
        let Some(((pod, slowdown), entry)) = fleet.pod(self.endpoint, now).zip(self.entry) else {
            return;
        };
        pod.meter.remove(self.prompt.tokens, now);
        match self.answer_bytes {
            Some(_) => pod.backlog.complete(entry, now, slowdown),
            None => pod.backlog.withdraw(entry, now, slowdown),
        }
    }

    /// Learns from a whole answer of so many `steps`, whose text has this estimate of `tokens`.
    pub(crate) fn on_answered(&self, fleet: &mut Fleet, steps: f64, tokens: f64, now: f64) {
        update_average(&mut fleet.typical.answer_tokens, steps);
        let Some(pod) = fleet.pods.get_mut(&self.endpoint) else { return };
        pod.sessions.pause(Turn::new(self.prompt.tokens, self.prompt.shared, tokens, now));
        let Some((start, to_first_token)) = self.timing.filter(|(start, _)| now > start.time)
        else {
            return;
        };
        if to_first_token.is_some() || steps > MIN_TIMED_STEPS {
            let work = pod.meter.read(now).work_since(&start, (steps - 1.0).max(0.0));
            let work = work + to_first_token.unwrap_or_default();
            fleet.observe(self.endpoint, Timed::Answer, work, now - start.time, now);
        }
    }
}
