//! Debian's Chromium, unpacked rather than installed, so that it needs no root.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use super::{folder, install, on_path};
use crate::process;

/// Runs the unpacked browser with the libraries and fonts that came with it.
const LAUNCHER: &str = r#"#!/bin/sh
root=$(dirname "$0")/root
for libraries in "$root"/lib/*-linux-* "$root"/usr/lib/*-linux-* "$root"/usr/lib/*-linux-*/pulseaudio; do
    export LD_LIBRARY_PATH="$libraries${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
done
[ -d /etc/fonts ] || export FONTCONFIG_PATH="$root/etc/fonts" XDG_DATA_HOME="$root/usr/share"
exec "$root/usr/lib/chromium/chromium" "$@"
"#;

/// The `chromium` program.
pub(crate) fn chromium() -> Result<PathBuf> {
    if let Some(program) = on_path("chromium") {
        return Ok(program);
    }
    let folder = install(&folder("chromium")?, "chromium from Debian", |folder| {
        let apt = folder.join("apt");
        for package in download(&apt)? {
            process::run(Command::new("dpkg-deb").arg("-x").arg(package).arg(folder.join("root")))?;
        }
        fs::remove_dir_all(apt)?;
        let launcher = folder.join("chromium");
        fs::write(&launcher, LAUNCHER)?;
        process::run(Command::new("chmod").arg("+x").arg(&launcher))?;
        process::read(Command::new(launcher).arg("--version")).map(drop)
    })?;
    Ok(folder.join("chromium"))
}

/// Fetches Chromium and those of its dependencies that the system lacks into `scratch`.
///
/// The package lists are fetched too, since the system's may be empty or out of date.
fn download(scratch: &Path) -> Result<Vec<PathBuf>> {
    let program = on_path("apt-get").context("put chromium on PATH, or in WARMLANE_CHROMIUM")?;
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
    apt(&["install", "--download-only", "--no-install-recommends", "chromium"])?;

    let files = fs::read_dir(archives)?.map(|entry| Ok(entry?.path()));
    let mut packages: Vec<PathBuf> = files.collect::<Result<_>>()?;
    packages.retain(|file| file.extension().is_some_and(|extension| extension == "deb"));
    Ok(packages)
}
