//! Reads a response as its chunks pass by.

mod anthropic;
mod findings;
mod openai;
mod responses;
mod sse;
mod whole;

use warmlane_types::{Api, Deltas, Headers, Usage};

use self::findings::Findings;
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
    Events(SseDecoder),
    Whole(WholeBody),
    /// An error, a compressed body, an unknown API, or a body that has ended.
    Unread,
}

/// How far an answer has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    /// No choice is under way, but more may come. A body that cannot be read stays here.
    Idle,
    /// A choice has begun and has no finish reason yet.
    Generating,
    /// Every choice asked for has its finish reason.
    Finished,
    /// The engine reported an error in the body, or the body was cut short.
    Failed,
}

impl ResponseReader {
    /// A reader for the response with `status` and `headers`, to a request of `api` for `choices` answers.
    pub fn new(api: Api, choices: usize, status: u16, headers: &Headers) -> Self {
        // The headers decide, not the request: an engine may answer `"stream": true` with plain JSON.
        let is_streaming = crate::has_content_type(headers, "text/event-stream");
        let framing =
            if api == Api::Other || !(200..300).contains(&status) || crate::is_encoded(headers) {
                Framing::Unread
            } else if is_streaming {
                Framing::Events(SseDecoder::default())
            } else {
                Framing::Whole(WholeBody::new(api, headers))
            };
        Self { api, is_streaming, framing, findings: Findings::new(choices) }
    }

    /// Reads the next chunk, which is the last if `end_of_stream`.
    pub fn read(&mut self, chunk: &[u8], end_of_stream: bool) {
        let (api, findings) = (self.api, &mut self.findings);
        findings.clear_deltas();
        match &mut self.framing {
            Framing::Events(decoder) => {
                // An event that is not JSON, such as `[DONE]`, says nothing.
                let mut on_event = |event: &[u8]| _ = read_object(api, event, findings);
                decoder.push(chunk, &mut on_event);
                if end_of_stream {
                    decoder.finish(&mut on_event);
                }
            }
            Framing::Whole(body) => {
                match body.push(chunk, end_of_stream) {
                    None => return,
                    Some(Collected::Body(body)) => {
                        let result = read_object(api, body, findings);
                        findings.end_of_body(
                            !body.is_empty() && result.is_err_and(json::JsonError::is_truncation),
                        );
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

    /// The token counts reported so far.
    pub fn usage(&self) -> Usage {
        self.findings.usage()
    }

    /// How far the answer has come.
    pub fn progress(&self) -> Progress {
        self.findings.progress()
    }
}

/// Reads one event of a stream, or a whole body: each API gives the two much the same shape.
fn read_object(api: Api, object: &[u8], findings: &mut Findings) -> json::Result<()> {
    Reader::document(object, |reader| match api {
        Api::Messages => anthropic::read(reader, findings),
        Api::Responses => responses::read(reader, findings),
        _ => openai::read(reader, findings),
    })
}
