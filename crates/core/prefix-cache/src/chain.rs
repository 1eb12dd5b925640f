use std::num::NonZeroUsize;
use std::sync::Arc;

use warmlane_types::InferenceRequest;
use xxhash_rust::xxh3::xxh3_64_with_seed;

/// The version of the hashes. It rises with any change to them or to the canonical form of prompts.
pub const FORMAT_VERSION: u64 = 1;

/// The hash of one block of a prompt and of everything before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BlockHash(u64);

impl BlockHash {
    /// The hash of the block of `content` that follows this one.
    pub(crate) fn then(self, content: &[u8]) -> Self {
        Self(link(self.0, content))
    }
}

impl From<u64> for BlockHash {
    fn from(bits: u64) -> Self {
        Self(bits)
    }
}

impl From<BlockHash> for u64 {
    fn from(hash: BlockHash) -> Self {
        hash.0
    }
}

/// The initial hash of a chain. Chains with different seeds never match.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Seed(u64);

impl Seed {
    /// The seed of the cache that `scope` names, such as a model and a salt.
    pub fn new(scope: &[&[u8]]) -> Self {
        Self(scope.iter().fold(FORMAT_VERSION, |seed, part| link(seed, part)))
    }

    /// The seed of the cache that `request` can hit.
    pub fn of(request: &InferenceRequest) -> Self {
        Self::new(&[request.model.as_bytes(), request.cache_salt.as_bytes()])
    }

    /// A hash of `text` that does not depend on what comes before it.
    pub fn hash(self, text: &[u8]) -> u64 {
        link(self.0, text)
    }

    /// The parent hash of the first block.
    pub(crate) fn start(self) -> BlockHash {
        BlockHash(self.0)
    }
}

/// The hashes of the whole blocks of a text that is still growing.
///
/// They depend only on the seed, the block size and the bytes, not on how those were chunked.
#[derive(Clone, Debug)]
pub struct Chain {
    block_bytes: NonZeroUsize,
    max_blocks: usize,
    last: u64,
    /// The hashes before its own: so many from the start of each list.
    shared: Vec<(Arc<Vec<BlockHash>>, usize)>,
    hashes: Vec<BlockHash>,
    unfinished_block: Vec<u8>,
}

impl Chain {
    /// An empty chain that stops growing at `max_blocks`.
    pub fn new(seed: Seed, block_bytes: NonZeroUsize, max_blocks: usize) -> Self {
        Self {
            block_bytes,
            max_blocks,
            last: seed.0,
            shared: Vec::new(),
            hashes: Vec::new(),
            unfinished_block: Vec::new(),
        }
    }

    /// Adds `bytes` to the text.
    #[inline]
    pub fn extend(&mut self, bytes: &[u8]) {
        if self.unfinished_block.len() + bytes.len() < self.block_bytes.get() {
            self.unfinished_block.extend_from_slice(bytes);
        } else {
            self.finish_blocks(bytes);
        }
    }

    /// A chain that continues this one, and stores only the hashes that it adds.
    #[must_use]
    pub fn branch(&self) -> Self {
        let mut unfinished_block = Vec::with_capacity(self.block_bytes.get());
        unfinished_block.extend_from_slice(&self.unfinished_block);
        Self {
            max_blocks: self.max_blocks - self.hashes.len(),
            shared: Vec::new(),
            hashes: Vec::new(),
            unfinished_block,
            ..*self
        }
    }

    /// The hashes of the whole blocks, but for any that it [shares](crate::Index::share).
    pub fn hashes(&self) -> &[BlockHash] {
        &self.hashes
    }

    /// All its hashes, and then those of its `branch`.
    pub fn followed_by(&self, branch: &Self) -> Vec<BlockHash> {
        let shared = self.shared.iter().map(|(hashes, length)| &hashes[..*length]);
        shared.chain([self.hashes(), branch.hashes()]).collect::<Vec<_>>().concat()
    }

