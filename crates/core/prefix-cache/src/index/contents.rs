//! Exports an endpoint's blocks as chains, for a snapshot that another index can insert.

use warmlane_types::EndpointKey;

use super::Index;
use crate::BlockHash;

/// Bounds the walk to a chain's start. Only malformed chains from another replica can loop.
const MAX_DEPTH: usize = 1 << 16;

impl Index {
    /// Gives `visit` the confirmed chains of `endpoint`, least recently used first.
    ///
    /// Inserting them in that order restores its blocks and their LRU order. The oldest are left
    /// out to keep the total to about `most_blocks`.
    pub fn contents(
        &self,
        endpoint: EndpointKey,
        most_blocks: usize,
        mut visit: impl FnMut(&[BlockHash]),
    ) {
        let Some(slot) = self.caches.find(endpoint) else { return };
        let mut room = most_blocks;
        let uses = self.caches[slot].uses.iter().rev().filter_map(|(&stamp, &first)| {
            let length = self.runs.get(first)?.entry(slot)?.confirmed_by(stamp);
            (length > 0).then_some((first, length))
        });
        let fits =
            |&(_, length): &(_, usize)| room.checked_sub(length).map(|left| room = left).is_some();
        let uses: Vec<_> = uses.take_while(fits).collect();

        let mut chain = Vec::new();
        for &(first, length) in uses.iter().rev() {
            if let Some(path) = self.path_to(first, length) {
                chain.clear();
                path.iter().rev().for_each(|segment| chain.extend_from_slice(segment));
                visit(&chain);
            }
        }
    }

    /// The first `length` blocks of the run `first`, then the parent runs back to the chain's
    /// start.
    fn path_to(&self, first: BlockHash, length: usize) -> Option<Vec<&[BlockHash]>> {
        let (mut path, mut next) = (Vec::new(), Some((first, length)));
        while let Some((first, length)) = next {
            let run = self.runs.get(first).filter(|_| path.len() < MAX_DEPTH)?;
            path.push(run.hashes.get(..length)?);
            next = run.origin.map(|(first, length)| (first, length.get()));
        }
        Some(path)
    }
}
