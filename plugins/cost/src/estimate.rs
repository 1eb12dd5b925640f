//! What a request would wait on each endpoint, and what it would cost the others, in seconds.

use std::sync::LazyLock;

use warmlane_plugin::{Candidate, InvalidParameter, PrefixMatch, config};

use crate::engine_model;
use crate::fleet::{Fleet, Pod};

/// An engine starts to hold requests back a little before its KV cache reads as full.
const FULL_KV_USAGE: f64 = 0.9;

/// Prefers the endpoint where a request would wait least and delay other requests least.
///
/// The score is the least cost / this candidate's cost, in seconds; `docs/routing.md` gives the
/// rule. It is the default profile's one scorer, and needs no tuning. The weights, each from 0 to
/// 1000000, are there for `warmlane tune`.
#[config]
#[derive(Clone, Debug)]
pub(crate) struct Config {
    /// The extra cost of each second spent prefilling text that another endpoint has cached.
    #[default(8.0)]
    recompute_weight: f64,
    /// The weight of decode speed: 1% slower decoding costs this many percent of the typical time
    /// to first token.
    #[default(1.5)]
    decode_weight: f64,
    /// The extra cost of each second of prefill on the endpoint that would evict the most recently
    /// used blocks.
    #[default(1.0)]
    eviction_weight: f64,
    /// The cost of each second that the request is expected to wait for room in the KV cache.
    #[default(0.5)]
    room_weight: f64,
    /// The cost of a full KV cache, in typical times to first token. It scales with the square of
    /// the usage.
    #[default(5.0)]
    usage_weight: f64,
    /// The producer of the prefix match. If unset it is `approx-prefix-cache-producer`, which is
    /// added to a profile that lacks it.
    pub(crate) prefix_match_info_producer_name: Option<String>,
}

impl Config {
    pub(crate) fn check(&self) -> Result<(), InvalidParameter> {
        [
            ("recomputeWeight", self.recompute_weight),
            ("decodeWeight", self.decode_weight),
            ("evictionWeight", self.eviction_weight),
            ("roomWeight", self.room_weight),
            ("usageWeight", self.usage_weight),
        ]
        .into_iter()
        .try_for_each(|(name, weight)| {
            InvalidParameter::check(
                name,
                (0.0..=1e6).contains(&weight),
                "must be from 0 to 1000000",
            )
        })
    }
}

/// The estimated load of one endpoint.
#[derive(Clone, Copy, Debug)]
pub(crate) struct PodLoad {
    slowdown: f64,
    /// The seconds of prefill ahead of a new request.
    pub(crate) backlog: f64,
    requests: f64,
    context_tokens: f64,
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
            * engine_model::prefill(0.0, fleet.typical.prompt_tokens);
        let requests = f64::from(own) + f64::from(foreign);
        let context_tokens =
            pod.backlog.context_tokens() as f64 + f64::from(foreign) * fleet.typical.prompt_tokens;
        Self {
            slowdown,
            backlog: pod.backlog.wait(now, slowdown) + slowdown * foreign_prefill,
            requests,
            context_tokens,
            decode: engine_model::decode(requests, context_tokens),
        }
    }

    /// The seconds to the first token of a request with this much `prefill` to do.
    pub(crate) fn first_token_time(&self, prefill: f64) -> f64 {
        self.backlog + self.slowdown * (prefill + engine_model::start_up(self.decode))
    }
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
        let own_decode = engine_model::decode(1.0, tokens);
        let mean_decode =
            loads.iter().map(|load| load.decode).sum::<f64>() / loads.len().max(1) as f64;
        let usual_step = engine_model::step(mean_decode + own_decode);
        Self {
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

    /// The whole cost on `candidate`: always above 0.
    pub(crate) fn cost(&self, candidate: &Candidate<'_>, load: &PodLoad) -> f64 {
        let copy = self.copy_share
            * engine_model::prefill(self.prefix.tokens(candidate) as f64, self.best_cached);
        let prefill = copy + engine_model::prefill(self.best_cached, self.tokens);
        let eviction =
            self.prefix.cache(candidate).map_or(0.0, |cache| 1.0 - cache.idleness) * prefill;
        let waste = self.config.recompute_weight * copy + self.config.eviction_weight * eviction;
        load.first_token_time(prefill)
            + self.fleet.usual_slowdown() * waste
            + self.decode_cost(load, prefill)
            + self.kv_cost(candidate, load)
    }

    /// The cost of its own decode steps, of slowing the others' steps, and of stalling them in
    /// prefill.
    ///
    /// The sum is taken relative to the average step, and multiplied by the typical time to first
    /// token. So decode and first-token latency weigh alike on any engine and any traffic.
    fn decode_cost(&self, load: &PodLoad, prefill: f64) -> f64 {
        let typical = self.fleet.typical;
        let to_each_other = self.own_decode + prefill / typical.answer_tokens.max(1.0);
        let work =
            engine_model::step(load.decode + self.own_decode) + load.requests * to_each_other;
        let share = work / self.usual_step;
        self.config.decode_weight * load.slowdown * typical.first_token_time * share
    }

    /// The cost of KV cache pressure. A full cache turns over in about the time of one answer.
    fn kv_cost(&self, candidate: &Candidate<'_>, load: &PodLoad) -> f64 {
        let typical = self.fleet.typical;
        let queued = f64::from(candidate.waiting().unwrap_or(0)) * load.context_tokens
            / load.requests.max(1.0);
        let share = |tokens: f64| {
            self.prefix
                .cache(candidate)
                .map_or(0.0, |cache| tokens / cache.capacity_tokens.max(1) as f64)
        };
        let usage = candidate.kv_usage().unwrap_or_else(|| share(load.context_tokens))
            + share(queued + self.tokens);
        let answer_time = load.slowdown * typical.answer_tokens * engine_model::step(load.decode);
        self.config.room_weight * answer_time * (usage - FULL_KV_USAGE).max(0.0)
            + self.config.usage_weight
                * self.fleet.usual_slowdown()
                * typical.first_token_time
                * usage.min(1.0).powi(2)
    }
}
