//! Finding the end of a JSON string, and decoding it. Nearly every byte of a prompt passes through
//! here, so both work on 64 bytes at a time, with the widest vectors that the processor has.

use std::borrow::Cow;
use std::ops::Range;

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, mask8x16, mask8x64, u8x16, u8x64};

use super::error::{JsonError, Problem, Result};

const LANES: usize = 64;

/// How much is decoded on the stack at a time, where a store needs no check of a vector's capacity.
const STAGED_BYTES: usize = 32 * LANES;

/// An undecoded JSON string, without its quotes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Text<'a> {
    raw: &'a [u8],
    offset: usize,
    has_escapes: bool,
}

impl<'a> Text<'a> {
    /// A string that needs no decoding.
    pub(crate) const fn plain(text: &'a str) -> Self {
        Self { raw: text.as_bytes(), offset: 0, has_escapes: false }
    }

    /// The string whose opening quote is just before `document[offset]`.
    #[inline]
    pub(crate) fn scan(document: &'a [u8], offset: usize) -> Result<Self> {
        let rest = &document[offset..];
        match short_plain_length(rest) {
            Some(length) => Ok(Self { raw: &rest[..length], offset, has_escapes: false }),
            None => Self::scan_long(rest, offset),
        }
    }

    #[inline(never)]
    fn scan_long(rest: &'a [u8], offset: usize) -> Result<Self> {
        let (length, has_escapes) = dispatch!(Level::new(), simd => find_stop(simd, rest));
        match rest.get(length) {
            Some(b'"') => Ok(Self { raw: &rest[..length], offset, has_escapes }),
            Some(_) => Err(JsonError { problem: Problem::Control, offset: offset + length }),
            None => Err(JsonError { problem: Problem::End, offset: offset + rest.len() }),
        }
    }

    /// The bytes between the quotes.
    pub(crate) fn raw(self) -> &'a [u8] {
        self.raw
    }

    /// Where its opening quote is in the document.
    pub(crate) fn start(self) -> usize {
        self.offset.saturating_sub(1)
    }

    /// Whether it is `""`.
    pub(crate) fn is_empty(self) -> bool {
        self.raw.is_empty()
    }

    /// Whether it starts with the ASCII `prefix`. Only that much of it is decoded.
    pub(crate) fn starts_with(self, prefix: &str) -> bool {
        let rest = prefix.chars().try_fold(self.raw, |rest, wanted| {
            let (found, length) = match *rest.first()? {
                b'\\' => escape(rest)?,
                byte => (char::from(byte), 1),
            };
            rest.get(length..).filter(|_| found == wanted)
        });
        rest.is_some()
    }

    /// The decoded bytes, borrowed unless there are escapes.
    #[inline]
    pub(crate) fn decoded(self) -> Result<Cow<'a, [u8]>> {
        if !self.has_escapes {
            return Ok(Cow::Borrowed(self.raw));
        }
        let mut decoded = Vec::new();
        self.decode_into(&mut decoded)?;
        Ok(Cow::Owned(decoded))
    }

    /// The decoded bytes, which lie in `scratch` if there are escapes.
    #[inline]
    pub(crate) fn decoded_in<'b>(self, scratch: &'b mut Vec<u8>) -> Result<&'b [u8]>
    where
        'a: 'b,
    {
        if !self.has_escapes {
            return Ok(self.raw);
        }
        scratch.clear();
        self.decode_into(scratch)?;
        Ok(scratch)
    }

    /// Appends the decoded bytes to `out`. A lone surrogate becomes U+FFFD.
    pub(crate) fn decode_into(self, out: &mut Vec<u8>) -> Result<()> {
        if !self.has_escapes {
            out.extend_from_slice(self.raw);
            return Ok(());
        }
        out.reserve(self.raw.len());
        unescape(self.raw, out).map_err(|at| self.bad_escape(at))
    }

    /// Checks the escapes without decoding the string.
    #[inline]
    pub(super) fn check_escapes(self) -> Result<()> {
        let mut at = 0;
        while self.has_escapes
            && let Some(run) = memchr::memchr(b'\\', &self.raw[at..])
        {
            at += run;
            at += escape(&self.raw[at..]).ok_or_else(|| self.bad_escape(at))?.1;
        }
        Ok(())
    }

    fn bad_escape(self, at: usize) -> JsonError {
        JsonError { problem: Problem::Escape, offset: self.offset + at }
    }
}

