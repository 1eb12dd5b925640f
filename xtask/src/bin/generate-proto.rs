//! Prints the Rust code for a `.proto` file that has one package and no imports.
//! `cargo xtask codegen` runs this.

#![expect(clippy::disallowed_methods, reason = "automation works on real files")]

use std::io::{self, Write};
use std::path::PathBuf;
use std::{env, fs};

use anyhow::{Context, Result};

fn main() -> Result<()> {
    let source = PathBuf::from(env::args_os().nth(1).context("usage: generate-proto FILE")?);
    // Only the debug form of the error has the line and column.
    let descriptors = protox::compile([&source], source.parent())
        .map_err(|error| anyhow::anyhow!("{error:?}"))?;
    let package = descriptors.file.first().context("nothing was compiled")?.package().to_owned();

    let scratch = tempfile::tempdir()?;
    tonic_prost_build::configure()
        .bytes(".")
        .btree_map(".")
        .emit_rerun_if_changed(false)
        .out_dir(scratch.path())
        .compile_fds(descriptors)?;
    Ok(io::stdout().write_all(&fs::read(scratch.path().join(format!("{package}.rs")))?)?)
}
