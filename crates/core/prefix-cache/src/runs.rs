//! How both indexes store blocks.
//!
//! A *run* is a stretch of one chain, found by its first hash and shared by all endpoints that hold any
//! of it. Because a hash stands for everything before it, the part of a run that a prompt shares is
//! found by binary search. So a look-up costs a step for each place where the prompt branches off, not
//! for each block, and a block costs little more than its hash.

use std::num::NonZeroUsize;

use foldhash::HashMap;

use crate::BlockHash;
use crate::slots::Slot;

/// The memory charged for a block of a run: its hash, in a vector that is at least half full.
pub(crate) const HASH_BYTES: usize = 2 * size_of::<BlockHash>();

/// What one endpoint holds of one run.
pub(crate) trait Share {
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
    pub(crate) hashes: Vec<BlockHash>,
    /// The run that leads to it, and after how many blocks, where its owner keeps track of that.
    pub(crate) origin: Option<(BlockHash, NonZeroUsize)>,
    /// Sorted by slot.
    shares: Vec<S>,
}

impl<S: Share> Runs<S> {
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
        let run = || Run { hashes: Vec::new(), origin: None, shares: Vec::with_capacity(1) };
        self.0.entry(first).or_insert_with(run)
    }

    #[cfg(test)]
    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    /// Follows `chains` for each of `slots` endpoints, as far as it has no gap.
    ///
    /// `held` gets each share on the way and how many blocks its run has in common with the chain. It
    /// says how many of those the share holds, from the first on.
    #[inline]
    pub(crate) fn follow<'a>(
        &self,
        slots: usize,
        chains: impl IntoIterator<Item = &'a [BlockHash]>,
        mut held: impl FnMut(&S, usize) -> usize,
    ) {
        // How far each endpoint has followed the chains, laid end to end.
        let mut reached = vec![0; slots];
        let mut chain_start = 0;
        for chain in chains {
            let mut at = 0;
            while let Some(run) = chain.get(at).and_then(|hash| self.0.get(hash)) {
                let common = shared_length(&run.hashes, &chain[at..]);
                for share in &run.shares {
                    let reached = &mut reached[share.slot()];
                    if at == 0 || *reached == chain_start + at {
                        *reached = chain_start + at + held(share, common);
                    }
                }
                at += common;
            }
            chain_start += chain.len();
        }
    }

    /// Has `cut` take blocks from what `slot` holds of the run `first`, and then drops the part of the
    /// run that nobody holds.
    pub(crate) fn shrink(&mut self, first: BlockHash, slot: Slot, cut: impl FnOnce(&mut S)) {
        let Some(run) = self.0.get_mut(&first) else { return };
        let Ok(position) = run.position(slot) else { return };
        cut(&mut run.shares[position]);
        if run.shares[position].extent() == 0 {
            run.shares.remove(position);
            give_back_room(&mut run.shares);
        }
        match run.shares.iter().map(S::extent).max() {
            Some(longest) => {
                run.hashes.truncate(longest);
                give_back_room(&mut run.hashes);
            }
            None => drop(self.0.remove(&first)),
        }
    }
}

impl<S: Share> Run<S> {
    pub(crate) fn share(&self, slot: Slot) -> Option<&S> {
        self.position(slot).ok().map(|position| &self.shares[position])
    }

    pub(crate) fn share_mut(&mut self, slot: Slot) -> Option<&mut S> {
        self.position(slot).ok().map(|position| &mut self.shares[position])
    }

    /// The share of `slot`, which is empty if it had none.
    pub(crate) fn join(&mut self, slot: Slot) -> &mut S {
        let position = self.position(slot).unwrap_or_else(|position| {
            self.shares.insert(position, S::empty(slot));
            position
        });
        &mut self.shares[position]
    }

    fn position(&self, slot: Slot) -> Result<usize, usize> {
        self.shares.binary_search_by_key(&slot, S::slot)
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
pub(crate) fn give_back_room<T>(items: &mut Vec<T>) {
    if items.capacity() > 2 * items.len() {
        items.shrink_to_fit();
    }
}
