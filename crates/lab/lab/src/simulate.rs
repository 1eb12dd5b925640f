//! `warmlane simulate`: profiles side by side on one workload.

mod charts;
mod classes;
mod page;
mod results;
mod sweep;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::Args;
use warmlane_inspect::Profile;
use warmlane_plugin::GoDuration;
use warmlane_replay::{Fleet, Report};
use warmlane_workload::Class;

use self::results::{Results, Run};
use self::sweep::Sweep;
use crate::inputs::SizedInputs;
use crate::output::{self, Destination};
use crate::runs::{Progress, Scenario, in_parallel};
use crate::search::highest_speed;
use crate::statistic::Statistic;
use crate::unanswered::ensure_any_answered;

/// About how many replays a sweep takes, for the progress bar.
const REPLAYS_IN_A_SWEEP: usize = 11;

/// Replays a workload through profiles on simulated pods, and compares them.
#[derive(Debug, Args)]
pub struct Simulate {
    #[command(flatten)]
    inputs: SizedInputs,
    /// A profile's file, or the name of a shipped one. Repeat it to compare several
    #[arg(long = "profile", value_name = "FILE", default_values = ["default", "upstream-default"])]
    profiles: Vec<PathBuf>,
    /// Gives a share of the conversations an objective or a priority, a fairness id, a model, and a row of their own.
    /// Repeat it for each class [default: one for each model, if the fleet has several]
    #[arg(
        long = "class",
        value_name = "NAME:SHARE[,objective=X][,priority=N][,tenant=Y][,model=M]"
    )]
    classes: Vec<Class>,
    /// Adds a column for how far the router's belief was from the tokens that were cached
    #[arg(long)]
    predictions: bool,
    /// Prints a JSON array instead of the table
    #[arg(long)]
    json: bool,
    /// Also writes the table and plots as one self-contained HTML page
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// Finds each profile's highest speed that meets the TTFT goal, to within 3%, up to 4,096 times above or below
    /// --speed
    #[arg(long)]
    sweep: bool,
    /// The time to the first token that a sweep allows
    #[arg(long, value_name = "DURATION", default_value = "1s", requires = "sweep")]
    ttft_goal: GoDuration,
    /// What must be within the goal. A refused request counts as waiting for ever
    #[arg(long, value_name = "STATISTIC", default_value = "p90", requires = "sweep")]
    ttft_statistic: Statistic,
}

impl Simulate {
    /// Runs the replays, prints the result and writes the report.
    pub fn run(self) -> Result<()> {
        let inputs = self.inputs.paths().chain(self.profiles.iter().map(PathBuf::as_path));
        let report =
            self.report.as_deref().map(|path| Destination::new(path, inputs)).transpose()?;
        let fleet = self.inputs.fleet()?;
        let results = self.results(&fleet)?;
        output::print(if self.json { results.to_json()? } else { results.to_text() })?;
        if self.json {
            for note in results.notes() {
                output::remark(&format!("note: {note}\n"));
            }
        }
        report.map_or(Ok(()), |file| file.write(page::render(&results)?.as_bytes()))?;
        results
            .runs
            .iter()
            .try_for_each(|run| ensure_any_answered(&run.profile, &run.report, &fleet))
    }

    fn results(&self, fleet: &Fleet) -> Result<Results> {
        classes::check_names(&self.classes)?;
        let profiles =
            self.profiles.iter().map(|path| Profile::find(path)).collect::<Result<Vec<_>>>()?;
        for (index, profile) in profiles.iter().enumerate() {
            if profiles[..index].iter().all(|earlier| earlier.name != profile.name) {
                let pipeline = profile.check()?;
                classes::warn_of_unknown_objectives(&self.classes, &profile.name, &pipeline);
            }
        }
        let classes =
            if self.classes.is_empty() { classes::of_models(fleet) } else { self.classes.clone() };
        let workload = self.inputs.workload()?.with_classes(classes.clone(), self.inputs.seed);
        let scenario = Scenario { workload: &workload, fleet, seed: self.inputs.seed };

        let replays = profiles.len() * if self.sweep { REPLAYS_IN_A_SWEEP } else { 1 };
        let progress = Progress::new(replays * workload.requests());
        let runs = in_parallel(&profiles, |profile| {
            let replay = |speed| progress.replay(scenario, profile, speed);
            let (report, sweep) = if self.sweep {
                self.sweep(workload.span(), replay)?
            } else {
                (replay(self.inputs.speed)?, None)
            };
            Ok(Run { profile: profile.name.clone(), report, sweep })
        })?;

        let load = if self.sweep {
            format!(
                "Each profile is at its highest speed with {} within {}.",
                self.ttft_statistic, self.ttft_goal
            )
        } else {
            format!("The speed is {}.", self.inputs.speed)
        };
        Ok(Results {
            workload: self.inputs.workload_name(),
            caption: format!("{} {load}", self.inputs.describe(scenario)),
            pods: fleet.pods.into(),
            classes,
            runs,
            shows_predictions: self.predictions,
        })
    }

