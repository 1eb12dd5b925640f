//! A pull reader for JSON that borrows from its input.
//!
//! It takes what Python's `json` takes, since that is what the engines use: `NaN`, `Infinity`, a
//! byte-order mark and lone surrogates.

mod error;
mod string;

use std::borrow::Cow;

pub use error::JsonError;
pub(crate) use error::Result;
use error::{MAX_DEPTH, Problem};
pub(crate) use string::Text;

/// What the next value is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Object,
    Array,
    String,
    /// A number, a boolean or null.
    Scalar,
}

/// A position in JSON text.
///
/// Each method consumes exactly one value. One that asks for a type skips a value of any other, so
/// that an unknown shape is never an error.
#[derive(Clone, Debug)]
pub(crate) struct Reader<'a> {
    bytes: &'a [u8],
    at: usize,
    depth: u32,
}

impl<'a> Reader<'a> {
    /// Has `read` consume the one value in `bytes`.
    pub(crate) fn document<T>(
        bytes: &'a [u8],
        read: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let mut reader = Self::new(bytes);
        let value = read(&mut reader)?;
        match reader.peek() {
            Ok(_) => Err(reader.error(Problem::Trailing)),
            Err(_) => Ok(value),
        }
    }

    /// A reader at the start of `bytes`.
    pub(crate) fn new(bytes: &'a [u8]) -> Self {
        let at = if bytes.starts_with(b"\xef\xbb\xbf") { 3 } else { 0 };
        Self { bytes, at, depth: 0 }
    }

    /// Where the next value starts, or the last one ended.
    pub(crate) fn offset(&self) -> usize {
        self.at
    }

    /// The kind of the next value, which is not consumed.
    #[inline]
    pub(crate) fn kind(&mut self) -> Result<Kind> {
        Ok(match self.peek()? {
            b'{' => Kind::Object,
            b'[' => Kind::Array,
            b'"' => Kind::String,
            _ => Kind::Scalar,
        })
    }

    /// Has `member` consume the value of each key of an object.
    #[inline]
    pub(crate) fn object(
        &mut self,
        mut member: impl FnMut(&mut Self, &[u8]) -> Result<()>,
    ) -> Result<()> {
        self.members(|reader, key, _| member(reader, key))
    }

    /// As [`Reader::object`], and also gives each key undecoded.
    #[inline]
    pub(crate) fn members(
        &mut self,
        mut member: impl FnMut(&mut Self, &[u8], Text<'a>) -> Result<()>,
    ) -> Result<()> {
        self.container(b'{', b'}', |reader| {
            if reader.peek()? != b'"' {
                return Err(reader.error(Problem::Key));
            }
            let key = reader.quoted()?;
            if reader.peek()? != b':' {
                return Err(reader.error(Problem::Colon));
            }
            reader.at += 1;
            member(reader, &key.decoded()?, key)
        })
    }

    /// Has `element` consume each element of an array.
    #[inline]
    pub(crate) fn array(&mut self, element: impl FnMut(&mut Self) -> Result<()>) -> Result<()> {
        self.container(b'[', b']', element)
    }

    /// A string, still escaped.
    #[inline]
    pub(crate) fn string(&mut self) -> Result<Option<Text<'a>>> {
        if self.peek()? == b'"' { self.quoted().map(Some) } else { self.skip().map(|()| None) }
    }

