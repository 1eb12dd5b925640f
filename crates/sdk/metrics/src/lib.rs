//! Counters, gauges and histograms, and their page in Prometheus's text format.
//!
//! A crate declares its metrics with [`metrics!`], looks a series up in the [`Registry`] once, and keeps
//! the handle. Updating a handle takes no lock.
//!
//! The counters, the gauges and the encoder are `prometheus-client`'s. Its families and histograms cannot be
//! read back, and an [`Alias`] is a sum over a metric's series, so those two are ours.

mod alias;
mod family;
mod histogram;
mod metric;
mod page;
mod registry;
mod scalar;
mod series;

pub use alias::Alias;
pub use family::{Family, OVERFLOW, clip};
pub use histogram::{Histogram, LocalHistogram};
#[doc(hidden)]
pub use inventory;
pub use metric::{Declaration, Description, Metric};
pub use registry::{Labels, MAX_SERIES, Registry};
pub use scalar::{Counter, Gauge};
pub use series::Kind;
