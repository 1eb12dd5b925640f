use std::num::NonZeroUsize;

use warmlane_plugin::{BYTES_PER_TOKEN, InvalidParameter, Setup, config};

/// No engine has smaller blocks, so smaller ones here would only cost memory.
const MIN_BLOCK_TOKENS: u32 = 16;
const MAX_BLOCK_TOKENS: u32 = 1 << 16;
const DEFAULT_CAPACITY_BLOCKS: usize = 31_250;
const DEFAULT_MAX_BLOCKS: usize = 2048;

/// Infers what each endpoint has cached from what it was sent and what it answered.
///
/// It tells other plugins how much of the prompt each candidate holds. A request with the header
/// `prefer: if-available` gets 412 unless the picked endpoint holds some of its prompt.
///
/// llm-d's Endpoint Picker raises a smaller block size to 64, and lets auto-tuning override an
/// explicit capacity. Here an explicit value is always used.
#[config]
#[derive(Debug)]
pub(super) struct Config {
    /// Whether a finished answer is indexed too, after its prompt, so that the next turn of a chat
    /// matches both on the endpoint that generated it.
    #[default(true)]
    index_responses: bool,
    /// Whether the usage in responses corrects an auto-tuned capacity, for the real bytes in a
    /// token and for cached tokens that differ from the prediction. The capacity then starts 15%
    /// above what the endpoint reports. The default profile turns it on.
    #[default(false)]
    learn_from_usage: bool,
    /// The size of a block, from 16 to 65536 tokens. Only whole blocks match. A token is 4 bytes of
    /// text, and this need not be the engine's block size.
    #[default(64)]
    block_size_tokens: u32,
    /// How many leading tokens of a prompt and its answer are matched. With 0,
    /// `maxPrefixBlocksToMatch` applies.
    #[default(131_072)]
    max_prefix_tokens_to_match: usize,
    /// The same in blocks, if `maxPrefixTokensToMatch` is 0: 2048 unless set, and 0 for no limit.
    max_prefix_blocks_to_match: Option<usize>,
    /// Whether an endpoint's capacity is the size of the cache that it reports. If unset, it is
    /// true unless `lruCapacityPerServer` is set.
    auto_tune: Option<bool>,
    /// An endpoint's capacity in blocks, if `autoTune` is off or it reports no size: 31250 unless
    /// set.
    lru_capacity_per_server: Option<usize>,
    /// The most memory that the index uses, in MiB. The endpoints get equal shares.
    #[serde(rename = "memoryBudgetMiB")]
    #[default(512)]
    memory_budget_mib: usize,
}

/// A checked [`Config`], in the units that the index works in.
#[derive(Clone, Copy, Debug)]
pub(super) struct Settings {
    pub(super) index_responses: bool,
    pub(super) learn_from_usage: bool,
    pub(super) block_tokens: u32,
    pub(super) block_bytes: NonZeroUsize,
    pub(super) max_blocks: usize,
    pub(super) auto_tune: bool,
    pub(super) capacity_blocks: usize,
    pub(super) budget_bytes: usize,
}

impl Config {
    pub(super) fn check(self, setup: &mut Setup<'_>) -> Result<Settings, InvalidParameter> {
        let rule = format!("must be at most {MAX_BLOCK_TOKENS}");
        InvalidParameter::check(
            "blockSizeTokens",
            self.block_size_tokens <= MAX_BLOCK_TOKENS,
            &rule,
        )?;
        InvalidParameter::check(
            "lruCapacityPerServer",
            self.lru_capacity_per_server != Some(0),
            "must be above 0",
        )?;
        InvalidParameter::check("memoryBudgetMiB", self.memory_budget_mib > 0, "must be above 0")?;
        if self.block_size_tokens < MIN_BLOCK_TOKENS {
            setup.warn(format!(
                "blockSizeTokens is raised to {MIN_BLOCK_TOKENS}, the least that is of use"
            ));
        }
        if self.max_prefix_tokens_to_match > 0 && self.max_prefix_blocks_to_match.is_some() {
            setup.warn("maxPrefixBlocksToMatch has no effect unless maxPrefixTokensToMatch is 0");
        }

        let block_tokens = self.block_size_tokens.max(MIN_BLOCK_TOKENS);
        let max_blocks = match (self.max_prefix_tokens_to_match, self.max_prefix_blocks_to_match) {
            (0, Some(0)) => usize::MAX,
            (0, blocks) => blocks.unwrap_or(DEFAULT_MAX_BLOCKS),
            (tokens, _) => tokens.div_ceil(block_tokens as usize),
        };
        Ok(Settings {
            index_responses: self.index_responses,
            learn_from_usage: self.learn_from_usage,
            block_tokens,
            block_bytes: NonZeroUsize::new(block_tokens as usize * BYTES_PER_TOKEN)
                .unwrap_or(NonZeroUsize::MIN),
            max_blocks,
            auto_tune: self.auto_tune.unwrap_or(self.lru_capacity_per_server.is_none()),
            capacity_blocks: self.lru_capacity_per_server.unwrap_or(DEFAULT_CAPACITY_BLOCKS),
            budget_bytes: self.memory_budget_mib.saturating_mul(1 << 20),
        })
    }
}
