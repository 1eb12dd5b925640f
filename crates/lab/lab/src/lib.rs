//! The commands that try profiles on simulated pods, in virtual time.
//!
//! Each uses whatever plugins the binary has linked.

#![expect(clippy::disallowed_methods, reason = "the commands read and write real files")]

mod compare;
mod inputs;
mod output;
mod runs;
mod search;
mod simulate;
mod statistic;
mod table;
#[cfg(test)]
mod testing;
mod tune;
mod unanswered;

pub use compare::Compare;
pub use simulate::Simulate;
pub use tune::Tune;
