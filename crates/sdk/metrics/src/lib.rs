//! Counters, gauges and histograms that are cheap to update and render as Prometheus text.
//!
//! A caller looks a series up in the [`Registry`] once and keeps the handle. Updating a handle takes
//! no lock, and a `Tally` lets a hot loop observe without touching shared memory at all.

mod alias;
mod family;
mod histogram;
mod page;
mod registry;
mod scalar;

pub use alias::Alias;
pub use family::{Family, MAX_SERIES, OVERFLOW, clip};
pub use histogram::{Histogram, Tally};
pub use registry::{Labels, Registry};
pub use scalar::{Counter, Gauge};
