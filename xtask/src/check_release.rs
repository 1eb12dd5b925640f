//! `cargo xtask check-release`: each way to get Warmlane gives one that works.
//!
//! Every package must build from its own folder, so a crate needs a symlink to `LICENSE` and to each file
//! that it embeds. The archive's binary and the installed one must serve a chat from an empty folder.

use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use anyhow::{Context, Result};

use crate::demo::Demo;
use crate::dist::Archive;
use crate::process;
use crate::workspace::{self, Build};

#[derive(clap::Args)]
pub(crate) struct CheckRelease {
    /// Check only these [default: all]
    ways: Vec<Way>,
    /// Check debug builds, to try the command out
    #[arg(long, hide = true)]
    debug: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Way {
    /// `cargo package` of the working tree
    Package,
    /// The archive of `cargo xtask dist`
    Archive,
    /// `cargo install --git` of the last commit
    Install,
}

impl CheckRelease {
    pub(crate) fn run(self) -> Result<ExitCode> {
        let build = Build::debug_if(self.debug);
        let all = <Way as clap::ValueEnum>::value_variants();
        for way in if self.ways.is_empty() { all } else { &self.ways } {
            let scratch = tempfile::tempdir()?;
            match way {
                Way::Package => package(scratch.path())?,
                Way::Archive => expect_demo(&unpack(scratch.path(), build)?, "the archive")?,
                Way::Install => expect_demo(&install(scratch.path(), build)?, "cargo install")?,
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn package(scratch: &Path) -> Result<()> {
    let mut cargo = workspace::cargo("package");
    cargo.args(["--workspace", "--exclude=xtask", "--locked", "--allow-dirty"]);
    // In a folder that it has used before, cargo verifies against the packages of that time.
    process::run(cargo.arg("--target-dir").arg(scratch))?;
    println!("ok: every package builds from its own files");
    Ok(())
}

fn unpack(scratch: &Path, build: Build) -> Result<PathBuf> {
    let Archive { path, name } = Archive::write(build)?;
    process::run(
        Command::new("sha256sum")
            .current_dir(path.parent().unwrap_or(&path))
            .arg("--check")
            .arg(path.with_added_extension("sha256")),
    )?;
    process::run(Command::new("tar").current_dir(scratch).arg("-xzf").arg(path))?;
    Ok(scratch.join(name).join("warmlane"))
}

fn install(scratch: &Path, build: Build) -> Result<PathBuf> {
    let root = workspace::root().to_string_lossy();
    let path = root.replace('%', "%25").replace('#', "%23").replace('?', "%3F");
    let mut cargo = workspace::bare_cargo("install");
    cargo.args(["warmlane", "--locked", "--profile", build.profile()]);
    cargo.arg(format!("--git=file://{path}")).arg("--root").arg(scratch);
    // In our own target folder, cargo would later take the clone's crates for the working tree's.
    process::run(cargo.arg("--target-dir").arg(workspace::target()?.join("install")))?;
    Ok(scratch.join("bin/warmlane"))
}

fn expect_demo(program: &Path, origin: &str) -> Result<()> {
    Demo::start(program, None)
        .and_then(|demo| demo.chat(1))
        .with_context(|| format!("the warmlane from {origin} does not run the demo"))?;
    println!("ok: the warmlane from {origin} runs the demo in an empty folder");
    Ok(())
}
