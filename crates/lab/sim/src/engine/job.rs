/// One sequence to generate.
#[derive(Clone, Debug, Default)]
pub struct Job {
    /// The length of the prompt.
    pub prompt_tokens: usize,
    /// How many tokens to generate.
    pub output_tokens: usize,
    /// A hash for each whole block of the prompt followed by the answer, each chained to the one
    /// before. If the list stops short, the remaining blocks take room but are never reused.
    pub block_hashes: Vec<u64>,
    /// The tokens of those blocks. Without them `take_cache_events` reports no stored
    /// block.
    pub token_ids: Vec<u32>,
    /// The salt that went into the hashes.
    pub salt: String,
    /// Whether another engine has computed the prompt. Its transfer takes no time.
    pub is_prefilled: bool,
}

/// Names a job within one engine.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct JobId(pub(super) u64);
