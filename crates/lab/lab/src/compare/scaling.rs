//! `compare --scaling`: what an autoscaler pays for each signal, through a load that rises fivefold and falls again.

use std::iter;
use std::time::Duration;

use anyhow::{Context, Result};
use warmlane_inspect::Profile;
use warmlane_replay::{Autoscaling, Fleet, Report, Signal};
use warmlane_workload::{Conversation, Generator, Workload};

use super::markdown::table;
use super::stress::TTFT_TIMES;
use super::suite::{Scaling, Suite};
use crate::runs::{Progress, Scenario, in_parallel};
use crate::statistic::Statistic;

/// The load at some minutes, as a share of the peak. It changes evenly in between.
const SHAPE: [(f64, f64); 6] =
    [(0.0, 0.2), (5.0, 0.2), (15.0, 1.0), (20.0, 1.0), (30.0, 0.2), (40.0, 0.2)];

/// Each signal's usual target, and those that are searched, from the highest on.
const SIGNALS: [(&str, Signal, f64, &[f64]); 3] = [
    ("pods needed", Signal::PodsNeeded, 1.0, &[1.3, 1.2, 1.1, 1.0, 0.9, 0.8, 0.6]),
    ("queue length", Signal::Queue, 5.0, &[5.0, 2.0, 1.0, 0.5, 0.2, 0.05, 0.01]),
    ("KV usage", Signal::KvUsage, 0.8, &[0.8, 0.65, 0.5, 0.4, 0.3, 0.2, 0.1]),
];

pub(super) fn run(suite: &Suite, profile: &Profile) -> Result<String> {
    let Scaling { fleet, peaks, seed } =
        suite.scaling.as_ref().context("the suite has no `scaling`")?;
    let generators = Generator::ALL.into_iter();
    let peaks: Vec<(Generator, f64)> =
        generators.filter_map(|it| Some((it, *peaks.get(it.name())?))).collect();
    let test = Test { progress: Progress::new(0), profile, fleet, seed: *seed };
    let rows = in_parallel(&peaks, |&(generator, peak)| test.rows(generator, peak, suite.trickle))?;
    let head = [
        "Workload",
        "Signal",
        "Usual target",
        "Pod-hours",
        "p90 TTFT, ms",
        "Best target",
        "Pod-hours",
        "p90 TTFT, ms",
        "p90 time per token, ms",
    ];
    let title = format!(
        "Autoscaling through a fivefold rise and fall. The SLO is {TTFT_TIMES} times the p90 TTFT at a trickle, and \
         the best target is the highest that meets it"
    );
    Ok(table(
        &title,
        &iter::once(head.map(str::to_owned).to_vec()).chain(rows.concat()).collect::<Vec<_>>(),
    ))
}

struct Test<'a> {
    progress: Progress,
    profile: &'a Profile,
    fleet: &'a Fleet,
    seed: u64,
}

impl Test<'_> {
    fn rows(&self, generator: Generator, peak: f64, trickle: f64) -> Result<Vec<Vec<String>>> {
        let mut fixed = self.fleet.clone();
        (fixed.autoscaling, fixed.pods) = (None, Fleet::default().pods);
        let calm = generator.generate(generator.usual_conversations() / 4, self.seed);
        let slo = TTFT_TIMES * self.replay(&calm, &fixed, trickle)?.ttft_ms().p90;
        let workload = wave(generator, peak, self.seed);
        let is_met = |report: &Report| Statistic::P90.is_within(slo, report);
        let cells = |target: f64, report: &Report| {
            let missed = if is_met(report) { "" } else { ", missed" };
            [
                target.to_string(),
                format!("{:.2}", report.pod_hours),
                format!("{:.0}{missed}", report.ttft_ms().p90),
            ]
        };
        in_parallel(&SIGNALS, |&(name, signal, usual_target, targets)| {
            let scaled = |target| {
                let mut fleet = self.fleet.clone();
                let autoscaling: &mut Autoscaling = fleet.autoscaling.get_or_insert_default();
                (autoscaling.signal, autoscaling.target) = (signal, target);
                self.replay(&workload, &fleet, 1.0)
            };
            let (usual, mut best) = (scaled(usual_target)?, vec!["none".to_owned(); 4]);
            for &target in targets {
                let is_usual = target.total_cmp(&usual_target).is_eq();
                let report = if is_usual { usual.clone() } else { scaled(target)? };
                if is_met(&report) {
                    best = [
                        &cells(target, &report)[..],
                        &[format!("{:.0}", report.time_per_token_ms().p90)],
                    ]
                    .concat();
                    break;
                }
            }
            Ok([
                &[format!("{generator}, {slo:.0} ms"), name.to_owned()],
                &cells(usual_target, &usual)[..],
                &best,
            ]
            .concat())
        })
    }

    fn replay(&self, workload: &Workload, fleet: &Fleet, speed: f64) -> Result<Report> {
        self.progress.replay(Scenario { workload, fleet, seed: self.seed }, self.profile, speed)
    }
}

/// Conversations of `generator` that start at the rate of [`SHAPE`], with `peak` in a second at its top.
fn wave(generator: Generator, peak: f64, seed: u64) -> Workload {
    let rate = |seconds: f64| {
        let pair = SHAPE.array_windows().find(|[_, (end, _)]| seconds < 60.0 * end)?;
        let [(start, from), (end, to)] = pair;
        Some(peak * (from + (to - from) * (seconds / 60.0 - start) / (end - start)))
    };
    #[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "it is a count")]
    let even = generator.generate((peak * 60.0 * SHAPE[SHAPE.len() - 1].0) as usize, seed);
    let (mut previous, mut now) = (Duration::ZERO, 0.0);
    let retime = |Conversation { start, turns }: &Conversation| {
        now += start.saturating_sub(std::mem::replace(&mut previous, *start)).as_secs_f64()
            / rate(now)?;
        Some(Conversation { start: Duration::try_from_secs_f64(now).ok()?, turns: turns.clone() })
    };
    Workload::new(even.conversations().iter().map_while(retime).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_load_rises_fivefold_and_falls_again() {
        let workload = wave(Generator::NoReuse, 10.0, 1);
        let rate = |minute: u64| {
            let starts = workload.conversations().iter().map(|it| it.start.as_secs() / 60);
            (starts.filter(|it| (minute..minute + 5).contains(it)).count() as f64 / 600.0).round()
        };
        assert_eq!(format!("{:?}", [0, 15, 35].map(rate)), "[1.0, 5.0, 1.0]");
    }
}
