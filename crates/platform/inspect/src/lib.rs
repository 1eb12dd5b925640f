//! The commands that check a profile and describe the plugins that the binary has linked.

#![expect(clippy::disallowed_methods, reason = "the commands read real files")]

mod check;
pub mod output;
mod profile;
mod reference;

pub use check::Check;
pub use profile::Profile;
pub use reference::{Plugins, Schema};
