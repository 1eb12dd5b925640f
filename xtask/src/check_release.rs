//! `cargo xtask check-release`: each way to get Warmlane gives one that works.
//!
//! Every package must build from its own folder, so a crate needs a symlink to `LICENSE` and to each file
//! that it embeds. Each binary must serve a chat from an empty folder, and a new plugin crate must build against the
//! packages and against the git repository.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use anyhow::{Context, Result};
use toml_edit::{DocumentMut, InlineTable, table, value};

use crate::demo::Demo;
use crate::dist::Archive;
use crate::new_plugin::{Kind, NewPlugin};
use crate::workspace::{self, Build};
use crate::{process, standalone};

const PLUGIN: &str = "my-scorer";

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
    /// `cargo install` of what `cargo package` makes of the working tree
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
                Way::Package => package(scratch.path(), build)?,
                Way::Archive => expect_demo(&unpack(scratch.path(), build)?, "the archive")?,
                Way::Install => from_git(scratch.path(), build)?,
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// The unpacked packages stand in for a registry.
fn package(scratch: &Path, build: Build) -> Result<()> {
    let mut cargo = workspace::cargo("package");
    cargo.args(["--workspace", "--exclude=xtask", "--locked", "--allow-dirty", "--no-verify"]);
    process::run(cargo.arg("--target-dir").arg(scratch))?;
    let mut config = DocumentMut::new();
    config["patch"] = table();
    for entry in fs::read_dir(scratch.join("package"))? {
        let archive = entry?.path();
        let stem = archive.file_name().and_then(|it| it.to_str()?.strip_suffix(".crate"));
        let Some((stem, (name, _))) = stem.and_then(|it| Some((it, it.rsplit_once('-')?))) else {
            continue;
        };
        process::run(Command::new("tar").current_dir(scratch).arg("-xzmf").arg(&archive))?;
        config["patch"]["crates-io"][name] =
            value(standalone::path_dependency(&scratch.join(stem))?);
    }
    standalone::write(&scratch.join(".cargo/config.toml"), &config.to_string())?;

    let version = env!("CARGO_PKG_VERSION");
    let folder = NewPlugin::local(PLUGIN, Kind::Scorer, &scratch.join(PLUGIN)).write()?;
    let mut manifest: DocumentMut = fs::read_to_string(folder.join("Cargo.toml"))?.parse()?;
    for kind in ["dependencies", "dev-dependencies"] {
        let dependencies = manifest[kind].as_table_mut().into_iter().flat_map(|it| it.iter_mut());
        for dependency in dependencies.filter_map(|(_, it)| it.as_inline_table_mut()) {
            dependency.remove("path");
            InlineTable::insert(dependency, "version", version.into());
        }
    }
    standalone::write(&folder.join("Cargo.toml"), &manifest.to_string())?;
    expect_install(scratch, &[&format!("--path=warmlane-{version}")], build, "the packages")
}

fn from_git(scratch: &Path, build: Build) -> Result<()> {
    let root = workspace::root().to_string_lossy();
    let url =
        format!("file://{}", root.replace('%', "%25").replace('#', "%23").replace('?', "%3F"));
    NewPlugin::local(PLUGIN, Kind::Scorer, &scratch.join(PLUGIN)).on_git(url.clone()).write()?;
    expect_install(scratch, &["warmlane", "--locked", "--git", &url], build, "git")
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

/// Installs Warmlane from this `source`, and builds and tests the plugin crate in `scratch`.
fn expect_install(scratch: &Path, source: &[&str], build: Build, origin: &str) -> Result<()> {
    let cargo = |subcommand, folder: &Path| -> Result<Command> {
        let mut cargo = workspace::bare_cargo(subcommand);
        cargo.current_dir(folder).args(["--profile", build.profile()]);
        // In our own target folder, cargo would later take these crates for the working tree's.
        cargo.arg("--target-dir").arg(workspace::target()?.join("install"));
        Ok(cargo)
    };
    process::run(cargo("install", scratch)?.args(source).arg("--root").arg(scratch))?;
    expect_demo(&scratch.join("bin/warmlane"), origin)?;
    process::run(cargo("test", &scratch.join(PLUGIN))?.args(["--lib", "--no-default-features"]))?;
    println!("ok: a plugin crate builds against {origin}");
    Ok(())
}

fn expect_demo(program: &Path, origin: &str) -> Result<()> {
    Demo::start(program, None)
        .and_then(|demo| demo.chat(1))
        .with_context(|| format!("the warmlane from {origin} does not run the demo"))?;
    println!("ok: the warmlane from {origin} runs the demo in an empty folder");
    Ok(())
}
