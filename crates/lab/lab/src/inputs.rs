//! The flags that say what traffic is replayed, and on what pods.

use std::fs;
use std::ops::Deref;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use clap::Args;
use warmlane_plugin::GoDuration;
use warmlane_replay::Fleet;
use warmlane_workload::{Gaps, Generator, TraceLimits, Workload};

use crate::runs::Scenario;
use crate::table::counted;

#[derive(Debug, Args)]
pub(crate) struct Inputs {
    /// A recorded, Mooncake or coding-conversation trace: a file, plain or compressed, or a folder
    #[arg(
        long,
        value_name = "PATH",
        required_unless_present = "workload",
        conflicts_with = "workload"
    )]
    trace: Option<PathBuf>,
    /// Generated traffic: chat, agents, shared-prefixes, hot-prefix or no-reuse
    #[arg(long, value_name = "NAME")]
    workload: Option<Generator>,
    /// Replays only the first N conversations. In a trace of lone requests, each is one
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=10_000_000))]
    conversations: Option<u32>,
    /// Cuts a trace's prompts to this length
    #[arg(long, value_name = "TOKENS", default_value_t = TraceLimits::default().max_prompt_tokens, conflicts_with = "workload")]
    max_prompt_tokens: u32,
    /// Cuts the pauses within a trace's conversations to this length
    #[arg(long, value_name = "DURATION", default_value_t = TraceLimits::default().max_pause.into(), conflicts_with = "workload")]
    max_pause: GoDuration,
    /// A YAML file that describes the pods [default: an 8B model on an H100]
    #[arg(long, value_name = "FILE")]
    fleet: Option<PathBuf>,
    /// Divides every start time and pause: 2 is twice the load
    #[arg(long, value_name = "FACTOR", default_value_t = 1.0)]
    pub(crate) speed: f64,
    /// Seeds the generators, the start times that a trace lacks, and the router
    #[arg(long, default_value_t = 1)]
    pub(crate) seed: u64,
}

impl Inputs {
    /// The workload's name, for titles.
    pub(crate) fn workload_name(&self) -> String {
        match (&self.trace, self.workload) {
            (Some(path), _) => path.file_name().unwrap_or(path.as_os_str()).display().to_string(),
            (None, generator) => generator.map(Generator::name).unwrap_or_default().to_owned(),
        }
    }

    /// Sentences that say what is replayed on the `pods`: the `workload` that was made from these flags.
    pub(crate) fn describe(&self, workload: &Workload, pods: &str) -> String {
        let requests = counted(workload.requests(), "request");
        let fleet =
            self.fleet.as_ref().map(|path| format!(" of {}", path.display())).unwrap_or_default();
        let caps = self.trace.as_ref().map(|_| {
            format!(
                " Prompts are capped at {} tokens and pauses at {}.",
                self.max_prompt_tokens, self.max_pause
            )
        });
        let Gaps { invalid, unanswered } = workload.gaps();
        let gaps = [
            (invalid, "refused as invalid, which the replay leaves out"),
            (unanswered, "without an answer, to which the replay gives one of the median length"),
        ];
        let gaps = gaps.map(|(count, fate)| match count {
            0 => String::new(),
            _ => format!(" The recording has {} {fate}.", counted(count, "request")),
        });
        format!(
            "Simulated: {}, {requests} on {pods}{fleet}, seed {}.{}{}",
            self.workload_name(),
            self.seed,
            caps.unwrap_or_default(),
            gaps.concat()
        )
    }

    /// The files and folders that are read.
    pub(crate) fn paths(&self) -> impl Iterator<Item = &Path> {
        self.trace.iter().chain(&self.fleet).map(PathBuf::as_path)
    }

    pub(crate) fn workload(&self) -> Result<Workload> {
        let count = self.conversations.map(|count| count as usize);
        if let Some(generator) = self.workload {
            return Ok(
                generator.generate(count.unwrap_or(generator.usual_conversations()), self.seed)
            );
        }
        let mut limits = TraceLimits::default();
        (limits.max_prompt_tokens, limits.max_pause) =
            (self.max_prompt_tokens, self.max_pause.into());
        let path = self.trace.as_deref().context("give --trace or --workload")?;
        Ok(warmlane_workload::read_trace(path, &limits, self.seed)?
            .split(count.unwrap_or(usize::MAX))
            .0)
    }

    /// The fleet of `--fleet`, if that is given.
    pub(crate) fn given_fleet(&self) -> Result<Option<Fleet>> {
        self.fleet.as_deref().map(read_yaml).transpose()
    }

    /// Whether only a part of the trace is replayed.
    pub(crate) fn is_cut(&self) -> bool {
        self.conversations.is_some()
    }
}

/// The flags of the commands that are told how many pods there are.
#[derive(Debug, Args)]
pub(crate) struct SizedInputs {
    #[command(flatten)]
    inputs: Inputs,
    /// How many pods there are [default: 8]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    pods: Option<u16>,
}

impl SizedInputs {
    pub(crate) fn fleet(&self) -> Result<Fleet> {
        let mut fleet = self.given_fleet()?.unwrap_or_default();
        fleet.pods = self.pods.unwrap_or(fleet.pods);
        Ok(fleet)
    }

    /// Sentences that say what `scenario`, which was made from these flags, replays.
    pub(crate) fn describe(&self, scenario: Scenario<'_>) -> String {
        self.inputs.describe(scenario.workload, &counted(scenario.fleet.pods.into(), "pod"))
    }
}

impl Deref for SizedInputs {
    type Target = Inputs;

    fn deref(&self) -> &Inputs {
        &self.inputs
    }
}

pub(crate) fn read_yaml<T: serde::de::DeserializeOwned>(path: &Path) -> Result<T> {
    let text = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    let value = warmlane_yaml::parse(&text).and_then(|document| document.deserialize());
    value.map_err(|error| anyhow!("{}: {error}", path.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_example_fleet_has_every_key_at_its_default() {
        let path = Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/configs/fleets/default.yaml"));
        assert_eq!(read_yaml::<Fleet>(path).unwrap(), Fleet::default());

        let keys = |text: &str| {
            text.lines().filter(|line| line.contains(':') && !line.contains('#')).count()
        };
        assert_eq!(
            keys(&fs::read_to_string(path).unwrap()),
            keys(&format!("{:#?}", Fleet::default()))
        );
    }
}
