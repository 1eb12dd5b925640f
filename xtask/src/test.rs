//! `cargo xtask test`: the workspace's tests, with the tools that they need.

use std::env;
use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;

use crate::{process, tools, workspace};

/// Each tool's name, the variable that tells the tests where it is, and how to get it.
const TOOLS: [(&str, &str, Fetch); 10] = [
    ("Envoy", "WARMLANE_ENVOY", tools::envoy),
    ("Chromium", "WARMLANE_CHROMIUM", tools::chromium),
    ("kube-apiserver", "WARMLANE_KUBE_APISERVER", || tools::kubernetes("kube-apiserver")),
    ("etcd", "WARMLANE_ETCD", || tools::kubernetes("etcd")),
    ("kubectl", "WARMLANE_KUBECTL", || tools::kubernetes("kubectl")),
    ("Helm", "WARMLANE_HELM", || tools::kubernetes("helm")),
    ("Valkey", "WARMLANE_VALKEY", tools::valkey),
    ("promtool", "WARMLANE_PROMTOOL", tools::promtool),
    ("the Python clients", "WARMLANE_PYTHON", tools::clients),
    ("iproute2", "WARMLANE_IP", tools::ip),
];

type Fetch = fn() -> Result<PathBuf>;

#[derive(clap::Args)]
pub(crate) struct Test {
    /// Only fetch the tools
    #[arg(long)]
    fetch_only: bool,
    /// Arguments for `cargo test`
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    arguments: Vec<OsString>,
}

impl Test {
    pub(crate) fn run(mut self) -> Result<ExitCode> {
        // Clap swallows a leading `--`, which cargo needs to see.
        if env::args_os().nth(2).is_some_and(|first| first == "--") {
            self.arguments.insert(0, "--".into());
        }
        let mut cargo = workspace::cargo("test");
        cargo.args((!self.chooses_packages()).then_some("--workspace")).args(&self.arguments);

        for (name, variable, fetch) in TOOLS {
            if env::var_os(variable).is_some() {
                continue;
            }
            match fetch() {
                Ok(program) => {
                    cargo.env(variable, program);
                }
                Err(error) if env::var_os("CI").is_some_and(|ci| ci == "true") => {
                    return Err(error);
                }
                Err(error) => {
                    eprintln!("warning: tests that need {name} will be skipped: {error:#}");
                }
            }
        }
        if self.fetch_only { Ok(ExitCode::SUCCESS) } else { process::hand_over(&mut cargo) }
    }

    /// Cargo refuses a second `--workspace`, and lets the first override `--package`.
    fn chooses_packages(&self) -> bool {
        let mut for_cargo = self
            .arguments
            .iter()
            .map(|word| word.to_string_lossy())
            .take_while(|word| word != "--");
        for_cargo.any(|word| {
            ["-p", "--package", "--workspace"].iter().any(|flag| word.starts_with(flag))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_cargo_flags_choose_packages() {
        let chooses = |line: &str| {
            Test { fetch_only: false, arguments: line.split(' ').map(OsString::from).collect() }
                .chooses_packages()
        };
        assert!(chooses("--locked -p warmlane"));
        assert!(chooses("--package=warmlane"));
        assert!(!chooses("--profile release prefix"));
        assert!(!chooses("prefix -- -p"));
    }
}
