//! When an endpoint can start on a request, and which endpoints a request should wait for.
//!
//! The constants were chosen in simulation; `docs/routing.md` says how.

use std::time::Duration;

use warmlane_plugin::{Candidate, Need, Preference, PrefixMatch, Room};

use crate::config::Config;
use crate::estimate::{Estimate, PodLoad, seconds};
use crate::fleet::Fleet;
use crate::tracking::Prompt;

/// An engine gets its next request when its prefill has this many steps left, so that it never runs dry.
const LEAD_STEPS: f64 = 4.0;

/// The same while there are urgent requests, which would wait behind that lead.
const URGENT_LEAD_STEPS: f64 = 1.0;

/// An engine is full if so many requests wait in it for other reasons than this replica's prefill: its limit
/// on sequences, other replicas, or other clients.
const FULL_QUEUE: usize = 3;

/// The share of the requests waiting in an engine that this replica has not counted in its KV cache.
const UNCOUNTED_SHARE: f64 = 0.3;

/// The share of a KV cache that is left for its conversations to grow into.
const GROWTH_SHARE: f64 = 0.05;

/// The share of a KV cache that is left to higher priorities, and to flows that are within their share.
const RESERVED_SHARE: f64 = 0.1;

/// A request is ordered as if it had come later by this many times its prefill.
const DELAY_PER_PREFILL: f64 = 22.0;

/// A new conversation yields to running ones for this many times what keeping a cache's contents would save.
const YIELD_PER_SAVING: f64 = 10.0;

/// An endpoint is as good as the pick if it costs no more than this share of the prefill extra.
const CLOSE_SHARE: f64 = 0.3;

/// An urgent request waits for its cache only this share as long as another would.
const URGENT_PATIENCE: f64 = 0.3;

/// How many endpoints a request waits for by name.
const MAX_PREFERRED: usize = 8;

/// What `candidate` can take at the time `now`.
pub(crate) fn room(fleet: &Fleet, candidate: &Candidate<'_>, now: f64) -> Room {
    let Some(pod) = fleet.pods.get(&candidate.endpoint().key()) else { return Room::UNLIMITED };
    let (typical, waiting) = (&fleet.typical, candidate.waiting().unwrap_or(0));
    let queued = UNCOUNTED_SHARE * f64::from(waiting) * typical.prompt_tokens;
    let free = pod.kv_cache.free(candidate.kv_usage(), pod.meter.context_tokens) - queued;
    // The share of sequels is measured too low while caches are short, which is when it matters.
    let paused = pod.sessions.recent_tokens() * (2.0 * typical.sequel_share).min(1.0);
    // Other clients must not be able to keep this replica out, nor a huge prompt from ever fitting.
    if candidate.load().requests <= candidate.peer_requests() {
        let spare = if paused > 0.0 { whole(free - paused) } else { u64::MAX };
        return Room::new(Duration::ZERO, u64::MAX, spare);
    }
    // That count is of the last scrape, and means nothing once the gauges are stale.
    if waiting > 0 && pod.unexplained_waiting >= FULL_QUEUE {
        return Room::NONE;
    }
    let slowdown = fleet.slowdown(pod, now);
    // A stream can be silent for other reasons than prefill, so it holds others up only if the engine says so too.
    let wait =
        if waiting > 0 { pod.backlog.wait(now, slowdown) } else { pod.backlog.expected_wait(now) };
    let steps = if fleet.priorities.has_urgent() { URGENT_LEAD_STEPS } else { LEAD_STEPS };
    let growth = GROWTH_SHARE * typical.sequel_share * pod.kv_cache.capacity;
    Room::new(
        seconds(wait - steps * slowdown * fleet.engine.step(0.0)),
        whole(free),
        whole(free - paused - growth),
    )
}

/// One request, as the release policy sees it.
pub(crate) struct Held<'a> {
    pub(crate) config: &'a Config,
    pub(crate) fleet: &'a Fleet,
    pub(crate) prefix: &'a PrefixMatch,
    pub(crate) tokens: f64,
    pub(crate) priority: i32,
    pub(crate) is_over_share: bool,
}

