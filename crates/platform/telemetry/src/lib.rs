//! The [observers](warmlane_director::Observer) that report on requests: as metrics, as a recorded trace,
//! and as OpenTelemetry spans. None holds any text of a prompt or an answer.

#![expect(clippy::disallowed_methods, reason = "spans and recordings carry the time of day")]

mod metrics;
#[cfg(feature = "otlp")]
mod otlp;
mod recorder;

pub use metrics::{Metrics, metric_aliases};
#[cfg(feature = "otlp")]
pub use otlp::{Otlp, OtlpError};
pub use recorder::{RecordError, Recorder};
