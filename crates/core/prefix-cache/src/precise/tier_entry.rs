use crate::runs::{RunEntry, shrink_if_sparse};
use crate::slots::Slot;
use crate::{TIERS, Tier};

/// The tiers in which one endpoint has each block of one run. Evictions may leave gaps.
#[derive(Debug)]
pub(super) struct TierEntry {
    slot: Slot,
    /// How many leading blocks are in the best tier, so that a look-up need not visit them.
    in_best_tier: usize,
    /// For each block, a bit mask of its tiers. The last mask is never 0.
    tiers: Vec<u8>,
}

impl RunEntry for TierEntry {
    fn empty(slot: Slot) -> Self {
        Self { slot, in_best_tier: 0, tiers: Vec::new() }
    }

    fn slot(&self) -> Slot {
        self.slot
    }

    fn extent(&self) -> usize {
        self.tiers.len()
    }
}

impl TierEntry {
    /// Says that the block at `offset` is in these `tiers` and no others.
    pub(super) fn set(&mut self, offset: usize, tiers: u8) {
        if self.tiers.len() <= offset {
            self.tiers.resize(offset + 1, 0);
        }
        self.tiers[offset] = tiers;
        while self.tiers.pop_if(|last| *last == 0).is_some() {}
        if tiers == 0 {
            shrink_if_sparse(&mut self.tiers);
        }

        let is_best = |tiers: &u8| tiers & Tier::BEST.bit() != 0;
        if !is_best(&tiers) {
            self.in_best_tier = self.in_best_tier.min(offset);
        }
        while self.tiers.get(self.in_best_tier).is_some_and(is_best) {
            self.in_best_tier += 1;
        }
    }

    /// How many of the first `most` blocks it holds without a gap in the tiers of `mask`.
    pub(super) fn leading_in(&self, most: usize, mask: u8) -> usize {
        self.tiers.iter().take(most).take_while(|&&tiers| tiers & mask != 0).count()
    }

    /// How many of the first `most` blocks it holds without a gap, and the sum of their best `weights`.
    pub(super) fn leading(&self, most: usize, weights: &[f64; TIERS]) -> (usize, f64) {
        let best = self.in_best_tier.min(most);
        let rest = self.tiers[best..most.min(self.tiers.len())].iter();
        rest.take_while(|&&tiers| tiers != 0).fold(
            (best, best as f64 * weights[0]),
            |(blocks, weight), tiers| {
                (blocks + 1, weight + weights[tiers.trailing_zeros() as usize])
            },
        )
    }
}
