//! Bytes, as an editor saved them, to text.

use crate::{Error, Position};

/// Decodes UTF-8, or UTF-16 that has a byte-order mark, and ends every line with `\n`.
pub(crate) fn decode(bytes: &[u8]) -> Result<String, Error> {
    let text = match bytes {
        [0xFF, 0xFE, rest @ ..] => decode_utf16(rest, u16::from_le_bytes)?,
        [0xFE, 0xFF, rest @ ..] => decode_utf16(rest, u16::from_be_bytes)?,
        _ => decode_utf8(bytes)?,
    };
    let text = text.trim_start_matches('\u{FEFF}').replace("\r\n", "\n").replace('\r', "\n");
    match text.split_once('\0') {
        Some((before, _)) => Err(unreadable_after(before)),
        None => Ok(text),
    }
}

fn decode_utf8(bytes: &[u8]) -> Result<String, Error> {
    match bytes.utf8_chunks().next() {
        Some(chunk) if chunk.invalid().is_empty() => Ok(chunk.valid().to_owned()),
        Some(chunk) => Err(unreadable_after(chunk.valid())),
        None => Ok(String::new()),
    }
}

fn decode_utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<String, Error> {
    let (pairs, odd_byte) = bytes.as_chunks();
    let mut text = String::new();
    for character in char::decode_utf16(pairs.iter().copied().map(unit)) {
        text.push(character.map_err(|_| unreadable_after(&text))?);
    }
    if odd_byte.is_empty() { Ok(text) } else { Err(unreadable_after(&text)) }
}

fn unreadable_after(text: &str) -> Error {
    let cause = "this is not text in UTF-8, or in UTF-16 with a byte-order mark; save it as UTF-8";
    Error::at(position_after(text), cause)
}

/// The position of what follows `text`.
pub(crate) fn position_after(text: &str) -> Position {
    let last_line = text.rsplit('\n').next().unwrap_or_default();
    Position { line: text.matches('\n').count() + 1, column: last_line.chars().count() + 1 }
}
