use warmlane_types::{DeltaKind, Deltas, Usage};

use super::pattern::Hole;
use super::{Output, Progress};
use crate::json::{Reader, Result, Text};

/// Choices and tool calls with an index from here on are not read.
const MAX_INDEX: u32 = 4096;

/// What a response has said so far, whichever API it speaks.
#[derive(Debug, Default)]
pub(super) struct Findings {
    deltas: Deltas,
    output: Output,
    scratch: Vec<u8>,
    /// Where the latest delta was spelt.
    latest: Option<Hole>,
    /// The deltas of the event being read.
    spelt: usize,
    choices: Vec<ChoiceState>,
    expected_choices: usize,
    open_choices: usize,
    finished_choices: usize,
    has_failed: bool,
    usage: Usage,
    /// The id under which the engine stores the response, until it is taken.
    pub(super) id: Option<Vec<u8>>,
    /// Anthropic counts cached tokens, read and written, apart from the other input tokens.
    cache_read_tokens: Option<u64>,
    cache_written_tokens: Option<u64>,
    /// The tool calls begun so far, for engines that do not number them.
    pub(super) tool_calls: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum ChoiceState {
    Unseen,
    Open,
    Finished,
}

/// The index of a choice or a tool call. A missing or unreadable one is `fallback`.
pub(super) fn read_index(reader: &mut Reader<'_>, fallback: u32) -> Result<u32> {
    Ok(reader.count()?.map_or(fallback, |index| index.try_into().unwrap_or(MAX_INDEX)))
}

impl Findings {
    /// `expected_choices` is how many a stream is to finish, and 0 for any other body.
    pub(super) fn new(expected_choices: usize) -> Self {
        Self { expected_choices: expected_choices.min(MAX_INDEX as usize), ..Self::default() }
    }

    pub(super) fn deltas(&self) -> &Deltas {
        &self.deltas
    }

    pub(super) fn output(&self) -> Output {
        self.output
    }

    pub(super) fn start_chunk(&mut self) {
        self.deltas.clear();
        self.output = Output::Nothing;
    }

    /// Notes output, of whatever kind.
    pub(super) fn note_token(&mut self) {
        self.output = Output::Tokens;
    }

    /// Consumes a value that is output of a kind that makes no delta, unless it is empty.
    pub(super) fn read_other_output(&mut self, reader: &mut Reader<'_>) -> Result<()> {
        if reader.filled()?.is_some_and(|json| json != b"\"\"") {
            self.note_token();
        }
        Ok(())
    }

    /// Has `read` read one event, and returns where its delta was spelt if it had exactly one.
    pub(super) fn watch(&mut self, read: impl FnOnce(&mut Self) -> Result<()>) -> Option<Hole> {
        (self.spelt, self.latest) = (0, None);
        read(self).ok()?;
        self.latest.take().filter(|_| self.spelt == 1)
    }

    /// Adds a delta, if there is text for it.
    #[inline]
    pub(super) fn emit(
        &mut self,
        choice: u32,
        kind: DeltaKind,
        text: Option<Text<'_>>,
    ) -> Result<()> {
        let Some(text) = text else { return Ok(()) };
        if !text.is_empty() {
            self.latest = Some(Hole::new(text, choice, kind));
        }
        let mut scratch = std::mem::take(&mut self.scratch);
        self.emit_decoded(choice, kind, text.decoded_in(&mut scratch)?);
        self.scratch = scratch;
        Ok(())
    }

    pub(super) fn emit_decoded(&mut self, choice: u32, kind: DeltaKind, text: &[u8]) {
        self.spelt += usize::from(!text.is_empty());
        let is_beyond_limit = matches!(
            kind,
            DeltaKind::ToolName(MAX_INDEX..) | DeltaKind::ToolArguments(MAX_INDEX..)
        );
        if !self.open(choice) || text.is_empty() || is_beyond_limit {
            return;
        }
        if kind == DeltaKind::Finish {
            // These two are how engines say that they gave up.
            if matches!(text, b"abort" | b"error") {
                return self.fail();
            }
            self.choices[choice as usize] = ChoiceState::Finished;
            self.open_choices -= 1;
            self.finished_choices += 1;
            self.output = self.output.max(Output::Finish);
        } else {
            self.note_token();
        }
        match str::from_utf8(text) {
            Ok(text) => self.deltas.push(choice, kind, text),
            Err(_) => self.deltas.push(choice, kind, &String::from_utf8_lossy(text)),
        }
    }

