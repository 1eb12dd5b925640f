//! The workspace's packages, as cargo reports them.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use serde_json::Value;

pub(crate) struct Package {
    pub(crate) name: String,
    /// Relative to the workspace, like those of `dependencies`.
    pub(crate) folder: PathBuf,
    /// The folders of the packages of ours that it needs outside its tests.
    pub(crate) dependencies: Vec<PathBuf>,
    /// The same for those that it names with a version, also in its tests.
    versioned: Vec<PathBuf>,
    /// The absolute path of the root file of its library, and of each of its programs.
    pub(crate) roots: Vec<PathBuf>,
}

pub(crate) static PACKAGES: LazyLock<Vec<Package>> = LazyLock::new(|| {
    let mut cargo = Command::new(env!("CARGO"));
    let output = cargo.args(["metadata", "--no-deps", "--format-version=1"]).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let metadata: Value = serde_json::from_slice(&output.stdout).unwrap();
    let root = metadata["workspace_root"].as_str().unwrap();
    let relative = |path: &str| Path::new(path).strip_prefix(root).unwrap().to_owned();
    let package = |package: &Value| Package {
        name: package["name"].as_str().unwrap().to_owned(),
        folder: relative(package["manifest_path"].as_str().unwrap()).parent().unwrap().to_owned(),
        dependencies: items(&package["dependencies"])
            .filter(|dependency| dependency["kind"] != "dev")
            .filter_map(|dependency| dependency["path"].as_str().map(relative))
            .collect(),
        versioned: items(&package["dependencies"])
            .filter(|dependency| dependency["req"] != "*")
            .filter_map(|dependency| dependency["path"].as_str().map(relative))
            .collect(),
        roots: items(&package["targets"])
            .filter(|target| ["lib", "proc-macro", "bin"].iter().any(|it| target["kind"][0] == *it))
            .map(|target| target["src_path"].as_str().unwrap().into())
            .collect(),
    };
    items(&metadata["packages"]).map(package).collect()
});

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().unwrap().iter()
}

#[test]
fn the_packages_can_be_published_one_after_another() {
    let mut left: Vec<&Package> = PACKAGES.iter().collect();
    let waits = |it: &Package, left: &[&Package]| {
        left.iter().any(|other| it.versioned.contains(&other.folder))
    };
    while let Some(ready) = left.iter().position(|it| !waits(it, &left)) {
        left.remove(ready);
    }
    let names: Vec<_> = left.iter().map(|it| &it.name).collect();
    assert!(
        names.is_empty(),
        "give a dev-dependency by path alone, to end a circle among {names:?}"
    );
}
