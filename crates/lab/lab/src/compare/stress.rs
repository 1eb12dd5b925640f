//! `compare --stress`: how much load a profile holds, and what it does past that.

use std::iter;
use std::time::Duration;

use anyhow::{Result, anyhow};
use warmlane_inspect::Profile;
use warmlane_replay::{Fleet, Report};
use warmlane_workload::{Class, Conversation, Generator, Turn, Workload};

use super::markdown::{geometric_mean, table};
use super::suite::{Suite, Trial};
use crate::runs::{Progress, Scenario, in_parallel};
use crate::search::{Highest, highest_speed};

/// The SLO, as multiples of the p90 at a trickle. They are those of the Mooncake paper.
pub(super) const TTFT_TIMES: f64 = 10.0;
const TIME_PER_TOKEN_TIMES: f64 = 5.0;

/// The overload, as a multiple of a workload's highest speed.
const OVERLOAD: f64 = 1.5;
const CLASSES: [&str; 2] = ["high:1,priority=1", "rest:9"];

/// The agents' own contexts, as a multiple of the fleet's caches.
const CONTEXTS: f64 = 1.5;
/// Each agent does so many tasks, one after another, which outlasts the window.
const TASKS: usize = 6;
const WINDOW: Duration = Duration::from_mins(3);

/// Tests the first of the `profiles` against the others, on the first fleet with its first seed.
pub(super) fn run(
    suite: &Suite,
    trials: &[Trial<'_>],
    profiles: &[Profile],
    reference: &Profile,
) -> Result<String> {
    let fleet = &suite.fleets[0];
    let is_first =
        |trial: &&Trial<'_>| trial.fleet.name == fleet.name && trial.seed == fleet.seeds[0];
    let trials: Vec<&Trial<'_>> = trials.iter().filter(is_first).collect();
    let progress = Progress::new(trials.iter().map(|trial| 40 * trial.workload.requests()).sum());
    let stress = Stress { progress, profiles, trickle: suite.trickle };
    let mut tables = vec![stress.slo_table(&trials, reference)?, stress.priority_table(&trials)?];
    if let Some(trial) = trials.iter().find(|trial| trial.name == Generator::Agents.name()) {
        tables.push(stress.agents_table(trial.scenario().fleet, trial.seed)?);
    }
    Ok(tables.join("\n"))
}

struct Stress<'a> {
    progress: Progress,
    profiles: &'a [Profile],
    trickle: f64,
}

