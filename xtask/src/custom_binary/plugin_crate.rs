//! What cargo says of a crate that is to be linked.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::standalone::RootManifest;
use crate::{process, workspace};

#[derive(Debug)]
pub(super) struct PluginCrate {
    pub(super) folder: PathBuf,
    pub(super) package: String,
    /// The name that `use` knows it by.
    pub(super) library: String,
    /// Each of our packages that it takes from elsewhere, after that source's key in `[patch]`.
    /// Unpatched, it would register with a second copy of the SDK, which Warmlane never reads.
    pub(super) remote_dependencies: Vec<(String, String)>,
}

impl PluginCrate {
    pub(super) fn read(folder: &Path, ours: &RootManifest) -> Result<Self> {
        ensure!(folder.join("Cargo.toml").is_file(), "it is not a folder with a Cargo.toml");
        let folder = folder.canonicalize()?;
        let mut cargo = workspace::cargo_on(&folder, "metadata")?;
        let metadata: Value =
            serde_json::from_str(&process::read(cargo.args(["--no-deps", "--format-version=1"]))?)?;

        let package = items(&metadata["packages"])
            .find(|package| folder.join("Cargo.toml") == Path::new(text(&package["manifest_path"])))
            .context("it is a workspace: name the folder of one of its crates")?;
        let library = items(&package["targets"])
            .find(|target| items(&target["kind"]).any(|kind| kind == "lib" || kind == "rlib"))
            .context("it has no library: a plugin belongs in src/lib.rs")?;

        let mut remote_dependencies = Vec::new();
        for dependency in items(&package["dependencies"]).filter(|it| it["kind"].is_null()) {
            let name = text(&dependency["name"]);
            let Some(here) = ours.folder_of(name) else { continue };
            if let Some(path) = dependency["path"].as_str() {
                // Cargo compares paths as they are spelt, and cannot patch one.
                let here = workspace::root().join(here);
                ensure!(
                    here == Path::new(path),
                    "it takes {name} from {path}, not from {}: change its Cargo.toml, or run that \
                     checkout's xtask",
                    here.display()
                );
            } else {
                let source = patch_key(text(&dependency["source"]));
                remote_dependencies.push((source.to_owned(), name.to_owned()));
            }
        }
        Ok(Self {
            package: text(&package["name"]).to_owned(),
            library: text(&library["name"]).replace('-', "_"),
            folder,
            remote_dependencies,
        })
    }
}

/// The URL in a source such as `git+URL?rev=REV`.
fn patch_key(source: &str) -> &str {
    let url = source.strip_prefix("git+").or(source.strip_prefix("registry+")).unwrap_or(source);
    url.split_once('?').map_or(url, |(url, _)| url)
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::standalone;

    /// Reads a crate that has one source `file`, and this dependency on the SDK.
    fn read(file: &str, sdk: &str) -> Result<PluginCrate> {
        let folder = tempfile::tempdir()?;
        let manifest = format!(
            "[package]\nname = 'my-plugin'\nedition = '2024'\n[workspace]\n\
             [dependencies]\nwarmlane-plugin = {sdk}"
        );
        standalone::write(&folder.path().join("Cargo.toml"), &manifest)?;
        standalone::write(&folder.path().join(file), "")?;
        PluginCrate::read(folder.path(), &RootManifest::read()?)
    }

    #[test]
    fn an_sdk_from_git_is_to_be_patched() {
        let plugin = read("src/lib.rs", "{ git = 'file:///warmlane', rev = 'v1' }").unwrap();
        assert_eq!((&*plugin.package, &*plugin.library), ("my-plugin", "my_plugin"));
        let expected = ("file:///warmlane".to_owned(), "warmlane-plugin".to_owned());
        assert_eq!(plugin.remote_dependencies, [expected]);
    }

    #[test]
    fn what_cannot_be_linked_is_refused() {
        let ours = RootManifest::read().unwrap();
        let other = tempfile::tempdir().unwrap();
        let manifest = "[package]\nname = 'warmlane-plugin'";
        standalone::write(&other.path().join("Cargo.toml"), manifest).unwrap();
        standalone::write(&other.path().join("src/lib.rs"), "").unwrap();
        let other_sdk = standalone::path_dependency(other.path()).unwrap().to_string();
        for (result, reason) in [
            (read("src/lib.rs", &other_sdk), "that checkout's xtask"),
            (read("src/main.rs", "'0.1'"), "it has no library"),
            (PluginCrate::read(workspace::root(), &ours), "it is a workspace"),
            (PluginCrate::read("no/such".as_ref(), &ours), "not a folder with a Cargo.toml"),
        ] {
            assert!(result.unwrap_err().to_string().contains(reason), "{reason}");
        }
    }
}
