//! Converts JSON in UTF-16 or UTF-32, which the engines' Python parser accepts.

/// The UTF-8 form of `body`, if that is a JSON object in a wider encoding.
pub(super) fn to_utf8(body: &[u8]) -> Option<Vec<u8>> {
    // A byte-order mark tells the encoding, and so do the zeros of a first character in ASCII.
    match body.first_chunk()? {
        [0, 0, _, _] => from_utf32(body, u32::from_be_bytes),
        [0xff, 0xfe, 0, 0] | [_, 0, 0, 0] => from_utf32(body, u32::from_le_bytes),
        [0xfe, 0xff, ..] | [0, ..] => from_utf16(body, u16::from_be_bytes),
        [0xff, 0xfe, ..] | [_, 0, ..] => from_utf16(body, u16::from_le_bytes),
        _ => None,
    }
}

fn from_utf16(body: &[u8], unit: fn([u8; 2]) -> u16) -> Option<Vec<u8>> {
    let units = body.as_chunks().0.iter().map(|&bytes| unit(bytes));
    object(char::decode_utf16(units).map(Result::ok))
}

fn from_utf32(body: &[u8], unit: fn([u8; 4]) -> u32) -> Option<Vec<u8>> {
    object(body.as_chunks().0.iter().map(|&bytes| char::from_u32(unit(bytes))))
}

/// The text of `characters` if it starts with `{`. Checking first avoids decoding audio or images.
fn object(characters: impl Iterator<Item = Option<char>>) -> Option<Vec<u8>> {
    let mut characters = characters
        .map(|character| character.unwrap_or(char::REPLACEMENT_CHARACTER))
        .skip_while(|&character| character == '\u{feff}' || character.is_ascii_whitespace())
        .peekable();
    (characters.peek() == Some(&'{')).then(|| characters.collect::<String>().into_bytes())
}