impl Stress<'_> {
    fn slo_table(&self, trials: &[&Trial<'_>], reference: &Profile) -> Result<String> {
        let rows = in_parallel(trials, |trial| self.slo_row(trial, reference))?;
        let head = [
            "Workload",
            "p90 TTFT, ms",
            "p90 time per token, ms",
            "Our speed",
            "Best rival's",
            "Times",
        ];
        let gain = geometric_mean(rows.iter().filter_map(|row| row.1));
        let last = ["Geometric mean", "", "", "", "", &format!("{gain:.2}")].map(str::to_owned);
        let lines = iter::once(head.map(str::to_owned))
            .chain(rows.into_iter().map(|row| row.0))
            .chain([last]);
        let title = format!(
            "The highest speed within an SLO of {TTFT_TIMES} times the TTFT and {TIME_PER_TOKEN_TIMES} times \
             the time per token at a trickle, ours or {}'s if lower",
            reference.name
        );
        Ok(table(&title, &lines.map(Vec::from).collect::<Vec<_>>()))
    }

    /// The row of `trial`, and the gain if both speeds were found.
    fn slo_row(
        &self,
        trial: &Trial<'_>,
        reference: &Profile,
    ) -> Result<([String; 6], Option<f64>)> {
        // A profile that crowds one pod is slow even at a trickle, and must not loosen the SLO.
        let (mut ttft, mut per_token) = (f64::INFINITY, f64::INFINITY);
        for profile in [reference, &self.profiles[0]] {
            let calm = self.progress.replay(trial.scenario(), profile, self.trickle)?;
            ttft = ttft.min(TTFT_TIMES * calm.ttft_ms().p90);
            per_token = per_token.min(TIME_PER_TOKEN_TIMES * calm.time_per_token_ms().p90);
        }
        let holds = |profile, speed| {
            let report = self.progress.replay(trial.scenario(), profile, speed)?;
            Ok(report.refused == 0
                && report.ttft_ms().p90 <= ttft
                && report.time_per_token_ms().p90 <= per_token)
        };
        let first = trial.highest_speed()?;
        let ours = highest_speed(first, |speed| holds(&self.profiles[0], speed))?;
        let (mut best, mut best_name) = (Highest::Nowhere, "");
        for rival in self.profiles[1..].iter().rev() {
            // Only a rival that holds the best speed so far is worth a search.
            let found = match best {
                Highest::Nowhere => highest_speed(first, |speed| holds(rival, speed))?,
                Highest::At(speed) if holds(rival, speed)? => {
                    highest_speed(speed, |speed| holds(rival, speed))?
                }
                Highest::At(_) | Highest::Above(_) => continue,
            };
            (best, best_name) = (found, &rival.name);
        }
        let gain = match (ours, best) {
            (Highest::At(ours), Highest::At(best)) => Some(ours / best),
            _ => None,
        };
        let describe = |highest| match highest {
            Highest::At(speed) => format!("{speed:.2}"),
            Highest::Above(_) => "any".to_owned(),
            Highest::Nowhere => "none".to_owned(),
        };
        let cells = [
            trial.name.to_owned(),
            format!("{ttft:.0}"),
            format!("{per_token:.0}"),
            describe(ours),
            format!("{} ({best_name})", describe(best)),
            gain.map_or("-".to_owned(), |gain| format!("{gain:.2}")),
        ];
        Ok((cells, gain))
    }

    fn priority_table(&self, trials: &[&Trial<'_>]) -> Result<String> {
        let classes: Vec<Class> = CLASSES
            .iter()
            .map(|it| it.parse())
            .collect::<Result<_, String>>()
            .map_err(|it| anyhow!(it))?;
        let rows = in_parallel(trials, |trial| {
            let workload =
                Workload::clone(&trial.workload).with_classes(classes.clone(), trial.seed);
            let replay = |speed| {
                self.progress.replay(
                    Scenario { workload: &workload, ..trial.scenario() },
                    &self.profiles[0],
                    speed,
                )
            };
            let (calm, overloaded) =
                (replay(self.trickle)?, replay(OVERLOAD * trial.highest_speed()?)?);
            let p90 =
                |report: &Report, class| report.of_class(class).ttft_ms.unwrap_or_default().p90;
            let [calm, high, rest] = [p90(&calm, 0), p90(&overloaded, 0), p90(&overloaded, 1)];
            let times = [calm, high, rest].map(|time| format!("{time:.0}"));
            Ok(iter::once(trial.name.to_owned())
                .chain(times)
                .chain([format!("{:.2}", high / calm)])
                .collect())
        })?;
        let head = [
            "Workload",
            "High priority at a trickle",
            "Overloaded",
            "The others",
            "High priority, times",
        ];
        let title = format!(
            "Our p90 TTFT in ms at {OVERLOAD} times the highest speed, with a tenth at high priority"
        );
        Ok(table(
            &title,
            &iter::once(head.map(str::to_owned).to_vec()).chain(rows).collect::<Vec<_>>(),
        ))
    }

    fn agents_table(&self, fleet: &Fleet, seed: u64) -> Result<String> {
        let workload = looping_agents(fleet, seed);
        let agents = workload.conversations().len();
        let rows = in_parallel(self.profiles, |profile| {
            let mut report = self.progress.replay(
                Scenario { workload: &workload, fleet, seed },
                profile,
                1.0,
            )?;
            report.samples.retain(|sample| sample.arrival < WINDOW);
            let mut finished = vec![0_usize; agents];
            for sample in
                report.samples.iter().filter(|sample| sample.arrival + sample.e2e < WINDOW)
            {
                finished[sample.conversation] += 1;
            }
            let longest = report.samples.iter().map(|sample| sample.ttft).max().unwrap_or_default();
            Ok(vec![
                profile.name.clone(),
                finished.iter().sum::<usize>().to_string(),
                format!("{:.2}", report.hit_rate()),
                finished.iter().min().unwrap_or(&0).to_string(),
                format!("{:.1}", longest.as_secs_f64()),
            ])
        })?;
        let head =
            ["Profile", "Requests finished", "Hit rate", "By the slowest agent", "Longest TTFT, s"];
        let title = format!(
            "{agents} agents in a closed loop for {WINDOW:?}, whose contexts total {CONTEXTS} times the caches"
        );
        Ok(table(
            &title,
            &iter::once(head.map(str::to_owned).to_vec()).chain(rows).collect::<Vec<_>>(),
        ))
    }
}

/// Agents that each begin a new task when one ends. They all start within ten seconds.
fn looping_agents(fleet: &Fleet, seed: u64) -> Workload {
    let sample = Generator::Agents.generate(1000, seed);
    // The first segment is a tool list, which the agents share.
    let own_tokens = |turn: &Turn| {
        turn.prompt[1..].iter().chain([&turn.answer]).map(|it| f64::from(it.tokens)).sum::<f64>()
    };
    let turns = sample.conversations().iter().flat_map(|it| &it.turns);
    let mean_context = turns.map(own_tokens).sum::<f64>() / sample.requests() as f64;
    let cache_tokens = usize::from(fleet.pods) * fleet.engine.kv_blocks * fleet.engine.block_tokens;
    #[expect(
        clippy::cast_possible_truncation,
        clippy::cast_sign_loss,
        reason = "it is a small count"
    )]
    let agents = (CONTEXTS * cache_tokens as f64 / mean_context).ceil() as usize;

    let tasks = Generator::Agents.generate(agents * TASKS, seed);
    let agent = |(number, tasks): (usize, &[Conversation])| Conversation {
        start: Duration::from_secs(10).mul_f64(number as f64 / agents as f64),
        turns: tasks.iter().flat_map(|task| task.turns.iter().cloned()).collect(),
    };
    Workload::new(tasks.conversations().chunks(TASKS).enumerate().map(agent).collect())
}
