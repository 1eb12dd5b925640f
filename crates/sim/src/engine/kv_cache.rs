use std::collections::HashMap;
use std::collections::hash_map::Entry;

use foldhash::fast::FixedState;

/// A paged KV cache. A block that no sequence holds keeps its content until it is needed.
///
/// Those free blocks form a ring in order of eviction, so every operation on a block is O(1).
#[derive(Debug)]
pub(super) struct KvCache {
    blocks: Vec<Block>,
    by_hash: HashMap<u64, BlockId, FixedState>,
    free: usize,
}

pub(super) type BlockId = usize;

/// Not a real block: the next to be evicted follows it in the ring, and the last precedes it.
const ANCHOR: BlockId = 0;

#[derive(Debug)]
struct Block {
    hash: Option<u64>,
    holders: usize,
    previous: BlockId,
    next: BlockId,
}

impl KvCache {
    pub(super) fn new(capacity: usize) -> Self {
        let ring = capacity + 1;
        let blocks = (0..ring).map(|id| Block {
            hash: None,
            holders: 0,
            previous: (id + capacity) % ring,
            next: (id + 1) % ring,
        });
        Self { blocks: blocks.collect(), by_hash: HashMap::default(), free: capacity }
    }

    /// How many blocks no sequence holds.
    pub(super) fn free(&self) -> usize {
        self.free
    }

    /// Fills the empty `table` with `length` blocks, reusing the cached ones that lead `hashes`.
    ///
    /// Returns how many it reused, or `None`, having changed nothing, if there is no room.
    pub(super) fn claim(
        &mut self,
        table: &mut Vec<BlockId>,
        hashes: &[u64],
        length: usize,
    ) -> Option<usize> {
        table.reserve(length);
        table.extend(hashes.iter().map_while(|hash| self.by_hash.get(hash)));
        let reused = table.len();
        let shared = table.iter().filter(|&&id| self.blocks[id].holders > 0).count();
        if length - shared > self.free {
            table.clear();
            return None;
        }
        for &id in &*table {
            self.hold(id);
        }
        table.extend((reused..length).map_while(|_| self.allocate()));
        Some(reused)
    }

    /// Takes a blank block, or else evicts the one that was released longest ago.
    pub(super) fn allocate(&mut self) -> Option<BlockId> {
        let id = self.blocks[ANCHOR].next;
        if id == ANCHOR {
            return None;
        }
        if let Some(hash) = self.blocks[id].hash.take() {
            self.by_hash.remove(&hash);
        }
        self.hold(id);
        Some(id)
    }

    /// Makes a filled block reusable, and returns the block to hold from now on.
    ///
    /// That is another one if the content is cached already. With one copy of each content, a
    /// block never outlives the blocks that lead to it.
    pub(super) fn publish(&mut self, id: BlockId, hash: u64) -> BlockId {
        match self.by_hash.entry(hash) {
            Entry::Vacant(entry) => {
                self.blocks[id].hash = Some(hash);
                *entry.insert(id)
            }
            Entry::Occupied(entry) => {
                let original = *entry.get();
                self.hold(original);
                self.let_go(id);
                original
            }
        }
    }

    /// Empties `table`. Its tail will be evicted before its head, which more prompts share.
    pub(super) fn release(&mut self, table: &mut Vec<BlockId>) {
        while let Some(id) = table.pop() {
            self.let_go(id);
        }
    }

    fn hold(&mut self, id: BlockId) {
        let Block { holders, previous, next, .. } = self.blocks[id];
        self.blocks[id].holders += 1;
        if holders == 0 {
            self.link(previous, next);
            self.free -= 1;
        }
    }

    fn let_go(&mut self, id: BlockId) {
        let block = &mut self.blocks[id];
        block.holders -= 1;
        if block.holders == 0 {
            let previous = if block.hash.is_some() { self.blocks[ANCHOR].previous } else { ANCHOR };
            let next = self.blocks[previous].next;
            self.link(previous, id);
            self.link(id, next);
            self.free += 1;
        }
    }

    fn link(&mut self, previous: BlockId, next: BlockId) {
        self.blocks[previous].next = next;
        self.blocks[next].previous = previous;
    }
}
