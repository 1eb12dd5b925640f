//! `cargo xtask codegen`: the Rust code for `proto/`.

use std::fs;

use anyhow::{Context, Result, ensure};

use crate::workspace;

const SOURCE: &str = "proto/ext_proc.proto";
const GENERATED: &str = "crates/proto/src/generated.rs";
const PACKAGE: &str = "envoy.service.ext_proc.v3";

#[derive(clap::Args)]
pub(crate) struct Codegen {
    /// Write nothing, and fail if the committed code is stale
    #[arg(long)]
    check: bool,
}

impl Codegen {
    pub(crate) fn run(self) -> Result<()> {
        let path = workspace::root().join(GENERATED);
        let code = generate()?;
        if fs::read_to_string(&path).is_ok_and(|committed| committed == code) {
            return Ok(());
        }
        ensure!(!self.check, "{GENERATED} is stale: run `cargo xtask codegen` and commit the result");
        fs::write(&path, code).with_context(|| format!("cannot write {GENERATED}"))?;
        eprintln!("Wrote {GENERATED}");
        Ok(())
    }
}

fn generate() -> Result<String> {
    let descriptors =
        protox::compile([SOURCE], [workspace::root()]).with_context(|| format!("cannot compile {SOURCE}"))?;
    let scratch = tempfile::tempdir()?;
    tonic_prost_build::configure()
        .bytes(".")
        .btree_map(".")
        .emit_rerun_if_changed(false)
        .out_dir(scratch.path())
        .compile_fds(descriptors)?;
    let code = fs::read_to_string(scratch.path().join(format!("{PACKAGE}.rs")))?;
    Ok(format!("// Do not edit: change {SOURCE} and run `cargo xtask codegen`.\n{code}"))
}
