//! Mooncake's format: a request a line, with an id for each block of its prompt.

use std::time::Duration;

use serde::Deserialize;

use super::error::BadLine;
use super::limits::TraceLimits;
use super::numbers::{BlockId, Milliseconds, OutputTokens, Tokens};
use super::objects::Object;
use super::texts::Texts;
use crate::{Conversation, Segment, Turn};

const BLOCK_TOKENS: u32 = 512;

#[derive(Deserialize)]
struct Line {
    timestamp: Milliseconds,
    input_length: Tokens,
    output_length: OutputTokens,
    hash_ids: Vec<BlockId>,
}

#[derive(Default)]
pub(super) struct Mooncake {
    conversations: Vec<Conversation>,
    texts: Texts,
}

impl Mooncake {
    pub(super) fn add(&mut self, object: &Object, limits: &TraceLimits) -> Result<(), BadLine> {
        let Line { timestamp, input_length: Tokens(length), output_length, hash_ids } =
            object.parse()?;
        // Many ids too many mean that the trace has smaller blocks, and would be misread.
        let needed = length.div_ceil(BLOCK_TOKENS) as usize;
        if !(needed..=needed + 1).contains(&hash_ids.len()) {
            return Err(object.bad(format!(
                "hash_ids: it has {}, but an input_length of {length} needs {needed}, at \
                 {BLOCK_TOKENS} tokens an id",
                hash_ids.len()
            )));
        }
        let starts = (0..length).step_by(BLOCK_TOKENS as usize);
        let blocks = starts.zip(hash_ids).map(|(start, BlockId(id))| Segment {
            id: Texts::named(0, id),
            tokens: BLOCK_TOKENS.min(length - start),
        });
        let turn = Turn {
            think_time: Duration::ZERO,
            prompt: limits.prompt(blocks.chain((length == 0).then(|| self.texts.unique(1)))),
            answer: self.texts.unique(output_length.0.max(1)),
            is_streaming: true,
            asks_for_usage: true,
        };
        self.conversations.push(Conversation { start: timestamp.0, turns: vec![turn] });
        Ok(())
    }

    pub(super) fn finish(self) -> Vec<Conversation> {
        self.conversations
    }
}
