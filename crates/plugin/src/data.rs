//! The data that the built-in producers offer to any plugin.

use warmlane_types::TokenCost;

use crate::Candidate;

/// How much of the prompt each candidate is believed to have cached.
///
/// ```
/// # use warmlane_plugin::*;
/// # use warmlane_testkit::{Pod, candidates};
/// let pods = Pod::many(2);
/// let pods = candidates(&pods);
/// // A prompt of 4 blocks of 64 tokens, of which the pods hold 1 and 3.
/// let prefix = PrefixMatch::new(64, 4, vec![1, 3]).with_longest_id(Some(7));
///
/// assert_eq!((prefix.tokens(&pods[0]), prefix.ratio(&pods[0])), (64, 0.25));
/// assert_eq!((prefix.most_tokens(), prefix.longest_id()), (192, Some(7)));
/// ```
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PrefixMatch {
    block_tokens: u32,
    total_blocks: u32,
    matched_blocks: Vec<u32>,
    caches: Vec<CacheState>,
    longest_id: Option<u64>,
    miss: Miss,
    tiers: Option<Vec<TieredMatch>>,
}

/// How much of a prompt one candidate's engine has reported storing, in the engine's own tokens.
///
/// ```
/// # use warmlane_plugin::*;
/// # use warmlane_testkit::{Pod, candidates};
/// let pods = Pod::many(2);
/// let pods = candidates(&pods);
/// let prefix = PrefixMatch::new(64, 4, vec![4, 0]);
/// assert_eq!((prefix.block_tokens(), prefix.tiers(&pods[0])), (64, None));
///
/// let prefix = prefix.with_tiers(vec![TieredMatch::new(16, 256, 32)]);
/// let in_cpu = |pod| prefix.tiers(pod).map(|tiers| tiers.cpu_tokens);
/// assert_eq!((in_cpu(&pods[0]), in_cpu(&pods[1])), (Some(32), Some(0)));
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct TieredMatch {
    /// The size of the engine's blocks.
    pub block_tokens: u64,
    /// The leading tokens that are in any storage tier.
    pub tokens: u64,
    /// The leading tokens that are in CPU memory, from where a peer can fetch them.
    pub cpu_tokens: u64,
}

impl TieredMatch {
    /// A match with all parts given.
    pub fn new(block_tokens: u64, tokens: u64, cpu_tokens: u64) -> Self {
        Self { block_tokens, tokens, cpu_tokens }
    }
}

/// What is known of the part of a prompt that no candidate holds.
///
/// ```
/// # use warmlane_plugin::*;
/// let mut miss = Miss::default();
/// miss.evicted_tokens = Some(640);
/// assert_eq!(PrefixMatch::default().with_miss(miss).miss().evicted_tokens, Some(640));
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Miss {
    /// About how much of it an endpoint once held, if the producer can tell.
    pub evicted_tokens: Option<u64>,
    /// Whether a recent prompt had the same text after a different start.
    pub follows_edit: bool,
}

/// The size of one candidate's cache, and the age of what it would evict next.
///
/// ```
/// # use warmlane_plugin::*;
/// # use warmlane_testkit::{Pod, candidates};
/// let pods = Pod::many(2);
/// let caches = vec![CacheState::new(100_000, 0.2), CacheState::new(100_000, 1.0)];
/// let prefix = PrefixMatch::default().with_caches(caches);
///
/// // A new prompt does the least harm where it evicts the idlest blocks.
/// let idleness = |pod: &Candidate<'_>| prefix.cache(pod).map_or(1.0, |cache| cache.idleness);
/// let best = candidates(&pods).into_iter().max_by(|a, b| idleness(a).total_cmp(&idleness(b)));
/// assert_eq!(best.map(|pod| pod.index()), Some(1));
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct CacheState {
    /// How many tokens it holds, counted as [`Prompt::tokens`](warmlane_types::Prompt::tokens) counts.
    pub capacity_tokens: u64,
    /// How long its least recently used block has gone unused, as a share of the longest such time
    /// among the endpoints. It is 1 for a cache with room to spare.
    pub idleness: f64,
}

impl CacheState {
    /// A state with both parts given.
    pub fn new(capacity_tokens: u64, idleness: f64) -> Self {
        Self { capacity_tokens, idleness }
    }
}

