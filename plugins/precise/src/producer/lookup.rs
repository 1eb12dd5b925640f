//! Finds a prompt's tokens in the caches.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::time::Instant;

use warmlane_kv_events::{Caches, Knowledge};
use warmlane_plugin::{BYTES_PER_TOKEN, Candidate, EndpointKey, InferenceRequest, PrefixMatch};
use warmlane_prefix_cache::{Chain, Index, Seed};

use super::trust::Form;
use crate::tokenizer::Tokens;

const TOKEN_BYTES: NonZeroUsize = NonZeroUsize::new(BYTES_PER_TOKEN).unwrap();

/// What the events say of one prompt.
pub(super) struct Lookup {
    /// The chains of its sequences, for each block size among the candidates.
    pub(super) chains: BTreeMap<NonZeroUsize, Vec<Chain>>,
    /// By candidate: `None` for one whose events say nothing.
    pub(super) findings: Vec<Option<Finding>>,
    pub(super) form: Form,
    /// Whether the engines are known to store the chains that we make of this form.
    pub(super) is_trusted: bool,
    tokens: usize,
}

#[derive(Clone, Copy)]
pub(super) struct Finding {
    pub(super) block_tokens: NonZeroUsize,
    /// The engine's tokens that it holds, each counting for its tier's weight.
    pub(super) tokens: u64,
    /// Whether it holds no more than that.
    pub(super) is_exact: bool,
}

/// The block size of `endpoint` and whether all of its cache is known, if its events are of use.
pub(super) fn heard(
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
    /// Hashes `sequences` for each candidate that is `heard`. This needs no lock.
    pub(super) fn new(
        sequences: &[Tokens],
        seed: Seed,
        heard: &[Option<(NonZeroUsize, bool)>],
        form: Form,
        is_trusted: bool,
    ) -> Self {
        let mut chains = BTreeMap::new();
        for &(block_tokens, _) in heard.iter().flatten() {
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
        let nothing = |(block_tokens, is_exact)| Finding { block_tokens, tokens: 0, is_exact };
        Self {
            chains,
            form,
            is_trusted,
            findings: heard.iter().map(|heard| heard.map(nothing)).collect(),
            tokens: sequences.iter().map(|tokens| tokens.len() / BYTES_PER_TOKEN).sum(),
        }
    }

    /// Fills in what each candidate holds by its events, or is `expected` to by earlier picks.
    pub(super) fn find(&mut self, caches: &Caches, expected: &Index, candidates: &[Candidate<'_>]) {
        for (&block_tokens, chains) in &self.chains {
            let hashes = || chains.iter().map(Chain::hashes);
            let (worth, expected) = (caches.mirror().worth(hashes()), expected.matches(hashes()));
            for (candidate, finding) in candidates.iter().zip(&mut self.findings) {
                if let Some(finding) = finding.as_mut().filter(|it| it.block_tokens == block_tokens)
                {
                    let key = candidate.endpoint().key();
                    let blocks = worth(key).max(expected.blocks(key) as f64);
                    finding.tokens = whole(blocks * block_tokens.get() as f64).into();
                }
            }
        }
    }

    /// The findings in the estimated tokens that other plugins count in. `approximate` fills the gaps.
    pub(super) fn to_match(
        &self,
        request: &InferenceRequest,
        approximate: &PrefixMatch,
        candidates: &[Candidate<'_>],
    ) -> PrefixMatch {
        let estimate = request.prompt.tokens() as f64;
        let scaled = |it: Finding| whole(it.tokens as f64 * estimate / self.tokens.max(1) as f64);
        let matched = candidates.iter().zip(&self.findings).map(|(candidate, finding)| {
            let believed = whole(approximate.tokens(candidate) as f64);
            match *finding {
                Some(finding) if finding.is_exact => scaled(finding),
                Some(finding) => scaled(finding).max(believed),
                None => believed,
            }
        });
        PrefixMatch::new(1, whole(estimate), matched.collect())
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
