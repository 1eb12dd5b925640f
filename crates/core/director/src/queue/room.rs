//! What the queues of all routes share.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use warmlane_plugin::runtime::Capacity;

/// How much may wait in the router as a whole, and how much does.
#[derive(Debug)]
pub(crate) struct WaitingRoom {
    capacity: Capacity,
    requests: AtomicU64,
    bytes: AtomicU64,
    is_closed: AtomicBool,
}

impl WaitingRoom {
    pub(crate) fn new(capacity: Capacity) -> Self {
        Self { capacity, requests: 0.into(), bytes: 0.into(), is_closed: false.into() }
    }

    pub(super) fn enter(&self, bytes: u64) {
        self.requests.fetch_add(1, Relaxed);
        self.bytes.fetch_add(bytes, Relaxed);
    }

    pub(super) fn leave(&self, bytes: u64) {
        self.requests.fetch_sub(1, Relaxed);
        self.bytes.fetch_sub(bytes, Relaxed);
    }

    /// The most that a band may hold which has so many `requests` and `bytes`: half of what the others leave.
    ///
    /// So no priority and no model can keep another from even reaching its queue.
    pub(super) fn fair_share(&self, requests: u64, bytes: u64) -> Capacity {
        let share = |capacity: u64, all: &AtomicU64, own: u64| {
            capacity.saturating_sub(all.load(Relaxed).saturating_sub(own)) / 2
        };
        Capacity {
            requests: share(self.capacity.requests, &self.requests, requests),
            bytes: share(self.capacity.bytes, &self.bytes, bytes),
        }
    }

    /// From now on turns away whatever would have to wait.
    pub(crate) fn close(&self) {
        self.is_closed.store(true, Relaxed);
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.is_closed.load(Relaxed)
    }
}
