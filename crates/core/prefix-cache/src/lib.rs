//! Chained block hashes, and the indexes of which endpoint holds them.
//!
//! A [`Chain`] cuts a prompt into blocks and hashes each together with all before it. The
//! approximate [`Index`] infers what the engines hold from the requests sent to them, and the
//! [`PreciseIndex`] is built from their KV events. Both store and look up blocks in the same way.

mod chain;
mod index;
mod precise;
mod runs;
mod slots;
mod tier;

pub use chain::{BlockHash, Chain, FORMAT_VERSION, Seed};
pub use index::{Certainty, Index, Insertion, Match, Matches};
pub use precise::{BlockId, Parent, PreciseIndex, UnknownBlock};
pub use runs::shared_length;
pub use tier::{TIERS, Tier};
