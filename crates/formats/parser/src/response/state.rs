use warmlane_types::{DeltaKind, Deltas, Usage};

use super::error::status_of;
use super::pattern::DeltaSpan;
use crate::json::{Reader, Result, Text};

/// Choices and tool calls with an index from here on are not read.
const MAX_INDEX: u32 = 4096;

/// How far an answer has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    /// No choice is open, but more may come. A body that cannot be parsed stays in this state.
    Idle,
    /// A stream has finished no choice yet, or has begun one that has no finish reason.
    Generating,
    /// Every choice asked for has its finish reason.
    Finished,
    /// The engine reported an error in the body, or the body was cut short.
    Failed,
}

/// What kind of output a chunk contains.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Output {
    /// Nothing: the chunk opens the stream, keeps it alive, reports usage, or holds no whole event.
    #[default]
    Nothing,
    /// The end of a choice.
    Finish,
    /// Tokens. Any part of a body that is not read as a stream counts as this.
    Tokens,
}

/// What has been parsed from a response so far, in any API.
#[derive(Debug, Default)]
pub(super) struct ResponseState {
    deltas: Deltas,
    output: Output,
    scratch: Vec<u8>,
    /// Where the latest delta's text is in the input.
    latest: Option<DeltaSpan>,
    /// The number of deltas in the event being read.
    event_deltas: usize,
    choices: Vec<ChoiceState>,
    expected_choices: usize,
    open_choices: usize,
    finished_choices: usize,
    has_failed: bool,
    /// The status that an error in the body stands for.
    pub(super) error_status: Option<u16>,
    /// Whether a whole body has been read to its end.
    has_ended: bool,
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

impl ResponseState {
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

    /// Skips a value that gives no delta, such as audio, and counts it as output unless it is
    /// empty.
    pub(super) fn read_other_output(&mut self, reader: &mut Reader<'_>) -> Result<()> {
        if reader.filled()?.is_some_and(|json| json != b"\"\"") {
            self.note_token();
        }
        Ok(())
    }

    /// Runs `read` on one event, and returns the span of its delta if it had exactly one.
    pub(super) fn find_sole_delta(
        &mut self,
        read: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Option<DeltaSpan> {
        (self.event_deltas, self.latest) = (0, None);
        read(self).ok()?;
        self.latest.take().filter(|_| self.event_deltas == 1)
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
            self.latest = Some(DeltaSpan::new(text, choice, kind));
        }
        let mut scratch = std::mem::take(&mut self.scratch);
        self.emit_decoded(choice, kind, text.decoded_in(&mut scratch)?);
        self.scratch = scratch;
        Ok(())
    }

    pub(super) fn emit_decoded(&mut self, choice: u32, kind: DeltaKind, text: &[u8]) {
        self.event_deltas += usize::from(!text.is_empty());
        let is_beyond_limit = matches!(
            kind,
            DeltaKind::ToolName(MAX_INDEX..) | DeltaKind::ToolArguments(MAX_INDEX..)
        );
        if !self.open(choice) || text.is_empty() || is_beyond_limit {
            return;
        }
        if kind == DeltaKind::Finish {
            // Engines report a failed generation with these finish reasons.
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
        let Self { has_failed, error_status, .. } = *self;
        *self = Self { usage: self.usage(), has_failed, error_status, ..Self::default() };
    }

    /// Consumes the value of an `error` key.
    pub(super) fn read_error(&mut self, reader: &mut Reader<'_>) -> Result<()> {
        if let Some(error) = reader.present()? {
            self.fail_with(status_of(error));
        }
        Ok(())
    }

    /// Notes an error that the engine reported, which stands for `status` if it says.
    pub(super) fn fail_with(&mut self, status: Option<u16>) {
        self.has_failed = true;
        self.error_status = status.or(self.error_status).or(Some(500));
    }

    /// Whether a whole body has ended with no choice and no usage in it.
    pub(super) fn is_empty(&self) -> bool {
        self.has_ended && self.choices.is_empty() && self.usage == Usage::default()
    }

    /// A whole body that is well formed is complete, whether or not it gave finish reasons.
    pub(super) fn end_of_body(&mut self, is_broken: bool) {
        self.has_failed |= is_broken;
        (self.open_choices, self.has_ended) = (0, true);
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
            // Keep the fields that were read before any error.
            let _ = self.read_usage(&mut Reader::new(value));
        }
    }

    pub(super) fn usage(&self) -> Usage {
        let mut usage = self.usage;
        let apart = self
            .cache_read_tokens
            .unwrap_or(0)
            .saturating_add(self.cache_written_tokens.unwrap_or(0));
        // A proxy that reports cached tokens in both ways has already included them in the input.
        if usage.cached_tokens.is_none() {
            usage.input_tokens = usage.input_tokens.map(|tokens| tokens.saturating_add(apart));
            usage.cached_tokens = self.cache_read_tokens;
        }
        usage
    }
}
