//! The types that all crates share: requests, responses, endpoints and outcomes.
//!
//! Nothing here knows a transport or does I/O.

mod answer;
mod delta;
mod endpoint;
mod endpoint_metrics;
mod failure;
mod headers;
mod media;
mod outcome;
mod prompt;
mod rejection;
mod request;
mod response;

pub use answer::{Answer, Choice, ToolCall};
pub use delta::{Delta, DeltaKind, Deltas};
pub use endpoint::{AddressError, Endpoint, EndpointId, EndpointKey, EndpointSpec, Labels};
pub use endpoint_metrics::{Adapters, EndpointMetrics, Load, TokenCost};
pub use failure::Failure;
pub use headers::{HeaderEdits, Headers};
pub use media::{MediaItem, Modality};
pub use outcome::Outcome;
pub use prompt::{BYTES_PER_TOKEN, Prompt, PromptKind};
pub use rejection::{ErrorCode, Rejection};
pub use request::{Api, InferenceRequest};
pub use response::{InferenceResponse, Usage};
