//! The repository, and cargo's work on it.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::process;

/// The top folder of the repository.
pub(crate) fn root() -> &'static Path {
    let xtask = Path::new(env!("CARGO_MANIFEST_DIR"));
    xtask.parent().unwrap_or(xtask)
}

/// The folder that cargo builds into. This program was built there, however the folder was chosen.
pub(crate) fn target() -> Result<PathBuf> {
    let program = env::current_exe().context("cannot find the xtask program")?;
    Ok(program
        .ancestors()
        .nth(2)
        .context("the xtask program is outside cargo's target folder")?
        .to_owned())
}

/// A cargo command on this workspace.
/// It runs in the caller's folder, so that relative paths keep their meaning.
pub(crate) fn cargo(subcommand: &str) -> Command {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    cargo.arg(subcommand).arg("--manifest-path").arg(root().join("Cargo.toml"));
    // These describe xtask.
    // Build scripts that watch them would run again after every plain cargo command.
    for (name, _) in env::vars_os() {
        if name.to_str().is_some_and(|name| {
            name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_")
        }) {
            cargo.env_remove(name);
        }
    }
    cargo
}

/// One of cargo's two ways to build.
#[derive(Clone, Copy)]
pub(crate) enum Build {
    Debug,
    Release,
}

/// Builds the `program` of the package with that name, and returns its path.
pub(crate) fn build(program: &str, build: Build) -> Result<PathBuf> {
    let (profile, folder) = match build {
        Build::Debug => ("dev", "debug"),
        Build::Release => ("release", "release"),
    };
    process::run(cargo("build").args([
        "--package",
        program,
        "--bin",
        program,
        "--profile",
        profile,
    ]))
    .with_context(|| format!("cannot build {program}"))?;
    Ok(target()?.join(folder).join(program).with_extension(env::consts::EXE_EXTENSION))
}
