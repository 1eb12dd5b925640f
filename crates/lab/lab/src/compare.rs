//! `warmlane compare`: profiles against each other on a fixed suite of workloads, loads and fleets.

mod markdown;
mod scaling;
mod stress;
mod suite;
mod tables;

use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use clap::Args;
use warmlane_inspect::Profile;

use self::suite::{Source, Suite, SuiteFleet, Trial};
use self::tables::Cell;
use crate::output;
use crate::runs::{Progress, in_parallel};
use crate::search::{Highest, highest_speed};
use crate::table::counted;

/// How many times its TTFT at a very low load the reference profile may reach at a workload's highest speed.
const MAX_SLOWDOWN: f64 = 10.0;
const REFERENCE_PROFILE: &str = "upstream-default";

/// Compares a profile with the published rules, on simulated pods
#[derive(Debug, Args)]
#[expect(clippy::struct_excessive_bools, reason = "they are flags")]
pub struct Compare {
    /// The Mooncake conversation trace. Without it that workload is left out
    #[arg(long, value_name = "FILE")]
    mooncake: Option<PathBuf>,
    /// The coding-conversation traces. Without them that workload is left out
    #[arg(long, value_name = "PATH")]
    coding: Option<PathBuf>,
    /// The profile to judge, and then its rivals [default: all the shipped ones]
    #[arg(long = "profile", value_name = "FILE")]
    profiles: Vec<PathBuf>,
    /// Another suite than configs/suite.yaml
    #[arg(long, value_name = "FILE")]
    suite: Option<PathBuf>,
    /// Finds the suite's highest speeds again, and prints them
    #[arg(long, conflicts_with_all = ["json", "profiles"])]
    calibrate: bool,
    /// Runs the stress tests instead: the load held within an SLO, priority under overload, and agents that outgrow the caches
    #[arg(long, conflicts_with_all = ["json", "calibrate"])]
    stress: bool,
    /// Runs the autoscaling test instead: the pod-hours that each signal needs to meet an SLO
    #[arg(long, conflicts_with_all = ["json", "calibrate", "stress", "mooncake", "coding"])]
    scaling: bool,
    /// Prints every replay's result instead of the tables
    #[arg(long)]
    json: bool,
}

impl Compare {
    /// Runs the suite and prints the result.
    pub fn run(self) -> Result<()> {
        let suite = Suite::read(self.suite.as_deref())?;
        if self.scaling {
            return output::print(scaling::run(&suite, &self.profiles()?[0])?);
        }
        let trials =
            suite.trials(&Source::all(self.mooncake.as_deref(), self.coding.as_deref()))?;
        let text = if self.calibrate {
            calibrate(&suite, &trials)?
        } else if self.stress {
            stress::run(&suite, &trials, &self.profiles()?, &reference()?)?
        } else {
            self.compare(&suite, &trials)?
        };
        output::print(text)
    }

    /// The profile to judge, and then its rivals.
    fn profiles(&self) -> Result<Vec<Profile>> {
        let mut profiles =
            self.profiles.iter().map(|path| Profile::find(path)).collect::<Result<Vec<_>>>()?;
        for profile in &profiles {
            profile.check()?;
        }
        if profiles.len() < 2 && !self.json || profiles.is_empty() {
            let judged = profiles.first().map(|profile| profile.name.clone());
            profiles
                .extend(Profile::shipped().filter(|rival| Some(&rival.name) != judged.as_ref()));
        }
        Ok(profiles)
    }

