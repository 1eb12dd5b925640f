//! `warmlane plan`: the least number of pods that meets an SLO.

mod learning;
mod results;
mod sizing;
#[cfg(test)]
mod tests;

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;
use warmlane_inspect::Profile;
use warmlane_plugin::GoDuration;
use warmlane_replay::{Fleet, Report};
use warmlane_workload::Workload;

use self::results::{Check, Figures, Results};
use self::sizing::{Sizing, Slo};
use crate::inputs::Inputs;
use crate::output::{self, Destination};
use crate::runs::{Progress, Scenario, in_parallel};
use crate::statistic::Statistic;

/// About how many replays a search takes, for the progress bar.
const REPLAYS_IN_A_SEARCH: usize = 8;

/// Finds the least number of pods that meets an SLO, by simulation.
#[derive(Debug, Args)]
#[command(mut_arg("fleet", |it| it.help(
    "A YAML file that describes the pods [default: what a recording shows of them, or else an 8B model on an H100]"
)))]
pub struct Plan {
    #[command(flatten)]
    inputs: Inputs,
    /// A profile's file, or the name of a shipped one. Repeat it to compare several
    #[arg(long = "profile", value_name = "FILE", default_value = "default")]
    profiles: Vec<PathBuf>,
    /// The time to the first token that the SLO allows
    #[arg(long, value_name = "DURATION", default_value = "1s")]
    ttft_goal: GoDuration,
    /// What must be within that. A refused request counts as waiting for ever
    #[arg(long, value_name = "STATISTIC", default_value = "p90")]
    ttft_statistic: Statistic,
    /// The time for each later token that the SLO allows, by the same statistic [default: any]
    #[arg(long, value_name = "DURATION")]
    token_time_goal: Option<GoDuration>,
    /// Prints JSON instead of the tables
    #[arg(long)]
    json: bool,
    /// Also writes the tables and the plots of latency against pods as one self-contained HTML page
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
}

impl Plan {
    /// Runs the replays, prints the result and writes the report.
    pub fn run(self) -> Result<()> {
        let inputs = self.inputs.paths().chain(self.profiles.iter().map(PathBuf::as_path));
        let report =
            self.report.as_deref().map(|path| Destination::new(path, inputs)).transpose()?;
        let results = self.results(&self.inputs.workload()?)?;
        output::print(if self.json { results.to_json()? } else { results.to_text() })?;
        report.map_or(Ok(()), |file| file.write(results.to_html()?.as_bytes()))?;
        ensure!(
            results.sizings.iter().any(|it| it.pods.is_some()),
            "no number of pods meets the SLO"
        );
        Ok(())
    }

    fn results(&self, workload: &Workload) -> Result<Results> {
        let profiles =
            self.profiles.iter().map(|path| Profile::find(path)).collect::<Result<Vec<_>>>()?;
        profiles.iter().try_for_each(|profile| profile.check().map(drop))?;
        let (given, observations) = (self.inputs.given_fleet()?, workload.observations());
        let recorded_pods = learning::recorded_pods(observations)?;
        let learned = (given.is_none() && recorded_pods.is_some())
            .then(|| learning::learn(observations))
            .transpose()?;
        let has_engine = given.is_some() || learned.is_some();
        let mut fleet = given.or(learned.clone()).unwrap_or_default();
        ensure!(
            fleet.models.len() <= 1 && fleet.autoscaling.is_none(),
            "a plan is for a fleet of one model, without `autoscaling`"
        );
        fleet.pods = recorded_pods.unwrap_or(fleet.pods);

        let progress = Progress::new(REPLAYS_IN_A_SEARCH * profiles.len() * workload.requests());
        let replay = |profile: &Profile, pods: u16, speed: f64| -> Result<Report> {
            let mut fleet = Fleet::clone(&fleet);
            fleet.pods = pods;
            progress.replay(
                Scenario { workload, fleet: &fleet, seed: self.inputs.seed },
                profile,
                speed,
            )
        };
        let slo = Slo {
            statistic: self.ttft_statistic,
            ttft: self.ttft_goal,
            token_time: self.token_time_goal,
        };
        let (speed, span) = (self.inputs.speed, workload.span().as_secs_f64() / self.inputs.speed);
        let sizings = in_parallel(&profiles, |profile| {
            Sizing::search(&profile.name, (slo, span), fleet.pods, |pods| {
                replay(profile, pods, speed)
            })
        })?;
        let check = |pods| -> Result<Check> {
            let replayed = Figures::of_replay(&replay(&profiles[0], pods, 1.0)?);
            Ok(Check { pods, recorded: Figures::of_recording(observations), replayed })
        };
        let engine = if has_engine { "pods" } else { "pods of an 8B model on an H100" };
        Ok(Results {
            workload: self.inputs.workload_name(),
            caption: format!("{} The speed is {speed}.", self.inputs.describe(workload, engine)),
            check: recorded_pods.filter(|_| !self.inputs.is_cut()).map(check).transpose()?,
            learned: learned.as_ref().map(learning::to_yaml),
            slo,
            sizings,
        })
    }
}
