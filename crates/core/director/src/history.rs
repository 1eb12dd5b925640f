//! A request's failed attempts.

use std::net::SocketAddr;
use std::time::Duration;

use warmlane_types::{Endpoint, EndpointId, Failure};

/// An attempt that has failed, and what followed.
#[derive(Clone, Debug)]
pub struct FailedAttempt {
    /// Where it was.
    pub endpoint: EndpointId,
    /// How it failed.
    pub failure: Failure,
    /// The time from the request's start to the failure.
    pub elapsed: Duration,
    /// What followed.
    pub next: Next,
}

/// What follows a failed attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    /// Another attempt, before the client has seen anything.
    Retry,
    /// Another attempt, which continues the client's stream.
    Resume,
    /// Nothing, since the retry budget is spent or the other endpoints are failing too.
    OverBudget,
    /// Nothing, for any other reason.
    Nothing,
}

impl Next {
    /// Its name in metrics and traces.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Retry => "retry",
            Self::Resume => "resume",
            Self::OverBudget => "over_budget",
            Self::Nothing => "none",
        }
    }

    /// Whether there is another attempt.
    pub fn is_attempt(self) -> bool {
        matches!(self, Self::Retry | Self::Resume)
    }
}

#[derive(Debug, Default)]
pub(crate) struct History {
    pub(crate) failed: Vec<FailedAttempt>,
    excluded: Vec<Excluded>,
    /// The attempts since the request began, or since its stream last broke off.
    pub(crate) attempts: usize,
    /// How often its stream has broken off.
    pub(crate) resumes: usize,
}

#[derive(Debug)]
struct Excluded {
    address: SocketAddr,
    /// Whether every endpoint on that IP address is meant.
    is_whole_pod: bool,
}

impl History {
    /// Whether the pick that is under way follows a failed attempt.
    pub(crate) fn is_retry(&self) -> bool {
        !self.failed.is_empty()
    }

    /// Keeps later attempts from `endpoint`, which was called at `address`.
    ///
    /// The data-parallel ranks of a pod are endpoints of their own, but are all called through the pod's
    /// sidecar. If that cannot be reached, none of them can.
    pub(crate) fn exclude(&mut self, endpoint: &Endpoint, address: SocketAddr, failure: Failure) {
        let own = endpoint.address();
        let is_whole_pod = address != own && failure == Failure::Unreachable;
        self.excluded.push(Excluded { address: own, is_whole_pod });
    }

    /// Whether the next attempt must not go to `endpoint`.
    pub(crate) fn excludes(&self, endpoint: &Endpoint) -> bool {
        let own = endpoint.address();
        (self.excluded.iter())
            .any(|it| it.address == own || (it.is_whole_pod && it.address.ip() == own.ip()))
    }
}
