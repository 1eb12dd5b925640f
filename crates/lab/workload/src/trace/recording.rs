//! Turns recorded hashes back into conversations.
//!
//! All that was said forms a tree. A prompt follows it as far as its blocks are known and adds one
//! branch for the rest, and its answer adds another at the end of that. Each branch is one text, so
//! a later prompt that leaves an answer's branch has the start of that answer's segment.

use std::collections::HashMap;
use std::iter;
use std::ops::Range;
use std::time::Duration;

use serde::Deserialize;

use super::error::BadLine;
use super::limits::TraceLimits;
use super::objects::Object;
use super::texts::Texts;
use crate::{Conversation, Gaps, Observation, Segment, Turn};
use warmlane_trace::{Header, MAX_OUTPUT_TOKENS, Request, VERSION};

#[derive(Default)]
pub(super) struct Recording {
    header: Option<Header>,
    conversations: Vec<Conversation>,
    branches: Vec<Branch>,
    /// Where each block ends, by its position and its hash.
    blocks: HashMap<(u64, u64), Place>,
    texts: Texts,
    /// The lengths of the answers that were completed.
    answer_tokens: Vec<u32>,
    /// The conversation and the turn of each request that ended before its first token.
    unanswered: Vec<(usize, usize)>,
    invalid: usize,
    observations: Vec<Observation>,
}

struct Branch {
    parent: Option<Place>,
    text: u64,
    /// Set for an answer, until a turn has followed it.
    awaited: Option<Awaited>,
}

#[derive(Clone, Copy)]
struct Place {
    branch: usize,
    tokens: u32,
}

struct Awaited {
    conversation: usize,
    end: Duration,
}

impl Recording {
    pub(super) fn begin(&mut self, object: &Object) -> Result<(), BadLine> {
        /// The one field that every version has.
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        let Versioned { version } = object.parse()?;
        if version != VERSION {
            return Err(
                object.bad(format!("version: this Warmlane reads {VERSION}, not {version}"))
            );
        }
        self.header = Some(object.parse()?);
        Ok(())
    }

    pub(super) fn add(&mut self, object: &Object, limits: &TraceLimits) -> Result<(), BadLine> {
        let header = self.header.as_ref().ok_or_else(|| {
            object.bad("this recording lacks its first line, which states the block size")
        })?;
        let block_bytes = u64::from(header.block_bytes.get());
        let request: Request = object.parse()?;
        check(&request, block_bytes).map_err(|cause| object.bad(cause))?;
        // No fleet would have served these. Any other failure was demand all the same.
        if request.status.is_some_and(|status| (400..500).contains(&status) && status != 429) {
            self.invalid += 1;
            return Ok(());
        }
        let start = Duration::from_millis(header.started_unix_ms)
            + Duration::from_micros(request.arrival_us);
        let end = start + Duration::from_micros(request.duration_us);
        self.observations.extend(Observation::of(&request, start));

        let (known_blocks, known) = self.longest_known(&request.prompt_blocks);
        let awaited = known.and_then(|place| self.branches[place.branch].awaited.take());
        let prompt_bytes = u64::from(request.prompt_bytes);
        let rest = known_blocks as u64 * block_bytes..prompt_bytes;
        let tokens = self.tokens_of_rest(&request, known, &rest);
        let prompt =
            self.grow(known, tokens, rest, &request.prompt_blocks[known_blocks..], block_bytes);
        let bytes = prompt_bytes..prompt_bytes + u64::from(request.answer_bytes);
        let tokens = request.output_tokens.max(1);
        let answer = self.grow(Some(prompt), tokens, bytes, &request.answer_blocks, block_bytes);

        let (conversation, think_time) = if let Some(Awaited { conversation, end }) = awaited {
            (conversation, start.saturating_sub(end))
        } else {
            self.conversations.push(Conversation { start, turns: Vec::new() });
            (self.conversations.len() - 1, Duration::ZERO)
        };
        self.branches[answer.branch].awaited = Some(Awaited { conversation, end });
        let segments: Vec<Segment> = self.way_back(Some(prompt)).collect();
        let turn = Turn {
            think_time,
            prompt: limits.prompt(segments.into_iter().rev()),
            answer: Segment { id: self.branches[answer.branch].text, tokens },
            is_streaming: request.stream,
            asks_for_usage: request.usage,
        };
        let turns = &mut self.conversations[conversation].turns;
        if request.outcome == "completed" {
            self.answer_tokens.push(tokens);
        } else if request.output_tokens == 0 {
            self.unanswered.push((conversation, turns.len()));
        }
        turns.push(turn);
        Ok(())
    }

