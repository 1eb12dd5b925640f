//! Passive health checking of one endpoint, like Envoy's outlier detection.

use std::time::{Duration, Instant};

use warmlane_types::Failure;

/// Each failure adds 1 to the count and each success halves it, so this is three failures in a row, or a
/// little more among successes.
pub(crate) const FAILURES_TO_DEMOTE: f64 = 3.0;

/// The time until a demoted endpoint is probed. It doubles with each probe that fails.
const FIRST_BACKOFF: Duration = Duration::from_secs(5);
const MAX_BACKOFF: Duration = Duration::from_mins(1);

/// How long a failure speaks against an endpoint that shows no progress afterwards, and how long
/// a busy one may show none before a retry avoids it.
const DOUBT_TIME: Duration = Duration::from_secs(1);

/// The latest signs of how an endpoint is doing.
#[derive(Clone, Copy, Debug, Default)]
pub struct Activity {
    /// When it last made progress on any request.
    pub progress: Option<Instant>,
    /// When an attempt last failed on it.
    pub failure: Option<Instant>,
    /// How that was.
    pub latest_failure: Option<Failure>,
}

impl Activity {
    /// Whether it has made progress, and has not failed since.
    pub fn is_serving(self) -> bool {
        self.progress > self.failure
    }

    pub(crate) fn is_silent(self, now: Instant) -> bool {
        self.progress.is_some_and(|time| now >= time + DOUBT_TIME)
    }

    /// Whether it has just failed, and has made no progress since.
    pub fn is_failing(self, now: Instant) -> bool {
        !self.is_serving() && self.failure.is_some_and(|time| now < time + DOUBT_TIME)
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Health {
    Serving { failures: f64 },
    Demoted { since: Instant, probe_at: Instant, backoff: Duration, is_probing: bool },
}

impl Default for Health {
    fn default() -> Self {
        Self::Serving { failures: 0.0 }
    }
}

impl Health {
    pub(crate) fn is_demoted(self) -> bool {
        matches!(self, Self::Demoted { .. })
    }

    /// Whether it has no recent failures, so that a success need not be recorded.
    pub(crate) fn is_healthy(self) -> bool {
        matches!(self, Self::Serving { failures: ..0.1 })
    }

    /// Whether it is demoted and no probe is due at `now`.
    pub(crate) fn is_backing_off(self, now: Instant) -> bool {
        matches!(self, Self::Demoted { probe_at, .. } if now < probe_at)
    }

    /// The first request after the back-off is the probe. The next is scheduled now, in case this
    /// one is cancelled without a result.
    pub(crate) fn on_picked(&mut self, now: Instant) {
        if let Self::Demoted { probe_at, is_probing, .. } = self
            && now >= *probe_at
        {
            (*probe_at, *is_probing) = (now + FIRST_BACKOFF, true);
        }
    }

    /// The success of a request that was `sent` before the demotion does not end the demotion.
    pub(crate) fn on_success(&mut self, sent: Instant) {
        match self {
            Self::Serving { failures } => *failures /= 2.0,
            Self::Demoted { since, .. } if sent >= *since => *self = Self::default(),
            Self::Demoted { .. } => {}
        }
    }

    pub(crate) fn on_failure(
        &mut self,
        strikes: f64,
        now: Instant,
        may_demote: impl FnOnce() -> bool,
    ) {
        match self {
            Self::Serving { failures } => {
                *failures = FAILURES_TO_DEMOTE.min(*failures + strikes);
                if *failures >= FAILURES_TO_DEMOTE && may_demote() {
                    let (probe_at, backoff) = (now + FIRST_BACKOFF, FIRST_BACKOFF);
                    *self = Self::Demoted { since: now, probe_at, backoff, is_probing: false };
                }
            }
            Self::Demoted { probe_at, backoff, is_probing: is_probing @ true, .. } => {
                *backoff = MAX_BACKOFF.min(*backoff * 2);
                (*probe_at, *is_probing) = (now + *backoff, false);
            }
            Self::Demoted { .. } => {}
        }
    }
}
