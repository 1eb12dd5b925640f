//! `cargo xtask codegen`: the Rust code for `proto/`.

use std::fs;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};

use crate::{process, workspace};

const SOURCE: &str = "proto/ext_proc.proto";
const GENERATED: &str = "crates/formats/proto/src/generated.rs";

#[derive(clap::Args)]
pub(crate) struct Codegen {
    /// Write nothing, and fail if the committed code is stale
    #[arg(long)]
    check: bool,
}

impl Codegen {
    pub(crate) fn run(self) -> Result<ExitCode> {
        let path = workspace::root().join(GENERATED);
        let code =
            self.generate().with_context(|| format!("cannot generate code from {SOURCE}"))?;
        if !fs::read_to_string(&path).is_ok_and(|committed| committed == code) {
            ensure!(
                !self.check,
                "{GENERATED} is stale: run `cargo xtask codegen` and commit the result"
            );
            fs::write(&path, code).with_context(|| format!("cannot write {GENERATED}"))?;
            eprintln!("Wrote {GENERATED}");
        }
        Ok(ExitCode::SUCCESS)
    }

    fn generate(&self) -> Result<String> {
        let code = process::read(
            workspace::cargo("run")
                .args(self.check.then_some("--locked"))
                .args(["--package=xtask", "--features=codegen", "--bin=generate-proto", "--"])
                .arg(workspace::root().join(SOURCE)),
        )?;
        Ok(format!("// Do not edit: change {SOURCE} and run `cargo xtask codegen`.\n{code}"))
    }
}
