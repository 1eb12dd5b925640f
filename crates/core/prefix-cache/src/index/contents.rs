//! What an endpoint holds, as chains that would put it into another index.

use warmlane_types::EndpointKey;

use super::Index;
use crate::BlockHash;

/// More runs than this lead to a block only if chains from elsewhere were not chains at all.
const MAX_DEPTH: usize = 1 << 16;

impl Index {
    /// Gives `visit` the confirmed chains of `endpoint`, least recently used first.
    ///
    /// Inserted in that order they bring back its blocks and their order of use. The oldest are left out
    /// as far as they would make it more than about `most_blocks`.
    pub fn contents(
        &self,
        endpoint: EndpointKey,
        most_blocks: usize,
        mut visit: impl FnMut(&[BlockHash]),
    ) {
        let Some(slot) = self.caches.find(endpoint) else { return };
        let mut room = most_blocks;
        let uses = self.caches[slot].uses.iter().rev().filter_map(|(&stamp, &first)| {
            let length = self.runs.get(first)?.share(slot)?.confirmed_by(stamp);
            (length > 0).then_some((first, length))
        });
        let fits =
            |&(_, length): &(_, usize)| room.checked_sub(length).map(|left| room = left).is_some();
        let uses: Vec<_> = uses.take_while(fits).collect();

        let mut chain = Vec::new();
        for &(first, length) in uses.iter().rev() {
            if let Some(path) = self.path_to(first, length) {
                chain.clear();
                path.iter().rev().for_each(|stretch| chain.extend_from_slice(stretch));
                visit(&chain);
            }
        }
    }

    /// The first `length` blocks of the run `first`, and then each stretch that leads to them.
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
