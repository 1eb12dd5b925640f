//! `cargo xtask bench`: the release binary beside its baselines.

use std::ffi::OsString;
use std::process::{Command, ExitCode};

use anyhow::Result;

use crate::workspace::{self, Build};
use crate::{process, tools};

#[derive(clap::Args)]
#[command(disable_help_flag = true)]
pub(crate) struct Bench {
    /// The benchmark's own flags; --help lists them
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    flags: Vec<OsString>,
}

impl Bench {
    pub(crate) fn run(self) -> Result<ExitCode> {
        let warmlane = workspace::build("warmlane", Build::Release)?;
        let mut bench = Command::new(workspace::build("warmlane-bench", Build::Release)?);
        bench.arg("--warmlane").arg(warmlane);
        match tools::envoy() {
            Ok(envoy) => _ = bench.arg("--envoy").arg(envoy),
            Err(error) => eprintln!("warning: the run through Envoy will fail: {error:#}"),
        }
        match tools::valkey() {
            Ok(valkey) => _ = bench.arg("--valkey").arg(valkey),
            Err(error) => eprintln!("warning: the runs of several replicas will fail: {error:#}"),
        }
        for flag in self.flags {
            match flag.to_str() {
                Some("--smg") => bench.arg(format!("--smg={}", tools::smg()?.display())),
                Some("--vllm-router") => {
                    bench.arg(format!("--vllm-router={}", tools::vllm_router()?.display()))
                }
                _ => bench.arg(flag),
            };
        }
        process::hand_over(&mut bench)
    }
}
