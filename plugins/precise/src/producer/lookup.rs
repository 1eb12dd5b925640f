//! Finds a prompt's tokens in the caches.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::time::Instant;

use warmlane_kv_events::{Caches, Knowledge};
use warmlane_plugin::{
    BYTES_PER_TOKEN, Candidate, EndpointKey, InferenceRequest, PrefixMatch, TieredMatch,
};
use warmlane_prefix_cache::{Chain, Index, Seed};

use super::verification::RequestShape;
use crate::tokenizer::Tokens;

const TOKEN_BYTES: NonZeroUsize = NonZeroUsize::new(BYTES_PER_TOKEN).unwrap();

/// The result of looking one prompt up in the precise index.
pub(super) struct Lookup {
    /// The chains of its sequences, for each block size among the candidates.
    pub(super) chains: BTreeMap<NonZeroUsize, Vec<Chain>>,
    /// By candidate: `None` for one that has no usable events.
    pub(super) hits: Vec<Option<Hit>>,
    pub(super) shape: RequestShape,
    /// Whether events have confirmed that our tokens match the engines' for this shape of request.
    pub(super) is_verified: bool,
    tokens: usize,
    /// By candidate. It is empty unless the engines use CPU memory.
    tiers: Vec<TieredMatch>,
}

#[derive(Clone, Copy)]
pub(super) struct Hit {
    pub(super) block_tokens: NonZeroUsize,
    /// The cached tokens, in the engine's tokens, each weighted by its tier.
    pub(super) tokens: u64,
    /// Whether the index is complete for the endpoint. If not, it may hold more.
    pub(super) is_exact: bool,
}

/// The block size of `endpoint` and whether the index is exact for it, if its events are usable.
pub(super) fn usable_events(
    caches: &Caches,
    endpoint: EndpointKey,
    now: Instant,
) -> Option<(NonZeroUsize, bool)> {
    match caches.knowledge(endpoint, now) {
        Knowledge::Exact => Some((caches.block_tokens(endpoint)?, true)),
        Knowledge::Partial => Some((caches.block_tokens(endpoint)?, false)),
        Knowledge::Unheard | Knowledge::Silent => None,
    }
}

impl Lookup {
    /// Hashes `sequences` once for each block size among the `sources`. This needs no lock.
    pub(super) fn new(
        sequences: &[Tokens],
        seed: Seed,
        sources: &[Option<(NonZeroUsize, bool)>],
        shape: RequestShape,
        is_verified: bool,
    ) -> Self {
        let mut chains = BTreeMap::new();
        for &(block_tokens, _) in sources.iter().flatten() {
            let block_bytes = block_tokens.saturating_mul(TOKEN_BYTES);
            let hash = |tokens: &Tokens| {
                // An engine always computes the last token, because the answer is sampled from it.
                let reusable = tokens.len().saturating_sub(BYTES_PER_TOKEN) / block_bytes;
                let mut chain = Chain::new(seed, block_bytes, reusable);
                chain.extend(&tokens[..reusable * block_bytes.get()]);
                chain
            };
            chains.entry(block_tokens).or_insert_with(|| sequences.iter().map(hash).collect());
        }
        let nothing = |(block_tokens, is_exact)| Hit { block_tokens, tokens: 0, is_exact };
        Self {
            chains,
            shape,
            is_verified,
            tiers: Vec::new(),
            hits: sources.iter().map(|sources| sources.map(nothing)).collect(),
            tokens: sequences.iter().map(|tokens| tokens.len() / BYTES_PER_TOKEN).sum(),
        }
    }

    /// Fills in each candidate's match: the longer of the precise and the `speculative` one.
    pub(super) fn find(
        &mut self,
        caches: &Caches,
        speculative: &Index,
        candidates: &[Candidate<'_>],
    ) {
        self.find_tiers(caches, candidates);
        for (&block_tokens, chains) in &self.chains {
            let hashes = || chains.iter().map(Chain::hashes);
            let (worth, speculative) =
                (caches.index().weighted_matches(hashes()), speculative.matches(hashes()));
            for (candidate, hit) in candidates.iter().zip(&mut self.hits) {
                if let Some(hit) = hit.as_mut().filter(|it| it.block_tokens == block_tokens) {
                    let key = candidate.endpoint().key();
                    let blocks = worth(key).max(speculative.blocks(key) as f64);
                    hit.tokens = whole(blocks * block_tokens.get() as f64).into();
                }
            }
        }
    }

    /// Fills in where each candidate stores the prompt.
    fn find_tiers(&mut self, caches: &Caches, candidates: &[Candidate<'_>]) {
        let Some(cpu) = caches.cpu_tier() else { return };
        self.tiers = vec![TieredMatch::default(); candidates.len()];
        for (&block_tokens, chains) in &self.chains {
            let [in_any, in_cpu] = [None, Some(cpu)]
                .map(|tier| caches.index().matches_in(tier, chains.iter().map(Chain::hashes)));
            for ((candidate, hit), tiers) in candidates.iter().zip(&self.hits).zip(&mut self.tiers)
            {
                if hit.is_some_and(|it| it.block_tokens == block_tokens) {
                    let (key, size) = (candidate.endpoint().key(), block_tokens.get() as u64);
                    *tiers = TieredMatch::new(
                        size,
                        in_any(key) as u64 * size,
                        in_cpu(key) as u64 * size,
                    );
                }
            }
        }
    }

    /// Converts the hits to the estimated tokens that other plugins use. `approximate` fills the
    /// gaps.
    pub(super) fn to_match(
        &self,
        request: &InferenceRequest,
        approximate: &PrefixMatch,
        candidates: &[Candidate<'_>],
    ) -> PrefixMatch {
        let estimate = request.prompt.tokens() as f64;
        let scaled = |it: Hit| whole(it.tokens as f64 * estimate / self.tokens.max(1) as f64);
        let matched = candidates.iter().zip(&self.hits).map(|(candidate, hit)| {
            let inferred = whole(approximate.tokens(candidate) as f64);
            match *hit {
                Some(hit) if hit.is_exact => scaled(hit),
                Some(hit) => scaled(hit).max(inferred),
                None => inferred,
            }
        });
        PrefixMatch::new(1, whole(estimate), matched.collect())
            .with_tiers(self.tiers.clone())
            .with_longest_id(approximate.longest_id())
            .with_caches(candidates.iter().map_while(|pod| approximate.cache(pod)).collect())
    }
}

#[expect(
    clippy::cast_possible_truncation,
    clippy::cast_sign_loss,
    reason = "it is a count of tokens, and the cast saturates"
)]
fn whole(tokens: f64) -> u32 {
    tokens.round() as u32
}
