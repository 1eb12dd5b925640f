//! What a crate outside the workspace needs in order to build as ours do.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use toml_edit::{DocumentMut, InlineTable, Item, Table};

use crate::workspace;

/// The workspace's `Cargo.toml`, for other manifests to take from.
pub(crate) struct RootManifest(DocumentMut);

impl RootManifest {
    pub(crate) fn read() -> Result<Self> {
        Ok(Self(workspace::read("Cargo.toml")?.parse().context("cannot read Cargo.toml")?))
    }

    /// A `key` that our packages share, such as `edition`.
    pub(crate) fn shared(&self, key: &str) -> Result<&str> {
        self.text(&["workspace", "package", key])
            .with_context(|| format!("Cargo.toml has no workspace.package.{key}"))
    }

    /// The folder of `package` within the repository, if it is one of ours.
    pub(crate) fn folder_of(&self, package: &str) -> Option<&str> {
        self.text(&["workspace", "dependencies", package, "path"])
    }

    /// A dependency on our `package` in this checkout.
    pub(crate) fn dependency_on(&self, package: &str) -> Result<InlineTable> {
        let folder = self.folder_of(package).with_context(|| format!("{package} is not ours"))?;
        path_dependency(&workspace::root().join(folder))
    }

    /// The text of `manifest`, with our build profiles. Cargo takes none from a dependency.
    pub(crate) fn with_profiles(&self, manifest: &DocumentMut) -> String {
        let profiles = self.0.get("profile").map(|profiles| ("profile", profiles.clone()));
        format!("{manifest}{}", DocumentMut::from(Table::from_iter(profiles)))
    }

    fn text(&self, keys: &[&str]) -> Option<&str> {
        keys.iter().try_fold(self.0.as_item(), |item, key| item.get(key))?.as_str()
    }
}

/// A dependency on the crate in `folder`.
pub(crate) fn path_dependency(folder: &Path) -> Result<InlineTable> {
    let path = folder.to_str().with_context(|| format!("{} is not UTF-8", folder.display()))?;
    Ok(InlineTable::from_iter([("path", path)]))
}

/// The name of each package in the text of a `Cargo.lock`, once for each copy.
pub(crate) fn locked_packages(lock: &str) -> Result<Vec<String>> {
    let lock: DocumentMut = lock.parse().context("cannot read Cargo.lock")?;
    let packages = lock.get("package").and_then(Item::as_array_of_tables).into_iter().flatten();
    Ok(packages.filter_map(|package| Some(package.get("name")?.as_str()?.to_owned())).collect())
}

/// The `main.rs` of a Warmlane that links these `libraries`.
pub(crate) fn main_source<'a>(libraries: impl IntoIterator<Item = &'a str>) -> String {
    let links: Vec<_> = libraries.into_iter().map(|name| format!("use {name} as _;\n")).collect();
    include_str!("../templates/main.rs").replace("use plugin as _;\n", &links.concat())
}

/// Makes `text` the contents of the file at `path`, and says whether that changed it.
/// Cargo builds again whatever was touched, so a file that is right is left alone.
pub(crate) fn write(path: &Path, text: &str) -> Result<bool> {
    if fs::read(path).is_ok_and(|old| old == text.as_bytes()) {
        return Ok(false);
    }
    path.parent()
        .map_or(Ok(()), fs::create_dir_all)
        .and_then(|()| fs::write(path, text))
        .with_context(|| format!("cannot write {}", path.display()))?;
    Ok(true)
}
