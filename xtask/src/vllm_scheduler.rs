//! `cargo xtask vllm-scheduler`: profiles compared on pods that run vLLM's own scheduler and KV cache.
//!
//! The pods have no model, and sleep for each step. It prints tables, and judges nothing.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::{Command, ExitCode};

use anyhow::Result;

use crate::process;
use crate::vllm::Python;
use crate::workspace::{self, Build};

#[derive(clap::Args)]
pub(crate) struct VllmScheduler {
    #[command(flatten)]
    python: Python,
    /// Measure this binary instead of a release build
    #[arg(long, value_name = "PROGRAM")]
    warmlane: Option<PathBuf>,
    /// A name in configs/profiles, or a file; may be repeated [default: default, round-robin, smg-cache-aware]
    #[arg(long)]
    profile: Vec<String>,
    /// Play only this workload
    #[arg(long, value_parser = ["agents", "arrivals"])]
    workload: Option<String>,
    /// The sizes of the fleet and the workloads, which `-- --help` lists
    #[arg(last = true, value_name = "OPTIONS")]
    sizes: Vec<OsString>,
}

impl VllmScheduler {
    pub(crate) fn run(self) -> Result<ExitCode> {
        let python = self.python.find()?;
        let warmlane =
            self.warmlane.map_or_else(|| workspace::build("warmlane", Build::Release), Ok)?;
        process::hand_over(
            Command::new(python)
                .arg(workspace::root().join("xtask/python/vllm_scheduler.py"))
                .arg("--warmlane")
                .arg(warmlane)
                .args(self.profile.iter().map(|profile| format!("--profile={profile}")))
                .args(self.workload.map(|workload| format!("--workload={workload}")))
                .args(self.sizes),
        )
    }
}
