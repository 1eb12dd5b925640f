//! Plugins for encoder caches, bursts of one prompt, and caches on peers.

mod burst_plan;
mod burst_producer;
mod embeddings_producer;
mod embeddings_scorer;
mod encoder_cache;
mod p2p_source_producer;
