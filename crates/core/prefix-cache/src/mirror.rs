//! What each endpoint says that it holds.

mod placing;
#[cfg(test)]
mod tests;

use foldhash::HashMap;
use warmlane_types::EndpointKey;

use self::placing::Placing;
use crate::runs::{HASH_BYTES, Runs, Share};
use crate::slots::{Slot, Slots};
use crate::{BlockHash, Seed};

/// How many kinds of storage a [`Mirror`] tells apart.
pub const TIERS: usize = 8;

/// The memory charged for a block's entry in a map that may be less than half full.
const ENTRY_BYTES: usize = 2 * size_of::<(BlockId, Block)>() + 16;

/// The memory charged for a [`Placing`], which covers its run too.
const PLACING_BYTES: usize = 256;

/// An engine's own name for a block. It means nothing on another endpoint.
pub type BlockId = u64;

/// A kind of storage, such as GPU memory. The lower its rank, the more it is worth.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tier(u8);

impl Tier {
    const BEST: Self = Self(0);

    /// The tier of this `rank`, if it is below [`TIERS`].
    pub fn new(rank: usize) -> Option<Self> {
        u8::try_from(rank).ok().filter(|_| rank < TIERS).map(Self)
    }

    fn bit(self) -> u8 {
        1 << self.0
    }
}

/// What comes before some stored blocks.
#[derive(Clone, Copy, Debug)]
pub enum Parent {
    /// Nothing: they start a chain.
    Root(Seed),
    /// A block that the endpoint holds.
    Block(BlockId),
}

/// An engine spoke of a block that the mirror lacks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct UnknownBlock;

/// A copy of the endpoints' prefix caches, block for block. It evicts only when told to.
///
/// Its hashes are those of a [`Chain`](crate::Chain) over the same content, so the engines' own need not
/// be reproducible.
#[derive(Debug)]
pub struct Mirror {
    runs: Runs<Placing>,
    caches: Slots<Cache>,
    weights: [f64; TIERS],
    blocks: usize,
}

#[derive(Debug, Default)]
struct Cache {
    blocks: HashMap<BlockId, Block>,
    /// The memory charged for its part of the runs.
    run_bytes: usize,
}

#[derive(Clone, Copy, Debug)]
struct Block {
    place: Place,
    /// By tier. An engine may hold a block twice, and then tells of each copy.
    copies: [u8; TIERS],
}

/// Where a block is. That stays so for as long as anyone holds it.
#[derive(Clone, Copy, Debug)]
struct Place {
    hash: BlockHash,
    run: BlockHash,
    offset: usize,
}

impl Mirror {
    /// A mirror without endpoints, in which a block is worth the weight of its best tier.
    pub fn new(weights: [f64; TIERS]) -> Self {
        Self { runs: Runs::new(), caches: Slots::default(), weights, blocks: 0 }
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
        let bytes = |cache: &Cache| cache.blocks.len() * ENTRY_BYTES + cache.run_bytes;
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
                let place = self.caches[slot].blocks.get(&id).ok_or(UnknownBlock)?.place;
                (place.hash, Some(place))
            }
        };
        for (id, content) in blocks {
            let place = match self.caches[slot].blocks.get(&id) {
                Some(known) => known.place,
                None => self.find_place(previous, hash.then(content)),
            };
            let block = self.caches[slot].blocks.entry(id).or_insert_with(|| {
                self.blocks += 1;
                Block { place, copies: [0; TIERS] }
            });
            let block = block.with_one_more(tier);
            self.show(slot, block);
            (hash, previous) = (place.hash, Some(place));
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
        self.show(slot, block);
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
        self.show(slot, block);
        Ok(())
    }

    /// Forgets `endpoint` and all that it holds.
    pub fn remove(&mut self, endpoint: EndpointKey) {
        let Some(slot) = self.caches.find(endpoint) else { return };
        let blocks = std::mem::take(&mut self.caches[slot].blocks);
        self.blocks -= blocks.len();
        #[expect(clippy::iter_over_hash_type, reason = "every order leaves the same runs")]
        for block in blocks.values() {
            self.runs.shrink(block.place.run, slot, |placing| *placing = Placing::empty(slot));
        }
        self.caches.remove(endpoint);
    }

    /// Looks `chains` up, and returns what the leading blocks that an endpoint holds of them are worth.
    pub fn worth<'a, C: IntoIterator<Item = &'a [BlockHash]>>(
        &self,
        chains: C,
    ) -> impl Fn(EndpointKey) -> f64 + use<'_, C> {
        let mut sums = vec![0.0; self.caches.end()];
        self.runs.follow(sums.len(), chains, |placing, common| {
            let (blocks, worth) = placing.leading(common, &self.weights);
            sums[placing.slot()] += worth;
            blocks
        });
        move |endpoint| self.caches.find(endpoint).map_or(0.0, |slot| sums[slot])
    }

    /// How many leading blocks of `chain` are in any tier of `endpoint`.
    pub fn held(&self, endpoint: EndpointKey, chain: &[BlockHash]) -> usize {
        let (slot, mut held) = (self.caches.find(endpoint), 0);
        self.runs.follow(self.caches.end(), [chain], |placing, common| {
            if Some(placing.slot()) != slot {
                return 0;
            }
            let (blocks, _) = placing.leading(common, &self.weights);
            held += blocks;
            blocks
        });
        held
    }

    /// The place of the block `hash`, which is made if no endpoint has the block.
    fn find_place(&mut self, parent: Option<Place>, hash: BlockHash) -> Place {
        let starts_run = self.runs.get(hash).is_some();
        if let Some(parent) = parent.filter(|_| !starts_run)
            && let Some(run) = self.runs.get_mut(parent.run)
            && let Some(rest) = run.hashes.get(parent.offset..)
            && (*rest == [parent.hash] || rest.starts_with(&[parent.hash, hash]))
        {
            run.hashes.extend((rest.len() == 1).then_some(hash));
            return Place { hash, run: parent.run, offset: parent.offset + 1 };
        }
        self.runs.get_or_add(hash).hashes.extend((!starts_run).then_some(hash));
        Place { hash, run: hash, offset: 0 }
    }

    /// Brings the runs in line with the tiers that `slot` has `block` in.
    fn show(&mut self, slot: Slot, block: Block) {
        let Place { hash, run: first, offset } = block.place;
        // Of two ids for one content, the first to go takes the block's place with it.
        let is_in_place = |hashes: &[BlockHash]| hashes.get(offset) == Some(&hash);
        let Some(run) = self.runs.get_mut(first).filter(|run| is_in_place(&run.hashes)) else {
            return;
        };
        let cache = &mut self.caches[slot];
        let mut set = |placing: &mut Placing| {
            cache.run_bytes -= charge(placing);
            placing.set(offset, block.tiers());
            cache.run_bytes += charge(placing);
        };
        match block.tiers() {
            0 => self.runs.shrink(first, slot, set),
            _ => set(run.join(slot)),
        }
    }
}

fn charge(placing: &Placing) -> usize {
    match placing.extent() {
        0 => 0,
        blocks => PLACING_BYTES + blocks * (HASH_BYTES + 2),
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