    pub(super) fn finish(mut self) -> (Vec<Conversation>, (Gaps, Vec<Observation>)) {
        self.answer_tokens.sort_unstable();
        let median = self.answer_tokens.get(self.answer_tokens.len() / 2).copied().unwrap_or(1);
        for &(conversation, turn) in &self.unanswered {
            self.conversations[conversation].turns[turn].answer.tokens = median;
        }
        let gaps = Gaps { invalid: self.invalid, unanswered: self.unanswered.len() };
        (self.conversations, (gaps, self.observations))
    }

    /// How many leading `hashes` have been seen before, and where they end.
    fn longest_known(&self, hashes: &[u64]) -> (usize, Option<Place>) {
        let known =
            |(position, &hash)| Some((position + 1, *self.blocks.get(&(position as u64, hash))?));
        let last = hashes.iter().enumerate().rev().find_map(known);
        last.map_or((0, None), |(count, place)| (count, Some(place)))
    }

    /// Known text keeps the length that it was first given, and the `rest` makes up the difference.
    fn tokens_of_rest(&self, request: &Request, known: Option<Place>, rest: &Range<u64>) -> u32 {
        let known = self.way_back(known).map(|segment| segment.tokens).fold(0, u32::saturating_add);
        match request.prompt_tokens.saturating_sub(known) {
            0 if rest.is_empty() && known > 0 => 0,
            0 => share(request.prompt_tokens, rest.end - rest.start, rest.end).max(1),
            difference => difference,
        }
    }

    /// Adds a branch for these `bytes` of a text, in which the blocks of `hashes` end. Returns its tip.
    fn grow(
        &mut self,
        parent: Option<Place>,
        tokens: u32,
        bytes: Range<u64>,
        hashes: &[u64],
        block_bytes: u64,
    ) -> Place {
        let branch = self.branches.len();
        self.branches.push(Branch { parent, text: self.texts.unique(tokens).id, awaited: None });
        for (position, &hash) in (bytes.start / block_bytes..).zip(hashes) {
            let covered = (position + 1) * block_bytes - bytes.start;
            let tokens = share(tokens, covered, bytes.end - bytes.start);
            self.blocks.entry((position, hash)).or_insert(Place { branch, tokens });
        }
        Place { branch, tokens }
    }

    /// The segments from `place` to the root.
    fn way_back(&self, place: Option<Place>) -> impl Iterator<Item = Segment> {
        iter::successors(place, |place| self.branches[place.branch].parent)
            .map(|Place { branch, tokens }| Segment { id: self.branches[branch].text, tokens })
    }
}

fn check(request: &Request, block_bytes: u64) -> Result<(), String> {
    let &Request { output_tokens, prompt_bytes, answer_bytes, .. } = request;
    let in_prompt = u64::from(prompt_bytes) / block_bytes;
    let in_answer = (u64::from(prompt_bytes) + u64::from(answer_bytes)) / block_bytes - in_prompt;
    if output_tokens > MAX_OUTPUT_TOKENS {
        Err(format!(
            "output_tokens: {output_tokens} is over the limit of {MAX_OUTPUT_TOKENS} tokens"
        ))
    } else if request.prompt_blocks.len() as u64 > in_prompt {
        Err(format!("prompt_blocks: {prompt_bytes} bytes hold only {in_prompt}"))
    } else if request.answer_blocks.len() as u64 > in_answer {
        Err(format!("answer_blocks: {answer_bytes} bytes complete only {in_answer}"))
    } else {
        Ok(())
    }
}

/// The `tokens` that fall to `part` of `whole` bytes.
fn share(tokens: u32, part: u64, whole: u64) -> u32 {
    (u64::from(tokens) * part / whole.max(1)).try_into().unwrap_or(tokens)
}
