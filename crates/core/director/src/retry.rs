//! The rule for when a request gets another attempt, and where that may go.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use warmlane_types::Endpoint;

/// A request may make this many attempts, or as many as its picker listed endpoints.
pub(crate) const MAX_ATTEMPTS: usize = 3;

/// No attempt begins later than this after the first.
const TIME_LIMIT: Duration = Duration::from_secs(9);

/// What a request's attempts have come to so far.
#[derive(Debug, Default)]
pub(crate) struct Attempts {
    /// When the first began, and how many there may be.
    first: Option<(Instant, usize)>,
    unreachable: Vec<Unreachable>,
}

#[derive(Debug)]
struct Unreachable {
    address: SocketAddr,
    /// Whether that is a sidecar's address, through which all the ranks of its pod are called.
    is_sidecar: bool,
}

impl Attempts {
    /// Notes an attempt for which the picker has `listed` so many endpoints.
    pub(crate) fn on_began(&mut self, now: Instant, listed: usize) {
        self.first.get_or_insert((now, listed.max(MAX_ATTEMPTS)));
    }

    /// Notes that `endpoint` could not be reached at `address`.
    pub(crate) fn on_unreachable(&mut self, endpoint: &Endpoint, address: SocketAddr) {
        self.unreachable.push(Unreachable { address, is_sidecar: address != endpoint.address() });
    }

    pub(crate) fn have_failed(&self) -> bool {
        !self.unreachable.is_empty()
    }

    /// Whether another attempt may begin `now`.
    pub(crate) fn allow_another(&self, now: Instant) -> bool {
        self.first
            .is_some_and(|(began, most)| self.unreachable.len() < most && now - began < TIME_LIMIT)
    }

    /// Whether the next attempt must not go to `endpoint`.
    pub(crate) fn rule_out(&self, endpoint: &Endpoint) -> bool {
        let own = endpoint.address();
        (self.unreachable.iter())
            .any(|it| it.address == own || (it.is_sidecar && it.address.ip() == own.ip()))
    }
}
