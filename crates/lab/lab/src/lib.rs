//! The commands that need no pods: they describe plugins, check profiles, and try them in virtual time.
//!
//! Each uses whatever plugins the binary has linked.

#![expect(clippy::disallowed_methods, reason = "the commands read and write real files")]

mod check;
mod compare;
mod inputs;
mod output;
mod profile;
mod reference;
mod runs;
mod search;
mod simulate;
mod statistic;
mod table;
#[cfg(test)]
mod testing;
mod tune;
mod unanswered;

pub use check::Check;
pub use compare::Compare;
pub use reference::{Plugins, Schema};
pub use simulate::Simulate;
pub use tune::Tune;
