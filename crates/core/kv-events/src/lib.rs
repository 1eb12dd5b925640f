//! Reads the KV events of vLLM and SGLang, and keeps a copy of each engine's cache.
//!
//! A [`Batch`] is the payload of one ZeroMQ message. [`Caches`] applies batches in their order, and knows
//! how far it can be trusted for each endpoint. Nothing here does I/O or reads a clock.

mod batch;
mod caches;
mod msgpack;
mod source;
#[cfg(test)]
mod testing;
mod tiers;

pub use batch::Batch;
pub use caches::{Caches, Reset, Tally};
pub use msgpack::Malformed;
pub use source::Knowledge;
pub use tiers::Tiers;
