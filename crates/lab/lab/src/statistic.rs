use std::fmt;

use clap::ValueEnum;
use warmlane_replay::{Report, Summary};

/// One figure for the times to the first token.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(crate) enum Statistic {
    Mean,
    P50,
    P90,
    P99,
}

impl Statistic {
    /// Its value over the requests that were answered, in milliseconds.
    pub(crate) fn of_answered(self, report: &Report) -> f64 {
        self.of(report.ttft_ms())
    }

    pub(crate) fn of(self, times: Summary) -> f64 {
        match self {
            Self::Mean => times.mean,
            Self::P50 => times.p50,
            Self::P90 => times.p90,
            Self::P99 => times.p99,
        }
    }

    /// Whether it is at most `limit_ms`, when a refused request counts as waiting for ever.
    pub(crate) fn is_within(self, limit_ms: f64, report: &Report) -> bool {
        let percent = match self {
            Self::Mean => return report.refused == 0 && self.of_answered(report) <= limit_ms,
            Self::P50 => 50,
            Self::P90 => 90,
            Self::P99 => 99,
        };
        let in_time =
            report.samples.iter().filter(|sample| sample.ttft.as_secs_f64() * 1e3 <= limit_ms);
        in_time.count() * 100 >= (report.samples.len() + report.refused) * percent
    }
}

impl fmt::Display for Statistic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.to_possible_value().map_or(Ok(()), |value| write!(f, "{} TTFT", value.get_name()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::small_report;

    #[test]
    fn a_refused_request_misses_any_goal() {
        let mut report = small_report();
        let p90 = Statistic::P90.of_answered(&report);
        assert!(
            Statistic::P90.is_within(p90, &report)
                && !Statistic::P90.is_within(p90 - 1e-6, &report)
        );

        let met = |report: &Report| {
            Statistic::value_variants()
                .iter()
                .filter(|it| it.is_within(1e9, report))
                .copied()
                .collect::<Vec<_>>()
        };
        assert_eq!(met(&report).len(), 4);
        report.refused = 1;
        assert_eq!(met(&report), [Statistic::P50, Statistic::P90]);
        report.samples.clear();
        assert_eq!(met(&report), []);
    }
}
