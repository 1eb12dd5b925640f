//! Sentences that read as English and mean nothing.

use fastrand::Rng;

const SUBJECTS: &[&str] = &[
    "The old harbour",
    "A patient gardener",
    "Every small engine",
    "The night train",
    "One careful reader",
    "A quiet library",
    "The corner café",
    "This narrow bridge",
    "The lighthouse keeper",
    "A naïve traveller",
    "The morning market",
    "Our oldest map",
];

const VERBS: &[&str] = &[
    "remembers",
    "follows",
    "rarely needs",
    "slowly gathers",
    "depends on",
    "makes room for",
    "waits for",
    "often shelters",
    "borrows",
    "keeps track of",
];

const OBJECTS: &[&str] = &[
    "the shortest road",
    "a warm kitchen",
    "the turning tide",
    "a box of letters",
    "the so-called \"easy way\"",
    "a second opinion",
    "the last ferry",
    "fresh bread",
    "a borrowed lantern",
    "the first snow",
    "an honest answer",
    "a row of apple trees",
];

const CIRCUMSTANCES: &[&str] = &[
    "before dawn",
    "in most winters",
    "without any fuss",
    "on the way to Zürich",
    "when the wind drops",
    "for good reason",
    "as they do in 東京",
    "after a long day",
    "more than once",
    "until the bells ring",
];

/// Whole sentences, stopping at the first that reaches `min_bytes`.
pub(super) fn write(rng: &mut Rng, min_bytes: usize) -> String {
    let mut text = String::new();
    while text.len() < min_bytes {
        if !text.is_empty() {
            text.push_str(if rng.u8(..5) == 0 { "\n\n" } else { " " });
        }
        for (phrases, end) in [(SUBJECTS, ' '), (VERBS, ' '), (OBJECTS, ' '), (CIRCUMSTANCES, '.')]
        {
            text.push_str(phrases[rng.usize(..phrases.len())]);
            text.push(end);
        }
    }
    text
}

/// Exactly `bytes` of such sentences, with no character that could straddle two tokens.
pub(super) fn write_ascii(rng: &mut Rng, bytes: usize) -> String {
    let ascii = |byte: u8| if byte.is_ascii() { char::from(byte) } else { '?' };
    write(rng, bytes).bytes().take(bytes).map(ascii).collect()
}