    /// Notes that `choice` has begun, and returns whether it can take more.
    pub(super) fn open(&mut self, choice: u32) -> bool {
        if choice >= MAX_INDEX || self.has_failed {
            return false;
        }
        let index = choice as usize;
        if self.choices.len() <= index {
            self.choices.resize(index + 1, ChoiceState::Unseen);
        }
        if self.choices[index] == ChoiceState::Unseen {
            self.choices[index] = ChoiceState::Open;
            self.open_choices += 1;
        }
        self.choices[index] == ChoiceState::Open
    }

    pub(super) fn fail(&mut self) {
        self.has_failed = true;
    }

    pub(super) fn read_id(&mut self, reader: &mut Reader<'_>) -> Result<()> {
        self.id = reader.string()?.map(Text::decoded).transpose()?.map(Into::into);
        Ok(())
    }

    /// Forgets what is unfinished, so that an answer that is no longer read does not count as cut short.
    pub(super) fn give_up(&mut self) {
        *self = Self { usage: self.usage(), has_failed: self.has_failed, ..Self::default() };
    }

    /// Consumes the value of an `error` key.
    pub(super) fn read_error(&mut self, reader: &mut Reader<'_>) -> Result<()> {
        self.has_failed |= reader.present()?.is_some();
        Ok(())
    }

    /// A whole body that is well formed is complete, whether or not it gave finish reasons.
    pub(super) fn end_of_body(&mut self, is_broken: bool) {
        self.has_failed |= is_broken;
        self.open_choices = 0;
    }

    pub(super) fn progress(&self) -> Progress {
        match self {
            Self { has_failed: true, .. } => Progress::Failed,
            Self { open_choices: 1.., .. }
            | Self { finished_choices: 0, expected_choices: 1.., .. } => Progress::Generating,
            _ if self.finished_choices >= self.expected_choices.max(1) => Progress::Finished,
            _ => Progress::Idle,
        }
    }

    /// Merges a usage object of any API, field by field.
    pub(super) fn read_usage(&mut self, reader: &mut Reader<'_>) -> Result<()> {
        reader.object(|reader, key| {
            let field = match key {
                b"prompt_tokens" | b"input_tokens" => &mut self.usage.input_tokens,
                b"completion_tokens" | b"output_tokens" => &mut self.usage.output_tokens,
                b"cached_tokens" => &mut self.usage.cached_tokens,
                b"cache_read_input_tokens" => &mut self.cache_read_tokens,
                b"cache_creation_input_tokens" => &mut self.cache_written_tokens,
                b"prompt_tokens_details" | b"input_tokens_details" | b"tokens" => {
                    return self.read_usage(reader);
                }
                _ => return reader.skip(),
            };
            *field = reader.count()?.or(*field);
            Ok(())
        })
    }

    /// Merges the usage that opens a stream, whose count of output tokens is only a placeholder.
    pub(super) fn read_opening_usage(&mut self, reader: &mut Reader<'_>) -> Result<()> {
        let output_tokens = self.usage.output_tokens;
        let result = self.read_usage(reader);
        self.usage.output_tokens = output_tokens;
        result
    }

    /// Looks for usage in the `tail` of a body that was too large to keep.
    pub(super) fn read_last_usage(&mut self, tail: &[u8]) {
        const KEY: &[u8] = b"\"usage\"";
        let after_key =
            memchr::memmem::rfind(tail, KEY).map(|at| tail[at + KEY.len()..].trim_ascii_start());
        if let Some([b':', value @ ..]) = after_key {
            // The fields before a fault are still worth having.
            let _ = self.read_usage(&mut Reader::new(value));
        }
    }

    pub(super) fn usage(&self) -> Usage {
        let mut usage = self.usage;
        let apart = self
            .cache_read_tokens
            .unwrap_or(0)
            .saturating_add(self.cache_written_tokens.unwrap_or(0));
        // A gateway that reports cached tokens in both ways has counted them in the input already.
        if usage.cached_tokens.is_none() {
            usage.input_tokens = usage.input_tokens.map(|tokens| tokens.saturating_add(apart));
            usage.cached_tokens = self.cache_read_tokens;
        }
        usage
    }
}
