//! The data that the built-in producers offer to any plugin.

use warmlane_types::TokenCost;

use crate::Candidate;

/// How much of the prompt each candidate is believed to have cached.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PrefixMatch {
    block_tokens: u32,
    total_blocks: u32,
    matched_blocks: Vec<u32>,
}

impl PrefixMatch {
    /// A prompt of `total_blocks`, of which each candidate, by its index, holds `matched_blocks`.
    pub fn new(block_tokens: u32, total_blocks: u32, matched_blocks: Vec<u32>) -> Self {
        Self { block_tokens, total_blocks, matched_blocks }
    }

    /// The prompt's tokens that `candidate` holds.
    pub fn tokens(&self, candidate: &Candidate<'_>) -> u64 {
        u64::from(self.blocks(candidate)) * u64::from(self.block_tokens)
    }

    /// The share of the prompt's blocks that `candidate` holds; 0 for a prompt shorter than a block.
    pub fn ratio(&self, candidate: &Candidate<'_>) -> f64 {
        f64::from(self.blocks(candidate)) / f64::from(self.total_blocks.max(1))
    }

    fn blocks(&self, candidate: &Candidate<'_>) -> u32 {
        self.matched_blocks.get(candidate.index()).copied().unwrap_or(0)
    }
}

/// The tokens that the request would add to each candidate's [`Load`](warmlane_types::Load).
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RequestCost {
    costs: Vec<TokenCost>,
}

impl RequestCost {
    /// The cost on each candidate, by its index.
    pub fn new(costs: Vec<TokenCost>) -> Self {
        Self { costs }
    }

    /// The cost on `candidate`.
    pub fn on(&self, candidate: &Candidate<'_>) -> TokenCost {
        self.costs.get(candidate.index()).copied().unwrap_or_default()
    }
}
