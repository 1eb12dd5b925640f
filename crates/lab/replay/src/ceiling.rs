use std::num::NonZeroUsize;

use warmlane_plugin::EndpointKey;
use warmlane_prefix_cache::{Certainty, Chain, Index, Seed};
use warmlane_sim::engine::Job;

/// One cache as large as all the pods' together, with the same eviction. Its hit rate is the
/// ceiling for routing, since no request can miss by going to the wrong pod.
pub(crate) struct PooledCache {
    index: Index,
    key: EndpointKey,
    block_tokens: usize,
    prompt_tokens: usize,
    cached_tokens: usize,
}

impl PooledCache {
    pub(crate) fn new(key: EndpointKey, blocks: usize, block_tokens: usize) -> Self {
        let mut index = Index::new(usize::MAX);
        index.set_capacity(key, blocks);
        Self { index, key, block_tokens, prompt_tokens: 0, cached_tokens: 0 }
    }

    pub(crate) fn serve(&mut self, job: &Job) {
        const HASH_BYTES: NonZeroUsize = NonZeroUsize::MIN.saturating_add(size_of::<u64>() - 1);
        let mut chain = Chain::new(Seed::new(&[]), HASH_BYTES, usize::MAX);
        chain.extend(
            job.block_hashes
                .iter()
                .map(|hash| hash.to_le_bytes())
                .collect::<Vec<_>>()
                .as_flattened(),
        );
        // An engine always computes the prompt's last token.
        let reusable = job.prompt_tokens.saturating_sub(1) / self.block_tokens;
        self.cached_tokens +=
            self.index.matches([chain.hashes()]).blocks(self.key).min(reusable) * self.block_tokens;
        self.prompt_tokens += job.prompt_tokens;
        self.index.insert(self.key, chain.hashes(), Certainty::Confirmed);
    }

    pub(crate) fn hit_rate(&self) -> f64 {
        self.cached_tokens as f64 / self.prompt_tokens.max(1) as f64
    }
}
