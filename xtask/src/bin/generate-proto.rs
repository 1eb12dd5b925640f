//! Writes the Rust code for `proto/`, or with `--check` fails if it is stale.
//! `cargo xtask codegen` runs this.

#![expect(clippy::disallowed_methods, reason = "automation works on real files")]

use std::path::Path;
use std::{env, fs};

use anyhow::{Context, Result, ensure};

const SOURCE: &str = "proto/ext_proc.proto";
const GENERATED: &str = "crates/formats/proto/src/generated.rs";

fn main() -> Result<()> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).parent().context("xtask has no parent")?;
    let code = generate(&root.join(SOURCE))
        .with_context(|| format!("cannot generate code from {SOURCE}"))?;
    let code = format!("// Do not edit: change {SOURCE} and run `cargo xtask codegen`.\n{code}");
    if !fs::read_to_string(root.join(GENERATED)).is_ok_and(|committed| committed == code) {
        let is_check = env::args_os().any(|word| word == "--check");
        ensure!(!is_check, "{GENERATED} is stale: run `cargo xtask codegen` and commit the result");
        fs::write(root.join(GENERATED), code)
            .with_context(|| format!("cannot write {GENERATED}"))?;
        eprintln!("Wrote {GENERATED}");
    }
    Ok(())
}

/// The code for a `.proto` file that has one package and no imports.
fn generate(source: &Path) -> Result<String> {
    // Only the debug form of the error has the line and column.
    let descriptors =
        protox::compile([source], source.parent()).map_err(|error| anyhow::anyhow!("{error:?}"))?;
    let package = descriptors.file.first().context("nothing was compiled")?.package().to_owned();

    let scratch = tempfile::tempdir()?;
    tonic_prost_build::configure()
        .bytes(".")
        .btree_map(".")
        .emit_rerun_if_changed(false)
        .out_dir(scratch.path())
        .compile_fds(descriptors)?;
    Ok(fs::read_to_string(scratch.path().join(format!("{package}.rs")))?)
}
