//! `cargo xtask dist`: the release archive for this machine's target.

use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::{env, fs};

use anyhow::{Context, Result};
use flate2::Compression;
use flate2::write::GzEncoder;
use sha2::{Digest, Sha256};
use walkdir::WalkDir;

use crate::process;
use crate::workspace::{self, Build};

/// What goes beside the program.
const CONTENTS: [&str; 5] = ["CHANGELOG.md", "LICENSE", "README.md", "configs", "docs"];

#[derive(clap::Args)]
pub(crate) struct Dist {
    /// Pack a debug build, to try the command out
    #[arg(long, hide = true)]
    debug: bool,
}

impl Dist {
    pub(crate) fn run(self) -> Result<ExitCode> {
        println!("{}", Archive::write(Build::debug_if(self.debug))?.path.display());
        Ok(ExitCode::SUCCESS)
    }
}

/// An archive in `target/dist/`, with its checksum beside it.
pub(crate) struct Archive {
    pub(crate) path: PathBuf,
    /// The one folder that it unpacks to.
    pub(crate) name: String,
}

impl Archive {
    pub(crate) fn write(build: Build) -> Result<Self> {
        let scratch = tempfile::tempdir()?;
        let program = scratch.path().join("warmlane");
        // Cargo could strip it, but would link it all over again.
        let unstripped = workspace::build("warmlane", build)?;
        process::run(Command::new("strip").arg("-o").arg(&program).arg(unstripped))?;

        let mut rustc = Command::new(env::var_os("RUSTC").unwrap_or_else(|| "rustc".into()));
        let target = process::read(rustc.args(["--print", "host-tuple"]))?;
        let suffix = if build == Build::Quick { "-debug" } else { "" };
        let name = format!("warmlane-{}-{}{suffix}", env!("CARGO_PKG_VERSION"), target.trim());

        let bytes = pack(&program, Path::new(&name)).context("cannot pack the archive")?;
        let digest: Vec<_> =
            Sha256::digest(&bytes).iter().map(|byte| format!("{byte:02x}")).collect();
        let (folder, file) = (workspace::target()?.join("dist"), format!("{name}.tar.gz"));
        let path = folder.join(&file);
        let checksum = format!("{}  {file}\n", digest.concat());
        fs::create_dir_all(&folder)
            .and_then(|()| fs::write(&path, bytes))
            .and_then(|()| fs::write(path.with_added_extension("sha256"), checksum))
            .with_context(|| format!("cannot write to {}", folder.display()))?;
        Ok(Self { path, name })
    }
}

/// The same files give the same bytes: their order is fixed, and owners and times are left out.
fn pack(program: &Path, top: &Path) -> Result<Vec<u8>> {
    let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::default()));
    archive.mode(tar::HeaderMode::Deterministic);
    archive.append_path_with_name(program, top.join("warmlane"))?;
    let root = workspace::root();
    for entry in CONTENTS.iter().flat_map(|name| WalkDir::new(root.join(name)).sort_by_file_name())
    {
        let path = entry?.into_path();
        archive.append_path_with_name(&path, top.join(path.strip_prefix(root)?))?;
    }
    Ok(archive.into_inner()?.finish()?)
}
