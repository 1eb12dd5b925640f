//! The [observers](warmlane_director::Observer) that report on requests: as metrics, an access log, a recorded trace,
//! and OpenTelemetry spans. None holds any text of a prompt or an answer.

#[expect(clippy::disallowed_methods, reason = "it writes a real file, with the time of day")]
mod access_log;
mod background;
mod metrics;
#[cfg(feature = "otlp")]
#[expect(clippy::disallowed_methods, reason = "spans carry the time of day")]
mod otlp;
mod recorder;
mod recording_switch;

pub use access_log::AccessLog;
pub use metrics::{Metrics, metric_aliases};
#[cfg(feature = "otlp")]
pub use otlp::{Otlp, OtlpError};
pub use recorder::{RecordError, Recorder};
pub use recording_switch::{Recording, RecordingSwitch};
