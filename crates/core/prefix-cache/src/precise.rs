//! The precise index: what each endpoint has cached, according to its KV events.

#[cfg(test)]
mod tests;
mod tier_entry;

use foldhash::HashMap;
use warmlane_types::EndpointKey;

use self::tier_entry::TierEntry;
use crate::runs::{HASH_BYTES, RunEntry, Runs};
use crate::slots::{Slot, Slots};
use crate::{BlockHash, Seed, TIERS, Tier};

/// The memory charged for a block's entry in a map that may be less than half full.
const BLOCK_BYTES: usize = 2 * size_of::<(BlockId, Block)>() + 16;

/// The memory charged for a [`TierEntry`] and its run.
const TIER_ENTRY_BYTES: usize = 256;

/// An engine's own hash of a block. It is not comparable between endpoints.
pub type BlockId = u64;

/// What comes before some stored blocks.
#[derive(Clone, Copy, Debug)]
pub enum Parent {
    /// Nothing: they start a chain.
    Root(Seed),
    /// A block that the endpoint holds.
    Block(BlockId),
}

/// An event refers to a block that is not in the index.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct UnknownBlock;

/// A copy of the endpoints' prefix caches, block for block. It evicts only when told to.
///
/// Its hashes are those of a [`Chain`](crate::Chain) over the same content, so the engines' own need not
/// be reproducible.
#[derive(Debug)]
pub struct PreciseIndex {
    runs: Runs<TierEntry>,
    caches: Slots<Cache>,
    weights: [f64; TIERS],
    blocks: usize,
    /// A bit for each tier that has ever had a block.
    used_tiers: u8,
}

#[derive(Debug, Default)]
struct Cache {
    blocks: HashMap<BlockId, Block>,
    /// The memory charged for its entries in the runs.
    run_bytes: usize,
}

#[derive(Clone, Copy, Debug)]
struct Block {
    location: Location,
    /// The copies in each tier. An engine may store a block twice, with an event for each copy.
    copies: [u8; TIERS],
}

/// Where a block is in the runs. It does not change while any endpoint holds the block.
#[derive(Clone, Copy, Debug)]
struct Location {
    hash: BlockHash,
    run: BlockHash,
    offset: usize,
}

impl PreciseIndex {
    /// An index without endpoints. A block counts for the weight of the best tier that has it.
    pub fn new(weights: [f64; TIERS]) -> Self {
        Self { runs: Runs::new(), caches: Slots::default(), weights, blocks: 0, used_tiers: 0 }
    }

    /// The blocks held, counted once for each endpoint that holds them.
    pub fn blocks(&self) -> usize {
        self.blocks
    }

    /// The blocks that `endpoint` holds.
    pub fn blocks_on(&self, endpoint: EndpointKey) -> usize {
        self.caches.find(endpoint).map_or(0, |slot| self.caches[slot].blocks.len())
    }

    /// The memory charged for them.
    pub fn bytes_on(&self, endpoint: EndpointKey) -> usize {
        let bytes = |cache: &Cache| cache.blocks.len() * BLOCK_BYTES + cache.run_bytes;
        self.caches.find(endpoint).map_or(0, |slot| bytes(&self.caches[slot]))
    }

    /// Notes that `endpoint` has put a copy of each of `blocks` in `tier`. Each has an id and its content,
    /// and follows the one before.
    pub fn store<'a>(
        &mut self,
        endpoint: EndpointKey,
        tier: Tier,
        parent: Parent,
        blocks: impl IntoIterator<Item = (BlockId, &'a [u8])>,
    ) -> Result<(), UnknownBlock> {
        let slot = self.caches.add(endpoint);
        let (mut hash, mut previous) = match parent {
            Parent::Root(seed) => (seed.start(), None),
            Parent::Block(id) => {
                let location = self.caches[slot].blocks.get(&id).ok_or(UnknownBlock)?.location;
                (location.hash, Some(location))
            }
        };
        for (id, content) in blocks {
            let location = match self.caches[slot].blocks.get(&id) {
                Some(known) => known.location,
                None => self.locate(previous, hash.then(content)),
            };
            let block = self.caches[slot].blocks.entry(id).or_insert_with(|| {
                self.blocks += 1;
                Block { location, copies: [0; TIERS] }
            });
            let block = block.with_one_more(tier);
            self.update_run(slot, block);
            (hash, previous) = (location.hash, Some(location));
        }
        Ok(())
    }

    /// Notes that `endpoint` has put a copy of a block that it holds in `tier`.
    pub fn copy(
        &mut self,
        endpoint: EndpointKey,
        tier: Tier,
        id: BlockId,
    ) -> Result<(), UnknownBlock> {
        let slot = self.caches.find(endpoint).ok_or(UnknownBlock)?;
        let block = self.caches[slot].blocks.get_mut(&id).ok_or(UnknownBlock)?.with_one_more(tier);
        self.update_run(slot, block);
        Ok(())
    }

    /// Notes that `endpoint` has dropped a copy of a block from `tier`.
    pub fn evict(
        &mut self,
        endpoint: EndpointKey,
        tier: Tier,
        id: BlockId,
    ) -> Result<(), UnknownBlock> {
        let slot = self.caches.find(endpoint).ok_or(UnknownBlock)?;
        let blocks = &mut self.caches[slot].blocks;
        let block = blocks.get_mut(&id).ok_or(UnknownBlock)?;
        let copies = &mut block.copies[usize::from(tier.0)];
        *copies = copies.checked_sub(1).ok_or(UnknownBlock)?;
        let block = *block;
        if block.tiers() == 0 {
            blocks.remove(&id);
            self.blocks -= 1;
            if blocks.capacity() > 4 * blocks.len() {
                blocks.shrink_to_fit();
            }
        }
        self.update_run(slot, block);
        Ok(())
    }

