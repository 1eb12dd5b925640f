use std::collections::HashMap;
use std::collections::hash_map::Entry;

use foldhash::fast::FixedState;

use super::Job;

/// A change to what an engine has cached.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CacheEvent {
    /// These blocks have been filled, each after the one before.
    Stored {
        /// Their hashes.
        hashes: Vec<u64>,
        /// The block before the first, unless that starts a prompt.
        parent: Option<u64>,
        /// The tokens of all of them.
        token_ids: Vec<u32>,
        /// The prompt's salt, if the first block starts it.
        salt: String,
    },
    /// These blocks have been evicted.
    Removed {
        /// Their hashes.
        hashes: Vec<u64>,
    },
}

/// A paged KV cache. A block that no sequence holds keeps its content until it is needed.
///
/// Those free blocks form a ring in order of eviction, so every operation on a block is O(1).
#[derive(Debug)]
pub(super) struct KvCache {
    blocks: Vec<Block>,
    by_hash: HashMap<u64, BlockId, FixedState>,
    free: usize,
    /// `None` if nobody asks for them.
    pub(super) events: Option<Vec<CacheEvent>>,
}

pub(super) type BlockId = usize;

/// The ring's sentinel. The next block to be evicted follows it, and the last precedes it.
const SENTINEL: BlockId = 0;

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
        Self { blocks: blocks.collect(), by_hash: HashMap::default(), free: capacity, events: None }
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
        let id = self.blocks[SENTINEL].next;
        if id == SENTINEL {
            return None;
        }
        if let Some(hash) = self.blocks[id].hash.take() {
            self.by_hash.remove(&hash);
            self.note_removed(hash);
        }
        self.hold(id);
        Some(id)
    }

    /// Makes a filled block reusable, and returns the block to hold from now on.
    ///
    /// That is another block if the content is cached already. Keeping one copy of each content
    /// ensures that a block is evicted before its parents.
    pub(super) fn publish(&mut self, id: BlockId, hash: u64) -> BlockId {
        match self.by_hash.entry(hash) {
            Entry::Vacant(entry) => {
                self.blocks[id].hash = Some(hash);
                *entry.insert(id)
            }
            Entry::Occupied(entry) => {
                let original = *entry.get();
                self.hold(original);
                self.release_block(id);
                original
            }
        }
    }

    /// Records that the block at `index` of `job` has been published for the first time.
    pub(super) fn note_stored(&mut self, job: &Job, index: usize, block_tokens: usize) {
        let Some(events) = &mut self.events else { return };
        let Some(tokens) = job.token_ids.chunks_exact(block_tokens).nth(index) else { return };
        let (hash, parent) = (job.block_hashes[index], job.block_hashes[..index].last().copied());
        match events.last_mut() {
            Some(CacheEvent::Stored { hashes, token_ids, .. })
                if hashes.last() == parent.as_ref() =>
            {
                hashes.push(hash);
                token_ids.extend_from_slice(tokens);
            }
            _ => {
                let salt = if index == 0 { job.salt.clone() } else { String::new() };
                events.push(CacheEvent::Stored {
                    hashes: vec![hash],
                    parent,
                    token_ids: tokens.to_vec(),
                    salt,
                });
            }
        }
    }

    fn note_removed(&mut self, hash: u64) {
        let Some(events) = &mut self.events else { return };
        match events.last_mut() {
            Some(CacheEvent::Removed { hashes }) => hashes.push(hash),
            _ => events.push(CacheEvent::Removed { hashes: vec![hash] }),
        }
    }

    /// Empties `table`. Its tail will be evicted before its head, which more prompts share.
    pub(super) fn release(&mut self, table: &mut Vec<BlockId>) {
        while let Some(id) = table.pop() {
            self.release_block(id);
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

    fn release_block(&mut self, id: BlockId) {
        let block = &mut self.blocks[id];
        block.holders -= 1;
        if block.holders == 0 {
            let previous =
                if block.hash.is_some() { self.blocks[SENTINEL].previous } else { SENTINEL };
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