    /// The report is of the highest speed that met the goal, or else of the lowest tried.
    fn sweep(
        &self,
        span: Duration,
        replay: impl Fn(f64) -> Result<Report>,
    ) -> Result<(Report, Option<Sweep>)> {
        let goal_ms = Duration::from(self.ttft_goal).as_secs_f64() * 1e3;
        let (mut met, mut missed) = (None, None);
        let highest = highest_speed(self.inputs.speed, |speed| {
            let report = replay(speed).with_context(|| format!("cannot sweep to speed {speed}"))?;
            let is_met = self.ttft_statistic.is_within(goal_ms, &report);
            *(if is_met { &mut met } else { &mut missed }) = Some(report);
            Ok(is_met)
        })?;
        let report = met.or(missed).unwrap_or_default();
        let sweep = Sweep::new(highest, &report, span, self.ttft_goal.into());
        Ok((report, Some(sweep)))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;
    use crate::testing::flags;

    fn results(more: &str) -> Results {
        let line = format!(
            "--workload hot-prefix --conversations 20 --pods 2 --profile upstream-default {more}"
        );
        let simulate = flags::<Simulate>(&line);
        simulate.results(&simulate.inputs.fleet().unwrap()).unwrap()
    }

    /// The flag for a file of `fleet`, and that file.
    fn fleet_flag(fleet: &str) -> (String, tempfile::NamedTempFile) {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, fleet).unwrap();
        (format!("--fleet {}", file.path().display()), file)
    }

    fn first_of_json(results: &Results) -> Value {
        serde_json::from_str::<Value>(&results.to_json().unwrap()).unwrap()[0].take()
    }

    #[test]
    fn the_table_says_what_was_replayed() {
        let text = results("--speed 8").to_text();
        let lines: Vec<&str> = text.lines().collect();
        assert_eq!(
            lines[0],
            "Simulated: hot-prefix, 20 requests on 2 pods, seed 1. The speed is 8."
        );
        assert!(lines[2].starts_with("profile           hit rate  ceiling  TTFT mean"), "{text}");
        assert!(
            lines[3].starts_with("upstream-default     0.") && lines[3].len() == lines[2].len(),
            "{text}"
        );
    }

    #[test]
    fn the_winner_is_named_with_its_lead() {
        let mut results = results("--speed 8 --profile upstream-default");
        assert_eq!(
            results.winner().unwrap(),
            "upstream-default and upstream-default are level, to within 3%."
        );
        results.runs[0].profile = "slow".to_owned();
        results.runs[0].report.samples.iter_mut().for_each(|sample| sample.ttft *= 2);
        let sentence = "upstream-default wins: slow has 2.00 times its mean TTFT.";
        assert!(
            results.to_text().contains(sentence)
                && page::render(&results).unwrap().contains(sentence)
        );
        results.runs[1].report.refused = 2;
        assert_eq!(
            results.winner().unwrap(),
            "slow wins: it refuses 2 requests fewer than upstream-default."
        );
    }

    #[test]
    fn each_model_of_a_fleet_gets_a_row_with_its_share() {
        let mut fleet = Fleet::default();
        assert!(classes::of_models(&fleet).is_empty());
        fleet.models = ["a", "a", "a", "b"].map(str::to_owned).to_vec();
        assert_eq!(classes::of_models(&fleet), [Class::of_model("a", 6), Class::of_model("b", 2)]);
    }