/// The length of a short string without escapes, as keys and tokens are. It reads a word at a time,
/// which needs no choice of instruction set.
#[inline]
fn short_plain_length(bytes: &[u8]) -> Option<usize> {
    const ONES: u64 = u64::MAX / 0xff;
    // Sets the top bit of the first byte below `limit`. Later bytes may be marked wrongly.
    let below =
        |word: u64, limit: u8| word.wrapping_sub(ONES * u64::from(limit)) & !word & (ONES << 7);
    let equal = |word: u64, byte: u8| below(word ^ (ONES * u64::from(byte)), 1);

    for (index, word) in bytes.as_chunks::<8>().0.iter().take(LANES / 8).enumerate() {
        let word = u64::from_le_bytes(*word);
        let special = equal(word, b'"') | equal(word, b'\\') | below(word, b' ');
        if special != 0 {
            let length = index * 8 + special.trailing_zeros() as usize / 8;
            return (bytes[length] == b'"').then_some(length);
        }
    }
    None
}

/// The place of the first unescaped quote or control character, and whether escapes come before it.
/// Without one, the place is past the end.
#[expect(
    clippy::inline_always,
    reason = "it must be compiled into each of the dispatched variants"
)]
#[inline(always)]
fn find_stop<S: Simd>(simd: S, bytes: &[u8]) -> (usize, bool) {
    let (blocks, tail) = bytes.as_chunks::<LANES>();
    // The zeros are control characters, so the last block always stops the search.
    let mut last = [0; LANES];
    last[..tail.len()].copy_from_slice(tail);

    let mut tracker = EscapeTracker::default();
    let mut earlier_backslashes = 0;
    for index in 0..=blocks.len() {
        let block = u8x64::from_slice(simd, blocks.get(index).unwrap_or(&last));
        let backslashes = block.simd_eq(b'\\').to_bitmask();
        let quotes = block.simd_eq(b'"').to_bitmask() & !tracker.escaped(backslashes);
        let stops = quotes | block.simd_lt(b' ').to_bitmask();
        if stops != 0 {
            let before_stop = (stops - 1) & !stops;
            let has_escapes = earlier_backslashes | (backslashes & before_stop) != 0;
            return (index * LANES + stops.trailing_zeros() as usize, has_escapes);
        }
        earlier_backslashes |= backslashes;
    }
    (bytes.len(), false)
}

/// Finds the bytes that follow an odd run of backslashes, across blocks and without a branch.
#[derive(Default)]
struct EscapeTracker {
    /// 1 if the previous block ended in the middle of an escape.
    carry: u64,
}

impl EscapeTracker {
    #[inline]
    fn escaped(&mut self, backslashes: u64) -> u64 {
        const ODD_BITS: u64 = 0xaaaa_aaaa_aaaa_aaaa;
        let openers = backslashes & !self.carry;
        // The subtraction borrows through each run, which leaves it marked at every other bit from
        // its first, and marks the byte after it exactly when its length is odd.
        let marked = ((openers << 1) | ODD_BITS).wrapping_sub(openers) ^ ODD_BITS;
        let escaped = marked ^ (backslashes | self.carry);
        self.carry = (marked & backslashes) >> 63;
        escaped
    }
}

/// Appends `raw` to `out` with its escapes decoded, or returns the place of an invalid one.
fn unescape(raw: &[u8], out: &mut Vec<u8>) -> std::result::Result<(), usize> {
    let mut at = 0;
    if raw.len() >= LANES {
        let (level, mut staged) = (Level::new(), [0; STAGED_BYTES]);
        while raw.len() - at >= LANES {
            let (read, written) =
                dispatch!(level, simd => unescape_blocks(simd, &raw[at..], &mut staged));
            out.extend_from_slice(&staged[..written]);
            at = if read > 0 { at + read } else { unescape_one_by_one(raw, at..at + LANES, out)? };
        }
    }
    unescape_one_by_one(raw, at..raw.len(), out).map(drop)
}

