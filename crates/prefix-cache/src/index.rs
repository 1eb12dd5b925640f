//! Which endpoint holds how much of which chain.
//!
//! Blocks are stored in *runs*: stretches of one chain, found by their first hash and shared by all
//! endpoints that hold any of them. Because a hash stands for everything before it, the part of a run
//! that a prompt shares is found by binary search. So a look-up or an insertion costs a step for each
//! place where the prompt branches off, not for each block, and a block costs little more than its hash.

mod holding;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::ops::Range;

use foldhash::HashMap;
use warmlane_types::EndpointKey;

use self::holding::{Holding, Stamp};
use crate::BlockHash;

/// The memory charged for a block: its hash, in a vector that is at least half full.
const BLOCK_BYTES: usize = 2 * size_of::<BlockHash>();

/// The memory charged for each entry in an endpoint's order of use, which covers that entry, a holding,
/// and a run with its place in the map.
const USE_BYTES: usize = 384;

/// A model of the endpoints' prefix caches.
///
/// Each endpoint evicts as an engine does: the least recently used block first, and so a prompt's tail
/// before its head. It is bounded by its own capacity, and by an equal share of the memory budget.
#[derive(Debug)]
pub struct Index {
    runs: HashMap<BlockHash, Run>,
    slots: HashMap<EndpointKey, Slot>,
    caches: Vec<Cache>,
    free_slots: Vec<Slot>,
    budget_bytes: usize,
    blocks: usize,
    clock: Stamp,
}

/// An endpoint's place in [`Index::caches`].
type Slot = usize;

#[derive(Debug)]
struct Run {
    hashes: Vec<BlockHash>,
    /// Sorted by slot.
    holdings: Vec<Holding>,
}

#[derive(Debug, Default)]
struct Cache {
    capacity: usize,
    blocks: usize,
    /// Only these take up capacity: a request that the engine refuses has evicted nothing.
    confirmed_blocks: usize,
    /// The oldest use that its last eviction left.
    evicted_up_to: Option<Stamp>,
    /// The run of each use, oldest first.
    uses: BTreeMap<Stamp, BlockHash>,
}

/// Whether an endpoint is known to have the blocks that it is credited with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Certainty {
    /// It was picked for them. [`Index::retract`] can take them back.
    Expected,
    /// It has answered for them.
    Confirmed,
}

/// One insertion, for [`Index::retract`] to take back.
#[derive(Clone, Debug)]
pub struct Credit {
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
    /// How many blocks the index has been given since the endpoint's next victim was used, or `None`
    /// if it has had no need to evict.
    pub idle_for: Option<u64>,
}

impl Matches<'_> {
    /// The blocks that `endpoint` holds, summed over the chains.
    pub fn blocks(&self, endpoint: EndpointKey) -> usize {
        self.on(endpoint).map_or(0, |found| found.blocks)
    }

    /// That, and the state of its cache, unless `endpoint` is unknown to the index.
    pub fn on(&self, endpoint: EndpointKey) -> Option<Match> {
        let slot = *self.index.slots.get(&endpoint)?;
        let cache = &self.index.caches[slot];
        let idle_for = cache.evicted_up_to.map(|stamp| self.index.clock - stamp);
        Some(Match { blocks: self.blocks[slot], capacity: cache.capacity, idle_for })
    }
}

impl Index {
    /// An index without endpoints, which will use at most `budget_bytes` for blocks.
    pub fn new(budget_bytes: usize) -> Self {
        let (runs, slots) = (HashMap::default(), HashMap::default());
        Self {
            runs,
            slots,
            caches: Vec::new(),
            free_slots: Vec::new(),
            budget_bytes,
            blocks: 0,
            clock: 0,
        }
    }

    /// The blocks held, counted once for each endpoint that holds them.
    pub fn blocks(&self) -> usize {
        self.blocks
    }

    /// The capacity of `endpoint` in blocks, or `None` if it is unknown to the index.
    pub fn capacity(&self, endpoint: EndpointKey) -> Option<usize> {
        self.slots.get(&endpoint).map(|&slot| self.caches[slot].capacity)
    }

