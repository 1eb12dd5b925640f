//! Debian's packages, unpacked rather than installed, so that they need no root.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use super::install::on_path;
use crate::process;

/// Puts the files of `package` under `root/` in `folder`.
pub(super) fn unpack(package: &str, folder: &Path) -> Result<()> {
    let apt = folder.join("apt");
    for archive in download(package, &apt)? {
        process::run(Command::new("dpkg-deb").arg("-x").arg(archive).arg(folder.join("root")))?;
    }
    Ok(fs::remove_dir_all(apt)?)
}

/// Makes `path` a program that runs `script`, and checks that it answers `version_flag`.
pub(super) fn write_launcher(path: &Path, script: &str, version_flag: &str) -> Result<()> {
    fs::write(path, script)?;
    process::run(Command::new("chmod").arg("+x").arg(path))?;
    process::read(Command::new(path).arg(version_flag)).map(drop)
}

/// Fetches `package` and those of its dependencies that the system lacks into `scratch`.
///
/// The package lists are fetched too, since the system's may be empty or out of date.
fn download(package: &str, scratch: &Path) -> Result<Vec<PathBuf>> {
    let program =
        on_path("apt-get").context("there is no apt-get; put the program itself on PATH")?;
    let (lists, archives) = (scratch.join("lists"), scratch.join("archives"));
    for folder in [&lists, &archives] {
        fs::create_dir_all(folder.join("partial"))?;
    }
    let apt = |arguments: &[&str]| {
        let mut apt = Command::new(&program);
        apt.args(["-qq", "-oDebug::NoLocking=true", "-oAcquire::Languages=none"]);
        apt.arg(format!("-oDir::State::Lists={}", lists.display()));
        apt.arg(format!("-oDir::Cache={}", scratch.display()));
        process::run(apt.args(arguments))
    };
    apt(&["update"])?;
    apt(&["install", "--download-only", "--no-install-recommends", package])?;

    let files = fs::read_dir(archives)?.map(|entry| Ok(entry?.path()));
    let mut packages: Vec<PathBuf> = files.collect::<Result<_>>()?;
    packages.retain(|file| file.extension().is_some_and(|extension| extension == "deb"));
    Ok(packages)
}