const COMMON_LETTERS: [u8; LANES] = by_slot(*b"\"\\/nrt");
const COMMON_MEANINGS: [u8; LANES] = by_slot(*b"\"\\/\n\r\t");

/// A table of 16 slots, four times over, with a value for each common escape. The slot of a letter is
/// the exclusive or of its two halves. An empty slot holds 0, whose own slot is taken, so it matches no byte.
const fn by_slot(values: [u8; 6]) -> [u8; LANES] {
    let (mut table, mut index) = ([0; LANES], 0);
    while index < 4 * values.len() {
        let (copy, escape) = (index / values.len(), index % values.len());
        let letter = b"\"\\/nrt"[escape] as usize;
        table[16 * copy + (letter ^ (letter >> 4)) % 16] = values[escape];
        index += 1;
    }
    table
}

/// Decodes whole blocks for as long as they fit `out` and have only the common escapes. Returns how many
/// bytes it has read and written.
///
/// Each letter is replaced by its meaning, and the backslashes are squeezed out, without a branch.
#[expect(
    clippy::inline_always,
    reason = "it must be compiled into each of the dispatched variants"
)]
#[inline(always)]
fn unescape_blocks<S: Simd>(simd: S, raw: &[u8], out: &mut [u8; STAGED_BYTES]) -> (usize, usize) {
    let (mut tracker, mut read, mut written) = (EscapeTracker::default(), 0, 0);
    for (number, block) in raw.as_chunks::<LANES>().0.iter().take(STAGED_BYTES / LANES).enumerate()
    {
        let block = u8x64::from_slice(simd, block);
        let backslashes = block.simd_eq(b'\\').to_bitmask();
        let escaped = tracker.escaped(backslashes);

        let slots = (block ^ (block >> 4)) & u8x64::splat(simd, 0xf);
        let letters = u8x64::from_slice(simd, &COMMON_LETTERS).swizzle_dyn_within_blocks(slots);
        let meanings = u8x64::from_slice(simd, &COMMON_MEANINGS).swizzle_dyn_within_blocks(slots);
        if escaped & !letters.simd_eq(block).to_bitmask() != 0 {
            break;
        }
        let decoded = mask8x64::from_bitmask(simd, escaped).select(meanings, block);
        // Without AVX-512, `compress` is slow on a wider vector.
        for (index, part) in decoded.as_slice().chunks_exact(16).enumerate() {
            let kept = ((!backslashes | escaped) >> (index * 16)) & 0xffff;
            let part = u8x16::from_slice(simd, part).compress(mask8x16::from_bitmask(simd, kept));
            // A copy of fixed size, partly overwritten, is quicker than a copy of the right size.
            out[written..written + 16].copy_from_slice(part.as_slice());
            written += kept.count_ones() as usize;
        }
        // A backslash that ends the block belongs to what follows.
        read = (number + 1) * LANES - usize::from(tracker.carry != 0);
    }
    (read, written)
}

/// Decodes all that starts in `range`, and returns where that ends.
fn unescape_one_by_one(
    raw: &[u8],
    range: Range<usize>,
    out: &mut Vec<u8>,
) -> std::result::Result<usize, usize> {
    let mut at = range.start;
    while at < range.end {
        if raw[at] == b'\\' {
            let (character, length) = escape(&raw[at..]).ok_or(at)?;
            out.extend(character.encode_utf8(&mut [0; 4]).bytes());
            at += length;
        } else {
            let rest = &raw[at..range.end];
            let run = memchr::memchr(b'\\', rest).unwrap_or(rest.len());
            out.extend_from_slice(&rest[..run]);
            at += run;
        }
    }
    Ok(at)
}