    /// A decoded string. Any other value gives an empty one.
    #[inline]
    pub(crate) fn word(&mut self) -> Result<Cow<'a, [u8]>> {
        self.string()?.map_or(Ok(Cow::default()), Text::decoded)
    }

    /// A whole number that is not negative.
    #[inline]
    pub(crate) fn count(&mut self) -> Result<Option<u64>> {
        Ok(self.raw()?.iter().try_fold(0_u64, |count, &byte| {
            let digit = char::from(byte).to_digit(10)?;
            count.checked_mul(10)?.checked_add(u64::from(digit))
        }))
    }

    /// Whether the value is `true`.
    pub(crate) fn is_true(&mut self) -> Result<bool> {
        Ok(self.raw()? == b"true")
    }

    /// The text of any value but null.
    pub(crate) fn present(&mut self) -> Result<Option<&'a [u8]>> {
        self.raw().map(|raw| (raw != b"null").then_some(raw))
    }

    /// The text of any value but null, an empty array or an empty object.
    pub(crate) fn filled(&mut self) -> Result<Option<&'a [u8]>> {
        let is_empty = |json: &[u8]| matches!(json, [b'[' | b'{', inside @ .., _] if inside.trim_ascii_start().is_empty());
        Ok(self.present()?.filter(|json| !is_empty(json)))
    }

    /// The text of any value.
    #[inline]
    pub(crate) fn raw(&mut self) -> Result<&'a [u8]> {
        self.peek()?;
        let start = self.at;
        self.skip()?;
        Ok(&self.bytes[start..self.at])
    }

    /// Checks and skips any value.
    #[inline]
    pub(crate) fn skip(&mut self) -> Result<()> {
        match self.kind()? {
            Kind::String => self.quoted()?.check_escapes(),
            Kind::Scalar => self.skip_scalar(),
            Kind::Object | Kind::Array => self.skip_container(),
        }
    }

    #[inline(never)]
    fn skip_container(&mut self) -> Result<()> {
        match self.kind()? {
            Kind::Object => self.object(|reader, _| reader.skip()),
            _ => self.array(Self::skip),
        }
    }

    #[inline]
    fn skip_scalar(&mut self) -> Result<()> {
        let rest = &self.bytes[self.at..];
        let length = match rest {
            [b'n', b'u', b'l', b'l', ..] | [b't', b'r', b'u', b'e', ..] => Some(4),
            [b'f', b'a', b'l', b's', b'e', ..] => Some(5),
            _ => number_length(rest),
        };
        self.at += length.ok_or_else(|| self.error(Problem::Value))?;
        Ok(())
    }

    #[inline]
    fn container(
        &mut self,
        open: u8,
        close: u8,
        mut item: impl FnMut(&mut Self) -> Result<()>,
    ) -> Result<()> {
        if self.peek()? != open {
            return self.skip();
        }
        if self.depth == MAX_DEPTH {
            return Err(self.error(Problem::Depth));
        }
        self.at += 1;
        self.depth += 1;
        if self.peek()? != close {
            loop {
                item(self)?;
                match self.peek()? {
                    b',' => self.at += 1,
                    byte if byte == close => break,
                    _ => return Err(self.error(Problem::Comma)),
                }
            }
        }
        self.at += 1;
        self.depth -= 1;
        Ok(())
    }

    #[inline]
    fn quoted(&mut self) -> Result<Text<'a>> {
        let text = Text::scan(self.bytes, self.at + 1)?;
        self.at += text.raw().len() + 2;
        Ok(text)
    }

    /// Moves past white space and returns the next byte.
    #[inline]
    fn peek(&mut self) -> Result<u8> {
        loop {
            match self.bytes.get(self.at) {
                Some(&byte) if byte > b' ' => return Ok(byte),
                Some(b' ' | b'\n' | b'\r' | b'\t') => self.at += 1,
                Some(&byte) => return Ok(byte),
                None => return Err(self.error(Problem::End)),
            }
        }
    }

    #[cold]
    fn error(&self, problem: Problem) -> JsonError {
        JsonError { problem, offset: self.at }
    }
}

/// The length of the number that `bytes` starts with.
fn number_length(bytes: &[u8]) -> Option<usize> {
    let digits = |from: usize| {
        let count = bytes.get(from..)?.iter().take_while(|byte| byte.is_ascii_digit()).count();
        (count > 0).then_some(from + count)
    };
    let sign = usize::from(bytes.first() == Some(&b'-'));
    let mut end = match &bytes[sign..] {
        [b'0', ..] => sign + 1,
        [b'1'..=b'9', ..] => digits(sign)?,
        word if word.starts_with(b"Infinity") => return Some(sign + 8),
        _ => return bytes.starts_with(b"NaN").then_some(3),
    };
    if bytes.get(end) == Some(&b'.') {
        end = digits(end + 1)?;
    }
    if let Some(b'e' | b'E') = bytes.get(end) {
        end = digits(end + 1 + usize::from(matches!(bytes.get(end + 1), Some(b'+' | b'-'))))?;
    }
    Some(end)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(text: &str) -> std::result::Result<(), String> {
        Reader::document(text.as_bytes(), Reader::skip).map_err(|error| error.to_string())
    }

    #[test]
    fn takes_what_python_takes() {
        for text in [
            "\u{feff}{}",
            "[NaN, Infinity, -Infinity]",
            r#""\ud800""#,
            " [-0.5e+3, 0, {\"\":[]}]\r\n",
        ] {
            assert_eq!(check(text), Ok(()), "{text}");
        }
    }

    #[test]
    fn names_the_fault_and_its_place() {
        for (text, error) in [
            ("", "unexpected end at byte 0"),
            (r#"{"a":"b"#, "unexpected end at byte 7"),
            (r#"{"a":1,}"#, "expected a quoted key at byte 7"),
            (r#"{"a" 1}"#, "expected a colon at byte 5"),
            ("[1 2]", "expected a comma or a closing bracket at byte 3"),
            ("[01]", "expected a comma or a closing bracket at byte 2"),
            ("[1,]", "expected a value at byte 3"),
            ("[1.]", "expected a value at byte 1"),
            ("[\"a\nb\"]", "unescaped control character in a string at byte 3"),
            (r#"["a\qb"]"#, "invalid escape in a string at byte 3"),
            (r#"["\u12G4"]"#, "invalid escape in a string at byte 2"),
            ("{} x", "text after the value at byte 3"),
        ] {
            assert_eq!(check(text), Err(error.to_owned()), "{text}");
        }
    }

    #[test]
    fn nesting_has_a_limit() {
        let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
        assert_eq!(check(&nested(256)), Ok(()));
        assert_eq!(
            check(&nested(100_000)),
            Err("nesting deeper than the limit of 256 at byte 256".to_owned())
        );
    }

    #[test]
    fn a_count_that_cannot_be_read_is_unknown() {
        let count = |text: &str| Reader::document(text.as_bytes(), Reader::count).unwrap();
        assert_eq!(count("42"), Some(42));
        for text in ["-1", "1.5", "\"7\"", "null", "[1]", "99999999999999999999"] {
            assert_eq!(count(text), None, "{text}");
        }
    }
}
