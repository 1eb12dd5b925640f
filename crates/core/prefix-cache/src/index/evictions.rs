//! A lossy memory of evicted blocks, which tells a miss of old text from one of new text.

use crate::BlockHash;

/// One block in so many is remembered, chosen by its hash.
const SAMPLING: u64 = 4;

/// A look-up ends after so many sampled blocks in a row that are not remembered. Fewer may be overwritten ones.
const MAX_GAP: usize = 3;

const MIN_SLOTS: usize = 1024;

/// Fingerprints in a table, where a newer one replaces an older.
#[derive(Debug, Default)]
pub(super) struct Evictions(Vec<u32>);

impl Evictions {
    /// Remembers the `evicted` blocks of an index that holds so many `blocks`. It has room for about three times those.
    pub(super) fn add(&mut self, evicted: &[BlockHash], blocks: usize) {
        let slots = (blocks.next_power_of_two() / 2).max(MIN_SLOTS);
        if self.0.len() < slots {
            self.0 = vec![0; slots];
        }
        for &hash in evicted.iter().filter(|&&hash| is_sampled(hash)) {
            let (slot, fingerprint) = self.entry(hash);
            self.0[slot] = fingerprint;
        }
    }

    /// How many leading `blocks` have been evicted. It may be a few too low.
    pub(super) fn leading(&self, blocks: &[BlockHash]) -> usize {
        let (mut length, mut gap) = (0, 0);
        for (position, &hash) in blocks.iter().enumerate().filter(|(_, hash)| is_sampled(**hash)) {
            let (slot, fingerprint) = self.entry(hash);
            (length, gap) = if self.0.get(slot) == Some(&fingerprint) {
                (position + 1, 0)
            } else {
                (length, gap + 1)
            };
            if gap == MAX_GAP {
                break;
            }
        }
        length
    }

    fn entry(&self, hash: BlockHash) -> (usize, u32) {
        let bits = u64::from(hash);
        ((bits / SAMPLING) as usize & self.0.len().saturating_sub(1), (bits >> 32) as u32 | 1)
    }
}

fn is_sampled(hash: BlockHash) -> bool {
    u64::from(hash).is_multiple_of(SAMPLING)
}
