//! `cargo xtask soak`: the release binary behind a real Envoy, under faults.
//!
//! 32 clients overload 8 mock pods, while requests break, pods come and go, and the profile is reloaded.
//! It fails if a request without a fault is lost, a gauge of load does not return to 0, requests and ends
//! differ in number, or the last third of the run takes over 1.1 times the memory of the middle third.

use std::process::{Command, ExitCode};

use anyhow::Result;

use crate::workspace::{self, Build};
use crate::{process, tools};

#[derive(clap::Args)]
pub(crate) struct Soak {
    /// How long to keep it up
    #[arg(long, default_value_t = 15, value_parser = clap::value_parser!(u64).range(1..=1440))]
    minutes: u64,
}

impl Soak {
    pub(crate) fn run(self) -> Result<ExitCode> {
        let (envoy, warmlane) = (tools::envoy()?, workspace::build("warmlane", Build::Release)?);
        // The load is light, so what makes it need not be optimised.
        let mut soak = Command::new(workspace::build("warmlane-bench", Build::Quick)?);
        soak.arg(format!("--soak={}", self.minutes)).arg("--warmlane").arg(warmlane);
        process::hand_over(soak.arg("--envoy").arg(envoy))
    }
}
