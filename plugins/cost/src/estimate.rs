//! What a request would wait on each endpoint, and what it would cost the others, in seconds.

use std::sync::LazyLock;

use warmlane_plugin::{Candidate, InvalidParameter, PrefixMatch, config};

use crate::engine_model;
use crate::fleet::{Fleet, Pod};

/// An engine starts to hold requests back a little before its KV cache reads as full.
const FULL_KV_USAGE: f64 = 0.9;

/// Prefers the endpoint where a request would wait least and harm the others least.
///
/// The score is the least cost / this candidate's cost, in seconds; `docs/routing.md` gives the
/// rule. It is the default profile's one scorer, and needs no tuning. The weights, each from 0 to
/// 1000000, are there for `warmlane tune`.
#[config]
#[derive(Clone, Debug)]
pub(crate) struct Config {
    /// What a second of prefill costs, beyond the wait, if another endpoint has that text cached.
    #[default(8.0)]
    recompute_weight: f64,
    /// How many percent of the typical time to first token one percent of decoding speed is worth.
    #[default(1.5)]
    decode_weight: f64,
    /// What a second of prefill costs where it would evict the fleet's most recently used blocks.
    #[default(1.0)]
    eviction_weight: f64,
    /// What a second's expected wait for room in the KV cache costs.
    #[default(0.5)]
    room_weight: f64,
    /// What a full KV cache costs before anyone waits, in typical times to first token.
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

/// What one endpoint is doing.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Outlook {
    slowdown: f64,
    /// The seconds of prefill ahead of a new request.
    pub(crate) backlog: f64,
    requests: f64,
    context_tokens: f64,
    /// The work that its requests add to each step.
    pub(crate) decode: f64,
}

impl Outlook {
    #[inline]
    pub(crate) fn of(candidate: &Candidate<'_>, fleet: &Fleet, now: f64) -> Self {
        // An endpoint that has just left may still be a candidate.
        static UNKNOWN: LazyLock<Pod> = LazyLock::new(Pod::default);
        let pod = fleet.pods.get(&candidate.endpoint().key()).unwrap_or_else(|| &UNKNOWN);
        let (slowdown, peers) = (fleet.slowdown(pod, now), candidate.peer_requests());
        let own = candidate.load().requests.saturating_sub(peers);
        // What is there beyond our own count came by another way, and is taken to be typical.
        let waiting = candidate.waiting().unwrap_or(0);
        let reported = waiting.saturating_add(candidate.running().unwrap_or(0));
        let foreign = reported.saturating_sub(own).max(peers);
        let foreign_prefill = f64::from(foreign.min(waiting))
            * engine_model::prefill(0.0, fleet.typical.prompt_tokens);
        let requests = f64::from(own) + f64::from(foreign);
        let context_tokens =
            pod.ledger.context_tokens() as f64 + f64::from(foreign) * fleet.typical.prompt_tokens;
        Self {
            slowdown,
            backlog: pod.ledger.backlog(now, slowdown) + slowdown * foreign_prefill,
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

/// One request, weighed against one state of the fleet.
pub(crate) struct Estimate<'a> {
    config: &'a Config,
    fleet: &'a Fleet,
    prefix: &'a PrefixMatch,
    tokens: f64,
    /// The longest part of the prompt that any candidate has cached.
    best_cached: f64,
    /// The share of copying that part that is this request's to bear. Later requests repay the rest.
    copy_share: f64,
    /// What this request would add to each step.
    own_decode: f64,
    /// The work of a step on the average endpoint, with this request in it.
    usual_step: f64,
}

impl<'a> Estimate<'a> {
    pub(crate) fn new(
        config: &'a Config,
        fleet: &'a Fleet,
        prefix: &'a PrefixMatch,
        tokens: f64,
        candidates: &[Candidate<'_>],
        outlooks: &[Outlook],
    ) -> Self {
        let best_cached =
            candidates.iter().map(|candidate| prefix.tokens(candidate)).max().unwrap_or(0) as f64;
        let uses = prefix.longest_id().map_or(0.0, |id| fleet.popularity.uses(id));
        let holders =
            candidates.iter().filter(|candidate| prefix.tokens(candidate) as f64 >= best_cached);
        let least_load = holders.map(|candidate| candidate.load().requests).min().unwrap_or(0);
        // A copy is repaid by the requests to come, unless a holder is idle. One earlier use is as likely
        // a retry as a sign of more. A prefix that most requests share, and that keeps its holders busy,
        // repays it soonest; rarer ones are better left on few endpoints, since copies take up cache.
        let crowding = f64::from(least_load) * uses / fleet.popularity.requests();
        let further_uses =
            0.5 * uses * (uses / (uses + 1.0)).min(least_load.into()).max(crowding - 2.0);
        let own_decode = engine_model::decode(1.0, tokens);
        let mean_decode = outlooks.iter().map(|outlook| outlook.decode).sum::<f64>()
            / outlooks.len().max(1) as f64;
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
    pub(crate) fn cost(&self, candidate: &Candidate<'_>, outlook: &Outlook) -> f64 {
        let copy = self.copy_share
            * engine_model::prefill(self.prefix.tokens(candidate) as f64, self.best_cached);
        let prefill = copy + engine_model::prefill(self.best_cached, self.tokens);
        let eviction =
            self.prefix.cache(candidate).map_or(0.0, |cache| 1.0 - cache.idleness) * prefill;
        let waste = self.config.recompute_weight * copy + self.config.eviction_weight * eviction;
        outlook.first_token_time(prefill)
            + self.fleet.usual_slowdown() * waste
            + self.decode_cost(outlook, prefill)
            + self.kv_cost(candidate, outlook)
    }

    /// Its own steps, what it adds to the others', and their stall during its prefill.
    ///
    /// These count as a share of the usual step, priced at that share of the typical first token's
    /// time. So the two kinds of latency weigh alike on any engine and any traffic.
    fn decode_cost(&self, outlook: &Outlook, prefill: f64) -> f64 {
        let typical = self.fleet.typical;
        let to_each_other = self.own_decode + prefill / typical.answer_tokens.max(1.0);
        let work =
            engine_model::step(outlook.decode + self.own_decode) + outlook.requests * to_each_other;
        let share = work / self.usual_step;
        self.config.decode_weight * outlook.slowdown * typical.first_token_time * share
    }

    /// The wait for room. A full cache frees all of itself in about the time that an answer takes.
    fn kv_cost(&self, candidate: &Candidate<'_>, outlook: &Outlook) -> f64 {
        let typical = self.fleet.typical;
        let queued = f64::from(candidate.waiting().unwrap_or(0)) * outlook.context_tokens
            / outlook.requests.max(1.0);
        let share = |tokens: f64| {
            self.prefix
                .cache(candidate)
                .map_or(0.0, |cache| tokens / cache.capacity_tokens.max(1) as f64)
        };
        let usage = candidate.kv_usage().unwrap_or_else(|| share(outlook.context_tokens))
            + share(queued + self.tokens);
        let answer_time =
            outlook.slowdown * typical.answer_tokens * engine_model::step(outlook.decode);
        self.config.room_weight * answer_time * (usage - FULL_KV_USAGE).max(0.0)
            + self.config.usage_weight
                * self.fleet.usual_slowdown()
                * typical.first_token_time
                * usage.min(1.0).powi(2)
    }
}
