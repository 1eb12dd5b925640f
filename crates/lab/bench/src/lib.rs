//! The traffic that the benchmarks play, and a director to play it through without a transport.

mod rig;
mod still_pods;
mod workload;

pub use rig::{PROFILES, Rig};
pub use workload::{FULL_METRICS_PAGE, SHORT_METRICS_PAGE, Shape, Workload, model_name};
