//! `cargo xtask fuzz`: the targets in `fuzz/`, under libFuzzer.
//!
//! A target fails on a panic, or on an input that takes 10 seconds or 2 GiB. The corpus grows in
//! `target/fuzz/corpus/`, and a failing input is saved in `fuzz/artifacts/`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use anyhow::{Context, Result};
use clap::builder::PossibleValuesParser;
use walkdir::WalkDir;

use crate::{process, standalone, tools, workspace};

/// Each target, with the files and folders that its first inputs come from.
const TARGETS: [(&str, &[&str]); 7] = [
    ("request", &["crates/formats/parser/tests/parser"]),
    ("response", &["crates/formats/parser/tests"]),
    ("metrics", &["plugins/scraping/fixtures"]),
    ("kv_events", &["crates/core/kv-events/captures"]),
    ("text", &["configs/profiles", "crates/sdk/yaml/tests", "docs"]),
    ("trace", &["crates/lab/workload/src/trace", "docs/traces.md"]),
    ("ext_proc", &["crates/formats/parser/tests/captures/vllm", "fuzz/targets/ext_proc.rs"]),
];

const MAX_INPUT_BYTES: usize = 4096;

#[derive(clap::Args)]
pub(crate) struct Fuzz {
    /// The one target to run [default: each in turn]
    #[arg(value_parser = PossibleValuesParser::new(TARGETS.map(|(name, _)| name)))]
    target: Option<String>,
    /// How long to run each target
    #[arg(long, value_name = "N", default_value_t = 60, value_parser = clap::value_parser!(u32).range(1..))]
    seconds: u32,
    /// Run this one input instead, such as one that failed
    #[arg(long, value_name = "FILE", requires = "target", conflicts_with = "seconds")]
    input: Option<PathBuf>,
    /// Run only rustfmt and clippy on the targets
    #[arg(long, exclusive = true)]
    check: bool,
}

impl Fuzz {
    pub(crate) fn run(self) -> Result<ExitCode> {
        let package = workspace::root().join("fuzz");
        // Cargo adds libFuzzer to this copy, and keeps every version that we ship.
        standalone::write(&package.join("Cargo.lock"), &workspace::read("Cargo.lock")?)?;
        if self.check {
            process::run(workspace::cargo_on(&package, "fmt")?.arg("--check"))?;
            let arguments = ["--no-default-features", "--", "-D", "warnings"];
            process::run(workspace::cargo_on(&package, "clippy")?.args(arguments))?;
            return Ok(ExitCode::SUCCESS);
        }
        for (name, sources) in TARGETS {
            if self.target.as_ref().is_none_or(|target| target == name) {
                self.fuzz(&package, name, sources)
                    .with_context(|| format!("the target {name} did not pass"))?;
            }
        }
        Ok(ExitCode::SUCCESS)
    }

    fn fuzz(&self, package: &Path, name: &str, sources: &[&str]) -> Result<()> {
        let folder = workspace::target()?.join("fuzz");
        let mut command = Command::new(tools::cargo_fuzz()?);
        // A sanitizer needs a nightly compiler, and we have no unsafe code for one to check.
        command.args(["run", name, "--sanitizer=none", "--release", "--debug-assertions"]);
        command.args(["--codegen-units=16", "--fuzz-dir"]).arg(package);
        command.arg("--target-dir").arg(&folder);
        if let Some(input) = &self.input {
            return process::run(command.arg(input));
        }
        let corpus = folder.join("corpus").join(name);
        write_seeds(sources, &corpus)?;
        process::run(command.arg(corpus).args([
            "--".to_owned(),
            format!("-dict={}/dictionaries/{name}.dict", package.display()),
            format!("-max_len={MAX_INPUT_BYTES}"),
            format!("-max_total_time={}", self.seconds),
            "-timeout=10".to_owned(),
        ]))
    }
}

fn write_seeds(sources: &[&str], corpus: &Path) -> Result<()> {
    fs::create_dir_all(corpus).with_context(|| format!("cannot create {}", corpus.display()))?;
    let walk = |source| WalkDir::new(workspace::root().join(source)).sort_by_file_name();
    let mut names = (0..).map(|number| corpus.join(format!("seed-{number}")));
    for entry in sources.iter().flat_map(walk) {
        let path = entry?.into_path();
        // A folder cannot be read.
        let Ok(bytes) = fs::read(&path) else { continue };
        let examples = match str::from_utf8(&bytes) {
            Ok(text) => examples(&path, text).into_iter().map(str::as_bytes).collect(),
            Err(_) if path.extension().is_some_and(|it| it == "msgpack") => vec![&bytes[..]],
            Err(_) => continue,
        };
        let seeds = examples.iter().flat_map(|example| example.chunks(MAX_INPUT_BYTES));
        for (seed, name) in seeds.zip(&mut names) {
            fs::write(&name, seed).with_context(|| format!("cannot write {}", name.display()))?;
        }
    }
    Ok(())
}

/// The raw strings of a Rust file, the code blocks of a page, or all of a fixture.
fn examples<'a>(path: &Path, text: &'a str) -> Vec<&'a str> {
    match path.extension().and_then(|extension| extension.to_str()) {
        Some("rs") => {
            text.split("r#\"").skip(1).filter_map(|rest| Some(rest.split_once("\"#")?.0)).collect()
        }
        Some("md") => {
            let blocks = text.split("```").skip(1).step_by(2);
            blocks.filter_map(|block| Some(block.split_once('\n')?.1)).collect()
        }
        _ => vec![text],
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn examples_are_cut_out_of_code_and_pages() {
        let examples = |name, text| examples(Path::new(name), text);
        assert_eq!(examples("a.rs", r##"f(r#"{"a":1}"#, "b", br#"c"#)"##), [r#"{"a":1}"#, "c"]);
        assert_eq!(examples("a.md", "a\n```yaml\nb: 1\n```\nc\n```\nd\n```\n"), ["b: 1\n", "d\n"]);
        assert_eq!(examples("a.body", "data: 1\n"), ["data: 1\n"]);
    }

    #[test]
    fn every_target_has_seeds_and_a_dictionary() {
        let targets = fs::read_dir(workspace::root().join("fuzz/targets")).unwrap();
        assert_eq!(targets.count(), TARGETS.len());
        for (name, sources) in TARGETS {
            let corpus = tempfile::tempdir().unwrap();
            write_seeds(sources, corpus.path()).unwrap();
            assert!(corpus.path().join("seed-0").exists(), "{name}");
            workspace::read(&format!("fuzz/dictionaries/{name}.dict")).unwrap();
        }
    }
}
