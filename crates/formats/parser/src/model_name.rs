//! Rewrites the model name in a request, and restores it in the response. No other byte changes.

use std::ops::Range;

use bytes::Bytes;
use warmlane_types::Headers;

/// The byte range of the model's name in a request's body.
#[derive(Clone, Debug)]
pub enum ModelPlace {
    /// A JSON string, with its quotes.
    Json(Range<usize>),
    /// The value of a field of a multipart form.
    Form(Range<usize>),
}

impl ModelPlace {
    /// The `body` that this place was found in, with `model` there instead.
    pub fn splice(&self, body: &[u8], model: &str) -> Bytes {
        let (span, text) = self.edit(model);
        [&body[..span.start], text.as_bytes(), &body[span.end..]].concat().into()
    }

    /// What to replace, and with what, for the body to name `model`.
    pub(crate) fn edit(&self, model: &str) -> (Range<usize>, String) {
        match self {
            Self::Json(span) => (span.clone(), quoted(model)),
            Self::Form(span) => (span.clone(), model.to_owned()),
        }
    }
}

fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

/// Replaces the value of `model` in a response, or in each of its events.
///
/// It tracks just enough JSON to tell that key from the same word in an answer or a tool call. It
/// buffers nothing, so the result is the same wherever the chunks are cut.
#[derive(Debug)]
pub struct NameRestorer {
    quoted_name: String,
    is_streaming: bool,
    is_line_start: bool,
    position: Position,
}

/// How far a JSON document has been read.
#[derive(Debug, Default)]
struct Position {
    token: Token,
    depth: u32,
    /// Whether the object at depth 2 is the whole message, as in Anthropic's and Responses' events.
    is_in_envelope: bool,
    /// The start of the latest string, with room for one byte more than any key of interest.
    word: ([u8; 9], usize),
    is_value_next: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Token {
    #[default]
    None,
    String {
        is_escaped: bool,
        is_replaced: bool,
    },
    /// A string has ended, and is a key if a colon follows.
    Closed,
    /// A comment line of an event stream.
    Comment,
}

impl NameRestorer {
    /// A restorer of `name` for the response with `status` and `headers`, if that can hold a model.
    pub fn new(name: &str, status: u16, headers: &Headers) -> Option<Self> {
        let is_streaming = crate::has_content_type(headers, "text/event-stream");
        let is_json = is_streaming || crate::has_content_type(headers, "application/json");
        (is_json && (200..204).contains(&status) && !crate::is_encoded(headers)).then(|| Self {
            quoted_name: quoted(name),
            is_streaming,
            is_line_start: true,
            position: Position::default(),
        })
    }

    /// The bytes to forward in place of `chunk`.
    pub fn restore(&mut self, chunk: &[u8]) -> Bytes {
        let mut restored = Vec::with_capacity(chunk.len() + self.quoted_name.len());
        for &byte in chunk {
            let was_replacing = self.position.is_replacing();
            if !(self.is_streaming && self.is_framing(byte)) {
                self.position.read(byte);
            }
            match (was_replacing, self.position.is_replacing()) {
                (false, true) => restored.extend_from_slice(self.quoted_name.as_bytes()),
                (true, _) if byte != b'\n' => {}
                _ => restored.push(byte),
            }
        }
        restored.into()
    }

    /// Whether `byte` is part of the event stream rather than of an event's JSON.
    fn is_framing(&mut self, byte: u8) -> bool {
        let was_line_start = self.is_line_start;
        self.is_line_start = byte == b'\n' || (byte == b'\r' && was_line_start);
        let position = &mut self.position;
        match (byte, position.token) {
            // Reset, so that one malformed event does not affect the next.
            (b'\n', Token::String { .. }) => *position = Position::default(),
            (b'\n', _) if was_line_start => *position = Position::default(),
            (b'\n', _) => position.token = Token::None,
            (b':', _) if was_line_start => position.token = Token::Comment,
            (_, token) => return token == Token::Comment,
        }
        true
    }
}

impl Position {
    fn is_replacing(&self) -> bool {
        matches!(self.token, Token::String { is_replaced: true, .. })
    }

    fn read(&mut self, byte: u8) {
        if let Token::String { is_escaped, is_replaced } = self.token {
            if byte == b'"' && !is_escaped {
                self.token = Token::Closed;
                return;
            }
            self.token = Token::String { is_escaped: byte == b'\\' && !is_escaped, is_replaced };
            let (letters, length) = &mut self.word;
            if let Some(letter) = letters.get_mut(*length) {
                (*letter, *length) = (byte, *length + 1);
            }
            return;
        }
        let key = if self.is_value_next { &self.word.0[..self.word.1] } else { &[] };
        match byte {
            b'"' if self.depth > 0 => {
                let is_outermost = self.depth == 1 || (self.depth == 2 && self.is_in_envelope);
                let is_replaced = is_outermost && key == b"model";
                (self.token, self.word.1) = (Token::String { is_escaped: false, is_replaced }, 0);
                self.is_value_next = false;
                return;
            }
            b'{' | b'[' => {
                if self.depth == 1 {
                    self.is_in_envelope = byte == b'{' && matches!(key, b"message" | b"response");
                }
                self.depth = self.depth.saturating_add(1);
            }
            b'}' | b']' => self.depth = self.depth.saturating_sub(1),
            b':' | b',' => {}
            _ => return,
        }
        self.is_value_next = byte == b':' && self.token == Token::Closed;
        self.token = Token::None;
    }
}
