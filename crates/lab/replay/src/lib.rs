//! Replays a workload in virtual time, through the real parser, director and plugins, against modelled
//! engines.
//!
//! The router learns only what it would in production: the bytes of each response when they would
//! arrive, each pod's metrics page when it scrapes it, and KV events and tokens if it asks for them. The same
//! inputs give the same [`Report`].

mod autoscaler;
mod ceiling;
mod classes;
#[cfg(test)]
mod faults;
mod fleet;
mod publishers;
mod replay;
mod report;
#[cfg(test)]
mod tests;
mod wire;
mod world;

pub use autoscaler::{Autoscaling, Signal};
pub use classes::ClassReport;
pub use fleet::Fleet;
pub use replay::{Replay, ReplayError};
pub use report::{Report, Sample, Summary};
