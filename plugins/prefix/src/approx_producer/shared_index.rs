//! The index, with every change to it told to the other replicas, if there are any.

use std::mem;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use foldhash::{HashMap, HashSet};
use parking_lot::{Mutex, RwLock, RwLockReadGuard};
use warmlane_plugin::runtime::{Changes, Outbox};
use warmlane_plugin::{EndpointKey, Error, Gauge, Host};
use warmlane_prefix_cache::{BlockHash, Certainty, Credit, Index};

use super::wire::{self, Action, Change, Encoder, MAX_CHAIN_BLOCKS};

/// At least this many of other replicas' latest picks can be taken back.
const TICKETS: usize = 100_000;

pub(super) struct SharedIndex {
    index: RwLock<Index>,
    size: Gauge,
    outbox: Outbox<(Change, Vec<BlockHash>)>,
    next_ticket: AtomicU64,
    /// What other replicas expect, by ticket: the younger generation and the older. A replica that dies
    /// takes nothing back.
    expected_by_peers: Mutex<[HashMap<u64, Credit>; 2]>,
    /// The endpoints that this replica has seen restart. Word of that from another may come late.
    seen_restarting: Mutex<HashSet<EndpointKey>>,
}

/// A pick's claim on the index, until [`SharedIndex::retract`].
pub(super) struct Expectation {
    credit: Credit,
    change: Change,
}

impl SharedIndex {
    pub(super) fn new(budget_bytes: usize, size: Gauge) -> Self {
        Self {
            index: RwLock::new(Index::new(budget_bytes)),
            size,
            outbox: Outbox::default(),
            next_ticket: AtomicU64::new(0),
            expected_by_peers: Mutex::default(),
            seen_restarting: Mutex::default(),
        }
    }

    pub(super) fn read(&self) -> RwLockReadGuard<'_, Index> {
        self.index.read()
    }

    /// Makes a change that each replica sees the need for by itself.
    pub(super) fn update<T>(&self, change: impl FnOnce(&mut Index) -> T) -> T {
        let mut index = self.index.write();
        let result = change(&mut index);
        self.size.set(index.blocks() as f64);
        result
    }

    pub(super) fn expect(&self, endpoint: EndpointKey, chain: &[BlockHash]) -> Expectation {
        let ticket = if self.outbox.is_open() { self.next_ticket.fetch_add(1, Relaxed) } else { 0 };
        let change = Change { action: Action::Expect, endpoint, ticket };
        self.tell(change, chain);
        let credit = self.update(|index| index.insert(endpoint, chain, Certainty::Expected));
        Expectation { credit, change }
    }

    pub(super) fn confirm(&self, endpoint: EndpointKey, chain: &[BlockHash]) {
        self.tell(Change { action: Action::Confirm, endpoint, ticket: 0 }, chain);
        self.update(|index| index.insert(endpoint, chain, Certainty::Confirmed));
    }

    pub(super) fn retract(&self, Expectation { credit, change }: Expectation) {
        self.tell(Change { action: Action::Retract, ..change }, &[]);
        self.update(|index| index.retract(credit));
    }

    /// The others see a restart too, but one that starts later must not warm up with what was lost.
    pub(super) fn clear(&self, endpoint: EndpointKey) {
        self.seen_restarting.lock().insert(endpoint);
        self.tell(Change { action: Action::Clear, endpoint, ticket: 0 }, &[]);
        self.update(|index| index.clear(endpoint));
    }

    pub(super) fn remove(&self, endpoint: EndpointKey) {
        self.seen_restarting.lock().remove(&endpoint);
        self.update(|index| index.remove(endpoint));
    }

    pub(super) fn take_changes(&self, max_bytes: usize, host: &Host) -> Changes {
        if !self.outbox.is_open() {
            self.next_ticket.store(host.rng().bits(), Relaxed);
        }
        let mut encoder = Encoder::default();
        let dropped = self.outbox.drain(|(change, chain)| {
            encoder.write(change, &chain);
            encoder.bytes.len() < max_bytes
        });
        Changes { bytes: encoder.bytes, dropped }
    }

    pub(super) fn snapshot(&self, endpoints: &[EndpointKey], max_bytes: usize) -> Vec<u8> {
        let mut encoder = Encoder::default();
        for (done, &endpoint) in endpoints.iter().enumerate() {
            let share_bytes =
                max_bytes.saturating_sub(encoder.bytes.len()) / (endpoints.len() - done);
            let (change, end) = (
                Change { action: Action::Confirm, endpoint, ticket: 0 },
                encoder.bytes.len() + share_bytes,
            );
            // A third is left for the heads of the records.
            self.read().contents(endpoint, share_bytes / 12, |chain| {
                if encoder.bytes.len() < end {
                    encoder.write(change, &chain[..chain.len().min(MAX_CHAIN_BLOCKS)]);
                }
            });
        }
        encoder.bytes
    }

    /// The lock is taken for each change, so that a pick waits for one at most.
    pub(super) fn apply(&self, changes: &[u8]) -> Result<(), Error> {
        let [young, old] = &mut *self.expected_by_peers.lock();
        wire::decode(changes, |Change { action, endpoint, ticket }, chain| {
            self.update(|index| match action {
                Action::Confirm => drop(index.insert(endpoint, chain, Certainty::Confirmed)),
                Action::Clear if self.seen_restarting.lock().contains(&endpoint) => {}
                Action::Clear => index.clear(endpoint),
                Action::Expect => {
                    if young.len() >= TICKETS {
                        *old = mem::take(young);
                    }
                    young.insert(ticket, index.insert(endpoint, chain, Certainty::Expected));
                }
                Action::Retract => {
                    if let Some(credit) = young.remove(&ticket).or_else(|| old.remove(&ticket)) {
                        index.retract(credit);
                    }
                }
            });
        })
    }

    fn tell(&self, change: Change, chain: &[BlockHash]) {
        if self.outbox.is_open() {
            let chain = &chain[..chain.len().min(MAX_CHAIN_BLOCKS)];
            self.outbox.push((change, chain.to_vec()), size_of_val(chain));
        }
    }
}
