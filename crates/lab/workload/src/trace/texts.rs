use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::Segment;

/// Makes the ids of segments.
#[derive(Default)]
pub(super) struct Texts(u64);

impl Texts {
    /// The text that `id` stands for within `scope`.
    pub(super) fn named(scope: u64, id: u64) -> u64 {
        xxh3_64_with_seed([scope, id].map(u64::to_le_bytes).as_flattened(), 0)
    }

    /// A segment that shares its text with no other.
    pub(super) fn unique(&mut self, tokens: u32) -> Segment {
        self.0 += 1;
        Segment { id: Self::named(u64::MAX, self.0), tokens }
    }
}
