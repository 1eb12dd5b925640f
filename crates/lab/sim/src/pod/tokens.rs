//! The pod's tokenizer: every 4 bytes are a token.

use xxhash_rust::xxh3::xxh3_64_with_seed;

pub(super) const TOKEN_BYTES: usize = 4;

pub(super) fn count(bytes: &[u8]) -> usize {
    bytes.len().div_ceil(TOKEN_BYTES)
}

/// The id of each token: its bytes, the last ones padded with zeros.
pub(super) fn ids(bytes: &[u8]) -> Vec<u32> {
    let id = |token: &[u8]| token.iter().rev().fold(0, |id, &byte| id << 8 | u32::from(byte));
    bytes.chunks(TOKEN_BYTES).map(id).collect()
}

/// Where token `index` of `text` starts. A character that straddles two tokens is in the second.
pub(super) fn offset(text: &str, index: usize) -> usize {
    text.floor_char_boundary(index.saturating_mul(TOKEN_BYTES))
}

/// A hash of each whole block of `bytes`, which also covers `salt` and all earlier blocks.
pub(super) fn block_hashes(bytes: &[u8], block_tokens: usize, salt: &str) -> Vec<u64> {
    let mut hash = xxh3_64_with_seed(salt.as_bytes(), 0);
    let blocks = bytes.chunks_exact(block_tokens * TOKEN_BYTES);
    let hashes = blocks.map(|block| {
        hash = xxh3_64_with_seed(block, hash);
        hash
    });
    hashes.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hash_covers_its_past_and_the_salt() {
        let hashes = block_hashes(b"aaaabbbbcc", 1, "");
        assert_eq!(hashes, block_hashes(b"aaaabbbb", 1, ""));
        assert_ne!(hashes[1], block_hashes(b"xxxxbbbb", 1, "")[1]);
        assert_ne!(hashes[1], block_hashes(b"aaaabbbb", 1, "salt")[1]);
    }

    #[test]
    fn a_token_never_splits_a_character() {
        assert_eq!([0, 1, 2, 3].map(|index| offset("café 🙂", index)), [0, 3, 6, 10]);
    }
}
