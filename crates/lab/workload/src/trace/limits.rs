use std::time::Duration;

use crate::{Conversation, Segment};

/// How a trace is cut down to what a replay can use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TraceLimits {
    /// A longer prompt loses its tail.
    pub max_prompt_tokens: u32,
    /// A longer pause within a conversation is shortened to this.
    pub max_pause: Duration,
    /// A conversation ends after this many turns.
    pub max_turns: usize,
}

impl Default for TraceLimits {
    fn default() -> Self {
        Self {
            max_prompt_tokens: 131_072,
            max_pause: Duration::from_mins(5),
            max_turns: usize::MAX,
        }
    }
}

impl TraceLimits {
    /// As much of `segments` as a prompt may have.
    pub(super) fn prompt(&self, segments: impl IntoIterator<Item = Segment>) -> Vec<Segment> {
        let mut room = self.max_prompt_tokens.max(1);
        let fit = |segment: Segment| {
            let tokens = segment.tokens.min(room);
            room -= tokens;
            (tokens > 0).then_some(Segment { tokens, ..segment })
        };
        segments.into_iter().filter(|segment| segment.tokens > 0).map_while(fit).collect()
    }

    pub(super) fn cut_conversations(&self, conversations: &mut Vec<Conversation>) {
        conversations.retain_mut(|Conversation { turns, .. }| {
            turns.truncate(self.max_turns);
            for turn in &mut *turns {
                turn.think_time = turn.think_time.min(self.max_pause);
            }
            !turns.is_empty()
        });
    }
}
