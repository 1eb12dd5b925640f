//! Chained block hashes, and the indexes of which endpoint holds them.
//!
//! A [`Chain`] cuts a prompt into blocks and gives each a hash that stands for the block and all
//! before it. An [`Index`] works out what the engines hold from what they were sent, and a [`Mirror`] is
//! told by the engines themselves. Both store and look up their blocks in the same way.

mod chain;
mod index;
mod mirror;
mod runs;
mod slots;

pub use chain::{BlockHash, Chain, FORMAT_VERSION, Seed};
pub use index::{Certainty, Credit, Index, Match, Matches};
pub use mirror::{BlockId, Mirror, Parent, TIERS, Tier, UnknownBlock};
pub use runs::shared_length;
