//! Reads a response as its chunks pass by.

mod anthropic;
mod findings;
mod openai;
mod pattern;
mod responses;
mod sglang;
mod sse;
mod unlisted;
mod whole;

use warmlane_types::{Api, Deltas, Headers, Usage};

use self::findings::Findings;
use self::pattern::Pattern;
pub use self::sse::SseDecoder;
use self::whole::{Collected, WholeBody};
use crate::json::{self, Reader};

/// Turns the chunks of one response into deltas and usage.
///
/// The result is the same wherever the chunks are cut. Whatever cannot be read is passed over.
#[derive(Debug)]
pub struct ResponseReader {
    api: Api,
    is_streaming: bool,
    framing: Framing,
    findings: Findings,
}

#[derive(Debug)]
enum Framing {
    Events(SseDecoder, Pattern),
    Whole(WholeBody),
    /// An error, a body that is compressed or of an unknown format, or one that has ended.
    Unread,
}

/// How far an answer has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    /// Nothing says that it is unfinished, but more may come. A body that cannot be read stays here.
    Idle,
    /// A stream has finished no choice yet, or has begun one that has no finish reason.
    Generating,
    /// Every choice asked for has its finish reason.
    Finished,
    /// The engine reported an error in the body, or the body was cut short.
    Failed,
}

/// What the engine generated for one chunk to be sent.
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
        Self { api, is_streaming, framing, findings: Findings::new(expected_choices) }
    }

    /// Reads the next chunk, which is the last if `end_of_stream`.
    pub fn read(&mut self, chunk: &[u8], end_of_stream: bool) {
        let (api, findings) = (self.api, &mut self.findings);
        findings.start_chunk();
        if !chunk.is_empty() && !matches!(self.framing, Framing::Events(..)) {
            findings.note_token();
        }
        match &mut self.framing {
            Framing::Events(decoder, pattern) => {
                let mut on_event = |event: &[u8]| read_event(api, event, pattern, findings);
                decoder.push(chunk, &mut on_event);
                if end_of_stream {
                    decoder.finish(&mut on_event);
                }
            }
            Framing::Whole(body) => {
                match body.push(chunk, end_of_stream) {
                    None => return,
                    Some(Collected::Body(body)) => {
                        let is_broken = read_object(api, body, findings).is_err();
                        // Anything but an object is of a shape that we do not know, not an answer cut short.
                        findings
                            .end_of_body(is_broken && body.trim_ascii_start().starts_with(b"{"));
                    }
                    Some(Collected::Tail(tail)) => findings.read_last_usage(tail),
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
        self.findings.deltas()
    }

    /// What the last chunk shows the engine to have generated, even if that made no delta.
    pub fn output(&self) -> Output {
        self.findings.output()
    }

    /// The token counts reported so far.
    pub fn usage(&self) -> Usage {
        self.findings.usage()
    }

    /// The id of a stored response, if the last chunks had one.
    pub fn take_id(&mut self) -> Option<Vec<u8>> {
        self.findings.id.take()
    }

    /// The memory that it keeps of the body until more comes.
    pub fn held_bytes(&self) -> usize {
        match &self.framing {
            Framing::Events(decoder, _) => decoder.held_bytes(),
            Framing::Whole(body) => body.held_bytes(),
            Framing::Unread => 0,
        }
    }

    /// Frees that memory, and passes over the rest of the body.
    pub fn give_up(&mut self) {
        self.framing = Framing::Unread;
        self.findings.give_up();
    }

    /// How far the answer has come.
    pub fn progress(&self) -> Progress {
        match self.findings.progress() {
            // We do not know how an unknown API ends, so it cannot be said to have stopped short.
            Progress::Generating | Progress::Failed if self.api == Api::Other => Progress::Idle,
            progress => progress,
        }
    }
}

/// Reads one event. One that is not JSON, such as `[DONE]`, says nothing.
#[inline]
fn read_event(api: Api, event: &[u8], pattern: &mut Pattern, findings: &mut Findings) {
    match pattern.read(event) {
        Some((choice, kind, text)) => _ = findings.emit(choice, kind, Some(text)),
        None => pattern.learn(event, findings.watch(|findings| read_object(api, event, findings))),
    }
}

/// Parses one event of a stream, or a whole body: each API gives the two much the same shape.
fn read_object(api: Api, object: &[u8], findings: &mut Findings) -> json::Result<()> {
    if api == Api::Other {
        return unlisted::read(object, findings);
    }
    Reader::document(object, |reader| match api {
        Api::Messages => anthropic::read(reader, findings),
        Api::Responses => responses::read(reader, findings),
        Api::SglangGenerate => sglang::read(reader, findings),
        _ => openai::read(reader, findings),
    })
}
