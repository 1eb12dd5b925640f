//! The [observers](warmlane_director::Observer) that report on requests: as metrics, as a recorded trace,
//! and as OpenTelemetry spans. None holds any text of a prompt or an answer.

mod metrics;
#[cfg(feature = "otlp")]
#[expect(clippy::disallowed_methods, reason = "spans carry the time of day")]
mod otlp;
mod recorder;

pub use metrics::{Metrics, metric_aliases};
#[cfg(feature = "otlp")]
pub use otlp::{Otlp, OtlpError};
pub use recorder::{RecordError, Recorder};
