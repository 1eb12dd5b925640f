//! The scorer's state: what the engines cost, each endpoint's work and speed, and the typical request.

use std::time::Instant;

use foldhash::HashMap;
use warmlane_plugin::{EndpointKey, EndpointMetrics};

use crate::backlog::Backlog;
use crate::demand::{Demand, Supply};
use crate::engine_model::{EngineModel, Work};
use crate::kv_cache::KvCache;
use crate::meter::Meter;
use crate::popularity::Popularity;
use crate::priorities::Priorities;
use crate::sessions::Sessions;
use crate::shares::Shares;
use crate::slowdown::{SlowdownAverage, TRIAL_SECONDS, Timing};

/// The weight of each new request in a moving average.
const TYPICAL_SHARE: f64 = 0.02;

/// So little demand fits one pod, even if the first guess at the costs is far off.
const NEGLIGIBLE_PODS: f64 = 0.05;

#[derive(Debug)]
pub(crate) struct Fleet {
    epoch: Instant,
    pub(crate) pods: HashMap<EndpointKey, Pod>,
    pub(crate) engine: EngineModel,
    slowdowns: Slowdowns,
    /// Which of the two averages gives the speed of prefill.
    prefill_timed: Timed,
    requests: u64,
    pub(crate) popularity: Popularity,
    pub(crate) typical: Typical,
    pub(crate) priorities: Priorities,
    pub(crate) shares: Shares,
    pub(crate) demand: Demand,
}

#[derive(Debug, Default)]
pub(crate) struct Pod {
    pub(crate) backlog: Backlog,
    pub(crate) meter: Meter,
    pub(crate) kv_cache: KvCache,
    pub(crate) sessions: Sessions,
    /// The requests that waited in its engine at the last scrape, and that the backlog does not explain.
    pub(crate) unexplained_waiting: usize,
    slowdowns: Slowdowns,
    /// When it was last sent a request, and how many the fleet had been sent by then.
    last_sent: (f64, u64),
}

/// What a timing was taken of.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Timed {
    FirstToken,
    /// From the first token of a stream to the last, or all of another response. It is mostly decoding, and
    /// stands in for prefill only if hardly any client streams.
    Answer,
}

type Slowdowns = [SlowdownAverage; 2];

/// Recent requests, as moving averages.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Typical {
    /// The predicted time, in seconds by the engine model.
    pub(crate) first_token_time: f64,
    pub(crate) prompt_tokens: f64,
    pub(crate) answer_tokens: f64,
    /// The seconds for which a request keeps its blocks in the KV cache.
    pub(crate) answer_time: f64,
    /// The share of requests that are a conversation's next turn, after a short pause.
    pub(crate) sequel_share: f64,
    /// The seconds between the turns of a conversation.
    pub(crate) pause: f64,
}

/// Moves a [`Typical`] value towards the `latest`.
pub(crate) fn update_average(typical: &mut f64, latest: f64) {
    // Capped, so that one huge request, which the engine may refuse, does not skew the average.
    *typical += TYPICAL_SHARE * (latest.min(20.0 * *typical + 1.0) - *typical);
}

impl Fleet {
    pub(crate) fn new(epoch: Instant) -> Self {
        let typical = Typical {
            first_token_time: 0.05,
            prompt_tokens: 1000.0,
            answer_tokens: 256.0,
            answer_time: 5.0,
            sequel_share: 0.0,
            pause: 1.0,
        };
        Self {
            epoch,
            pods: HashMap::default(),
            slowdowns: Slowdowns::default(),
            engine: EngineModel::default(),
            prefill_timed: Timed::FirstToken,
            requests: 0,
            popularity: Popularity::default(),
            typical,
            priorities: Priorities::default(),
            shares: Shares::default(),
            demand: Demand::default(),
        }
    }

    pub(crate) fn seconds(&self, now: Instant) -> f64 {
        (now - self.epoch).as_secs_f64()
    }

    /// The slowdown of prefill in the fleet as a whole. It is near 1 once the engine model has settled.
    pub(crate) fn usual_slowdown(&self) -> f64 {
        self.usual(self.prefill_timed)
    }

    /// The slowdown of prefill on `pod`.
    #[inline]
    pub(crate) fn slowdown(&self, pod: &Pod, now: f64) -> f64 {
        self.slowdown_in(self.prefill_timed, pod, now)
    }

    /// The slowdown of decoding on `pod`, given that of its `prefill`.
    #[inline]
    pub(crate) fn decode_slowdown(&self, pod: &Pod, prefill: f64, now: f64) -> f64 {
        let own = pod.slowdowns[Timed::Answer as usize].slowdown_near(prefill, now);
        if self.is_due_for_trial(pod, now) { own.min(prefill) } else { own }
    }

