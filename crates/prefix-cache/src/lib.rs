//! Chained block hashes, and the index of which endpoint holds them.
//!
//! A [`Chain`] cuts a prompt into blocks and gives each a hash that stands for the block and all
//! before it. An [`Index`] mirrors the engines' prefix caches in terms of those hashes.

mod chain;
mod index;

pub use chain::{BlockHash, Chain, Seed};
pub use index::{Certainty, Credit, Index, Match, Matches};
