use std::num::{NonZeroU32, NonZeroUsize};

use warmlane_parser::AnswerRenderer;
use warmlane_plugin::Delta;
use warmlane_prefix_cache::{Chain, Seed};

/// About 64 tokens, as in the default prefix index.
pub(crate) const BLOCK_BYTES: NonZeroU32 = NonZeroU32::new(256).unwrap();

/// About half a million tokens. Text past it is measured and not hashed.
const MAX_BLOCKS: usize = 8192;

/// The hashes and lengths of one prompt and of the answer that continues it.
pub(crate) struct Exchange {
    pub(crate) prompt: Chain,
    pub(crate) prompt_bytes: usize,
    pub(crate) answer: Chain,
    pub(crate) answer_bytes: usize,
    renderer: AnswerRenderer,
}

impl Exchange {
    pub(crate) fn new(seed: Seed, text: &[u8]) -> Self {
        let block_bytes = const { NonZeroUsize::new(BLOCK_BYTES.get() as usize).unwrap() };
        let mut prompt = Chain::new(seed, block_bytes, MAX_BLOCKS);
        prompt.extend(text);
        Self {
            answer: prompt.branch(),
            prompt,
            prompt_bytes: text.len(),
            answer_bytes: 0,
            renderer: AnswerRenderer::default(),
        }
    }

    pub(crate) fn follow(&mut self, delta: Delta<'_>) {
        self.renderer.push(delta, |bytes| {
            self.answer.extend(bytes);
            self.answer_bytes = self.answer_bytes.saturating_add(bytes.len());
        });
    }
}
