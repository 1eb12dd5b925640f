//! Reads the KV events of vLLM and SGLang, and keeps a copy of each engine's cache.
//!
//! A [`Batch`] is the payload of one ZeroMQ message. [`Caches`] applies batches in order, and
//! tracks how complete its copy is for each endpoint. Nothing here does I/O or reads a clock.

mod batch;
mod caches;
mod msgpack;
mod source;
#[cfg(test)]
mod testing;
mod tiers;

pub use batch::Batch;
pub use caches::{BatchStats, Caches, Reset};
pub use msgpack::Malformed;
pub use source::Knowledge;
pub use tiers::Tiers;
