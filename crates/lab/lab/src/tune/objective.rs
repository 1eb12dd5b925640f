use warmlane_replay::Report;

use crate::statistic::Statistic;

/// How many times the original's mean end-to-end time a candidate may take.
const MAX_E2E_RATIO: f64 = 1.05;

/// Any change to a profile shuffles the picks, so a smaller gain is likely luck.
pub(super) const MIN_GAIN: f64 = 0.02;

/// A lower TTFT than the original profile's, but not at the price of much else.
pub(super) struct Objective {
    statistic: Statistic,
    original_ms: f64,
    max_e2e_ms: f64,
    max_refused: usize,
}

/// How a candidate compares with the original.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Verdict {
    /// Its TTFT is lower by this share.
    Better {
        gain: f64,
    },
    NoClearGain,
    SlowerToFinish,
    RefusesMore,
}

impl Objective {
    pub(super) fn new(statistic: Statistic, original: &Report) -> Self {
        Self {
            statistic,
            original_ms: statistic.of_answered(original),
            max_e2e_ms: MAX_E2E_RATIO * original.e2e_ms().mean,
            max_refused: original.refused,
        }
    }

    pub(super) fn original_cost(&self) -> f64 {
        self.original_ms
    }

    /// The figure to lower, unless `report` is too much worse in others.
    pub(super) fn cost(&self, report: &Report) -> Option<f64> {
        self.fault(report).is_none().then(|| self.statistic.of_answered(report))
    }

    pub(super) fn verdict(&self, report: &Report) -> Verdict {
        let gain = 1.0 - self.statistic.of_answered(report) / self.original_ms;
        self.fault(report).unwrap_or(if gain >= MIN_GAIN {
            Verdict::Better { gain }
        } else {
            Verdict::NoClearGain
        })
    }

    fn fault(&self, report: &Report) -> Option<Verdict> {
        if report.refused > self.max_refused {
            return Some(Verdict::RefusesMore);
        }
        (report.e2e_ms().mean > self.max_e2e_ms).then_some(Verdict::SlowerToFinish)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::small_report;

    #[test]
    fn a_lower_ttft_must_be_clear_and_not_cost_too_much() {
        let original = small_report();
        let objective = Objective::new(Statistic::Mean, &original);
        let judge = |ttft: f64, e2e: f64, refused: usize| {
            let mut report = original.clone();
            for sample in &mut report.samples {
                (sample.ttft, sample.e2e) = (sample.ttft.mul_f64(ttft), sample.e2e.mul_f64(e2e));
            }
            report.refused = refused;
            (objective.verdict(&report), objective.cost(&report).is_some())
        };
        assert!(
            matches!(judge(0.75, 1.04, 0), (Verdict::Better { gain }, true) if (gain - 0.25).abs() < 1e-6)
        );
        assert_eq!(judge(0.99, 1.0, 0), (Verdict::NoClearGain, true));
        assert_eq!(judge(0.5, 1.06, 0), (Verdict::SlowerToFinish, false));
        assert_eq!(judge(0.5, 0.5, 1), (Verdict::RefusesMore, false));
    }
}