impl Held<'_> {
    pub(crate) fn need(&self, candidate: &Candidate<'_>, waited: Duration) -> Option<Need> {
        let Self { config, fleet, prefix, tokens, priority, is_over_share } = *self;
        let mut need = Need::until(config.max_hold.0, waited)?;
        let (prompt, before) = Prompt::on(fleet, candidate, prefix, tokens);
        let capacity = prefix.cache(candidate).map_or(0.0, |it| it.capacity_tokens as f64);
        // No wait makes room for it, and its engine will most likely refuse it.
        if capacity > 0.0 && tokens > capacity {
            return None;
        }
        let reserved = RESERVED_SHARE * capacity + fleet.typical.prompt_tokens;
        let is_urgent = fleet.priorities.is_urgent(priority);
        let yields = fleet.priorities.is_outranked(priority) || (is_over_share && !is_urgent);
        need.tokens = whole(tokens - prompt.shared + if yields { reserved } else { 0.0 });
        need.delay = seconds(DELAY_PER_PREFILL * self.prefill(prompt.cached, tokens));

        let yields_for = seconds(YIELD_PER_SAVING * self.saving(capacity)).saturating_sub(waited);
        if before.is_none_or(|turn| turn.is_evicted) && !yields_for.is_zero() && !is_urgent {
            need.is_new = true;
            need.valid_for = need.valid_for.min(yields_for);
        }
        Some(need)
    }

    /// The endpoints that cost about as little as the `picked` one once they are ready. Any other is worth
    /// taking after a wait as long as its extra cost.
    pub(crate) fn preference(
        &self,
        candidates: &[Candidate<'_>],
        picked: &Candidate<'_>,
        now: f64,
    ) -> Preference {
        let Self { config, fleet, prefix, tokens, priority, .. } = *self;
        let loads: Vec<PodLoad> = candidates.iter().map(|it| PodLoad::of(it, fleet, now)).collect();
        let estimate = Estimate::new(config, fleet, prefix, tokens, candidates, &loads);
        let least = estimate.own_cost(picked, &PodLoad::of(picked, fleet, now));
        let limit = least + CLOSE_SHARE * self.prefill(prefix.tokens(picked) as f64, tokens);

        let choice = |(candidate, load): (&Candidate<'_>, &PodLoad)| Choice {
            index: candidate.index(),
            cost: estimate.own_cost(candidate, load),
            backlog: load.backlog,
        };
        let (mut close, others): (Vec<Choice>, Vec<Choice>) =
            candidates.iter().zip(&loads).map(choice).partition(|it| it.cost <= limit);
        if others.is_empty() {
            return Preference::default();
        }
        close.sort_by(|a, b| (a.cost + a.backlog).total_cmp(&(b.cost + b.backlog)));
        let rest = others.iter().chain(close.iter().skip(MAX_PREFERRED));
        let extra = rest.map(|it| it.cost).fold(f64::INFINITY, f64::min) - least;
        let patience =
            if fleet.priorities.is_urgent(priority) { URGENT_PATIENCE * extra } else { extra };
        Preference::new(
            close.iter().take(MAX_PREFERRED).map(|it| it.index).collect(),
            seconds(patience),
        )
    }

    /// The seconds that a cache of this `capacity` saves by keeping its conversations for one turn: their
    /// prefill, less the time for which it then holds them. It is below 0 for short contexts with long answers.
    fn saving(&self, capacity: f64) -> f64 {
        let typical = &self.fleet.typical;
        let refill =
            self.prefill(0.0, typical.prompt_tokens) * capacity / typical.prompt_tokens.max(1.0);
        refill - typical.pause - typical.answer_time
    }

    fn prefill(&self, cached: f64, tokens: f64) -> f64 {
        self.fleet.usual_slowdown() * self.fleet.engine.prefill(cached, tokens)
    }
}

/// A candidate, its cost once it is ready, and the prefill that it has to do first.
struct Choice {
    index: usize,
    cost: f64,
    backlog: f64,
}

#[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "the cast saturates")]
fn whole(tokens: f64) -> u64 {
    tokens as u64
}
