//! `cargo xtask check-plugins`: a new plugin of each kind, from its scaffold to a release binary.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, ensure};

use crate::custom_binary::{self, Features};
use crate::demo::{ANSWER_TOKENS, Demo};
use crate::new_plugin::{Kind, NewPlugin};
use crate::process;
use crate::workspace::{self, Build};

/// Enough chats at once for the default profile to use every idle pod.
const CHATS: usize = 12;

/// A round may rightly pass over a pod that is busy with the demo's own chats.
const MAX_ROUNDS: usize = 30;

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
        let folders = linked.map(|plugin| plugin.folder.clone());
        // This saves minutes, and shows that Warmlane builds without its features.
        let program = custom_binary::build(&folders, Build::debug_if(self.debug), Features::None)?;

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
