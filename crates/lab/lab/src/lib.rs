//! The commands that try profiles on simulated pods, in virtual time.
//!
//! Each uses whatever plugins the binary has linked.

#![expect(clippy::disallowed_methods, reason = "the commands read and write real files")]

mod compare;
mod html;
mod inputs;
mod output;
mod plan;
mod plot;
mod runs;
mod search;
mod simulate;
mod statistic;
mod sustained;
mod table;
#[cfg(test)]
mod testing;
mod tune;
mod unanswered;

pub use compare::Compare;
pub use plan::Plan;
pub use simulate::Simulate;
pub use tune::Tune;
