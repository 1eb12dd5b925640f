//! A model of an inference engine, and simulated pods that serve it.
//!
//! A [`SimPod`] looks like vLLM from outside and needs no GPU. It shares no code with Warmlane's
//! parser or prefix index, so the cached tokens that it reports are a fair test of both.

pub mod demo;
pub mod engine;
pub mod kv_events;
mod pod;

use std::collections::BTreeMap;

pub use engine::EngineConfig;
pub use pod::{EventsConfig, Fault, PodConfig, SimPod};

/// The labels of the simulated pod at `position`, so that a profile has something to select.
pub fn pod_labels(position: usize) -> BTreeMap<String, String> {
    BTreeMap::from([("zone".to_owned(), ["a", "b", "c"][position % 3].to_owned())])
}
