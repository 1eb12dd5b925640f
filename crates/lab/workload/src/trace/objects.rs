//! Cuts a text into JSON objects, whether they stand one to a line, pretty-printed or in an array.

use std::io::{self, BufRead};

use serde::de::DeserializeOwned;

use super::error::BadLine;

/// The largest object, which is all that is held of a file at once.
const MAX_OBJECT_MIB: usize = 256;

/// What may stand between objects, besides the brackets of an array: commas, white space and byte-order marks.
const SEPARATORS: &[u8] = b", \t\r\n\xef\xbb\xbf";

pub(super) struct Objects<'a> {
    source: &'a mut dyn BufRead,
    /// The line that `source` has come to.
    line: usize,
    /// The line of a `[` that has not been closed.
    open_array: Option<usize>,
    is_cut_off: bool,
}

/// One object, not yet known to be valid JSON.
pub(super) struct Object {
    line: usize,
    text: Vec<u8>,
}

impl<'a> Objects<'a> {
    pub(super) fn new(source: &'a mut dyn BufRead) -> Self {
        Self { source, line: 1, open_array: None, is_cut_off: false }
    }

    pub(super) fn next(&mut self) -> io::Result<Option<Result<Object, BadLine>>> {
        let bad = |line, cause: &str| Some(Err(BadLine { line, cause: cause.to_owned() }));
        loop {
            match (self.source.fill_buf()?.first(), self.open_array) {
                (Some(b'{'), _) => return self.read_object().map(Some),
                (Some(b'\n'), _) => self.line += 1,
                (Some(b'['), None) => self.open_array = Some(self.line),
                (Some(b']'), Some(_)) => self.open_array = None,
                (Some(byte), _) if SEPARATORS.contains(byte) => {}
                (Some(byte), _) => {
                    let cause = format!("expected a JSON object, found `{}`", byte.escape_ascii());
                    return Ok(bad(self.line, &cause));
                }
                (None, Some(line)) => {
                    return Ok(bad(line, "the array that starts here is cut off"));
                }
                (None, None) => return Ok(None),
            }
            self.source.consume(1);
        }
    }

    /// Whether the text ended in the first line of an object.
    pub(super) fn is_cut_off(&self) -> bool {
        self.is_cut_off
    }

    fn read_object(&mut self) -> io::Result<Result<Object, BadLine>> {
        let line = self.line;
        let mut braces = Braces::default();
        let mut text = Vec::new();
        loop {
            let chunk = self.source.fill_buf()?;
            if chunk.is_empty() {
                self.is_cut_off = !text.trim_ascii_end().contains(&b'\n');
                let cause = "the JSON object that starts here is cut off".to_owned();
                return Ok(Err(BadLine { line, cause }));
            }
            let end = chunk.iter().position(|&byte| braces.is_end(byte));
            let taken = end.map_or(chunk.len(), |last| last + 1);
            text.extend_from_slice(&chunk[..taken]);
            self.source.consume(taken);
            if end.is_some() {
                self.line += braces.newlines;
                return Ok(Ok(Object { line, text }));
            }
            if text.len() > MAX_OBJECT_MIB << 20 {
                let cause = format!("the JSON object does not end within {MAX_OBJECT_MIB} MiB");
                return Ok(Err(BadLine { line, cause }));
            }
        }
    }
}

/// Finds the brace that closes an object.
#[derive(Default)]
struct Braces {
    depth: usize,
    is_in_string: bool,
    is_escaped: bool,
    newlines: usize,
}

impl Braces {
    fn is_end(&mut self, byte: u8) -> bool {
        let is_escaped = std::mem::take(&mut self.is_escaped);
        match byte {
            // No string spans lines, so a lost quote spoils only its own.
            b'\n' => (self.newlines, self.is_in_string) = (self.newlines + 1, false),
            _ if is_escaped => {}
            b'"' => self.is_in_string = !self.is_in_string,
            _ if self.is_in_string => self.is_escaped = byte == b'\\',
            b'{' => self.depth += 1,
            b'}' => self.depth -= 1,
            _ => {}
        }
        self.depth == 0
    }
}

impl Object {
    /// An error names the field, and the line that it is on.
    pub(super) fn parse<T: DeserializeOwned>(&self) -> Result<T, BadLine> {
        let mut json = serde_json::Deserializer::from_slice(&self.text);
        serde_path_to_error::deserialize(&mut json).map_err(|error| {
            let (path, error) = (error.path(), error.inner());
            let row = error.line().saturating_sub(1);
            let message = error.to_string();
            let message = message.rsplit_once(" at line ").map_or(&*message, |(start, _)| start);
            let cause = if !error.is_syntax() {
                message.to_owned()
            } else if self.is_not_finite(row, error.column()) {
                "expected a finite number".to_owned()
            } else {
                format!("not valid JSON: {message}")
            };
            let field = path.to_string();
            let field = field.trim_end_matches(['.', '?']);
            let cause = if field.is_empty() { cause } else { format!("{field}: {cause}") };
            BadLine { line: self.line + row, cause }
        })
    }

    pub(super) fn bad(&self, cause: impl Into<String>) -> BadLine {
        BadLine { line: self.line, cause: cause.into() }
    }

    /// Whether one of the numbers that only Python calls JSON stands at this place.
    fn is_not_finite(&self, row: usize, column: usize) -> bool {
        let line = self.text.split(|&byte| byte == b'\n').nth(row).unwrap_or_default();
        let rest = line.get(column.saturating_sub(1)..).unwrap_or_default();
        rest.starts_with(b"NaN") || rest.starts_with(b"Infinity")
    }
}
