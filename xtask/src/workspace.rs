//! The repository, and cargo's work on it.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result};

use crate::process;

/// The top folder of the repository.
pub(crate) fn root() -> &'static Path {
    let xtask = Path::new(env!("CARGO_MANIFEST_DIR"));
    xtask.parent().unwrap_or(xtask)
}

/// The text of a `file` of the repository.
pub(crate) fn read(file: &str) -> Result<String> {
    fs::read_to_string(root().join(file)).with_context(|| format!("cannot read {file}"))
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
    let mut cargo = bare_cargo(subcommand);
    cargo.arg("--manifest-path").arg(root().join("Cargo.toml"));
    cargo
}

/// A cargo command on the crate in `folder`, outside this workspace.
/// It builds into our target folder, so that what is compiled already is not compiled again.
pub(crate) fn cargo_on(folder: &Path, subcommand: &str) -> Result<Command> {
    let mut cargo = bare_cargo(subcommand);
    cargo.arg("--manifest-path").arg(folder.join("Cargo.toml")).env("CARGO_TARGET_DIR", target()?);
    Ok(cargo)
}

/// A cargo command that names no manifest.
pub(crate) fn bare_cargo(subcommand: &str) -> Command {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    cargo.arg(subcommand);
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

/// One of the profiles in `Cargo.toml`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Build {
    Quick,
    Debugger,
    Release,
}

impl Build {
    /// The tuned build, unless a `--debug` switch asks for the quick one.
    pub(crate) fn debug_if(debug: bool) -> Self {
        if debug { Self::Quick } else { Self::Release }
    }

    /// The name of cargo's profile.
    pub(crate) fn profile(self) -> &'static str {
        match self {
            Self::Quick => "dev",
            Self::Debugger => "debugger",
            Self::Release => "release",
        }
    }

    /// Where cargo leaves `program`.
    pub(crate) fn path_of(self, program: &str) -> Result<PathBuf> {
        let folder = if self == Self::Quick { "debug" } else { self.profile() };
        Ok(target()?.join(folder).join(program).with_extension(env::consts::EXE_EXTENSION))
    }
}

/// Builds the `program` of the package with that name, and returns its path.
pub(crate) fn build(program: &str, build: Build) -> Result<PathBuf> {
    let arguments = ["--package", program, "--bin", program, "--profile", build.profile()];
    process::run(cargo("build").args(arguments))
        .with_context(|| format!("cannot build {program}"))?;
    build.path_of(program)
}
