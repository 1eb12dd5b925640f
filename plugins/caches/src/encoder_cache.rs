//! A model of one endpoint's cache of encoded media.

use std::collections::BTreeMap;

/// Holds items up to a total size, and drops the least recently used.
pub(crate) struct EncoderCache {
    capacity: u64,
    used: u64,
    uses: u64,
    entries: BTreeMap<u128, Entry>,
    by_last_use: BTreeMap<u64, u128>,
}

struct Entry {
    size: u64,
    last_use: u64,
}

impl EncoderCache {
    pub(crate) fn new(capacity: u64) -> Self {
        Self { capacity, used: 0, uses: 0, entries: BTreeMap::new(), by_last_use: BTreeMap::new() }
    }

    pub(crate) fn contains(&self, hash: u128) -> bool {
        self.entries.contains_key(&hash)
    }

    /// Adds or refreshes an item, unless it is larger than the whole cache.
    pub(crate) fn insert(&mut self, hash: u128, size: u64) {
        let Some(rest) = self.capacity.checked_sub(size) else { return };
        self.remove(hash);
        while self.used > rest
            && let Some((_, oldest)) = self.by_last_use.pop_first()
        {
            self.remove(oldest);
        }
        self.uses += 1;
        self.used += size;
        self.entries.insert(hash, Entry { size, last_use: self.uses });
        self.by_last_use.insert(self.uses, hash);
    }

    pub(crate) fn remove(&mut self, hash: u128) {
        if let Some(entry) = self.entries.remove(&hash) {
            self.by_last_use.remove(&entry.last_use);
            self.used -= entry.size;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn held_after(items: &[(u128, u64)]) -> Vec<u128> {
        let mut cache = EncoderCache::new(10);
        for &(hash, size) in items {
            cache.insert(hash, size);
        }
        (0..9).filter(|&hash| cache.contains(hash)).collect()
    }

    #[test]
    fn the_least_recently_used_make_room() {
        assert_eq!(held_after(&[(1, 4), (2, 3), (3, 3)]), [1, 2, 3]);
        assert_eq!(held_after(&[(1, 4), (2, 3), (3, 3), (1, 4), (4, 5)]), [1, 4]);
    }

    #[test]
    fn an_item_that_can_never_fit_evicts_nothing() {
        assert_eq!(held_after(&[(1, 4), (2, 11)]), [1]);
    }
}
