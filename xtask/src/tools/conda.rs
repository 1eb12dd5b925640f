//! Programs from conda-forge.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

use super::install::{folder, install, on_path};
use crate::process;

const KUBERNETES: [&str; 4] = [
    "kubernetes-server=1.34.3",
    "kubernetes-client=1.34.3",
    "etcd=3.4.16",
    "kubernetes-helm=4.2.0",
];
const VALKEY: &str = "valkey-server=9.1.0";
const LLAMA_CPP: &str = "llama.cpp=*=cpu*";

/// `program`, which is `kube-apiserver`, `etcd`, `kubectl` or `helm`.
pub(crate) fn kubernetes(program: &str) -> Result<PathBuf> {
    fetch(program, "kubernetes", &KUBERNETES)
}

/// The `llama-server` program of llama.cpp.
pub(crate) fn llama_server() -> Result<PathBuf> {
    fetch("llama-server", "llama.cpp", &[LLAMA_CPP])
}

/// The `valkey-server` program, or a `redis-server` that is on `PATH`.
pub(crate) fn valkey() -> Result<PathBuf> {
    let installed = ["valkey-server", "redis-server"].into_iter().find_map(on_path);
    installed.map_or_else(|| fetch("valkey-server", "valkey", &[VALKEY]), Ok)
}

/// `program` from `PATH`, or else from an `environment` of `packages`.
fn fetch(program: &str, environment: &str, packages: &[&str]) -> Result<PathBuf> {
    if let Some(program) = on_path(program) {
        return Ok(program);
    }
    let contents = format!("{} from conda-forge", packages.join(", "));
    let folder = install(&folder(environment)?, &contents, |folder| {
        let conda =
            ["micromamba", "mamba", "conda"].into_iter().find_map(on_path).with_context(|| {
                format!("put micromamba, mamba or conda on PATH, or {program} itself")
            })?;
        process::run(
            Command::new(conda)
                .args([
                    "create",
                    "--yes",
                    "--quiet",
                    "--override-channels",
                    "--channel=conda-forge",
                ])
                .arg("--prefix")
                .arg(folder.join("env"))
                .args(packages),
        )
    })?;
    Ok(folder.join("env/bin").join(program))
}