    /// Forgets `endpoint` and all that it holds.
    pub fn remove(&mut self, endpoint: EndpointKey) {
        let Some(slot) = self.caches.find(endpoint) else { return };
        let blocks = std::mem::take(&mut self.caches[slot].blocks);
        self.blocks -= blocks.len();
        #[expect(clippy::iter_over_hash_type, reason = "every order leaves the same runs")]
        for block in blocks.values() {
            self.runs.shrink(block.location.run, slot, |entry| *entry = TierEntry::empty(slot));
        }
        self.caches.remove(endpoint);
    }

    /// Looks `chains` up. The result gives an endpoint's leading blocks, summed by tier weight.
    pub fn weighted_matches<'a, C: IntoIterator<Item = &'a [BlockHash]>>(
        &self,
        chains: C,
    ) -> impl Fn(EndpointKey) -> f64 + use<'_, C> {
        let mut sums = vec![0.0; self.caches.end()];
        self.runs.follow(sums.len(), chains, |entry, common| {
            let (blocks, worth) = entry.leading(common, &self.weights);
            sums[entry.slot()] += worth;
            blocks
        });
        move |endpoint| self.caches.find(endpoint).map_or(0.0, |slot| sums[slot])
    }

    /// Whether any endpoint has ever had a block in `tier`.
    pub fn has_used(&self, tier: Tier) -> bool {
        self.used_tiers & tier.bit() != 0
    }

    /// Looks `chains` up. The result gives an endpoint's leading blocks in `tier`, or else in any.
    pub fn matches_in<'a, C: IntoIterator<Item = &'a [BlockHash]>>(
        &self,
        tier: Option<Tier>,
        chains: C,
    ) -> impl Fn(EndpointKey) -> usize + use<'_, C> {
        let (mask, mut sums) = (tier.map_or(u8::MAX, Tier::bit), vec![0; self.caches.end()]);
        self.runs.follow(sums.len(), chains, |entry, common| {
            let blocks = entry.leading_in(common, mask);
            sums[entry.slot()] += blocks;
            blocks
        });
        move |endpoint| self.caches.find(endpoint).map_or(0, |slot| sums[slot])
    }

    /// How many leading blocks of `chain` are in any tier of `endpoint`.
    pub fn held(&self, endpoint: EndpointKey, chain: &[BlockHash]) -> usize {
        let (slot, mut held) = (self.caches.find(endpoint), 0);
        self.runs.follow(self.caches.end(), [chain], |entry, common| {
            if Some(entry.slot()) != slot {
                return 0;
            }
            let (blocks, _) = entry.leading(common, &self.weights);
            held += blocks;
            blocks
        });
        held
    }

    /// The location of the block `hash`. It is added to the runs if no endpoint has it.
    fn locate(&mut self, parent: Option<Location>, hash: BlockHash) -> Location {
        let starts_run = self.runs.get(hash).is_some();
        if let Some(parent) = parent.filter(|_| !starts_run)
            && let Some(run) = self.runs.get_mut(parent.run)
            && let Some(rest) = run.hashes.get(parent.offset..)
            && (*rest == [parent.hash] || rest.starts_with(&[parent.hash, hash]))
        {
            if rest.len() == 1 {
                run.hashes_mut().push(hash);
            }
            return Location { hash, run: parent.run, offset: parent.offset + 1 };
        }
        self.runs.get_or_add(hash).hashes_mut().extend((!starts_run).then_some(hash));
        Location { hash, run: hash, offset: 0 }
    }

    /// Copies the tiers of `block` into the run's entry for `slot`.
    fn update_run(&mut self, slot: Slot, block: Block) {
        self.used_tiers |= block.tiers();
        let Location { hash, run: first, offset } = block.location;
        // If two ids have the same content, evicting the first may already have truncated the run.
        let is_in_place = |hashes: &[BlockHash]| hashes.get(offset) == Some(&hash);
        let Some(run) = self.runs.get_mut(first).filter(|run| is_in_place(&run.hashes)) else {
            return;
        };
        let cache = &mut self.caches[slot];
        let mut set = |entry: &mut TierEntry| {
            cache.run_bytes -= charged_bytes(entry);
            entry.set(offset, block.tiers());
            cache.run_bytes += charged_bytes(entry);
        };
        match block.tiers() {
            0 => self.runs.shrink(first, slot, set),
            _ => set(run.entry_or_add(slot)),
        }
    }
}

fn charged_bytes(entry: &TierEntry) -> usize {
    match entry.extent() {
        0 => 0,
        blocks => TIER_ENTRY_BYTES + blocks * (HASH_BYTES + 2),
    }
}

impl Block {
    fn with_one_more(&mut self, tier: Tier) -> Self {
        let copies = &mut self.copies[usize::from(tier.0)];
        *copies = copies.saturating_add(1);
        *self
    }

    /// A bit for each tier that has a copy.
    fn tiers(self) -> u8 {
        self.copies.iter().rev().fold(0, |bits, &copies| bits << 1 | u8::from(copies > 0))
    }
}