impl PrefixMatch {
    /// A prompt of `total_blocks`, of which each candidate, by its index, holds `matched_blocks`.
    pub fn new(block_tokens: u32, total_blocks: u32, matched_blocks: Vec<u32>) -> Self {
        Self { block_tokens, total_blocks, matched_blocks, ..Self::default() }
    }

    /// Adds the state of each candidate's cache, by its index.
    #[must_use]
    pub fn with_caches(self, caches: Vec<CacheState>) -> Self {
        Self { caches, ..self }
    }

    /// Adds [`PrefixMatch::longest_id`].
    #[must_use]
    pub fn with_longest_id(self, id: Option<u64>) -> Self {
        Self { longest_id: id, ..self }
    }

    /// Adds [`PrefixMatch::miss`].
    #[must_use]
    pub fn with_miss(self, miss: Miss) -> Self {
        Self { miss, ..self }
    }

    /// Adds [`PrefixMatch::tiers`] for each candidate, by its index.
    #[must_use]
    pub fn with_tiers(self, tiers: Vec<TieredMatch>) -> Self {
        Self { tiers: Some(tiers), ..self }
    }

    /// Where `candidate` stores the prompt, if the producer tells tiers apart. It may be all zeros
    /// when no candidate has any of the prompt in CPU memory.
    pub fn tiers(&self, candidate: &Candidate<'_>) -> Option<TieredMatch> {
        Some(self.tiers.as_ref()?.get(candidate.index()).copied().unwrap_or_default())
    }

    /// The size of the blocks that are matched.
    pub fn block_tokens(&self) -> u32 {
        self.block_tokens
    }

    /// Why no candidate holds more.
    pub fn miss(&self) -> Miss {
        self.miss
    }

    /// A number that stands for the longest match on any candidate. Requests that differ only
    /// after the same text, such as a system prompt, have the same one.
    pub fn longest_id(&self) -> Option<u64> {
        self.longest_id
    }

    /// The state of `candidate`'s cache, if the producer knows it.
    pub fn cache(&self, candidate: &Candidate<'_>) -> Option<CacheState> {
        self.caches.get(candidate.index()).copied()
    }

    /// The prompt's tokens that `candidate` holds.
    pub fn tokens(&self, candidate: &Candidate<'_>) -> u64 {
        u64::from(self.blocks(candidate)) * u64::from(self.block_tokens)
    }

    /// The most of the prompt's tokens that any candidate holds.
    pub fn most_tokens(&self) -> u64 {
        let blocks = self.matched_blocks.iter().copied().max().unwrap_or(0);
        u64::from(blocks) * u64::from(self.block_tokens)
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
///
/// ```
/// # use warmlane_plugin::*;
/// # use warmlane_testkit::{Pod, candidates};
/// let pods = [Pod::new("cold").load(1, 100), Pod::new("warm").load(2, 500)];
/// let cost = RequestCost::new(vec![TokenCost::new(2000, 0), TokenCost::new(50, 0)]);
///
/// let tokens_after = |pod: &Candidate<'_>| pod.load().tokens + cost.on(pod).total();
/// assert_eq!(Vec::from_iter(candidates(&pods).iter().map(tokens_after)), [2100, 550]);
/// ```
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

/// Whether a [`Stage`](crate::Stage) is worth handing to another endpoint, given who would decode.
///
/// A plugin that produces this is a *decider*, and `disagg-profile-handler` can name it.
///
/// ```
/// # use warmlane_plugin::*;
/// # use warmlane_testkit::{Pod, candidates};
/// let pods = [Pod::new("idle"), Pod::new("busy").load(9, 0)];
/// let pods = candidates(&pods);
/// // Spares the busy pods their prefill.
/// let advice: StageAdvice = pods.iter().map(|pod| pod.load().requests > 4).collect();
///
/// assert!(!advice.is_for(&pods[0]) && advice.is_for(&pods[1]));
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct StageAdvice(Vec<bool>);

impl StageAdvice {
    /// Whether to hand the stage over if `decoder` is the primary.
    pub fn is_for(&self, decoder: &Candidate<'_>) -> bool {
        self.0.get(decoder.index()) == Some(&true)
    }
}

/// The advice for each candidate, by its index.
impl FromIterator<bool> for StageAdvice {
    fn from_iter<I: IntoIterator<Item = bool>>(advice: I) -> Self {
        Self(advice.into_iter().collect())
    }
}
