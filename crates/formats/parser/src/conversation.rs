//! Tells a conversation from others, without remembering any.

use memchr::{memchr, memmem};
use warmlane_types::InferenceRequest;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::canonical::Mark;

const SESSION_HEADER: &str = "x-session-id";

const USER_TURN: [u8; 5] = [Mark::Turn as u8, b'u', b's', b'e', b'r'];

/// Bits that look random, and are the same for each turn of a conversation on every replica. Those of another
/// `purpose` are independent.
///
/// A conversation is known by its tenant and its session header, or else its first user message, which every later
/// turn repeats. A prompt without roles stands for itself.
pub fn conversation_lot(request: &InferenceRequest, purpose: &str) -> u64 {
    let session = request.headers.get(SESSION_HEADER).filter(|id| !id.is_empty());
    let opening =
        || request.prompt.sequences().next().filter(|text| !text.is_empty()).map(first_user_turn);
    let conversation = session.map(str::as_bytes).or_else(opening).unwrap_or(request.id.as_bytes());
    let parts = [purpose.as_bytes(), request.fairness_id.as_bytes(), conversation];
    parts.into_iter().fold(0, |seed, part| xxh3_64_with_seed(part, seed))
}

fn first_user_turn(text: &[u8]) -> &[u8] {
    let Some(start) = memmem::find(text, &USER_TURN) else { return text };
    let turn = &text[start + USER_TURN.len()..];
    &turn[..memchr(Mark::Turn as u8, turn).unwrap_or(turn.len())]
}
