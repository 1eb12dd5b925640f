//! Whether an endpoint serves its requests, judged by how they end.

use std::time::{Duration, Instant};

/// Each failure adds 1 to the count and each success halves it, so this is three failures in a row, or a
/// little more among successes.
const FAILURES_TO_DEMOTE: f64 = 3.0;

/// The time until a demoted endpoint is tried again. It doubles with each probe that fails.
const FIRST_PAUSE: Duration = Duration::from_secs(5);
const LONGEST_PAUSE: Duration = Duration::from_mins(1);

#[derive(Clone, Copy, Debug)]
pub(crate) enum Health {
    Serving { failures: f64 },
    Demoted { since: Instant, probe_at: Instant, pause: Duration, is_probing: bool },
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

    /// Whether there is nothing for a success to change.
    pub(crate) fn is_sound(self) -> bool {
        matches!(self, Self::Serving { failures: ..0.1 })
    }

    /// Whether requests should pass it by at `now`.
    pub(crate) fn is_resting(self, now: Instant) -> bool {
        matches!(self, Self::Demoted { probe_at, .. } if now < probe_at)
    }

    /// A request that is sent once a probe is due is that probe. If it shows nothing, another soon follows.
    pub(crate) fn on_picked(&mut self, now: Instant) {
        if let Self::Demoted { probe_at, is_probing, .. } = self
            && now >= *probe_at
        {
            (*probe_at, *is_probing) = (now + FIRST_PAUSE, true);
        }
    }

    /// A request that was `sent` before a demotion says nothing of the time since.
    pub(crate) fn on_success(&mut self, sent: Instant) {
        match self {
            Self::Serving { failures } => *failures /= 2.0,
            Self::Demoted { since, .. } if sent >= *since => *self = Self::default(),
            Self::Demoted { .. } => {}
        }
    }

    pub(crate) fn on_failure(&mut self, now: Instant, may_demote: impl FnOnce() -> bool) {
        match self {
            Self::Serving { failures } => {
                *failures = FAILURES_TO_DEMOTE.min(*failures + 1.0);
                if *failures >= FAILURES_TO_DEMOTE && may_demote() {
                    let (probe_at, pause) = (now + FIRST_PAUSE, FIRST_PAUSE);
                    *self = Self::Demoted { since: now, probe_at, pause, is_probing: false };
                }
            }
            Self::Demoted { probe_at, pause, is_probing: is_probing @ true, .. } => {
                *pause = LONGEST_PAUSE.min(*pause * 2);
                (*probe_at, *is_probing) = (now + *pause, false);
            }
            Self::Demoted { .. } => {}
        }
    }
}