    /// Whether `endpoint` has filled up since it was last empty.
    pub fn has_evicted(&self, endpoint: EndpointKey) -> bool {
        self.slots.get(&endpoint).is_some_and(|&slot| self.caches[slot].evicted_up_to.is_some())
    }

    /// Adds `endpoint` with room for `capacity` blocks, or changes its capacity.
    pub fn set_capacity(&mut self, endpoint: EndpointKey, capacity: usize) {
        let slot = *self.slots.entry(endpoint).or_insert_with(|| {
            self.free_slots.pop().unwrap_or_else(|| {
                self.caches.push(Cache::default());
                self.caches.len() - 1
            })
        });
        self.caches[slot].capacity = capacity;
        // A newcomer makes everyone's share of the budget smaller.
        self.set_budget(self.budget_bytes);
    }

    /// Changes the memory budget.
    pub fn set_budget(&mut self, budget_bytes: usize) {
        self.budget_bytes = budget_bytes;
        for slot in 0..self.caches.len() {
            self.evict(slot);
        }
    }

    /// Forgets all that `endpoint` holds.
    pub fn clear(&mut self, endpoint: EndpointKey) {
        if let Some(&slot) = self.slots.get(&endpoint) {
            while self.evict_oldest(slot, usize::MAX) {}
        }
    }

    /// Forgets `endpoint`. Later insertions for it are ignored.
    pub fn remove(&mut self, endpoint: EndpointKey) {
        self.clear(endpoint);
        self.free_slots.extend(self.slots.remove(&endpoint));
    }

