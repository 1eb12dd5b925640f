//! The lines of Warmlane's own format: a [`Header`], and then a [`Request`] for each that has ended.

use std::num::NonZeroU32;

use serde::{Deserialize, Serialize};

/// The value of [`Header::format`].
pub const FORMAT: &str = "warmlane-trace";

/// The value of [`Header::version`]. It rises when an older reader would misread a recording.
pub const VERSION: u32 = 1;

/// The longest answer that a trace of any format may state.
pub const MAX_OUTPUT_TOKENS: u32 = 1_000_000;

/// The first line.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Header {
    /// Always [`FORMAT`].
    pub format: String,
    /// The version of the format.
    pub version: u32,
    /// How many bytes of canonical text a hash stands for.
    pub block_bytes: NonZeroU32,
    /// When the recording began, which lines it up with others.
    pub started_unix_ms: u64,
}

/// One prompt and its answer.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Request {
    /// When it reached Warmlane, from the start of the recording.
    pub arrival_us: u64,
    /// The time from then to its end.
    pub duration_us: u64,
    /// Whether the client asked for a stream.
    pub stream: bool,
    /// Whether the engine reported usage.
    pub usage: bool,
    /// How it ended, as in logs and metrics.
    pub outcome: String,
    /// The status of the engine's response or of Warmlane's refusal, if there was one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub status: Option<u16>,
    /// The length of the prompt as reported, or else as estimated.
    pub prompt_tokens: u32,
    /// The length of the answer as reported, or else as estimated.
    pub output_tokens: u32,
    /// The length of the prompt's canonical text.
    pub prompt_bytes: u32,
    /// The length of the answer's canonical text.
    pub answer_bytes: u32,
    /// A keyed hash for each whole block of the prompt, which stands for all before it too.
    pub prompt_blocks: Vec<u64>,
    /// The same for the blocks that the answer completes.
    pub answer_blocks: Vec<u64>,
    /// Where and when it ran, if a pod answered it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub served: Option<Served>,
}

/// A request's time on its pod. Pods and models are numbered from 0, in each recording.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Served {
    /// The number of its base model.
    pub model: u32,
    /// The number of its pod.
    pub pod: u32,
    /// How many pods its model had.
    pub pods: u32,
    /// The size of that pod's KV cache, if it said.
    pub kv_tokens: Option<u64>,
    /// The other requests that the pod had, by its engine's count or that of replicas that share state.
    #[serde(default)]
    pub load: u32,
    /// When it was sent there, from its arrival.
    pub sent_us: u64,
    /// When a stream's first token came, from its arrival.
    pub first_token_us: Option<u64>,
    /// How much of the prompt the pod had cached, as reported or else as predicted.
    pub cached_tokens: u32,
}
