//! One of the store's streams: how far it has been read, and how much of it to keep.

use std::collections::VecDeque;
use std::fmt;
use std::str::FromStr;

/// What the store spends on an entry besides its bytes.
const ENTRY_OVERHEAD_BYTES: usize = 128;

/// A stream id: the store's time in milliseconds, and a sequence number within that.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct EntryId(pub(crate) u64, pub(crate) u64);

/// The store trims by count or by id, not by size. Every replica reads every entry, so each can
/// work out the oldest id that fits the budget.
#[derive(Debug)]
pub(crate) struct Stream {
    pub(crate) key: String,
    /// The last entry that has been read.
    pub(crate) cursor: EntryId,
    /// The latest entries that fit the budget, with their sizes.
    kept: VecDeque<(EntryId, usize)>,
    kept_bytes: usize,
    budget_bytes: usize,
}

impl Stream {
    pub(crate) fn new(key: String, budget_bytes: usize) -> Self {
        Self { key, cursor: EntryId::default(), kept: VecDeque::new(), kept_bytes: 0, budget_bytes }
    }

    /// Resumes reading after `cursor`. Earlier entries may be trimmed.
    pub(crate) fn seek(&mut self, cursor: EntryId) {
        (self.cursor, self.kept_bytes) = (cursor, 0);
        self.kept.clear();
    }

    pub(crate) fn note_read(&mut self, id: EntryId, bytes: usize) {
        // The store's allocator rounds a size up by as much as a quarter.
        let bytes = bytes + bytes / 4 + ENTRY_OVERHEAD_BYTES;
        self.cursor = id;
        self.kept.push_back((id, bytes));
        self.kept_bytes += bytes;
        self.keep_at_most(self.budget_bytes);
    }

    /// Lets the older half of the entries be trimmed.
    pub(crate) fn halve(&mut self) {
        self.keep_at_most(self.kept_bytes / 2);
    }

    fn keep_at_most(&mut self, bytes: usize) {
        while let Some((_, oldest)) = self.kept.pop_front_if(|_| self.kept_bytes > bytes) {
            self.kept_bytes -= oldest;
        }
    }

    pub(crate) fn oldest_to_keep(&self) -> EntryId {
        self.kept.front().map_or(self.cursor, |&(id, _)| id)
    }
}

impl FromStr for EntryId {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse =
            |(time, count): (&str, &str)| Some(Self(time.parse().ok()?, count.parse().ok()?));
        text.split_once('-').and_then(parse).ok_or("the store sent an id that is not a stream's")
    }
}

impl fmt::Display for EntryId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.0, self.1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_latest_entries_that_fit_are_kept() {
        let mut stream = Stream::new(String::new(), 3000);
        let oldest = [(1, 1000), (2, 1000), (3, 10), (4, 1000), (5, 9999)].map(|(time, bytes)| {
            stream.note_read(EntryId(time, 0), bytes);
            stream.oldest_to_keep().to_string()
        });
        assert_eq!(oldest, ["1-0", "1-0", "1-0", "2-0", "5-0"]);
    }
}
