//! How both indexes store blocks.
//!
//! A *run* is a segment of one chain, keyed by its first hash and shared by all endpoints that hold
//! any of it. A hash covers everything before it, so binary search finds how much of a run a prompt
//! matches. A look-up therefore costs a step for each branch, not for each block, and a block takes
//! little more memory than its hash.

use std::num::NonZeroUsize;
use std::sync::Arc;

use foldhash::HashMap;

use crate::BlockHash;
use crate::slots::Slot;

/// The memory charged for a block of a run: its hash, in a vector that is at least half full.
pub(crate) const HASH_BYTES: usize = 2 * size_of::<BlockHash>();

/// What one endpoint holds of one run.
pub(crate) trait RunEntry {
    fn empty(slot: Slot) -> Self;

    fn slot(&self) -> Slot;

    /// One more than the position of the last block that it holds.
    fn extent(&self) -> usize;
}

/// The runs, by their first hash.
#[derive(Debug)]
pub(crate) struct Runs<S>(HashMap<BlockHash, Run<S>>);

#[derive(Debug)]
pub(crate) struct Run<S> {
    /// Copied on write, since open requests [share](crate::Index::share) them.
    pub(crate) hashes: Arc<Vec<BlockHash>>,
    /// The parent run, and after how many of its blocks this one branches off. Only `Index` sets
    /// it.
    pub(crate) origin: Option<(BlockHash, NonZeroUsize)>,
    /// Sorted by slot.
    entries: Vec<S>,
}

impl<S: RunEntry> Runs<S> {
    pub(crate) fn new() -> Self {
        Self(HashMap::default())
    }

    pub(crate) fn get(&self, first: BlockHash) -> Option<&Run<S>> {
        self.0.get(&first)
    }

    pub(crate) fn get_mut(&mut self, first: BlockHash) -> Option<&mut Run<S>> {
        self.0.get_mut(&first)
    }

    /// The run that starts with `first`. A new one has no hashes yet.
    pub(crate) fn get_or_add(&mut self, first: BlockHash) -> &mut Run<S> {
        let run = || Run { hashes: Arc::default(), origin: None, entries: Vec::with_capacity(1) };
        self.0.entry(first).or_insert_with(run)
    }

    #[cfg(test)]
    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    /// Matches `chains` against each of `slots` endpoints, up to the endpoint's first missing
    /// block.
    ///
    /// `held` gets each entry on the way, and how many blocks its run has in common with the chain.
    /// It returns how many of those the endpoint holds, counted from the first.
    #[inline]
    pub(crate) fn follow<'a>(
        &self,
        slots: usize,
        chains: impl IntoIterator<Item = &'a [BlockHash]>,
        mut held: impl FnMut(&S, usize) -> usize,
    ) {
        // How far each endpoint has matched, as an offset into the concatenated chains.
        let mut reached = vec![0; slots];
        let mut chain_start = 0;
        for chain in chains {
            let mut at = 0;
            while let Some(run) = chain.get(at).and_then(|hash| self.0.get(hash)) {
                let common = shared_length(&run.hashes, &chain[at..]);
                for entry in &run.entries {
                    let reached = &mut reached[entry.slot()];
                    if at == 0 || *reached == chain_start + at {
                        *reached = chain_start + at + held(entry, common);
                    }
                }
                at += common;
            }
            chain_start += chain.len();
        }
    }

    /// Lets `cut` remove blocks from the entry of `slot` in the run `first`. Then frees the part of
    /// the run that no endpoint holds.
    pub(crate) fn shrink(&mut self, first: BlockHash, slot: Slot, cut: impl FnOnce(&mut S)) {
        let Some(run) = self.0.get_mut(&first) else { return };
        let Ok(position) = run.position(slot) else { return };
        cut(&mut run.entries[position]);
        if run.entries[position].extent() == 0 {
            run.entries.remove(position);
            shrink_if_sparse(&mut run.entries);
        }
        // Many endpoints may hold a run, and most of them all of it.
        if run.entries.iter().any(|it| it.extent() == run.hashes.len()) {
            return;
        }
        match run.entries.iter().map(S::extent).max() {
            Some(longest) => {
                let hashes = run.hashes_mut();
                hashes.truncate(longest);
                shrink_if_sparse(hashes);
            }
            None => drop(self.0.remove(&first)),
        }
    }
}

impl<S: RunEntry> Run<S> {
    pub(crate) fn hashes_mut(&mut self) -> &mut Vec<BlockHash> {
        Arc::make_mut(&mut self.hashes)
    }

    pub(crate) fn entry(&self, slot: Slot) -> Option<&S> {
        self.position(slot).ok().map(|position| &self.entries[position])
    }

    pub(crate) fn entry_mut(&mut self, slot: Slot) -> Option<&mut S> {
        self.position(slot).ok().map(|position| &mut self.entries[position])
    }

    /// The entry of `slot`. An empty one is added if it has none.
    pub(crate) fn entry_or_add(&mut self, slot: Slot) -> &mut S {
        let position = self.position(slot).unwrap_or_else(|position| {
            self.entries.insert(position, S::empty(slot));
            position
        });
        &mut self.entries[position]
    }

    fn position(&self, slot: Slot) -> Result<usize, usize> {
        self.entries.binary_search_by_key(&slot, S::slot)
    }
}

/// How many leading hashes two chains share. Once they differ they never agree again.
pub fn shared_length(first: &[BlockHash], second: &[BlockHash]) -> usize {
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
pub(crate) fn shrink_if_sparse<T>(items: &mut Vec<T>) {
    if items.capacity() > 2 * items.len() {
        items.shrink_to_fit();
    }
}
