//! The waiting requests, by priority, by what they wait for, by flow, and by when they are due. It decides nothing.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use tokio::sync::oneshot;
use warmlane_plugin::Need;
use warmlane_plugin::runtime::Capacity;

use super::error::QueueError;
use super::room::WaitingRoom;
use super::wish::{Endpoints, Offer};

/// How many fairness ids may have requests waiting at one priority.
pub(crate) const MAX_FLOWS: usize = 10_000;

/// Tickets are numbered in the order that they were asked for.
pub(crate) type Number = u64;

/// When a waiter is due, in nanoseconds from any fixed moment, and its number. The lowest goes first.
pub(crate) type Rank = (u64, Number);

#[derive(Debug)]
pub(crate) struct Waiters {
    pub(crate) room: Arc<WaitingRoom>,
    all: BTreeMap<Number, Waiter>,
    /// Only those that have a waiter.
    bands: BTreeMap<i32, Band>,
    total: Occupancy,
}

#[derive(Debug)]
pub(crate) struct Waiter {
    pub(crate) priority: i32,
    pub(crate) flow: Arc<str>,
    pub(crate) places: Vec<Place>,
    pub(crate) bytes: u64,
    pub(crate) tokens: u64,
    pub(crate) since: Instant,
    pub(crate) verdict: oneshot::Sender<Result<Offer, QueueError>>,
}

/// A waiter's place in one lane.
#[derive(Debug)]
pub(crate) struct Place {
    pub(crate) lane: Lane,
    pub(crate) rank: Rank,
    /// What it needs of the lane's endpoints, if it is held.
    pub(crate) need: Option<Need>,
}

/// What some waiters all wait for. A release looks only at the first of each flow in each lane, so its time
/// does not grow with the queue's length.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Lane {
    pub(crate) usable: Endpoints,
    /// The endpoints that they are held for, if they are held.
    pub(crate) wanted: Option<Endpoints>,
    /// New conversations have lanes of their own, so that those under way can pass them.
    pub(crate) is_new: bool,
}

/// The waiters of one lane, by flow.
pub(crate) type Flows = BTreeMap<Arc<str>, BTreeMap<Rank, Option<Need>>>;

/// The waiters of one priority. No map in it is empty.
#[derive(Debug, Default)]
pub(crate) struct Band {
    pub(crate) lanes: BTreeMap<Lane, Flows>,
    pub(crate) flows: BTreeMap<Arc<str>, Flow>,
    turns: u64,
    pub(crate) last_served: Option<Arc<str>>,
    /// When each waiter joined.
    arrivals: BTreeMap<Number, Instant>,
    occupancy: Occupancy,
}

#[derive(Debug, Default)]
pub(crate) struct Flow {
    /// How many waiters it has.
    pub(crate) length: usize,
    /// Which of its band's turns it had last, or 0.
    turn: u64,
}

impl Band {
    /// The flow that went last. If that one waits for other endpoints than these `flows`, it is the last of them
    /// instead, or its turns would keep setting their round back.
    pub(crate) fn last_among<'a>(
        &'a self,
        flows: impl Iterator<Item = &'a Arc<str>>,
    ) -> Option<&'a str> {
        let last = self.last_served.as_ref()?;
        let turn = |id: &&Arc<str>| self.flows.get(*id).map_or(0, |flow| flow.turn);
        let latest = flows.filter(|id| turn(id) > 0).max_by_key(turn);
        Some(latest.filter(|_| turn(&last) > 0).unwrap_or(last))
    }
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
    pub(crate) fn new(room: Arc<WaitingRoom>) -> Self {
        Self { room, all: BTreeMap::new(), bands: BTreeMap::new(), total: Occupancy::default() }
    }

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

    /// The bands, highest first.
    pub(crate) fn bands(&self) -> impl Iterator<Item = (i32, &Band)> {
        self.bands.iter().rev().map(|(&priority, band)| (priority, band))
    }

    pub(crate) fn iter(&self) -> impl ExactSizeIterator<Item = &Waiter> {
        self.all.values()
    }

    pub(crate) fn get(&self, number: Number) -> Option<&Waiter> {
        self.all.get(&number)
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
        band.flows.entry(waiter.flow.clone()).or_default().length += 1;
        for Place { lane, rank, need } in &waiter.places {
            let flows = band.lanes.entry(lane.clone()).or_default();
            flows.entry(waiter.flow.clone()).or_default().insert(*rank, *need);
        }
        for occupancy in [&mut band.occupancy, &mut self.total] {
            occupancy.requests += 1;
            occupancy.bytes += waiter.bytes;
        }
        self.room.enter(waiter.bytes);
        self.all.insert(number, waiter);
    }

    pub(crate) fn remove(&mut self, number: Number) -> Option<Waiter> {
        let waiter = self.all.remove(&number)?;
        self.room.leave(waiter.bytes);
        let band = self.bands.get_mut(&waiter.priority)?;
        for occupancy in [&mut band.occupancy, &mut self.total] {
            occupancy.requests -= 1;
            occupancy.bytes -= waiter.bytes;
        }
        band.arrivals.remove(&number);
        update(&mut band.flows, &waiter.flow, |flow| {
            flow.length -= 1;
            flow.length == 0
        });
        for Place { lane, rank, .. } in &waiter.places {
            update(&mut band.lanes, lane, |flows| {
                update(flows, &waiter.flow, |flow| flow.remove(rank).is_some() && flow.is_empty());
                flows.is_empty()
            });
        }
        if band.arrivals.is_empty() {
            self.bands.remove(&waiter.priority);
        }
        Some(waiter)
    }

    /// Notes that the flow of `number` has had its turn.
    pub(crate) fn note_turn(&mut self, number: Number) {
        if let Some(waiter) = self.all.get(&number)
            && let Some(band) = self.bands.get_mut(&waiter.priority)
        {
            band.turns += 1;
            band.flows.entry(waiter.flow.clone()).or_default().turn = band.turns;
            band.last_served = Some(waiter.flow.clone());
        }
    }
}

/// Changes the value of `key`, and removes it if `change` says that it is now empty.
fn update<K: Ord, V>(map: &mut BTreeMap<K, V>, key: &K, change: impl FnOnce(&mut V) -> bool) {
    if map.get_mut(key).is_some_and(change) {
        map.remove(key);
    }
}
