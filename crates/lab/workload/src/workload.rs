use std::time::Duration;

use crate::{Class, Observation};

/// Conversations in the order of their starts.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Workload {
    conversations: Vec<Conversation>,
    classes: Vec<Class>,
    /// The position of each conversation's class. It is empty if there are no classes.
    memberships: Vec<usize>,
    gaps: Gaps,
    observations: Vec<Observation>,
}

/// The requests of a recording that cannot be replayed as they were.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Gaps {
    /// Those that were refused for a fault of their own. They are left out.
    pub invalid: usize,
    /// Those that ended before their first token. Each is given an answer of the median length.
    pub unanswered: usize,
}

/// Requests of which each waits for the answer to the one before. A lone request is a conversation too.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Conversation {
    /// When it begins, from the start of the workload.
    pub start: Duration,
    /// Its requests.
    pub turns: Vec<Turn>,
}

/// One request and its answer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Turn {
    /// The pause before it, from the previous answer's end or the conversation's start.
    pub think_time: Duration,
    /// The prompt.
    pub prompt: Vec<Segment>,
    /// What the engine generates. A later prompt contains it by having the same segment.
    pub answer: Segment,
    /// Whether the client asks for a stream.
    pub is_streaming: bool,
    /// Whether it asks for usage in that stream. A whole response always has it.
    pub asks_for_usage: bool,
}

/// The first `tokens` of the endless text that `id` stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Segment {
    /// Which text.
    pub id: u64,
    /// How much of it.
    pub tokens: u32,
}

impl Workload {
    /// The workload of `conversations`, in any order. Those without turns are left out.
    pub fn new(mut conversations: Vec<Conversation>) -> Self {
        conversations.retain(|conversation| !conversation.turns.is_empty());
        conversations.sort_by_key(|conversation| conversation.start);
        Self { conversations, ..Self::default() }
    }

    /// Deals the conversations out to `classes` by their shares, the same way for the same `seed`.
    #[must_use]
    pub fn with_classes(self, classes: Vec<Class>, seed: u64) -> Self {
        // A generator draws from the seed itself, and a class must not follow from what it drew.
        let mut rng = fastrand::Rng::with_seed(seed).fork();
        let total: u64 = classes.iter().map(|class| u64::from(class.share)).sum();
        let draw = |_| {
            let (lot, mut sum) = (rng.u64(..total.max(1)), 0);
            classes.iter().position(|class| {
                sum += u64::from(class.share);
                lot < sum
            })
        };
        Self { memberships: self.conversations.iter().filter_map(draw).collect(), classes, ..self }
    }

    pub(crate) fn recorded(self, gaps: Gaps, observations: Vec<Observation>) -> Self {
        Self { gaps, observations, ..self }
    }

    /// What really happened in the whole of the recording that it comes from, if that says.
    pub fn observations(&self) -> &[Observation] {
        &self.observations
    }

    /// The gaps in the whole of the recording that it comes from.
    pub fn gaps(&self) -> Gaps {
        self.gaps
    }

    /// The time from its start to its last request, if every answer came at once.
    pub fn span(&self) -> Duration {
        let end = |Conversation { start, turns }: &Conversation| {
            turns.iter().fold(*start, |time, turn| time.saturating_add(turn.think_time))
        };
        self.conversations.iter().map(end).max().unwrap_or_default()
    }

    /// Its classes, if it has been given any.
    pub fn classes(&self) -> &[Class] {
        &self.classes
    }

    /// The position among them of the class of the conversation at `position`.
    pub fn class_of(&self, position: usize) -> Option<usize> {
        self.memberships.get(position).copied()
    }

    /// The conversations, earliest first.
    pub fn conversations(&self) -> &[Conversation] {
        &self.conversations
    }

    /// How many requests it has.
    pub fn requests(&self) -> usize {
        self.conversations.iter().map(|conversation| conversation.turns.len()).sum()
    }

    /// The first `count` conversations, and the rest moved to start at once.
    pub fn split(mut self, count: usize) -> (Self, Self) {
        let mut rest = self.conversations.split_off(count.min(self.conversations.len()));
        let start = rest.first().map_or(Duration::ZERO, |first| first.start);
        for conversation in &mut rest {
            conversation.start = conversation.start.saturating_sub(start);
        }
        let memberships = self.memberships.split_off(count.min(self.memberships.len()));
        let (classes, gaps) = (self.classes.clone(), self.gaps);
        (self, Self { conversations: rest, classes, memberships, gaps, observations: Vec::new() })
    }
}

impl Turn {
    /// The length of the prompt.
    pub fn prompt_tokens(&self) -> usize {
        self.prompt.iter().map(|segment| segment.tokens as usize).sum()
    }
}

impl Segment {
    /// Appends its text to `out`: lower-case letters, `bytes_per_token` of them for each token.
    pub fn write_text(self, bytes_per_token: usize, out: &mut Vec<u8>) {
        let end = out.len() + self.tokens as usize * bytes_per_token;
        let mut rng = fastrand::Rng::with_seed(fastrand::Rng::with_seed(self.id).u64(..));
        let start = out.len();
        out.resize(start + (end - start).next_multiple_of(8), 0);
        for word in out[start..].as_chunks_mut().0 {
            *word = ((rng.u64(..) & 0x0f0f_0f0f_0f0f_0f0f) + 0x6161_6161_6161_6161).to_le_bytes();
        }
        out.truncate(end);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn text(id: u64, tokens: u32) -> String {
        let mut text = b">".to_vec();
        Segment { id, tokens }.write_text(3, &mut text);
        String::from_utf8(text).unwrap()
    }

    #[test]
    fn a_shorter_segment_is_the_start_of_a_longer() {
        assert_eq!((text(1, 5).len(), text(1, 0).len()), (16, 1));
        assert!(text(1, 9).starts_with(&text(1, 5)));
        assert_ne!(text(1, 5), text(2, 5));
    }

    #[test]
    fn the_second_part_of_a_split_starts_at_once() {
        let segment = Segment { id: 0, tokens: 1 };
        let turn = Turn {
            think_time: Duration::ZERO,
            prompt: vec![segment],
            answer: segment,
            is_streaming: true,
            asks_for_usage: true,
        };
        let at = |seconds| Conversation {
            start: Duration::from_secs(seconds),
            turns: vec![turn.clone()],
        };
        let parts = Workload::new(vec![at(9), at(1), at(5)]).split(1);
        assert_eq!(parts, (Workload::new(vec![at(1)]), Workload::new(vec![at(0), at(4)])));
    }
}
