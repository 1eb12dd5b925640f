//! `cargo xtask check-plugins`: plugins of each kind, new and as released, from tests to a release binary.
//!
//! It passes if every crate passes its tests and, in the one binary, each new plugin has its effect on the
//! demo, `check`, `plugins` and `simulate` know each type, and `check` explains one that is not linked.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, ensure};
use toml_edit::DocumentMut;

use crate::custom_binary::{self, Features};
use crate::demo::{ANSWER_TOKENS, Demo};
use crate::new_plugin::{Kind, NewPlugin};
use crate::standalone::RootManifest;
use crate::workspace::{self, Build};
use crate::{process, standalone};

/// Enough chats at once for the default profile to use every idle pod.
const CHATS: usize = 12;

/// A round may rightly pass over a pod that is busy with the demo's own chats.
const MAX_ROUNDS: usize = 30;

/// The crates in `xtask/tests/released/`.
const RELEASED: [&str; 3] = ["near-zone", "drain", "meter"];

#[derive(clap::Args)]
pub(crate) struct CheckPlugins {
    /// Check a debug build, which is quicker but says nothing of link-time optimisation
    #[arg(long)]
    debug: bool,
}

impl CheckPlugins {
    pub(crate) fn run(self) -> Result<ExitCode> {
        let scratch = tempfile::tempdir()?;
        let scorer = Scaffold::write(scratch.path(), "new-scorer", Kind::Scorer)?;
        let filter = Scaffold::write(scratch.path(), "new-filter", Kind::Filter)?;
        let hook = Scaffold::write(scratch.path(), "new-hook", Kind::PostResponse)?;
        let unlinked = Scaffold::write(scratch.path(), "left-out", Kind::Scorer)?;

        let linked = [&scorer, &filter, &hook];
        for plugin in linked {
            plugin.test().with_context(|| format!("{} fails its own checks", plugin.name))?;
        }
        let released = RELEASED.map(Scaffold::released);
        for plugin in &released {
            plugin
                .test_released()
                .with_context(|| format!("the released {} fails", plugin.name))?;
        }
        let linked: Vec<_> = linked.into_iter().chain(&released).collect();
        let folders: Vec<_> = linked.iter().map(|plugin| plugin.folder.clone()).collect();
        // This saves minutes, and shows that Warmlane builds without its other features.
        let program = custom_binary::build(&folders, Build::debug_if(self.debug), Features::Lab)?;

        for plugin in linked {
            expect_known(&program, plugin)?;
        }
        expect_unknown(&program, &unlinked)?;
        expect_pods(&program, None, &["pod-1", "pod-2", "pod-3"])?;
        expect_pods(&program, Some(&filter), &["pod-2", "pod-3"])?;
        expect_answers_seen(&program, &hook)?;
        expect_pods(&program, Some(&scorer), &["pod-2"])?;
        Ok(ExitCode::SUCCESS)
    }
}

struct Scaffold {
    name: &'static str,
    folder: PathBuf,
}

impl Scaffold {
    fn write(parent: &Path, name: &'static str, kind: Kind) -> Result<Self> {
        let folder = parent.join(format!("it's \"{name}\""));
        Ok(Self { name, folder: NewPlugin::local(name, kind, &folder).write()? })
    }

    fn released(name: &'static str) -> Self {
        Self { name, folder: workspace::root().join("xtask/tests/released").join(name) }
    }

    /// Lints and formats may change between releases, so only its tests must still pass.
    fn test_released(&self) -> Result<()> {
        // With our versions of the dependencies and our profiles, it shares their build with the new crates.
        let profiles = workspace::target()?.join("profiles.toml");
        standalone::write(&profiles, &RootManifest::read()?.with_profiles(&DocumentMut::new()))?;
        standalone::write(&self.folder.join("Cargo.lock"), &workspace::read("Cargo.lock")?)?;
        let mut cargo = workspace::cargo_on(&self.folder, "test")?;
        process::run(
            cargo.args(["--no-default-features", "--all-targets", "--config"]).arg(profiles),
        )
    }

    fn profile(&self) -> PathBuf {
        self.folder.join("profile.yaml")
    }

    fn test(&self) -> Result<()> {
        let cargo = |subcommand| workspace::cargo_on(&self.folder, subcommand);
        let alone = ["--no-default-features", "--all-targets"];
        process::run(cargo("fmt")?.arg("--check"))?;
        process::run(cargo("test")?.args(alone))?;
        process::run(cargo("clippy")?.args(alone).args(["--", "-D", "warnings"]))
    }
}

/// With the profile of `plugin`, or else the default one, chats go to exactly the `expected` pods.
fn expect_pods(program: &Path, plugin: Option<&Scaffold>, expected: &[&str]) -> Result<()> {
    let demo = Demo::start(program, plugin.map(Scaffold::profile).as_deref())?;
    let mut pods = BTreeSet::new();
    for _ in 0..MAX_ROUNDS {
        pods.extend(demo.chat(CHATS)?);
        if pods.len() >= expected.len() {
            break;
        }
    }
    let name = plugin.map_or("no new plugin", |plugin| plugin.name);
    ensure!(pods.iter().eq(expected), "with {name}, chats went to {pods:?}, not {expected:?}");
    println!("ok: with {name}, chats go to {pods:?}");
    Ok(())
}

fn expect_answers_seen(program: &Path, hook: &Scaffold) -> Result<()> {
    let mut demo = Demo::start(program, Some(&hook.profile()))?;
    demo.chat(CHATS)?;
    let (tenant, tokens) = (r#"tenant="check""#, CHATS * ANSWER_TOKENS);
    demo.expect_counter("tenant_tokens_total", &[tenant, r#"kind="output""#], |n| n == tokens)?;
    demo.expect_counter("tenant_characters_total", &[tenant], |n| n >= tokens)?;
    println!("ok: {} sees the text and the usage of streamed answers", hook.name);
    Ok(())
}

fn expect_known(program: &Path, plugin: &Scaffold) -> Result<()> {
    let Scaffold { name, folder } = plugin;
    for line in [
        "simulate --workload hot-prefix --conversations 8 --profile profile.yaml",
        "check profile.yaml",
        "plugins",
        &format!("plugins {name}"),
    ] {
        let output = process::read(Command::new(program).current_dir(folder).args(line.split(' ')))
            .with_context(|| format!("`{line}` fails with {name}"))?;
        // A simulation names its profile, not the plugins.
        let expected = if line.starts_with("simulate") { "hit rate" } else { name };
        ensure!(output.contains(expected), "`{line}` does not say `{expected}`:\n{output}");
    }
    println!("ok: simulate, check and plugins know {name}");
    Ok(())
}

fn expect_unknown(program: &Path, plugin: &Scaffold) -> Result<()> {
    let output = Command::new(program).arg("check").arg(plugin.profile()).output()?;
    let said = String::from_utf8([output.stdout, output.stderr].concat())?;
    ensure!(
        output.status.code() == Some(1)
            && said.contains(&format!("unknown plugin type `{}`", plugin.name))
            && said.contains(" as _;"),
        "`check` does not explain a crate that is not linked ({}):\n{said}",
        output.status
    );
    println!("ok: check explains a crate that is not linked");
    Ok(())
}
