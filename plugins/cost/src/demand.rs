//! How many endpoints the recent requests need. `docs/capacity.md` gives the reasons.

use crate::engine_model::{EngineModel, Work};

/// Requests count for less by a factor of e in this time.
const MEMORY_SECONDS: f64 = 30.0;

/// The share of an engine's time that may go on its requests' own work. The rest is for the fixed cost of its
/// steps, so a token then takes 1 / (1 - this) times as long as on an idle engine.
const BUSY_SHARE: f64 = 0.75;

/// The share of a KV cache that may be needed.
const CACHE_SHARE: f64 = 0.85;

/// The requests in the queue count as if they had come within this time.
const CATCH_UP_SECONDS: f64 = 60.0;

/// The requests that were sent. Older ones count for less.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Demand {
    /// When the first came, and the latest.
    times: Option<(f64, f64)>,
    requests: f64,
    sum: Size,
}

/// What a request asks of an engine, besides its answer.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Size {
    pub(crate) prefill: Work,
    pub(crate) prompt_tokens: f64,
    /// The part of those that no other conversation holds, and that so takes room.
    pub(crate) own_tokens: f64,
}

/// What the demand is met with.
#[derive(Clone, Copy)]
pub(crate) struct Supply<'a> {
    pub(crate) engine: &'a EngineModel,
    pub(crate) answer_tokens: f64,
    /// The seconds for which a request's blocks are kept after it, for its conversation's next turn.
    pub(crate) pause: f64,
    /// The size of a KV cache, or 0 if that is unknown.
    pub(crate) cache_tokens: f64,
}

impl Demand {
    pub(crate) fn count(&mut self, size: Size, now: f64) {
        let (first, latest) = self.times.unwrap_or((now, now));
        let (kept, sum) = (fade(now - latest), self.sum);
        let sum = Size {
            prefill: sum.prefill * kept + size.prefill,
            prompt_tokens: sum.prompt_tokens * kept + size.prompt_tokens,
            own_tokens: sum.own_tokens * kept + size.own_tokens,
        };
        *self = Self { times: Some((first, now)), requests: self.requests * kept + 1.0, sum };
    }

    /// Takes back a request that was counted at the time `then`.
    pub(crate) fn take_back(&mut self, size: Size, then: f64) {
        let share = self.times.map_or(0.0, |(_, latest)| fade(latest - then));
        let less = |sum: f64, part: f64| (sum - share * part).max(0.0);
        self.requests = less(self.requests, 1.0);
        self.sum = Size {
            prefill: self.sum.prefill - size.prefill * share,
            prompt_tokens: less(self.sum.prompt_tokens, size.prompt_tokens),
            own_tokens: less(self.sum.own_tokens, size.own_tokens),
        };
    }

    /// It grows in proportion to the requests, so the figures of several replicas add up.
    pub(crate) fn pods(&self, supply: Supply<'_>, waiting: usize, now: f64) -> f64 {
        let Supply { engine, answer_tokens, pause, cache_tokens } = supply;
        let Some((first, latest)) = self.times.filter(|_| self.requests > 0.5) else {
            return waiting.min(1) as f64;
        };
        // A young process has seen less than a whole memory's worth, but its first seconds say little.
        let seconds = MEMORY_SECONDS * (1.0 - fade(now - first)).max(1.0 / 3.0);
        let rate = self.requests * fade(now - latest) / seconds + waiting as f64 / CATCH_UP_SECONDS;

        let mean_context = |tokens: f64| tokens / self.requests + answer_tokens / 2.0;
        let decode = answer_tokens * engine.decode(1.0, mean_context(self.sum.prompt_tokens));
        let busy = rate * (engine.seconds(self.sum.prefill) / self.requests + decode);
        let held_for = answer_tokens * engine.step(0.0) + pause;
        let held_tokens = rate * held_for * mean_context(self.sum.own_tokens);
        let caches =
            if cache_tokens > 0.0 { held_tokens / (CACHE_SHARE * cache_tokens) } else { 0.0 };
        // Busy engines hold each request for longer, and that makes the two add up.
        (busy / BUSY_SHARE).max(busy + caches)
    }
}

fn fade(seconds: f64) -> f64 {
    (-seconds / MEMORY_SECONDS).exp()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn size(tokens: f64) -> Size {
        Size { prefill: Work::prefill(0.0, tokens), prompt_tokens: tokens, own_tokens: tokens }
    }

    /// The pods that `rate` requests a second need after a minute, and then after five idle ones.
    fn pods(rate: u32, waiting: usize, cache_tokens: f64) -> [f64; 2] {
        let (engine, mut demand) = (EngineModel::default(), Demand::default());
        for number in 0..60 * rate {
            demand.count(size(1000.0), f64::from(number) / f64::from(rate));
        }
        // A huge prompt that the engine refuses leaves no trace.
        demand.count(size(1e6), 60.0);
        demand.take_back(size(1e6), 60.0);
        let supply = Supply { engine: &engine, answer_tokens: 200.0, pause: 0.0, cache_tokens };
        [60.0, 360.0].map(|now| demand.pods(supply, waiting, now))
    }

    #[test]
    fn it_follows_the_work_the_queue_and_the_caches() {
        // By the first guess, a request is 30.3 ms of prefill and 66.6 ms of decoding.
        let [busy, idle] = pods(40, 0, 1e9);
        assert!((busy - 40.0 * 0.0969 / BUSY_SHARE).abs() < 0.01 && idle < 0.01, "{busy} {idle}");
        assert!((pods(20, 1200, 1e9)[0] - busy).abs() < 0.01);
        // 40 requests a second each hold 1,100 tokens for 2 s on an idle engine.
        let by_cache = pods(40, 0, 11_000.0 / CACHE_SHARE)[0];
        assert!((by_cache - 40.0 * 0.0969 - 8.0).abs() < 0.02, "{by_cache}");
    }
}
