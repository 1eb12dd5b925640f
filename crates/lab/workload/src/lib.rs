//! Traffic to replay: who asks what, and when, with no text.
//!
//! A [`Workload`] comes from [`read_trace`] or from a seeded [`Generator`].

mod class;
mod generators;
mod observation;
mod trace;
mod workload;

pub use class::Class;
pub use generators::Generator;
pub use observation::Observation;
pub use trace::{TraceError, TraceLimits, read_trace};
pub use workload::{Conversation, Gaps, Segment, Turn, Workload};
