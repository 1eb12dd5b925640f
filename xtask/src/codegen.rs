//! `cargo xtask codegen`: the Rust code for `proto/`.

use std::process::ExitCode;

use anyhow::Result;

use crate::{process, workspace};

#[derive(clap::Args)]
pub(crate) struct Codegen {
    /// Write nothing, and fail if the committed code is stale
    #[arg(long)]
    check: bool,
}

impl Codegen {
    pub(crate) fn run(self) -> Result<ExitCode> {
        process::hand_over(
            workspace::cargo("run")
                .args(self.check.then_some("--locked"))
                .args(["--package=xtask", "--features=codegen", "--bin=generate-proto", "--"])
                .args(self.check.then_some("--check")),
        )
    }
}