/// The character of the escape that `bytes` starts with, and the escape's length.
#[inline]
fn escape(bytes: &[u8]) -> Option<(char, usize)> {
    /// The meaning of each letter after a backslash, or 0. A table avoids a mispredicted branch.
    const LETTERS: [u8; 256] = {
        let (letters, meanings) = (b"\"\\/bfnrt", b"\"\\/\x08\x0c\n\r\t");
        let mut table = [0; 256];
        let mut index = 0;
        while index < letters.len() {
            table[letters[index] as usize] = meanings[index];
            index += 1;
        }
        table
    };
    match LETTERS[usize::from(*bytes.get(1)?)] {
        0 => unicode_escape(bytes),
        meaning => Some((char::from(meaning), 2)),
    }
}

fn unicode_escape(bytes: &[u8]) -> Option<(char, usize)> {
    let code_unit = |at: usize| {
        let digits = bytes.get(at..at + 6)?.strip_prefix(b"\\u")?;
        digits.iter().try_fold(0, |unit, &digit| Some(unit << 4 | char::from(digit).to_digit(16)?))
    };
    let first = code_unit(0)?;
    let (code, length) =
        match (first, (0xd800..0xdc00).contains(&first).then(|| code_unit(6)).flatten()) {
            (high, Some(low @ 0xdc00..0xe000)) => {
                (0x1_0000 + ((high - 0xd800) << 10) + (low - 0xdc00), 12)
            }
            _ => (first, 6),
        };
    Some((char::from_u32(code).unwrap_or(char::REPLACEMENT_CHARACTER), length))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn decode(raw: &str) -> Option<String> {
        let document = format!("{raw}\", \"more\\n text\"");
        let text = Text::scan(document.as_bytes(), 0).ok()?;
        assert_eq!(text.check_escapes(), text.decoded().map(drop));
        Some(String::from_utf8(text.decoded().ok()?.into_owned()).unwrap())
    }

    #[test]
    fn surrogates_pair_up_or_are_replaced() {
        assert_eq!(decode(r"\ud83d\ude00").unwrap(), "😀");
        assert_eq!(decode(r"\ud83d\u0041\ude00").unwrap(), "\u{fffd}A\u{fffd}");
    }

    #[test]
    fn an_escape_may_straddle_any_boundary_of_a_long_string() {
        for start in (0..4).flat_map(|back| [LANES - back, STAGED_BYTES - back]) {
            for (escape, meaning) in [(r"\n", "\n"), (r#"\\\""#, "\\\""), (r"\u00e9", "é")] {
                let (before, after) = ("n".repeat(start), "t".repeat(STAGED_BYTES));
                let decoded = decode(&format!("{before}{escape}{after}"));
                assert!(decoded == Some(format!("{before}{meaning}{after}")), "{start} {escape}");
            }
        }
    }

    #[test]
    fn any_byte_after_a_backslash_means_the_same_in_a_block_as_alone() {
        for byte in 0..=u8::MAX {
            let raw = [&[b'\\', byte][..], &[b' '; LANES]].concat();
            let (mut by_block, mut alone) = (Vec::new(), Vec::new());
            let expected = unescape_one_by_one(&raw, 0..raw.len(), &mut alone).map(drop);
            assert_eq!((unescape(&raw, &mut by_block), by_block), (expected, alone), "{byte}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn agrees_with_serde_json_on_common_escapes(raw in r#"([ntr/]|\\["\\/ntr]){0,200}"#) {
            prop_assert_eq!(decode(&raw), serde_json::from_str::<String>(&format!("\"{raw}\"")).ok());
        }

        #[test]
        fn agrees_with_serde_json(
            raw in r#"([a-z ]{0,70}|(\\\\){1,40}|\\["/bfnrt]|\\u00[0-9a-fA-F]{2}|\\u4e2d|\\ud83d\\ude00|é|😀){0,12}"#,
            fault in prop::sample::select(&["", "", "", "\\x", "\n", "\\u12"][..]),
        ) {
            let raw = format!("{raw}{fault}");
            prop_assert_eq!(decode(&raw), serde_json::from_str::<String>(&format!("\"{raw}\"")).ok());
        }
    }
}
