use crate::runs::{RunEntry, shrink_if_sparse};
use crate::slots::Slot;

/// Whether an endpoint is known to have the blocks that are inserted for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Certainty {
    /// It was picked and has not answered yet. `Index::retract` can undo the insertion.
    Speculative,
    /// It has answered the request.
    Confirmed,
}

/// A logical timestamp in the LRU order. Each use has its own.
pub(super) type Stamp = u64;

/// The leading blocks of one run that one endpoint holds, and when each was last used.
#[derive(Debug)]
pub(super) struct LruEntry {
    slot: Slot,
    /// The length of the first use, kept here so that a look-up need not follow a pointer.
    length: usize,
    confirmed: usize,
    /// Oldest first, and each shorter than the one before, since a use replaces those that it
    /// covers.
    uses: Vec<Use>,
}

#[derive(Clone, Copy, Debug)]
struct Use {
    length: usize,
    stamp: Stamp,
}

impl RunEntry for LruEntry {
    fn empty(slot: Slot) -> Self {
        Self { slot, length: 0, confirmed: 0, uses: Vec::with_capacity(1) }
    }

    fn slot(&self) -> Slot {
        self.slot
    }

    fn extent(&self) -> usize {
        self.length
    }
}

impl LruEntry {
    pub(super) fn length(&self) -> usize {
        self.length
    }

    pub(super) fn confirmed(&self) -> usize {
        self.confirmed
    }

    pub(super) fn length_without_oldest_use(&self) -> usize {
        self.uses.get(1).map_or(0, |next| next.length)
    }

    /// The confirmed blocks that the use at `stamp` covers.
    pub(super) fn confirmed_by(&self, stamp: Stamp) -> usize {
        let used = self.uses.binary_search_by_key(&stamp, |used| used.stamp);
        used.map_or(0, |position| self.uses[position].length.min(self.confirmed))
    }

    pub(super) fn is_oldest_use(&self, stamp: Stamp) -> bool {
        self.uses.first().is_some_and(|oldest| oldest.stamp == stamp)
    }

    /// Removes the use at `stamp`, unless all its blocks are confirmed. Returns whether it did.
    pub(super) fn forget_unconfirmed_use(&mut self, stamp: Stamp) -> bool {
        let is_it = |used: &Use| used.stamp == stamp && used.length > self.confirmed;
        self.uses.iter().position(is_it).map(|position| self.uses.remove(position)).is_some()
    }

    /// Records a use of the first `length` blocks. `outdated` gets each use that this replaces.
    pub(super) fn touch(
        &mut self,
        length: usize,
        stamp: Stamp,
        certainty: Certainty,
        mut outdated: impl FnMut(Stamp),
    ) {
        while let Some(covered) = self.uses.pop_if(|last| last.length <= length) {
            outdated(covered.stamp);
        }
        self.uses.push(Use { length, stamp });
        shrink_if_sparse(&mut self.uses);
        self.length = self.length.max(length);
        if certainty == Certainty::Confirmed {
            self.confirmed = self.confirmed.max(length);
        }
    }

    /// Drops the blocks from `length` on. `outdated` gets each use that is no longer needed.
    pub(super) fn shorten(&mut self, length: usize, outdated: impl FnMut(Stamp)) {
        let reaching = self.uses.partition_point(|used| used.length >= length);
        // The newest use that reaches the new end is kept: it gives the age of the last blocks.
        let dropped = if length == 0 { reaching } else { reaching.saturating_sub(1) };
        self.uses.drain(..dropped).map(|used| used.stamp).for_each(outdated);
        shrink_if_sparse(&mut self.uses);
        if let Some(first) = self.uses.first_mut() {
            first.length = length;
        }
        self.length = length;
        self.confirmed = self.confirmed.min(length);
    }
}
