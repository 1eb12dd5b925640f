use super::Certainty;
use crate::runs::{Share, give_back_room};
use crate::slots::Slot;

/// A moment in the order of uses. No two uses have the same.
pub(super) type Stamp = u64;

/// The leading blocks of one run that one endpoint holds, and when each was last used.
#[derive(Debug)]
pub(super) struct Holding {
    slot: Slot,
    /// The length of the first use, kept here so that a look-up need not follow a pointer.
    length: usize,
    confirmed: usize,
    /// Oldest first, and each shorter than the one before: a use outdates all that it covers.
    uses: Vec<Use>,
}

#[derive(Clone, Copy, Debug)]
struct Use {
    length: usize,
    stamp: Stamp,
}

impl Share for Holding {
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

impl Holding {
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

    /// Drops a use that an older one covers, unless all its blocks are confirmed. Returns whether it did.
    pub(super) fn forget_unconfirmed_use(&mut self, stamp: Stamp) -> bool {
        let is_it = |used: &Use| used.stamp == stamp && used.length > self.confirmed;
        self.uses.iter().position(is_it).map(|position| self.uses.remove(position)).is_some()
    }

    /// Records a use of the first `length` blocks, and reports each use that it outdates.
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
        give_back_room(&mut self.uses);
        self.length = self.length.max(length);
        if certainty == Certainty::Confirmed {
            self.confirmed = self.confirmed.max(length);
        }
    }

    /// Drops the blocks from `length` on, and reports each use that has none of its own left.
    pub(super) fn shorten(&mut self, length: usize, outdated: impl FnMut(Stamp)) {
        let reaching = self.uses.partition_point(|used| used.length >= length);
        // The newest use that reaches the new end still dates the blocks before it.
        let dropped = if length == 0 { reaching } else { reaching.saturating_sub(1) };
        self.uses.drain(..dropped).map(|used| used.stamp).for_each(outdated);
        give_back_room(&mut self.uses);
        if let Some(first) = self.uses.first_mut() {
            first.length = length;
        }
        self.length = length;
        self.confirmed = self.confirmed.min(length);
    }
}
