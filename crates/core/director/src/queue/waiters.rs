//! The waiting requests, by priority, by flow, and by when they are due. It decides nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use tokio::sync::oneshot;
use warmlane_plugin::runtime::Capacity;
use warmlane_plugin::{QueuedBand, QueuedFlow};

use super::error::QueueError;

/// How many fairness ids may have requests waiting at one priority.
pub(crate) const MAX_FLOWS: usize = 10_000;

/// Tickets are numbered in the order that they were asked for.
pub(crate) type Number = u64;

#[derive(Debug, Default)]
pub(crate) struct Waiters {
    all: BTreeMap<Number, Waiter>,
    /// Only those that have a waiter.
    bands: BTreeMap<i32, Band>,
    total: Occupancy,
}

#[derive(Debug)]
pub(crate) struct Waiter {
    pub(crate) priority: i32,
    pub(crate) flow: Arc<str>,
    /// When it is due, in nanoseconds from any fixed moment.
    pub(crate) due: u64,
    pub(crate) bytes: u64,
    pub(crate) tokens: u64,
    pub(crate) since: Instant,
    pub(crate) verdict: oneshot::Sender<Result<(), QueueError>>,
}

#[derive(Debug, Default)]
struct Band {
    /// Only those that have a waiter. Each entry has the time at which it joined.
    flows: BTreeMap<Arc<str>, BTreeSet<(u64, Number, Instant)>>,
    /// When each waiter joined.
    arrivals: BTreeMap<Number, Instant>,
    occupancy: Occupancy,
    last_served: Option<Arc<str>>,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Occupancy {
    pub(crate) requests: u64,
    pub(crate) bytes: u64,
}

impl Occupancy {
    /// The limit of `capacity` that one more request of `bytes` would pass.
    pub(crate) fn excess(self, capacity: Capacity, bytes: u64) -> Option<String> {
        if self.requests >= capacity.requests {
            Some(format!("maxRequests of {}", capacity.requests))
        } else {
            (self.bytes + bytes > capacity.bytes).then(|| format!("maxBytes of {}", capacity.bytes))
        }
    }
}

impl Waiters {
    pub(crate) fn total(&self) -> Occupancy {
        self.total
    }

    pub(crate) fn occupancy(&self, priority: i32) -> Occupancy {
        self.bands.get(&priority).map(|band| band.occupancy).unwrap_or_default()
    }

    /// The priorities that have a waiter, lowest first.
    pub(crate) fn priorities(&self) -> impl DoubleEndedIterator<Item = i32> {
        self.bands.keys().copied()
    }

    /// The most that `priority` may hold: half of what the others leave of the router's `room`.
    ///
    /// So no priority can keep another from even reaching the queue.
    pub(crate) fn fair_room(&self, priority: i32, room: Capacity) -> Capacity {
        let own = self.occupancy(priority);
        Capacity {
            requests: room.requests.saturating_sub(self.total.requests - own.requests) / 2,
            bytes: room.bytes.saturating_sub(self.total.bytes - own.bytes) / 2,
        }
    }

    pub(crate) fn has_room_for_flow(&self, priority: i32, flow: &str) -> bool {
        let flows = self.bands.get(&priority).map(|band| &band.flows);
        flows.is_none_or(|flows| flows.len() < MAX_FLOWS || flows.contains_key(flow))
    }

    /// The waiter that joined first, and when.
    pub(crate) fn oldest(&self) -> Option<(Number, Instant)> {
        self.all.first_key_value().map(|(&number, waiter)| (number, waiter.since))
    }

    /// For each priority that has a waiter, the one that joined first, and when.
    pub(crate) fn oldest_by_priority(&self) -> impl Iterator<Item = (i32, Number, Instant)> {
        self.bands.iter().filter_map(|(&priority, band)| {
            band.arrivals.first_key_value().map(|(&number, &since)| (priority, number, since))
        })
    }

    pub(crate) fn push(&mut self, number: Number, waiter: Waiter) {
        let band = self.bands.entry(waiter.priority).or_default();
        band.arrivals.insert(number, waiter.since);
        band.flows.entry(waiter.flow.clone()).or_default().insert((
            waiter.due,
            number,
            waiter.since,
        ));
        for occupancy in [&mut band.occupancy, &mut self.total] {
            occupancy.requests += 1;
            occupancy.bytes += waiter.bytes;
        }
        self.all.insert(number, waiter);
    }

    pub(crate) fn remove(&mut self, number: Number) -> Option<Waiter> {
        let waiter = self.all.remove(&number)?;
        let band = self.bands.get_mut(&waiter.priority)?;
        for occupancy in [&mut band.occupancy, &mut self.total] {
            occupancy.requests -= 1;
            occupancy.bytes -= waiter.bytes;
        }
        band.arrivals.remove(&number);
        let flow = band.flows.get_mut(&waiter.flow)?;
        flow.remove(&(waiter.due, number, waiter.since));
        if flow.is_empty() {
            band.flows.remove(&waiter.flow);
        }
        if band.flows.is_empty() {
            self.bands.remove(&waiter.priority);
        }
        Some(waiter)
    }

    /// The first waiter of the flow of `priority` that `choose` picks; failing that, the one due first.
    pub(crate) fn next(
        &mut self,
        priority: i32,
        now: Instant,
        choose: impl FnOnce(&QueuedBand<'_>) -> Option<usize>,
    ) -> Option<Number> {
        let band = self.bands.get_mut(&priority)?;
        let heads =
            band.flows.iter().filter_map(|(id, flow)| Some((id, flow.len(), flow.first()?)));
        let (flows, numbers): (Vec<_>, Vec<_>) = heads
            .map(|(id, length, &(due, number, since))| {
                let rank = u128::from(due) << 64 | u128::from(number);
                let mut flow = QueuedFlow::new(id, rank, now - since);
                flow.length = length;
                (flow, (id, number))
            })
            .unzip();
        let mut view = QueuedBand::new(&flows, band.last_served.as_deref());
        view.priority = priority;
        let position = choose(&view)
            .filter(|&position| position < flows.len())
            .or_else(|| (0..flows.len()).min_by_key(|&position| flows[position].rank))?;
        let (id, number) = numbers[position];
        band.last_served = Some(id.clone());
        Some(number)
    }
}
