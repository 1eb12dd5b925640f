//! A model of an inference engine, and simulated pods that serve it.
//!
//! A [`SimPod`] looks like vLLM from outside and needs no GPU. It shares no code with Warmlane's
//! parser or prefix index, so the cached tokens that it reports are a fair test of both.

pub mod demo;
pub mod engine;
mod pod;

pub use engine::EngineConfig;
pub use pod::{PodConfig, SimPod};