    /// How many times as long as the usual endpoint `pod` takes, in prefill or in decoding.
    pub(crate) fn relative_slowdown(&self, pod: &Pod, now: f64) -> f64 {
        let of = |timed| {
            pod.slowdowns[timed as usize].slowdown_near(self.usual(timed), now) / self.usual(timed)
        };
        of(Timed::FirstToken).max(of(Timed::Answer))
    }

    /// `None` while there are requests whose costs have not been learned.
    pub(crate) fn pods_needed(&self, waiting: usize, now: f64) -> Option<f64> {
        let Typical { answer_tokens, sequel_share, pause, .. } = self.typical;
        let cache_tokens = self.pods.values().map(|pod| pod.kv_cache.capacity).fold(0.0, f64::max);
        let supply = Supply {
            engine: &self.engine,
            answer_tokens,
            pause: sequel_share * pause,
            cache_tokens,
        };
        let pods = self.usual(Timed::Answer) * self.demand.pods(supply, waiting, now);
        (self.engine.is_learned() || pods < NEGLIGIBLE_PODS).then_some(pods)
    }

    fn usual(&self, timed: Timed) -> f64 {
        self.slowdowns[timed as usize].slowdown().unwrap_or(1.0)
    }

    #[inline]
    fn slowdown_in(&self, timed: Timed, pod: &Pod, now: f64) -> f64 {
        let usual = self.usual(timed);
        let own = pod.slowdowns[timed as usize].slowdown_near(usual, now);
        if self.is_due_for_trial(pod, now) { own.min(usual) } else { own }
    }

    #[inline]
    fn is_due_for_trial(&self, pod: &Pod, now: f64) -> bool {
        let (sent_at, requests_then) = pod.last_sent;
        now >= sent_at + TRIAL_SECONDS
            && self.requests - requests_then >= 2 * self.pods.len() as u64
    }

    /// Notes that `endpoint` is sent a request.
    pub(crate) fn count_request(&mut self, endpoint: EndpointKey, now: f64) {
        self.requests += 1;
        if let Some(pod) = self.pods.get_mut(&endpoint) {
            pod.last_sent = (now, self.requests);
        }
    }

    /// Notes a scrape of `endpoint`.
    pub(crate) fn on_scraped(
        &mut self,
        endpoint: EndpointKey,
        metrics: &EndpointMetrics,
        now: f64,
    ) {
        let waiting = metrics.waiting.unwrap_or(0) as usize;
        if let Some(pod) = self.pods.get_mut(&endpoint) {
            pod.unexplained_waiting = waiting - pod.backlog.unstarted(now, waiting);
            pod.kv_cache.on_scraped();
            pod.sessions.update(self.typical.pause, pod.kv_cache.free(metrics.kv_usage, 0.0), now);
        }
    }

    /// The state of `endpoint` and the slowdown of its prefill, unless it has been removed.
    pub(crate) fn pod(&mut self, endpoint: EndpointKey, now: f64) -> Option<(&mut Pod, f64)> {
        let slowdown = self.slowdown(self.pods.get(&endpoint)?, now);
        Some((self.pods.get_mut(&endpoint)?, slowdown))
    }

    /// Learns that `work` took so many `seconds` on `endpoint`.
    pub(crate) fn observe(
        &mut self,
        endpoint: EndpointKey,
        timed: Timed,
        work: Work,
        seconds: f64,
        now: f64,
    ) {
        let usual = self.usual(timed);
        let Some(pod) = self.pods.get_mut(&endpoint) else { return };
        let own = &mut pod.slowdowns[timed as usize];
        // The model is of the usual endpoint, and each one's slowdown is what that leaves unexplained.
        let sample = Work::prefill(0.0, self.typical.prompt_tokens) + Work::start_up(0.0, 0.0);
        let before = self.engine.seconds(sample);
        self.engine.observe(work, seconds * usual / own.slowdown_near(usual, now));
        // The model learns much faster than these averages, which are in its terms.
        let change = self.engine.seconds(sample) / before;
        self.typical.first_token_time *= change;
        self.typical.answer_time *= change;
        let timing = Timing { work: self.engine.seconds(work), seconds };
        own.observe(timing, now);
        self.slowdowns[timed as usize].observe(timing, now);
        let [first_tokens, answers] = self.slowdowns.map(|average| average.effective_samples(now));
        self.prefill_timed =
            if 8.0 * first_tokens >= answers { Timed::FirstToken } else { Timed::Answer };
    }
}
