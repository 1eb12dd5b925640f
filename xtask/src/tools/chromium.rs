//! Debian's Chromium, unpacked rather than installed, so that it needs no root.

use std::path::PathBuf;

use anyhow::Result;

use super::debian;
use super::install::{folder, install, on_path};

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
        debian::unpack("chromium", folder)?;
        debian::write_launcher(&folder.join("chromium"), LAUNCHER, "--version")
    })?;
    Ok(folder.join("chromium"))
}