    #[test]
    fn classes_add_their_figures_and_change_no_others() {
        let classed = results("--class a:1,tenant=x --class b:3");
        let mut json = first_of_json(&classed);
        let rows = json.as_object_mut().unwrap().remove("classes").unwrap();
        assert_eq!(json, first_of_json(&results("")));
        assert_eq!([0, 1, 2].map(|row| &rows[row]["class"]), ["a", "b", "all"]);
        for figure in ["requests", "requests_per_second", "tokens_per_second", "token_share"] {
            let [a, b, all] = [0, 1, 2].map(|row| rows[row][figure].as_f64().unwrap());
            assert!(a > 0.0 && b > 0.0 && (a + b - all).abs() < 1e-6, "{figure} of {rows}");
        }
        assert!(classed.to_text().contains("\n\nupstream-default  requests  refused  TTFT p50"));
        assert!(page::render(&classed).unwrap().contains("<td>100.0%</td>"));

        for classes in ["--class a:1 --class a:2", "--class all:1"] {
            let error = flags::<Simulate>(&format!("--workload chat {classes}"))
                .results(&Fleet::default())
                .err();
            assert!(error.unwrap().to_string().contains("named a"));
        }
    }

    #[test]
    fn a_sweep_reports_the_replay_at_the_speed_that_it_found() {
        // Twenty requests are enough to fill pods that run two at a time.
        let (fleet, _file) = fleet_flag("engine: {maxSequences: 2}");
        let results = |more: &str| results(&format!("{fleet} {more}"));
        let found = first_of_json(&results("--sweep --ttft-goal 120ms --ttft-statistic mean"));
        let speed = found["sweep"]["speed"].as_f64().unwrap();
        assert_eq!(found["sweep"]["goal"], "met");
        assert!(found["ttft_ms"]["mean"].as_f64().unwrap() <= 120.0);
        // Conversations start about once a second.
        assert!(
            (0.5..2.0).contains(&(found["sweep"]["requests_per_second"].as_f64().unwrap() / speed))
        );

        let at = |speed: f64| first_of_json(&results(&format!("--speed {speed}")));
        assert_eq!(at(speed)["ttft_ms"], found["ttft_ms"]);
        assert!(at(speed * 2.0)["ttft_ms"]["mean"].as_f64().unwrap() > 120.0);
    }

    #[test]
    fn a_fleet_that_refuses_everything_meets_no_goal() {
        let (fleet, _file) = fleet_flag("engine: {kvBlocks: 10}");
        let results = results(&format!("--sweep {fleet}"));
        let found = first_of_json(&results);
        assert_eq!((&found["refused"], &found["sweep"]["speed"]), (&20.into(), &Value::Null));
        assert_eq!(found["sweep"]["goal"], "never_met");
        assert!(found["ttft_ms"].is_null() && found["hit_rate"].is_null(), "{found}");
        assert!(!page::render(&results).unwrap().contains("NaN"));
    }

    #[test]
    fn a_burst_gives_neither_a_speed_nor_rates() {
        let results =
            results("--sweep --speed 16 --ttft-goal 120ms --ttft-statistic mean --class a:1");
        let found = first_of_json(&results);
        assert_eq!(
            (&found["sweep"]["goal"], &found["sweep"]["speed"]),
            (&"too_short".into(), &Value::Null)
        );
        assert!(found["classes"][0]["tokens_per_second"].is_null(), "{found}");
        for text in [results.to_text(), page::render(&results).unwrap()] {
            assert_eq!(text.matches("too short to fill the pods").count(), 2, "{text}");
        }
    }

    #[test]
    fn what_the_figures_leave_out_is_named() {
        let (fleet, _file) = fleet_flag("{bypassShare: 0.3, engine: {kvBlocks: 535}}");
        let text = results(&fleet).to_text();
        for note in
            ["that went past the router.", "met a refusal: a prompt and its answer would not fit"]
        {
            assert!(text.contains(note), "{text}");
        }
    }
}
