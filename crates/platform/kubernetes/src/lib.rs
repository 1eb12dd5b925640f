//! Warmlane in a Kubernetes cluster: its pods, its policies, its leader and its tokens.
//!
//! Nothing here gives up. A failure is logged once and retried, and what was last known stays in force.

#![expect(clippy::disallowed_methods, reason = "this crate talks to a real cluster, on real time")]

mod api;
mod cluster;
mod discovery;
mod failure;
mod lease;
mod pod;
mod policies;
mod pool;
mod review;
mod selector;
mod watch_limits;
mod watcher;

pub use cluster::{Cluster, Error};
pub use discovery::Membership;
pub use lease::LeaseSettings;
pub use review::{Reviewer, Verdict};
pub use selector::{Selector, SelectorError};
