use std::net::SocketAddr;

use crate::engine::EngineConfig;
use crate::kv_events::Encoding;

/// The settings of a [`SimPod`](super::SimPod).
#[derive(Clone, Debug, PartialEq)]
pub struct PodConfig {
    /// The value of `x-sim-pod`. The default is `pod`.
    pub name: String,
    /// The model that it serves. The default is `sim`.
    pub model: String,
    /// The port on 127.0.0.1. The default, 0, takes a free one.
    pub port: u16,
    /// Pods with different seeds give different answers to one prompt.
    pub seed: u64,
    /// The engine's size and speed.
    pub engine: EngineConfig,
    /// How many times faster than modelled it runs, from 0.000001 to 1,000,000. The default is 1.
    pub speed_up: f64,
    /// Whether usage has `cached_tokens`, as with vLLM's `--enable-prompt-tokens-details`. The
    /// default is `true`.
    pub report_cached_tokens: bool,
    /// How it publishes KV events, on free ports. By default it does not.
    pub kv_events: Option<EventsConfig>,
}

impl Default for PodConfig {
    fn default() -> Self {
        Self {
            name: "pod".into(),
            model: "sim".into(),
            port: 0,
            seed: 0,
            engine: EngineConfig::default(),
            speed_up: 1.0,
            report_cached_tokens: true,
            kv_events: None,
        }
    }
}

/// How a [`SimPod`](super::SimPod) publishes its KV events.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct EventsConfig {
    /// Their wire encoding.
    pub encoding: Encoding,
    /// A subscriber to connect to, besides those that connect to the pod.
    pub subscriber: Option<SocketAddr>,
}
