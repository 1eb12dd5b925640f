//! Debian's iproute2, for the tests that make network namespaces.

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::debian;
use super::install::{folder, install, on_path};

/// Runs the unpacked program with the libraries that came with it.
const LAUNCHER: &str = r#"#!/bin/sh
root=$(dirname "$0")/root
for libraries in "$root"/lib/*-linux-* "$root"/usr/lib/*-linux-*; do
    export LD_LIBRARY_PATH="$libraries${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
done
[ -x "$root/bin/ip" ] && exec "$root/bin/ip" "$@"
exec "$root/usr/bin/ip" "$@"
"#;

/// The `ip` program.
pub(crate) fn ip() -> Result<PathBuf> {
    // A user's `PATH` may leave this one out, and apt would then have nothing to fetch.
    let system = Path::new("/sbin/ip");
    if let Some(program) = on_path("ip").or_else(|| system.is_file().then(|| system.into())) {
        return Ok(program);
    }
    let folder = install(&folder("iproute2")?, "iproute2 from Debian", |folder| {
        debian::unpack("iproute2", folder)?;
        debian::write_launcher(&folder.join("ip"), LAUNCHER, "-Version")
    })?;
    Ok(folder.join("ip"))
}
