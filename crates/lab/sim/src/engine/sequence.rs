use std::time::Duration;

use super::kv_cache::{BlockId, KvCache};
use super::{EngineConfig, Job, JobId};

/// A job's progress, and the blocks that it holds.
#[derive(Debug)]
pub(super) struct Sequence {
    pub(super) id: JobId,
    pub(super) job: Job,
    /// When it reaches the queue.
    pub(super) ready_at: Duration,
    pub(super) generated: usize,
    /// What the cache held of the prompt when it first ran.
    pub(super) cached_tokens: Option<usize>,
    /// The tokens whose KV exists, or will when this step ends.
    computed: usize,
    blocks: Vec<BlockId>,
    /// The number of free blocks at its last failed start. It is not retried until there are more,
    /// since looking a long prompt up at every step would cost more than the step.
    too_few_blocks: Option<usize>,
}

impl Sequence {
    pub(super) fn new(id: JobId, job: Job, ready_at: Duration) -> Self {
        Self {
            id,
            job,
            ready_at,
            generated: 0,
            cached_tokens: None,
            computed: 0,
            blocks: Vec::new(),
            too_few_blocks: None,
        }
    }

    fn length(&self) -> usize {
        self.job.prompt_tokens + self.generated
    }

    /// The tokens to compute before another can be generated.
    pub(super) fn backlog(&self) -> usize {
        self.length() - self.computed
    }

    /// Claims blocks for all of its tokens so far. Returns how many tokens were cached, or `None`
    /// if there is no room.
    pub(super) fn start(&mut self, cache: &mut KvCache, block_tokens: usize) -> Option<usize> {
        if self.too_few_blocks.is_some_and(|too_few| cache.free() <= too_few) {
            return None;
        }
        // The last token is always computed, because the next is sampled from it.
        let reusable = ((self.length() - 1) / block_tokens).min(self.job.block_hashes.len());
        let blocks = self.length().div_ceil(block_tokens);
        let reused = cache.claim(&mut self.blocks, &self.job.block_hashes[..reusable], blocks);
        self.too_few_blocks = reused.is_none().then(|| cache.free());
        self.computed = reused? * block_tokens;
        Some(self.computed)
    }

    /// Makes room for the token that it last generated. Returns `false` if the cache has none.
    pub(super) fn grow(&mut self, cache: &mut KvCache, block_tokens: usize) -> bool {
        self.length() <= self.blocks.len() * block_tokens
            || cache.allocate().map(|block| self.blocks.push(block)).is_some()
    }

    /// Computes the next `tokens` of its backlog, and returns what that costs in milliseconds.
    ///
    /// As in vLLM, the blocks that this fills can be reused by a later sequence of the same step.
    pub(super) fn compute(
        &mut self,
        tokens: usize,
        cache: &mut KvCache,
        config: &EngineConfig,
    ) -> f64 {
        let is_decoding = self.generated > 0 && self.backlog() == 1;
        let (start, end) = (self.computed, self.computed + tokens);
        self.computed = end;
        let filled = (end / config.block_tokens).min(self.job.block_hashes.len());
        for index in start / config.block_tokens..filled {
            let own = self.blocks[index];
            self.blocks[index] = cache.publish(own, self.job.block_hashes[index]);
            if self.blocks[index] == own {
                cache.note_stored(&self.job, index, config.block_tokens);
            }
        }
        match (is_decoding, self.job.is_prefilled && self.generated == 0) {
            (true, _) => config.decode_ms(end),
            (false, true) => 0.0,
            (false, false) => config.prefill_ms(start..end),
        }
    }

    /// Gives up its blocks. If it starts again, it recomputes those that were evicted meanwhile.
    pub(super) fn stop(&mut self, cache: &mut KvCache) {
        cache.release(&mut self.blocks);
    }
}