    fn compare(&self, suite: &Suite, trials: &[Trial<'_>]) -> Result<String> {
        let profiles = self.profiles()?;
        let names: Vec<String> = profiles.iter().map(|profile| profile.name.clone()).collect();
        let mut late = Vec::new();
        for rival in &profiles[1..] {
            let settings = rival.load()?.pipeline.flow_control;
            late.extend(
                (settings.queueing.is_some() || settings.holding.is_some())
                    .then_some(rival.name.as_str()),
            );
        }
        let prompts_only = without_answers(&profiles[0]).filter(|_| !self.json);

        let mut replays = Vec::new();
        for trial in trials {
            let extra = prompts_only.iter().filter(|_| trial.fleet.name == suite.fleets[0].name);
            for profile in profiles.iter().chain(extra) {
                replays.extend(suite.loads.iter().map(|&load| (trial, profile, load)));
            }
        }
        let progress =
            Progress::new(replays.iter().map(|(trial, ..)| trial.workload.requests()).sum());
        let cells = in_parallel(&replays, |&(trial, profile, load)| {
            let report =
                progress.replay(trial.scenario(), profile, load * trial.highest_speed()?)?;
            Ok(Cell {
                fleet: trial.fleet.name.clone(),
                workload: trial.name,
                load,
                seed: trial.seed,
                profile: profile.name.clone(),
                hit_rate: report.hit_rate(),
                ceiling: report.ceiling,
                ttft_ms: report.ttft_ms(),
                e2e_ms: report.e2e_ms(),
                refused: report.refused,
            })
        })?;
        if self.json {
            return Ok(serde_json::to_string(&cells)? + "\n");
        }
        // A profile would look quicker for turning the long requests away.
        if let Some(cell) = cells.iter().find(|cell| cell.refused > 0) {
            bail!(
                "{} refused {} requests of {}, so its times cannot be compared",
                cell.profile,
                cell.refused,
                cell.workload
            );
        }
        let prompts_only = prompts_only.as_ref().map(|profile| profile.name.as_str());
        Ok(format!(
            "{}\n{}",
            self.scope(suite),
            tables::render(&cells, &names, &late, prompts_only)
        ))
    }

    /// Sentences that say what the tables cover.
    fn scope(&self, suite: &Suite) -> String {
        let SuiteFleet { name, seeds, .. } = &suite.fleets[0];
        let seeds = counted(seeds.len(), "seed");
        let traces = [("mooncake", &self.mooncake), ("coding", &self.coding)];
        let missing = traces.map(|(name, path)| match path {
            Some(_) => String::new(),
            None => format!(" Every figure leaves out the {name} workload, which needs --{name}."),
        });
        format!("The first two tables are of the fleet {name}, over {seeds}.{}\n", missing.concat())
    }
}

/// `profile` as it would be if it did not index answers, if it says that it does.
fn without_answers(profile: &Profile) -> Option<Profile> {
    let (before, after) = str::from_utf8(&profile.text).ok()?.split_once("indexResponses: true")?;
    let text = format!("{before}indexResponses: false{after}").into();
    Some(Profile { name: format!("{}, prompts only", profile.name), text })
}

fn reference() -> Result<Profile> {
    Profile::shipped()
        .find(|profile| profile.name == REFERENCE_PROFILE)
        .context("no reference profile")
}

fn calibrate(suite: &Suite, trials: &[Trial<'_>]) -> Result<String> {
    let reference = reference()?;
    let firsts: Vec<&Trial<'_>> =
        trials.iter().filter(|trial| trial.fleet.seeds.first() == Some(&trial.seed)).collect();
    let progress = Progress::new(firsts.iter().map(|trial| 12 * trial.workload.requests()).sum());
    let lines = in_parallel(&firsts, |trial| {
        let ttft = |speed| {
            anyhow::Ok(progress.replay(trial.scenario(), &reference, speed)?.ttft_ms().mean)
        };
        let limit = MAX_SLOWDOWN * ttft(suite.trickle)?;
        let highest = highest_speed(4.0, |speed| Ok(ttft(speed)? <= limit))?;
        let speed = match highest {
            Highest::At(speed) => format!("{speed:.2}"),
            Highest::Above(_) => "none: it is too small to overload the fleet".to_owned(),
            Highest::Nowhere => "none: it overloads the fleet at any speed".to_owned(),
        };
        Ok(format!("{} {}: {speed}\n", trial.fleet.name, trial.name))
    })?;
    Ok(lines.concat())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::flags;

    #[test]
    fn the_tables_say_what_they_cover() {
        assert_eq!(
            flags::<Compare>("--coding traces").scope(&Suite::read(None).unwrap()),
            "The first two tables are of the fleet standard, over 3 seeds. \
             Every figure leaves out the mooncake workload, which needs --mooncake.\n"
        );
    }
}
