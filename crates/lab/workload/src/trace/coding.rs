//! The format of kv-cache-tester: an object for each conversation of a coding assistant.

use std::time::Duration;

use serde::Deserialize;

use super::error::BadLine;
use super::limits::TraceLimits;
use super::numbers::{BlockId, OutputTokens, Seconds, Tokens};
use super::objects::Object;
use super::texts::Texts;
use crate::{Conversation, Segment, Turn};

const MEAN_SECONDS_BETWEEN_STARTS: f64 = 10.0;

/// The scope of the tool list, whose blocks are named by their position.
const TOOLS: u64 = 0;

/// The scope of ids that mean the same in every conversation. Each scope above it is one conversation's.
const GLOBAL: u64 = 1;

#[derive(Default)]
pub(super) struct Coding {
    /// Each with the name of its file.
    conversations: Vec<(String, Vec<Turn>)>,
    texts: Texts,
}

impl Coding {
    pub(super) fn add(
        &mut self,
        file: &str,
        object: &Object,
        limits: &TraceLimits,
    ) -> Result<(), BadLine> {
        let Log { block_size: Tokens(block_tokens), hash_id_scope, tool_tokens, requests } =
            object.parse()?;
        if block_tokens == 0 {
            return Err(object.bad("block_size: must be above 0"));
        }
        let scope = match hash_id_scope {
            Some(Scope::Global) => GLOBAL,
            Some(Scope::Local) | None => GLOBAL + 1 + self.conversations.len() as u64,
        };
        let texts = &mut self.texts;
        let mut builder = TurnBuilder { limits, texts, scope, block_tokens, turns: Vec::new() };
        builder.add_entries(requests, tool_tokens.unwrap_or_default());
        if !builder.turns.is_empty() {
            self.conversations.push((file.to_owned(), builder.turns));
        }
        Ok(())
    }

    /// Starts the conversations in a random order, as a Poisson process.
    pub(super) fn finish(mut self, seed: u64) -> Vec<Conversation> {
        // An archive's order must not matter.
        self.conversations.sort_by(|(first, _), (second, _)| first.cmp(second));
        let mut rng = fastrand::Rng::with_seed(seed);
        rng.shuffle(&mut self.conversations);
        let mut start = Duration::ZERO;
        let next = |(_, turns)| {
            let gap = (1.0 - rng.f64()).ln().abs() * MEAN_SECONDS_BETWEEN_STARTS;
            start += Duration::from_secs_f64(gap);
            Conversation { start, turns }
        };
        self.conversations.into_iter().map(next).collect()
    }
}

/// Makes the turns of one conversation.
struct TurnBuilder<'a> {
    limits: &'a TraceLimits,
    texts: &'a mut Texts,
    scope: u64,
    block_tokens: u32,
    turns: Vec<Turn>,
}

impl TurnBuilder<'_> {
    /// A subagent's requests take the place of its entry. The JSON reader bounds their nesting.
    fn add_entries(&mut self, entries: Vec<Entry>, tools: Tokens) {
        let mut previous = None;
        for entry in entries {
            match entry {
                Entry::Subagent { requests, tool_tokens } => {
                    self.add_entries(requests, tool_tokens.unwrap_or(tools));
                }
                Entry::Request(request) => {
                    let gap = request.time.saturating_sub(previous.unwrap_or(request.time));
                    previous = Some(request.time);
                    let turn = Turn {
                        think_time: request.think_time.unwrap_or(gap),
                        prompt: self.prompt(&request, tools),
                        answer: self.texts.unique(request.output_tokens.max(1)),
                        is_streaming: request.is_streaming,
                        asks_for_usage: true,
                    };
                    self.turns.push(turn);
                }
            }
        }
    }

    fn prompt(&mut self, request: &Request, Tokens(tool_tokens): Tokens) -> Vec<Segment> {
        let (scope, tokens, length) = (self.scope, self.block_tokens, request.input_tokens.max(1));
        let tool_blocks = if scope == GLOBAL { 0 } else { tool_tokens / tokens };
        let whole = (length / tokens).min(request.ids.len().try_into().unwrap_or(u32::MAX));
        let blocks = (0..whole).zip(&request.ids).map(|(position, &BlockId(id))| {
            let (scope, id) =
                if position < tool_blocks { (TOOLS, position.into()) } else { (scope, id) };
            Segment { id: Texts::named(scope, id), tokens }
        });
        self.limits.prompt(blocks.chain([self.texts.unique(length - whole * tokens)]))
    }
}

#[derive(Deserialize)]
struct Log {
    block_size: Tokens,
    hash_id_scope: Option<Scope>,
    tool_tokens: Option<Tokens>,
    requests: Vec<Entry>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Scope {
    Local,
    Global,
}

#[derive(Deserialize)]
#[serde(try_from = "Fields")]
enum Entry {
    Request(Request),
    Subagent { requests: Vec<Entry>, tool_tokens: Option<Tokens> },
}

struct Request {
    time: Duration,
    think_time: Option<Duration>,
    is_streaming: bool,
    input_tokens: u32,
    output_tokens: u32,
    ids: Vec<BlockId>,
}

/// The fields of either kind of entry. A tagged enum would lose the line of an error.
#[derive(Deserialize)]
#[serde(expecting = "a request")]
struct Fields {
    t: Option<Seconds>,
    r#type: Option<String>,
    r#in: Option<Tokens>,
    out: Option<OutputTokens>,
    hash_ids: Option<Vec<BlockId>>,
    think_time: Option<Seconds>,
    requests: Option<Vec<Entry>>,
    tool_tokens: Option<Tokens>,
}

impl TryFrom<Fields> for Entry {
    type Error = String;

    fn try_from(fields: Fields) -> Result<Self, String> {
        let missing = |name| format!("missing field `{name}`");
        let is_streaming = match (fields.r#type.as_deref(), fields.requests) {
            (Some("subagent"), requests) | (_, requests @ Some(_)) => {
                let requests = requests.unwrap_or_default();
                return Ok(Self::Subagent { requests, tool_tokens: fields.tool_tokens });
            }
            (Some("s"), None) => true,
            (Some("n"), None) => false,
            (Some(_), None) => return Err("`type` must be s, n or subagent".to_owned()),
            (None, None) => return Err(missing("type")),
        };
        Ok(Self::Request(Request {
            time: fields.t.ok_or_else(|| missing("t"))?.0,
            think_time: fields.think_time.map(|time| time.0),
            is_streaming,
            input_tokens: fields.r#in.ok_or_else(|| missing("in"))?.0,
            output_tokens: fields.out.ok_or_else(|| missing("out"))?.0,
            ids: fields.hash_ids.ok_or_else(|| missing("hash_ids"))?,
        }))
    }
}
