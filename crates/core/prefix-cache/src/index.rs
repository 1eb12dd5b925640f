//! The approximate index: what each endpoint has cached, inferred from the requests sent to it.

mod contents;
mod evictions;
mod lru_entry;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::num::NonZeroUsize;
use std::ops::Range;

use warmlane_types::EndpointKey;

use self::evictions::Evictions;
pub use self::lru_entry::Certainty;
use self::lru_entry::{LruEntry, Stamp};
use crate::runs::{HASH_BYTES, RunEntry, Runs, shared_length};
use crate::slots::{Slot, Slots};
use crate::{BlockHash, Chain};

/// The memory charged for each entry in an endpoint's LRU order. It covers that entry, an
/// [`LruEntry`], and a run with its slot in the map.
const USE_BYTES: usize = 384;

/// A model of the endpoints' prefix caches.
///
/// Each endpoint evicts as an engine does: the least recently used block first, and so a prompt's tail
/// before its head. It is bounded by its own capacity, and by an equal share of the memory budget.
#[derive(Debug)]
pub struct Index {
    runs: Runs<LruEntry>,
    caches: Slots<Cache>,
    evictions: Evictions,
    budget_bytes: usize,
    blocks: usize,
    clock: Stamp,
}

#[derive(Debug, Default)]
struct Cache {
    capacity: usize,
    blocks: usize,
    /// Only these count against the capacity: a request that the engine refuses evicts nothing.
    confirmed_blocks: usize,
    /// The stamp of the oldest use that survived the last eviction.
    evicted_up_to: Option<Stamp>,
    /// The LRU order: the first hash of the run that each use touched, oldest first.
    uses: BTreeMap<Stamp, BlockHash>,
}

/// The handle of one insertion, with which [`Index::retract`] undoes it.
#[derive(Clone, Debug)]
pub struct Insertion {
    endpoint: EndpointKey,
    stamps: Range<Stamp>,
}

/// How many leading blocks of some chains each endpoint holds.
#[derive(Debug)]
pub struct Matches<'a> {
    index: &'a Index,
    blocks: Vec<usize>,
}

/// What one endpoint holds of some chains.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Match {
    /// The leading blocks that it holds, summed over the chains.
    pub blocks: usize,
    /// The blocks that it can hold.
    pub capacity: usize,
    /// The age of the block that the endpoint would evict next, counted in blocks inserted into the
    /// index since. `None` if it has never evicted.
    pub idle_for: Option<u64>,
}

impl Matches<'_> {
    /// The blocks that `endpoint` holds, summed over the chains.
    pub fn blocks(&self, endpoint: EndpointKey) -> usize {
        self.on(endpoint).map_or(0, |found| found.blocks)
    }

    /// The endpoints that hold the most: up to `count` of them. Ties go by the random bits of `lot`.
    pub fn longest(&self, count: usize, lot: usize) -> Vec<EndpointKey> {
        let (mut best, mut least) = (BinaryHeap::with_capacity(count), 0);
        let start = lot % self.blocks.len().max(1);
        for slots in [start..self.blocks.len(), 0..start] {
            for (slot, &blocks) in slots.clone().zip(&self.blocks[slots]) {
                if blocks > least && count > 0 {
                    if best.len() == count {
                        best.pop();
                    }
                    best.push(Reverse((blocks, slot)));
                    least = best.peek().filter(|_| best.len() == count).map_or(0, |it| it.0.0);
                }
            }
        }
        best.into_iter().map(|Reverse((_, slot))| self.index.caches.endpoint(slot)).collect()
    }

    /// The match on `endpoint` and the state of its cache, or `None` if the index does not know it.
    pub fn on(&self, endpoint: EndpointKey) -> Option<Match> {
        let slot = self.index.caches.find(endpoint)?;
        let cache = &self.index.caches[slot];
        let idle_for = cache.evicted_up_to.map(|stamp| self.index.clock - stamp);
        Some(Match { blocks: self.blocks[slot], capacity: cache.capacity, idle_for })
    }
}

