//! The scorer's state: each endpoint's backlog and speed, and the typical request.

use std::time::Instant;

use foldhash::HashMap;
use warmlane_plugin::EndpointKey;

use crate::backlog::Backlog;
use crate::popularity::Popularity;
use crate::slowdown::{SlowdownAverage, TRIAL_SECONDS, Timing};

/// The weight of each new request in a moving average.
const TYPICAL_SHARE: f64 = 0.02;

#[derive(Debug)]
pub(crate) struct Fleet {
    epoch: Instant,
    pub(crate) pods: HashMap<EndpointKey, Pod>,
    slowdowns: Slowdowns,
    /// Which of the two averages is in use.
    best_timed: Timed,
    requests: u64,
    pub(crate) popularity: Popularity,
    pub(crate) typical: Typical,
}

#[derive(Debug, Default)]
pub(crate) struct Pod {
    pub(crate) backlog: Backlog,
    slowdowns: Slowdowns,
    /// When it was last sent a request, and how many the fleet had been sent by then.
    last_sent: (f64, u64),
}

/// What a timing was taken of.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Timed {
    FirstToken,
    /// This includes the prefill of other requests, so it counts only if hardly any client streams.
    WholeResponse,
}

type Slowdowns = [SlowdownAverage; 2];

/// Recent requests, as moving averages.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Typical {
    /// The predicted time, in seconds on the reference engine.
    pub(crate) first_token_time: f64,
    pub(crate) prompt_tokens: f64,
    pub(crate) answer_tokens: f64,
}

/// Moves a [`Typical`] value towards the `latest`.
pub(crate) fn update_average(typical: &mut f64, latest: f64) {
    // Capped, so that one huge request, which the engine may refuse, does not skew the average.
    *typical += TYPICAL_SHARE * (latest.min(20.0 * *typical + 1.0) - *typical);
}

impl Fleet {
    pub(crate) fn new(epoch: Instant) -> Self {
        let typical =
            Typical { first_token_time: 0.05, prompt_tokens: 1000.0, answer_tokens: 256.0 };
        Self {
            epoch,
            pods: HashMap::default(),
            slowdowns: Slowdowns::default(),
            best_timed: Timed::FirstToken,
            requests: 0,
            popularity: Popularity::default(),
            typical,
        }
    }

    pub(crate) fn seconds(&self, now: Instant) -> f64 {
        (now - self.epoch).as_secs_f64()
    }

    /// The slowdown of the fleet as a whole.
    pub(crate) fn usual_slowdown(&self) -> f64 {
        self.slowdowns[self.best_timed as usize].slowdown().unwrap_or(1.0)
    }

    pub(crate) fn slowdown(&self, pod: &Pod, now: f64) -> f64 {
        let (usual, (sent_at, requests_then)) = (self.usual_slowdown(), pod.last_sent);
        let own = pod.slowdowns[self.best_timed as usize].slowdown_near(usual, now);
        let is_due_for_trial = now >= sent_at + TRIAL_SECONDS
            && self.requests - requests_then >= 2 * self.pods.len() as u64;
        if is_due_for_trial { own.min(usual) } else { own }
    }

    /// Notes that `endpoint` is sent a request.
    pub(crate) fn count_request(&mut self, endpoint: EndpointKey, now: f64) {
        self.requests += 1;
        if let Some(pod) = self.pods.get_mut(&endpoint) {
            pod.last_sent = (now, self.requests);
        }
    }

    /// The backlog and the slowdown of `endpoint`, unless it has been removed.
    pub(crate) fn backlog(
        &mut self,
        endpoint: EndpointKey,
        now: f64,
    ) -> Option<(&mut Backlog, f64)> {
        let slowdown = self.slowdown(self.pods.get(&endpoint)?, now);
        Some((&mut self.pods.get_mut(&endpoint)?.backlog, slowdown))
    }

    pub(crate) fn observe(
        &mut self,
        endpoint: EndpointKey,
        timed: Timed,
        timing: Option<Timing>,
        now: f64,
    ) {
        if let Some((pod, timing)) = self.pods.get_mut(&endpoint).zip(timing) {
            pod.slowdowns[timed as usize].observe(timing, now);
            self.slowdowns[timed as usize].observe(timing, now);
            let [first_token, whole] = self.slowdowns.map(|average| average.effective_samples(now));
            self.best_timed =
                if 8.0 * first_token >= whole { Timed::FirstToken } else { Timed::WholeResponse };
        }
    }
}
