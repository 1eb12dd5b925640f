//! What a request would wait on each endpoint, and what it would cost the others, in seconds.

use std::sync::LazyLock;
use std::time::Duration;

use warmlane_plugin::{Candidate, PrefixMatch, TimeEstimate};

use crate::config::Config;
use crate::fleet::{Fleet, Pod};

/// The weights count in typical times to first token. That is measured from the release, and this adds the hold.
const HOLD_FACTOR: f64 = 1.5;

pub(crate) const TERMS: [&str; 5] = ["queue", "prefill", "recomputation", "decoding", "KV usage"];

/// The estimated load of one endpoint.
#[derive(Clone, Copy, Debug)]
pub(crate) struct PodLoad {
    pub(crate) slowdown: f64,
    decode_slowdown: f64,
    /// The seconds of prefill ahead of a new request.
    pub(crate) backlog: f64,
    pub(crate) requests: f64,
    pub(crate) context_tokens: f64,
    start_up: f64,
    /// The time that its requests add to each step.
    pub(crate) decode: f64,
}

impl PodLoad {
    #[inline]
    pub(crate) fn of(candidate: &Candidate<'_>, fleet: &Fleet, now: f64) -> Self {
        // An endpoint that has just left may still be a candidate.
        static UNKNOWN: LazyLock<Pod> = LazyLock::new(Pod::default);
        let pod = fleet.pods.get(&candidate.endpoint().key()).unwrap_or_else(|| &UNKNOWN);
        let (slowdown, peers) = (fleet.slowdown(pod, now), candidate.peer_requests());
        let own = candidate.load().requests.saturating_sub(peers);
        // Requests beyond this replica's own came from peers or other clients. Assume a typical
        // size.
        let waiting = candidate.waiting().unwrap_or(0);
        let reported = waiting.saturating_add(candidate.running().unwrap_or(0));
        let foreign = reported.saturating_sub(own).max(peers);
        let foreign_prefill = f64::from(foreign.min(waiting))
            * fleet.engine.prefill(0.0, fleet.typical.prompt_tokens);
        let requests = f64::from(own) + f64::from(foreign);
        let context_tokens =
            pod.meter.context_tokens + f64::from(foreign) * fleet.typical.prompt_tokens;
        let decode = fleet.engine.decode(requests, context_tokens);
        Self {
            slowdown,
            decode_slowdown: fleet.decode_slowdown(pod, slowdown, now),
            backlog: pod.backlog.wait(now, slowdown) + slowdown * foreign_prefill,
            requests,
            context_tokens,
            start_up: fleet.engine.start_up(decode),
            decode,
        }
    }

    /// The seconds to the first token of a request with this much `prefill` to do.
    pub(crate) fn first_token_time(&self, prefill: f64) -> f64 {
        self.backlog + self.slowdown * (prefill + self.start_up)
    }

    /// The seconds for each later token of a request whose prompt has so many `tokens`.
    pub(crate) fn token_time(&self, fleet: &Fleet, tokens: f64) -> f64 {
        self.decode_slowdown * fleet.engine.step(self.decode + fleet.engine.decode(1.0, tokens))
    }

    /// The times of a prompt of `tokens`, with so many `cached`, on an endpoint with this load and the usual speed.
    pub(crate) fn usual_times(&self, fleet: &Fleet, cached: f64, tokens: f64) -> TimeEstimate {
        let (engine, mut time) = (&fleet.engine, TimeEstimate::default());
        let usual = |work: f64| seconds(fleet.usual_slowdown() * work);
        time.queue = usual(self.backlog / self.slowdown);
        time.prefill = usual(engine.prefill(cached, tokens));
        time.cold_prefill = usual(engine.prefill(0.0, tokens));
        time.start_up = usual(self.start_up);
        time.step = usual(engine.step(self.decode + engine.decode(1.0, tokens)));
        time.slowdown = Some(self.slowdown / fleet.usual_slowdown());
        time
    }
}

pub(crate) fn seconds(seconds: f64) -> Duration {
    Duration::try_from_secs_f64(seconds.max(0.0)).unwrap_or(Duration::MAX)
}

/// The terms of one request's cost that are the same for all candidates.
pub(crate) struct Estimate<'a> {
    config: &'a Config,
    fleet: &'a Fleet,
    prefix: &'a PrefixMatch,
    tokens: f64,
    /// The longest part of the prompt that any candidate has cached.
    best_cached: f64,
    /// The share of recomputing that part elsewhere that is charged to this request. The rest is
    /// charged to the later requests that are expected to reuse the copy.
    copy_share: f64,
    /// What this request would add to each step.
    own_decode: f64,
    /// The time of a step on the average endpoint, with this request in it.
    usual_step: f64,
    /// The mean KV usage of the candidates that report one.
    usual_usage: f64,
}