impl Index {
    /// An index without endpoints, which will use at most `budget_bytes` for blocks.
    pub fn new(budget_bytes: usize) -> Self {
        let (caches, evictions) = (Slots::default(), Evictions::default());
        Self { runs: Runs::new(), caches, evictions, budget_bytes, blocks: 0, clock: 0 }
    }

    /// The blocks held, counted once for each endpoint that holds them.
    pub fn blocks(&self) -> usize {
        self.blocks
    }

    /// The capacity of `endpoint` in blocks, or `None` if it is unknown to the index.
    pub fn capacity(&self, endpoint: EndpointKey) -> Option<usize> {
        self.caches.find(endpoint).map(|slot| self.caches[slot].capacity)
    }

    /// Whether `endpoint` has filled up since it was last empty.
    pub fn has_evicted(&self, endpoint: EndpointKey) -> bool {
        self.caches.find(endpoint).is_some_and(|slot| self.caches[slot].evicted_up_to.is_some())
    }

    /// Adds `endpoint` with room for `capacity` blocks, or changes its capacity.
    pub fn set_capacity(&mut self, endpoint: EndpointKey, capacity: usize) {
        let slot = self.caches.add(endpoint);
        self.caches[slot].capacity = capacity;
        // A new endpoint makes every endpoint's share of the budget smaller.
        self.set_budget(self.budget_bytes);
    }

    /// Changes the memory budget.
    pub fn set_budget(&mut self, budget_bytes: usize) {
        self.budget_bytes = budget_bytes;
        for slot in 0..self.caches.end() {
            self.evict(slot);
        }
    }

    /// Forgets all that `endpoint` holds.
    pub fn clear(&mut self, endpoint: EndpointKey) {
        if let Some(slot) = self.caches.find(endpoint) {
            while self.evict_oldest(slot, usize::MAX) {}
        }
    }

    /// Forgets `endpoint`. Later insertions for it are ignored.
    pub fn remove(&mut self, endpoint: EndpointKey) {
        self.clear(endpoint);
        self.caches.remove(endpoint);
    }

