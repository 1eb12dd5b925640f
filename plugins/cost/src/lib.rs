//! The scorer that estimates what a request will cost on each endpoint, and when an endpoint can start on it.
//! `predicted-latency-producer` offers the same estimates to other plugins.

mod backlog;
mod config;
mod demand;
mod engine_model;
mod estimate;
mod fleet;
mod goals;
mod holding;
mod kv_cache;
mod latency_metrics;
mod meter;
mod popularity;
mod predicted_latency_producer;
mod priorities;
mod sessions;
mod shares;
mod slowdown;
mod time_cost_scorer;
mod tracker;
mod tracking;

// `warmlane plan` learns from a recording in the same way.
pub use engine_model::{Costs, EngineModel, Work};
