//! Wraps the index, and queues each change for the other replicas if state is shared.

use std::mem;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use foldhash::{HashMap, HashSet};
use parking_lot::{Mutex, RwLock, RwLockReadGuard};
use warmlane_plugin::runtime::{Changes, Outbox};
use warmlane_plugin::{EndpointKey, Error, Gauge, Host};
use warmlane_prefix_cache::{BlockHash, Certainty, Index, Insertion};

use super::wire::{self, Action, Change, Encoder, MAX_CHAIN_BLOCKS};

/// At least this many of the other replicas' latest picks can still be retracted.
const MAX_PEER_PICKS: usize = 100_000;

pub(super) struct SharedIndex {
    index: RwLock<Index>,
    size: Gauge,
    outbox: Outbox<(Change, Vec<BlockHash>)>,
    next_pick_id: AtomicU64,
    /// Other replicas' speculative insertions by pick id, in a new and an old generation. The old
    /// one is dropped in time, since a replica that dies never retracts.
    peer_insertions: Mutex<[HashMap<u64, Insertion>; 2]>,
    /// The endpoints that this replica saw restart. A peer's late `Clear` of one would drop new
    /// blocks.
    seen_restarting: Mutex<HashSet<EndpointKey>>,
}

/// A speculative insertion, to pass to [`SharedIndex::retract`].
pub(super) struct Speculation {
    insertion: Insertion,
    change: Change,
}

impl SharedIndex {
    pub(super) fn new(budget_bytes: usize, size: Gauge) -> Self {
        Self {
            index: RwLock::new(Index::new(budget_bytes)),
            size,
            outbox: Outbox::default(),
            next_pick_id: AtomicU64::new(0),
            peer_insertions: Mutex::default(),
            seen_restarting: Mutex::default(),
        }
    }

    pub(super) fn read(&self) -> RwLockReadGuard<'_, Index> {
        self.index.read()
    }

    /// Makes a change without replicating it.
    pub(super) fn update<T>(&self, change: impl FnOnce(&mut Index) -> T) -> T {
        let mut index = self.index.write();
        let result = change(&mut index);
        self.size.set(index.blocks() as f64);
        result
    }

    pub(super) fn speculate(&self, endpoint: EndpointKey, chain: &[BlockHash]) -> Speculation {
        let pick_id =
            if self.outbox.is_open() { self.next_pick_id.fetch_add(1, Relaxed) } else { 0 };
        let change = Change { action: Action::Speculate, endpoint, pick_id };
        self.replicate(change, chain);
        let insertion = self.update(|index| index.insert(endpoint, chain, Certainty::Speculative));
        Speculation { insertion, change }
    }

    pub(super) fn confirm(&self, endpoint: EndpointKey, chain: &[BlockHash]) {
        self.replicate(Change { action: Action::Confirm, endpoint, pick_id: 0 }, chain);
        self.update(|index| index.insert(endpoint, chain, Certainty::Confirmed));
    }

    pub(super) fn retract(&self, Speculation { insertion, change }: Speculation) {
        self.replicate(Change { action: Action::Retract, ..change }, &[]);
        self.update(|index| index.retract(insertion));
    }

    /// Live replicas see the restart themselves. It is replicated for those that read the log
    /// later.
    pub(super) fn clear(&self, endpoint: EndpointKey) {
        self.seen_restarting.lock().insert(endpoint);
        self.replicate(Change { action: Action::Clear, endpoint, pick_id: 0 }, &[]);
        self.update(|index| index.clear(endpoint));
    }

    pub(super) fn remove(&self, endpoint: EndpointKey) {
        self.seen_restarting.lock().remove(&endpoint);
        self.update(|index| index.remove(endpoint));
    }

    pub(super) fn take_changes(&self, max_bytes: usize, host: &Host) -> Changes {
        if !self.outbox.is_open() {
            self.next_pick_id.store(host.rng().bits(), Relaxed);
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
                Change { action: Action::Confirm, endpoint, pick_id: 0 },
                encoder.bytes.len() + share_bytes,
            );
            // 12 bytes a block: 8 for the hash, and the rest for the records' other fields.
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
        let [young, old] = &mut *self.peer_insertions.lock();
        wire::decode(changes, |Change { action, endpoint, pick_id }, chain| {
            self.update(|index| match action {
                Action::Confirm => drop(index.insert(endpoint, chain, Certainty::Confirmed)),
                Action::Clear if self.seen_restarting.lock().contains(&endpoint) => {}
                Action::Clear => index.clear(endpoint),
                Action::Speculate => {
                    if young.len() >= MAX_PEER_PICKS {
                        *old = mem::take(young);
                    }
                    young.insert(pick_id, index.insert(endpoint, chain, Certainty::Speculative));
                }
                Action::Retract => {
                    if let Some(insertion) = young.remove(&pick_id).or_else(|| old.remove(&pick_id))
                    {
                        index.retract(insertion);
                    }
                }
            });
        })
    }

    fn replicate(&self, change: Change, chain: &[BlockHash]) {
        if self.outbox.is_open() {
            let chain = &chain[..chain.len().min(MAX_CHAIN_BLOCKS)];
            self.outbox.push((change, chain.to_vec()), size_of_val(chain));
        }
    }
}
