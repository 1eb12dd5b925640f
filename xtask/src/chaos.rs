//! `cargo xtask chaos`: the official OpenAI client, through the HTTP port, to pods that keep failing.

use std::path::PathBuf;
use std::process::{Command, ExitCode};

use anyhow::Result;

use crate::workspace::{self, Build};
use crate::{process, tools};

#[derive(clap::Args)]
pub(crate) struct Chaos {
    /// How many requests to send
    #[arg(long, default_value_t = 10_000)]
    requests: u32,
    /// Also run against smg
    #[arg(long)]
    smg: bool,
    /// Instead, kill real llama.cpp servers in mid-answer, and check that each answer reads as one
    #[arg(long, conflicts_with_all = ["requests", "smg"])]
    llama: bool,
    /// Check this binary instead of a release build
    #[arg(long, value_name = "PROGRAM")]
    warmlane: Option<PathBuf>,
}

impl Chaos {
    pub(crate) fn run(self) -> Result<ExitCode> {
        let (python, scripts) = (tools::python()?, workspace::root().join("xtask/python"));
        let mut command = Command::new(&python);
        if self.llama {
            command.arg(scripts.join("cut_streams.py"));
            command.arg("--llama").arg(tools::llama_server()?);
            command.arg("--model").arg(tools::model(&python)?);
        } else {
            command.arg(scripts.join("chaos.py")).arg(format!("--requests={}", self.requests));
        }
        if self.smg {
            command.arg("--smg").arg(tools::smg()?);
        }
        let warmlane =
            self.warmlane.map_or_else(|| workspace::build("warmlane", Build::Release), Ok)?;
        process::hand_over(command.arg("--warmlane").arg(warmlane).env("no_proxy", "127.0.0.1"))
    }
}