    /// Whether it has stopped growing.
    pub fn is_full(&self) -> bool {
        self.hashes.len() == self.max_blocks
    }

    /// Puts `shared` in place of as many of its own first hashes.
    pub(crate) fn replace_start(&mut self, shared: Vec<(Arc<Vec<BlockHash>>, usize)>) {
        let length: usize = shared.iter().map(|it| it.1).sum();
        self.hashes = self.hashes[length..].to_vec();
        self.max_blocks -= length;
        self.shared.extend(shared);
    }

    fn finish_blocks(&mut self, mut bytes: &[u8]) {
        let block_bytes = self.block_bytes.get();
        let mut first = None;
        if !self.unfinished_block.is_empty() {
            let (rest_of_block, after) = bytes.split_at(block_bytes - self.unfinished_block.len());
            self.unfinished_block.extend_from_slice(rest_of_block);
            first = Some(self.unfinished_block.as_slice());
            bytes = after;
        }
        let blocks = bytes.chunks_exact(block_bytes);
        let remainder = blocks.remainder();
        let room = self.max_blocks - self.hashes.len();
        self.hashes.extend(first.into_iter().chain(blocks).take(room).map(|block| {
            self.last = link(self.last, block);
            BlockHash(self.last)
        }));
        self.unfinished_block.clear();
        self.unfinished_block.extend_from_slice(remainder);
    }
}

/// Hashes the content without `previous` first, so that the CPU can hash blocks in parallel.
#[inline]
fn link(previous: u64, content: &[u8]) -> u64 {
    // XXH3 has a much quicker path for inputs up to this size.
    const STRIPE_BYTES: usize = 128;
    let content =
        content.chunks(STRIPE_BYTES).fold(0, |hash, stripe| xxh3_64_with_seed(stripe, hash));
    xxh3_64_with_seed(&previous.to_le_bytes(), content)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn chain(scope: &[&[u8]], max_blocks: usize, text: &[u8]) -> Chain {
        let mut chain = Chain::new(Seed::new(scope), NonZeroUsize::new(4).unwrap(), max_blocks);
        chain.extend(text);
        chain
    }

    #[test]
    fn a_hash_stands_for_everything_before_it() {
        let (first, second) = (chain(&[], 9, b"aaaabbbbccccd"), chain(&[], 9, b"aaaaBBBBccccd"));
        let equal: Vec<_> =
            first.hashes().iter().zip(second.hashes()).map(|(a, b)| a == b).collect();
        assert_eq!(equal, [true, false, false]);
    }

    #[test]
    fn scopes_do_not_run_together() {
        assert_ne!(Seed::new(&[b"ab", b"c"]), Seed::new(&[b"a", b"bc"]));
        assert_ne!(Seed::new(&[b"a", b""]), Seed::new(&[b"", b"a"]));
    }

    #[test]
    fn hashes_change_only_with_the_format_version() {
        assert_eq!(
            (FORMAT_VERSION, chain(&[b"model"], 9, b"aaaabbbb").hashes()[1]),
            (1, BlockHash(13_049_764_094_036_790_887))
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn cuts_and_branches_change_nothing(
            head in prop::collection::vec(any::<u8>(), 0..30),
            pieces in prop::collection::vec(prop::collection::vec(any::<u8>(), 0..11), 0..9),
            max_blocks in 0..20_usize,
        ) {
            let trunk = chain(&[], max_blocks, &head);
            let mut branch = trunk.branch();
            for piece in &pieces {
                branch.extend(piece);
            }
            let text = [head, pieces.concat()].concat();
            let at_once = chain(&[], max_blocks, &text);
            prop_assert_eq!(at_once.hashes().len(), (text.len() / 4).min(max_blocks));
            prop_assert_eq!([trunk.hashes(), branch.hashes()].concat(), at_once.hashes());
        }
    }
}
