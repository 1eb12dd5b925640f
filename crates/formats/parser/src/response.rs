//! Reads a response as its chunks pass by.

mod anthropic;
mod error;
mod object;
mod openai;
mod pattern;
mod responses;
mod sglang;
mod sse;
mod state;
mod whole;

use warmlane_types::{Api, Deltas, Failure, Headers, Usage};

use self::object::read_object;
use self::pattern::Pattern;
pub use self::sse::SseDecoder;
use self::state::ResponseState;
pub use self::state::{Output, Progress};
use self::whole::{Collected, WholeBody};

/// Turns the chunks of one response into deltas and usage.
///
/// The result is the same wherever the chunks are cut. Whatever cannot be read is skipped.
#[derive(Debug)]
pub struct ResponseReader {
    api: Api,
    status: u16,
    /// Whether a body without a choice is a failure.
    needs_choice: bool,
    is_streaming: bool,
    has_ended: bool,
    framing: Framing,
    state: ResponseState,
}

#[derive(Debug)]
enum Framing {
    Events(SseDecoder, Pattern),
    Whole(WholeBody),
    /// An error, a body that is compressed or of an unknown format, or one that has ended.
    Unread,
}

impl ResponseReader {
    /// A reader for the response with `status` and `headers`, to a request of `api` for `choices` answers.
    pub fn new(api: Api, choices: usize, status: u16, headers: &Headers) -> Self {
        // The headers decide, not the request: an engine may answer `"stream": true` with plain JSON.
        let is_streaming = crate::has_content_type(headers, "text/event-stream");
        let is_readable = api != Api::Other
            || is_streaming
            || crate::has_content_type(headers, "application/json");
        let has_answer = is_readable && (200..204).contains(&status);
        let framing = if !has_answer || crate::is_encoded(headers) {
            Framing::Unread
        } else if is_streaming {
            Framing::Events(SseDecoder::default(), Pattern::default())
        } else {
            Framing::Whole(WholeBody::new(api, headers))
        };
        let expected_choices =
            if matches!(framing, Framing::Events(..)) { choices.max(1) } else { 0 };
        let state = ResponseState::new(expected_choices);
        let needs_choice =
            choices > 0 && matches!(api, Api::Chat | Api::Completions | Api::Messages);
        Self { api, status, needs_choice, is_streaming, has_ended: false, framing, state }
    }

    /// Reads the next chunk, which is the last if `end_of_stream`.
    pub fn read(&mut self, chunk: &[u8], end_of_stream: bool) {
        self.has_ended = end_of_stream;
        let (api, state) = (self.api, &mut self.state);
        state.start_chunk();
        if !chunk.is_empty() && !matches!(self.framing, Framing::Events(..)) {
            state.note_token();
        }
        match &mut self.framing {
            Framing::Events(decoder, pattern) => {
                let mut on_event = |event: &[u8]| read_event(api, event, pattern, state);
                decoder.push(chunk, &mut on_event);
                if end_of_stream {
                    decoder.finish(&mut on_event);
                }
            }
            Framing::Whole(body) => {
                match body.push(chunk, end_of_stream) {
                    None => return,
                    Some(Collected::Body(body)) => {
                        let is_broken = read_object(api, body, state).is_err();
                        // Anything but an object is of a shape that we do not know, not an answer cut short.
                        state.end_of_body(is_broken && body.trim_ascii_start().starts_with(b"{"));
                    }
                    Some(Collected::Tail(tail)) => state.read_last_usage(tail),
                }
                self.framing = Framing::Unread;
            }
            Framing::Unread => {}
        }
    }

    /// Whether the body is a stream of server-sent events.
    pub fn is_streaming(&self) -> bool {
        self.is_streaming
    }

    /// What the last chunk completed.
    pub fn deltas(&self) -> &Deltas {
        self.state.deltas()
    }

    /// What kind of output the last chunk had, even if it gave no delta.
    pub fn output(&self) -> Output {
        self.state.output()
    }

    /// The token counts reported so far.
    pub fn usage(&self) -> Usage {
        self.state.usage()
    }

    /// The id of a stored response, if the last chunks had one.
    pub fn take_id(&mut self) -> Option<Vec<u8>> {
        self.state.id.take()
    }

    /// The bytes of the body that it has buffered.
    pub fn held_bytes(&self) -> usize {
        match &self.framing {
            Framing::Events(decoder, _) => decoder.held_bytes(),
            Framing::Whole(body) => body.held_bytes(),
            Framing::Unread => 0,
        }
    }

    /// Frees the buffer, and ignores the rest of the body.
    pub fn give_up(&mut self) {
        self.framing = Framing::Unread;
        self.state.give_up();
    }

    /// How the response has failed, if it has so far.
    pub fn failure(&self) -> Option<Failure> {
        match self.progress() {
            _ if self.status >= 400 => Some(Failure::Status(self.status)),
            Progress::Failed => {
                Some(self.state.error_status.map_or(Failure::Broken, Failure::Status))
            }
            Progress::Generating if self.has_ended => Some(Failure::Broken),
            Progress::Idle if self.needs_choice && self.state.is_empty() => Some(Failure::Empty),
            _ => None,
        }
    }

    /// Whether the rest of the body is parsed. If not, it can show no failure.
    pub fn is_reading(&self) -> bool {
        !matches!(self.framing, Framing::Unread)
    }

    /// How far the answer has come.
    pub fn progress(&self) -> Progress {
        match self.state.progress() {
            // The end of an unknown API's response cannot be recognised, so it never counts as cut
            // short.
            Progress::Generating | Progress::Failed if self.api == Api::Other => Progress::Idle,
            progress => progress,
        }
    }
}

/// Reads one event. One that is not JSON, such as `[DONE]`, is ignored.
#[inline]
fn read_event(api: Api, event: &[u8], pattern: &mut Pattern, state: &mut ResponseState) {
    match pattern.read(event) {
        Some((choice, kind, text)) => _ = state.emit(choice, kind, Some(text)),
        None => pattern.learn(event, state.find_sole_delta(|state| read_object(api, event, state))),
    }
}
