//! A Warmlane with any plugin crates linked in, built from a crate that is generated under `target/`.
//!
//! One without plugins is built this way too, since cargo shares no crate of ours between two workspaces.

mod plugin_crate;

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use toml_edit::{Array, DocumentMut, InlineTable, table, value};

use self::plugin_crate::PluginCrate;
use crate::process;
use crate::standalone::{self, RootManifest};
use crate::workspace::{self, Build};

/// The name of the generated package and its program.
pub(crate) const NAME: &str = "warmlane-custom";

const SDK: &str = "warmlane-plugin";

/// Which Cargo features Warmlane and the plugin crates get.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Features {
    Default,
    /// Only what the demo and the other commands need, which builds in two thirds of the time.
    Lab,
}

/// Builds Warmlane with the crates in `folders`, and returns the program's path.
pub(crate) fn build(folders: &[PathBuf], build: Build, features: Features) -> Result<PathBuf> {
    let ours = RootManifest::read()?;
    let mut plugins: Vec<PluginCrate> = Vec::new();
    for folder in folders {
        let plugin = PluginCrate::read(folder, &ours)
            .with_context(|| format!("--plugin {}", folder.display()))?;
        let is_new = plugins.iter().all(|other| other.library != plugin.library);
        ensure!(is_new, "two of the --plugin crates are named `{}`", plugin.library);
        plugins.push(plugin);
    }

    let folder = workspace::target()?.join(NAME);
    let lock = File::create(folder.with_extension("lock"))?;
    lock.lock()?;
    generate(&folder, &plugins, features, &ours)?;
    process::run(workspace::cargo_on(&folder, "build")?.args(["--profile", build.profile()]))
        .context("cannot build Warmlane")?;

    let packages = standalone::locked_packages(&fs::read_to_string(folder.join("Cargo.lock"))?)?;
    ensure!(
        packages.iter().filter(|package| *package == SDK).count() == 1,
        "a plugin's dependencies bring a second copy of {SDK}, whose plugins Warmlane would not \
         see; `cargo tree --duplicates` in {} shows which",
        folder.display()
    );
    build.path_of(NAME)
}

fn generate(
    folder: &Path,
    plugins: &[PluginCrate],
    features: Features,
    ours: &RootManifest,
) -> Result<()> {
    let main = standalone::main_source(plugins.iter().map(|plugin| &*plugin.library));
    standalone::write(&folder.join("src/main.rs"), &main)?;

    // Cargo adds the plugins' own dependencies to the lock file. They stay until an input changes.
    let versions = workspace::read("Cargo.lock")?;
    let has_new_versions = standalone::write(&folder.join("Cargo.lock.original"), &versions)?;
    let manifest = manifest(plugins, features, ours)?;
    let has_new_plugins = standalone::write(&folder.join("Cargo.toml"), &manifest)?;
    if has_new_versions || has_new_plugins {
        standalone::write(&folder.join("Cargo.lock"), &versions)?;
    }
    Ok(())
}

fn manifest(plugins: &[PluginCrate], features: Features, ours: &RootManifest) -> Result<String> {
    // A plugin crate's own default features may turn on Warmlane's.
    let dependency = |mut table: InlineTable| {
        table.extend((features == Features::Lab).then_some(("default-features", false)));
        value(table)
    };
    let mut manifest = DocumentMut::new();
    for name in ["package", "workspace", "dependencies", "patch"] {
        manifest[name] = table();
    }
    manifest["package"]["name"] = value(NAME);
    manifest["package"]["edition"] = value(ours.shared("edition")?);
    manifest["package"]["rust-version"] = value(ours.shared("rust-version")?);
    manifest["dependencies"]["warmlane"] = dependency(ours.dependency_on("warmlane")?);
    manifest["dependencies"]["warmlane"]["features"] =
        value(Array::from_iter(["lab", "kv-events"]));
    for plugin in plugins {
        manifest["dependencies"][&plugin.package] =
            dependency(standalone::path_dependency(&plugin.folder)?);
        for (source, package) in &plugin.remote_dependencies {
            manifest["patch"][source][package] = value(ours.dependency_on(package)?);
        }
    }
    Ok(ours.with_profiles(&manifest))
}
