//! Tries the winner against the original, with several seeds.

use std::ops::RangeInclusive;

use anyhow::Result;
use warmlane_inspect::Profile;
use warmlane_replay::Report;

use super::objective::{MIN_GAIN, Objective, Verdict};
use crate::runs::in_parallel;
use crate::statistic::Statistic;

/// The router's seed shuffles the picks, and on a short trace that alone can look like a gain.
pub(super) const SEEDS: usize = 4;

/// The original's report and the winner's on one workload, for each seed.
pub(super) struct Check {
    statistic: Statistic,
    reports: Vec<Report>,
}

impl Check {
    /// Has `replay` play the original and the winner, with the seeds from `first_seed` on.
    pub(super) fn run(
        statistic: Statistic,
        profiles: [&Profile; 2],
        first_seed: u64,
        replay: impl Fn(&Profile, u64) -> Result<Report> + Sync,
    ) -> Result<Self> {
        let seeds = (0..SEEDS as u64).map(|offset| first_seed.wrapping_add(offset));
        let runs: Vec<_> = seeds.flat_map(|seed| profiles.map(|it| (it, seed))).collect();
        let reports = in_parallel(&runs, |&(profile, seed)| replay(profile, seed))?;
        Ok(Self { statistic, reports })
    }

    /// The two reports of the first seed.
    pub(super) fn first(&self) -> [&Report; 2] {
        [&self.reports[0], &self.reports[1]]
    }

    /// What is wrong with the winner under any seed.
    pub(super) fn fault(&self) -> Option<String> {
        self.pairs().iter().find_map(|[original, winner]| {
            match Objective::new(self.statistic, original).verdict(winner) {
                Verdict::Better { .. } => None,
                Verdict::NoClearGain => Some(format!(
                    "its {} is not {:.0}% lower with every seed",
                    self.statistic,
                    100.0 * MIN_GAIN
                )),
                Verdict::SlowerToFinish => {
                    Some("its mean end-to-end time is too much higher".to_owned())
                }
                Verdict::RefusesMore => Some("it refuses more requests".to_owned()),
            }
        })
    }

    /// The least and the greatest change in the objective, and in the mean end-to-end time.
    pub(super) fn spreads(&self) -> [String; 2] {
        let objective = self.changes(|report| self.statistic.of_answered(report));
        [objective, self.changes(|report| report.e2e_ms().mean)]
            .map(|range| format!("{:+.1}% to {:+.1}%", 100.0 * range.start(), 100.0 * range.end()))
    }

    fn changes(&self, figure: impl Fn(&Report) -> f64) -> RangeInclusive<f64> {
        let changes = || {
            self.pairs().iter().map(|[original, winner]| figure(winner) / figure(original) - 1.0)
        };
        changes().fold(f64::NAN, f64::min)..=changes().fold(f64::NAN, f64::max)
    }

    fn pairs(&self) -> &[[Report; 2]] {
        self.reports.as_chunks().0
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{profile, small_report};

    #[test]
    fn one_bad_seed_is_a_fault_and_shows_in_the_spread() {
        let (original, winner, base) = (profile("a: 1"), profile("b: 1"), small_report());
        let check = |last_ttft: f64, last_e2e: f64| {
            let replay = |profile: &Profile, seed| {
                let (ttft, e2e) = match (profile.text == winner.text, seed) {
                    (false, _) => (1.0, 1.0),
                    (true, 10) => (last_ttft, last_e2e),
                    (true, _) => (0.5, 0.9),
                };
                let mut report = base.clone();
                for it in &mut report.samples {
                    (it.ttft, it.e2e) = (it.ttft.mul_f64(ttft), it.e2e.mul_f64(e2e));
                }
                Ok(report)
            };
            Check::run(Statistic::Mean, [&original, &winner], 7, replay).unwrap()
        };
        let good = check(0.9, 1.04);
        assert_eq!(good.fault(), None);
        assert_eq!(good.spreads(), ["-50.0% to -10.0%", "-10.0% to +4.0%"]);
        assert!(check(1.1, 0.9).fault().unwrap().contains("with every seed"));
        assert!(check(0.5, 1.06).fault().unwrap().contains("end-to-end"));
    }
}