impl<'a> Estimate<'a> {
    pub(crate) fn new(
        config: &'a Config,
        fleet: &'a Fleet,
        prefix: &'a PrefixMatch,
        tokens: f64,
        candidates: &[Candidate<'_>],
        loads: &[PodLoad],
    ) -> Self {
        let best_cached =
            candidates.iter().map(|candidate| prefix.tokens(candidate)).max().unwrap_or(0) as f64;
        let uses = prefix.longest_id().map_or(0.0, |id| fleet.popularity.uses(id));
        let holders =
            candidates.iter().filter(|candidate| prefix.tokens(candidate) as f64 >= best_cached);
        let least_load = holders.map(|candidate| candidate.load().requests).min().unwrap_or(0);
        // Estimates how many later requests would reuse a copy of the prefix. It is none if a
        // holder is idle, and few after one use, which may be a retry. It is highest for a prefix
        // that most requests share and whose holders are busy. Rare prefixes stay on few endpoints,
        // to save cache.
        let crowding = f64::from(least_load) * uses / fleet.popularity.requests();
        let further_uses =
            0.5 * uses * (uses / (uses + 1.0)).min(least_load.into()).max(crowding - 2.0);
        let own_decode = fleet.engine.decode(1.0, tokens);
        let mean_decode =
            loads.iter().map(|load| load.decode).sum::<f64>() / loads.len().max(1) as f64;
        let usual_step = fleet.engine.step(mean_decode + own_decode);
        let usages = candidates.iter().filter_map(Candidate::kv_usage);
        let (usage, reporting) =
            usages.fold((0.0, 0.0), |(sum, count), it| (sum + it, count + 1.0));
        Self {
            usual_usage: usage / f64::max(reporting, 1.0),
            config,
            fleet,
            prefix,
            tokens,
            best_cached,
            copy_share: 1.0 / (1.0 + further_uses),
            own_decode,
            usual_step,
        }
    }

    /// The [`TERMS`] of the cost on `candidate`. Their sum is always above 0.
    #[inline]
    pub(crate) fn terms(&self, candidate: &Candidate<'_>, load: &PodLoad) -> [f64; TERMS.len()] {
        let (prefill, [own, waste]) = self.own_terms(candidate, load);
        let unit = HOLD_FACTOR * self.fleet.typical.first_token_time;
        let (decode, usage) = (self.decode_cost(load, prefill), self.kv_cost(candidate, load));
        [load.backlog, own, waste, unit * decode, unit * usage]
    }

    /// The part of the cost on `candidate` that no wait would lower.
    pub(crate) fn own_cost(&self, candidate: &Candidate<'_>, load: &PodLoad) -> f64 {
        self.own_terms(candidate, load).1.iter().sum()
    }

    /// The prefill that is charged to this request on `candidate`, and the terms for it.
    #[inline]
    fn own_terms(&self, candidate: &Candidate<'_>, load: &PodLoad) -> (f64, [f64; 2]) {
        let engine = &self.fleet.engine;
        let copy = self.copy_share
            * engine.prefill(self.prefix.tokens(candidate) as f64, self.best_cached);
        let prefill = copy + engine.prefill(self.best_cached, self.tokens);
        let waste = self.fleet.usual_slowdown() * self.config.recompute_weight * copy;
        (prefill, [load.slowdown * (prefill + load.start_up), waste])
    }

    /// The cost of its own decode steps, of slowing the others' steps, and of stalling them in prefill.
    ///
    /// The sum is taken relative to the average step, so that decode and first-token latency weigh alike on
    /// any engine and any traffic.
    fn decode_cost(&self, load: &PodLoad, prefill: f64) -> f64 {
        let to_each_other = self.own_decode + prefill / self.fleet.typical.answer_tokens.max(1.0);
        let work =
            self.fleet.engine.step(load.decode + self.own_decode) + load.requests * to_each_other;
        // In full, speed would draw new conversations to the quick endpoints until they outgrew those caches.
        let slowdown = (load.decode_slowdown + 2.0) / 3.0;
        self.config.decode_weight * slowdown * work / self.usual_step
    }

    /// The cost of the KV cache that would be in use, by quarters.
    fn kv_cost(&self, candidate: &Candidate<'_>, load: &PodLoad) -> f64 {
        let queued = f64::from(candidate.waiting().unwrap_or(0)) * load.context_tokens
            / load.requests.max(1.0);
        let share = |tokens: f64| {
            self.prefix
                .cache(candidate)
                .map_or(0.0, |cache| tokens / cache.capacity_tokens.max(1) as f64)
        };
        // An endpoint must not look emptier for reporting less.
        let guess = || self.usual_usage.max(share(load.context_tokens));
        let usage = candidate.kv_usage().unwrap_or_else(guess) + share(queued + self.tokens);
        self.config.usage_weight * self.fleet.usual_slowdown() * 4.0 * usage.min(1.0)
    }
}
