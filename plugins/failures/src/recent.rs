use std::time::{Duration, Instant};

use indexmap::IndexMap;
use warmlane_plugin::EndpointKey;

/// How long a note is kept.
const LIFETIME: Duration = Duration::from_mins(1);

/// Clients choose the keys. When there are this many, the older half is dropped.
const MAX_KEYS: usize = 4096;

/// The most notes of all keys together.
const MAX_NOTES: usize = 65_536;

/// What has been noted of endpoints in the last minute, under keys that are hashes.
#[derive(Debug)]
pub(crate) struct Recent<T> {
    notes: IndexMap<u64, Vec<Note<T>>>,
    count: usize,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Note<T> {
    pub(crate) endpoint: EndpointKey,
    pub(crate) value: T,
    time: Instant,
}

impl<T> Default for Recent<T> {
    fn default() -> Self {
        Self { notes: IndexMap::new(), count: 0 }
    }
}

impl<T: Copy> Recent<T> {
    pub(crate) fn get(&self, key: u64, now: Instant) -> impl Iterator<Item = Note<T>> {
        let notes = self.notes.get(&key).into_iter().flatten().copied();
        notes.filter(move |note| now < note.time + LIFETIME)
    }

    pub(crate) fn contains(&self, key: u64) -> bool {
        self.notes.contains_key(&key)
    }

    /// Replaces the note of `endpoint` under `key`.
    pub(crate) fn insert(&mut self, key: u64, endpoint: EndpointKey, value: T, now: Instant) {
        if self.notes.len() >= MAX_KEYS || self.count >= MAX_NOTES {
            let dropped = self.notes.drain(..self.notes.len().div_ceil(2));
            self.count -= dropped.map(|(_, notes)| notes.len()).sum::<usize>();
        }
        self.remove(key, |note| note.endpoint == endpoint || now >= note.time + LIFETIME);
        self.notes.entry(key).or_default().push(Note { endpoint, value, time: now });
        self.count += 1;
    }

    /// Drops the notes under `key` that are `unwanted`.
    pub(crate) fn remove(&mut self, key: u64, unwanted: impl Fn(&Note<T>) -> bool) {
        let Some(notes) = self.notes.get_mut(&key) else { return };
        self.count -= notes.extract_if(.., |note| unwanted(note)).count();
        if notes.is_empty() {
            self.notes.swap_remove(&key);
        }
    }
}

#[cfg(test)]
mod tests {
    use warmlane_testkit::{Pod, TestWorld};

    use super::*;

    #[test]
    fn notes_expire_and_their_number_is_bounded() {
        let (mut recent, now) = (Recent::default(), TestWorld::new().host().now());
        let endpoint = Pod::new("a").endpoint().key();
        for key in (0..10_000).flat_map(|key| [key; 2]) {
            recent.insert(key, endpoint, (), now);
        }
        assert!(recent.count == recent.notes.len() && recent.count <= MAX_KEYS);
        assert_eq!([now, now + LIFETIME].map(|time| recent.get(9999, time).count()), [1, 0]);
    }
}