    /// How much of each of `chains` the endpoints hold. This does not count as a use.
    pub fn matches<'a>(&self, chains: impl IntoIterator<Item = &'a [BlockHash]>) -> Matches<'_> {
        let mut blocks = vec![0; self.caches.end()];
        self.runs.follow(blocks.len(), chains, |entry, common| {
            let held = entry.length().min(common);
            blocks[entry.slot()] += held;
            held
        });
        Matches { index: self, blocks }
    }

    /// Has `chain` refer to the index's copy of its hashes, as far as there is one, and free its own.
    pub fn share(&self, chain: &mut Chain) {
        let (mut runs, mut rest) = (Vec::new(), chain.hashes());
        while let Some(run) = rest.first().and_then(|&first| self.runs.get(first)) {
            let common = shared_length(&run.hashes, rest);
            // The chain may come to be a run's only owner, and must not keep much that it does not need.
            let is_worth_it = 2 * common >= run.hashes.len();
            let hashes =
                if is_worth_it { run.hashes.clone() } else { rest[..common].to_vec().into() };
            runs.push((hashes, common));
            rest = &rest[common..];
        }
        chain.replace_start(runs);
    }

    /// About how many leading `blocks` an endpoint has lately evicted, or lost in a restart.
    pub fn evicted(&self, blocks: &[BlockHash]) -> usize {
        self.evictions.leading(blocks)
    }

    /// Adds `chain` to `endpoint`, as its most recent use.
    pub fn insert(
        &mut self,
        endpoint: EndpointKey,
        chain: &[BlockHash],
        certainty: Certainty,
    ) -> Insertion {
        let start = self.clock;
        self.clock += chain.len() as Stamp;
        let insertion = Insertion { endpoint, stamps: start..self.clock };
        let Some(slot) = self.caches.find(endpoint) else { return insertion };
        let mut rest = &chain[..chain.len().min(self.caches[slot].capacity)];
        let mut origin = None;
        while let [key, ..] = *rest {
            let mut shared = self.runs.get(key).map_or(0, |run| shared_length(&run.hashes, rest));
            let goes_on_elsewhere =
                rest.get(shared).is_some_and(|&next| shared > 0 && self.runs.get(next).is_some());
            let run = self.runs.get_or_add(key);
            if shared == run.hashes.len() && shared < rest.len() && !goes_on_elsewhere {
                run.hashes_mut().extend_from_slice(&rest[shared..]);
                shared = rest.len();
            }

            run.origin =
                origin.replace((key, NonZeroUsize::new(shared).unwrap_or(NonZeroUsize::MIN)));

            let (entry, cache) = (run.entry_or_add(slot), &mut self.caches[slot]);
            // Stamps decrease along the chain, so that its tail is evicted before its head.
            let stamp = start + rest.len() as Stamp - 1;
            let (gained, confirmed) = (shared.saturating_sub(entry.length()), entry.confirmed());
            entry.touch(shared, stamp, certainty, |outdated| _ = cache.uses.remove(&outdated));
            cache.uses.insert(stamp, key);
            cache.confirmed_blocks += entry.confirmed() - confirmed;
            cache.blocks += gained;
            self.blocks += gained;
            rest = &rest[shared..];
        }
        self.evict(slot);
        insertion
    }

    /// Removes the blocks that only this speculative `insertion` added.
    pub fn retract(&mut self, insertion: Insertion) {
        let Some(slot) = self.caches.find(insertion.endpoint) else { return };
        let uses: Vec<_> = self.caches[slot]
            .uses
            .range(insertion.stamps)
            .map(|(&stamp, &key)| (stamp, key))
            .collect();
        for (stamp, key) in uses {
            let Some(entry) = self.runs.get_mut(key).and_then(|run| run.entry_mut(slot)) else {
                continue;
            };
            if entry.is_oldest_use(stamp) {
                let length = entry.length_without_oldest_use().max(entry.confirmed());
                self.shorten(slot, key, length);
            } else if entry.forget_unconfirmed_use(stamp) {
                self.caches[slot].uses.remove(&stamp);
            }
        }
    }

    fn evict(&mut self, slot: Slot) {
        let budget = self.budget_bytes / self.caches.endpoints().max(1);
        loop {
            let cache = &self.caches[slot];
            let bytes = cache.blocks * HASH_BYTES + cache.uses.len() * USE_BYTES;
            let excess = cache
                .confirmed_blocks
                .saturating_sub(cache.capacity)
                .max(bytes.saturating_sub(budget).div_ceil(HASH_BYTES));
            if excess == 0 || !self.evict_oldest(slot, excess) {
                return;
            }
        }
    }

    /// Evicts up to `most` blocks of the oldest use. Returns `false` if the endpoint holds nothing.
    fn evict_oldest(&mut self, slot: Slot, most: usize) -> bool {
        let Some((_, &key)) = self.caches[slot].uses.first_key_value() else { return false };
        let Some((run, entry)) = self.runs.get(key).and_then(|run| Some((run, run.entry(slot)?)))
        else {
            return false;
        };
        let length = entry.length().saturating_sub(most).max(entry.length_without_oldest_use());
        self.evictions.add(&run.hashes[length..entry.length()], self.blocks);
        self.shorten(slot, key, length);
        let cache = &mut self.caches[slot];
        cache.evicted_up_to = cache.uses.keys().next().copied();
        true
    }

    /// Truncates what the endpoint in `slot` holds of the run `key` to `length` blocks.
    fn shorten(&mut self, slot: Slot, key: BlockHash, length: usize) {
        let cache = &mut self.caches[slot];
        self.runs.shrink(key, slot, |entry| {
            let lost = entry.length() - length;
            cache.confirmed_blocks -= entry.confirmed().saturating_sub(length);
            entry.shorten(length, |outdated| _ = cache.uses.remove(&outdated));
            cache.blocks -= lost;
            self.blocks -= lost;
        });
    }
}