    /// How much of each of `chains` the endpoints hold. This does not count as a use.
    pub fn matches<'a>(&self, chains: impl IntoIterator<Item = &'a [BlockHash]>) -> Matches<'_> {
        let mut blocks = vec![0; self.caches.len()];
        // How far each endpoint has followed the chains, laid end to end, without a gap.
        let mut reached = vec![0; self.caches.len()];
        let mut chain_start = 0;
        for chain in chains {
            let mut at = 0;
            while let Some(run) = chain.get(at).and_then(|hash| self.runs.get(hash)) {
                let shared = shared_length(&run.hashes, &chain[at..]);
                for holding in &run.holdings {
                    if at == 0 || reached[holding.slot] == chain_start + at {
                        let held = holding.length().min(shared);
                        reached[holding.slot] = chain_start + at + held;
                        blocks[holding.slot] += held;
                    }
                }
                at += shared;
            }
            chain_start += chain.len();
        }
        Matches { index: self, blocks }
    }

    /// Credits `endpoint` with `chain`, as its most recent use.
    pub fn insert(
        &mut self,
        endpoint: EndpointKey,
        chain: &[BlockHash],
        certainty: Certainty,
    ) -> Credit {
        let start = self.clock;
        self.clock += chain.len() as Stamp;
        let credit = Credit { endpoint, stamps: start..self.clock };
        let Some(&slot) = self.slots.get(&endpoint) else { return credit };
        let mut rest = &chain[..chain.len().min(self.caches[slot].capacity)];
        while let [key, ..] = *rest {
            let mut shared = self.runs.get(&key).map_or(0, |run| shared_length(&run.hashes, rest));
            let goes_on_elsewhere =
                rest.get(shared).is_some_and(|next| shared > 0 && self.runs.contains_key(next));
            let run = self
                .runs
                .entry(key)
                .or_insert_with(|| Run { hashes: Vec::new(), holdings: Vec::with_capacity(1) });
            if shared == run.hashes.len() && !goes_on_elsewhere {
                run.hashes.extend_from_slice(&rest[shared..]);
                shared = rest.len();
            }

            let position = run.position(slot).unwrap_or_else(|position| {
                run.holdings.insert(position, Holding::new(slot));
                position
            });
            let (holding, cache) = (&mut run.holdings[position], &mut self.caches[slot]);
            // Stamps fall along the chain, so that its tail is older than its head.
            let stamp = start + rest.len() as Stamp - 1;
            let (gained, confirmed) =
                (shared.saturating_sub(holding.length()), holding.confirmed());
            holding.touch(shared, stamp, certainty, |outdated| _ = cache.uses.remove(&outdated));
            cache.uses.insert(stamp, key);
            cache.confirmed_blocks += holding.confirmed() - confirmed;
            cache.blocks += gained;
            self.blocks += gained;
            rest = &rest[shared..];
        }
        self.evict(slot);
        credit
    }

    /// Takes back the blocks that only `credit` expected its endpoint to hold.
    pub fn retract(&mut self, credit: Credit) {
        let Some(&slot) = self.slots.get(&credit.endpoint) else { return };
        let uses: Vec<_> = self.caches[slot]
            .uses
            .range(credit.stamps)
            .map(|(&stamp, &key)| (stamp, key))
            .collect();
        for (stamp, key) in uses {
            let Some(holding) = self.runs.get_mut(&key).and_then(|run| run.holding_mut(slot))
            else {
                continue;
            };
            if holding.is_oldest_use(stamp) {
                let length = holding.length_without_oldest_use().max(holding.confirmed());
                self.shorten(slot, key, length);
            } else if holding.forget_unconfirmed_use(stamp) {
                self.caches[slot].uses.remove(&stamp);
            }
        }
    }

    fn evict(&mut self, slot: Slot) {
        let share = self.budget_bytes / self.slots.len().max(1);
        loop {
            let cache = &self.caches[slot];
            let bytes = cache.blocks * BLOCK_BYTES + cache.uses.len() * USE_BYTES;
            let excess = cache
                .confirmed_blocks
                .saturating_sub(cache.capacity)
                .max(bytes.saturating_sub(share).div_ceil(BLOCK_BYTES));
            if excess == 0 || !self.evict_oldest(slot, excess) {
                return;
            }
        }
    }

    /// Evicts up to `most` blocks of the oldest use. Returns `false` if the endpoint holds nothing.
    fn evict_oldest(&mut self, slot: Slot, most: usize) -> bool {
        let Some((_, &key)) = self.caches[slot].uses.first_key_value() else { return false };
        let Some(holding) = self.runs.get(&key).and_then(|run| run.holding(slot)) else {
            return false;
        };
        self.shorten(
            slot,
            key,
            holding.length().saturating_sub(most).max(holding.length_without_oldest_use()),
        );
        let cache = &mut self.caches[slot];
        cache.evicted_up_to = cache.uses.keys().next().copied();
        true
    }

    /// Cuts what `slot` holds of the run `key` down to `length`, and the run to what anyone holds.
    fn shorten(&mut self, slot: Slot, key: BlockHash, length: usize) {
        let Some(run) = self.runs.get_mut(&key) else { return };
        let Ok(position) = run.position(slot) else { return };
        let (holding, cache) = (&mut run.holdings[position], &mut self.caches[slot]);
        let lost = holding.length() - length;
        cache.confirmed_blocks -= holding.confirmed().saturating_sub(length);
        holding.shorten(length, |outdated| _ = cache.uses.remove(&outdated));
        cache.blocks -= lost;
        self.blocks -= lost;
        if length == 0 {
            run.holdings.remove(position);
            give_back_room(&mut run.holdings);
        }
        match run.holdings.iter().map(Holding::length).max() {
            Some(longest) => {
                run.hashes.truncate(longest);
                give_back_room(&mut run.hashes);
            }
            None => drop(self.runs.remove(&key)),
        }
    }
}

impl Run {
    fn position(&self, slot: Slot) -> Result<usize, usize> {
        self.holdings.binary_search_by_key(&slot, |holding| holding.slot)
    }

    fn holding(&self, slot: Slot) -> Option<&Holding> {
        self.position(slot).ok().map(|position| &self.holdings[position])
    }

    fn holding_mut(&mut self, slot: Slot) -> Option<&mut Holding> {
        self.position(slot).ok().map(|position| &mut self.holdings[position])
    }
}

/// How many leading hashes two chains share. Once they differ they never agree again.
fn shared_length(first: &[BlockHash], second: &[BlockHash]) -> usize {
    let (mut low, mut high) = (0, first.len().min(second.len()));
    if first[..high].last() == second[..high].last() {
        return high;
    }
    while low < high {
        let middle = low.midpoint(high);
        if first[middle] == second[middle] {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    low
}

/// Keeps `items` at least half full, as the memory charged for them assumes.
fn give_back_room<T>(items: &mut Vec<T>) {
    if items.capacity() > 2 * items.len() {
        items.shrink_to_fit();
    }
}
