//! Samples to plots. Each has a bounded number of points, however many requests and pods there were.

use anyhow::Result;
use warmlane_replay::Sample;

use super::results::Run;
use crate::plot::{self, short};

const DISTRIBUTION_STEPS: usize = 250;
const MAX_PERIODS: usize = 40;
/// With fewer, a period's hit rate is mostly chance.
const MIN_REQUESTS_IN_A_PERIOD: usize = 50;
pub(super) const MAX_BARS: usize = 64;

/// For each time, the share of the answered requests whose first token had come.
pub(super) fn ttft_distribution(runs: &[Run]) -> Result<String> {
    let lines: Vec<_> = runs.iter().map(|run| quantiles(&run.report.samples)).collect();
    let axis = plot::time_axis(lines.iter().flatten().map(|&(time, _)| time));
    plot::lines(
        "The distribution of TTFT",
        (axis, "time to the first token (log scale)", plot::time_label),
        &lines,
    )
}

/// Time is counted in requests, so that runs at different speeds line up.
pub(super) fn hit_rate_over_time(runs: &[Run]) -> Result<String> {
    let lines: Vec<_> = runs.iter().map(|run| hit_rates(&run.report.samples)).collect();
    let axis = 0.0..lines.iter().flatten().map(|&(sent, _)| sent).fold(1.0, f64::max);
    plot::lines(
        "The hit rate over time",
        (axis, "requests answered, in the order sent", short),
        &lines,
    )
}

/// For each run, the sum of `load` on each pod, all on one scale. Of many pods, a bar shows the busiest of
/// some neighbours.
pub(super) fn load_per_pod(
    runs: &[Run],
    pods: usize,
    load: fn(&Sample) -> usize,
) -> Result<Vec<String>> {
    let totals = runs.iter().map(|run| {
        let mut totals = vec![0.0; pods];
        for sample in &run.report.samples {
            totals[sample.pod] += load(sample) as f64;
        }
        totals
    });
    let totals: Vec<Vec<f64>> = totals.collect();
    let most = totals.iter().flatten().copied().fold(0.0, f64::max);
    let pods_in_a_bar = pods.div_ceil(MAX_BARS);
    let draw = |(series, totals): (_, &Vec<_>)| plot::bars(series, totals, pods_in_a_bar, most);
    totals.iter().enumerate().map(draw).collect()
}

/// Pairs of a TTFT in milliseconds and the share of requests at or below it.
fn quantiles(samples: &[Sample]) -> Vec<(f64, f64)> {
    let mut times: Vec<_> = samples.iter().map(|sample| sample.ttft).collect();
    times.sort_unstable();
    let point = |step: usize| {
        let time =
            times.get((times.len() * step).div_ceil(DISTRIBUTION_STEPS).saturating_sub(1))?;
        Some((time.as_secs_f64() * 1e3, step as f64 / DISTRIBUTION_STEPS as f64))
    };
    (0..=DISTRIBUTION_STEPS).filter_map(point).collect()
}

/// Pairs of a count of requests sent and the hit rate around then.
fn hit_rates(samples: &[Sample]) -> Vec<(f64, f64)> {
    let mut samples: Vec<&Sample> = samples.iter().collect();
    samples.sort_by_key(|sample| sample.arrival);
    let periods = (samples.len() / MIN_REQUESTS_IN_A_PERIOD).clamp(2, MAX_PERIODS);
    let length = samples.len().div_ceil(periods).max(1);
    let point = |(index, period): (usize, &[&Sample])| {
        let cached: usize = period.iter().map(|sample| sample.cached_tokens).sum();
        let prompts: usize = period.iter().map(|sample| sample.prompt_tokens).sum();
        ((index * length + period.len() / 2) as f64, cached as f64 / prompts.max(1) as f64)
    };
    samples.chunks(length).enumerate().map(point).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::small_report;

    #[test]
    fn the_distribution_passes_through_the_percentiles_of_the_table() {
        let report = small_report();
        let points = quantiles(&report.samples);
        assert_eq!(
            (points[125], points[225]),
            ((report.ttft_ms().p50, 0.5), (report.ttft_ms().p90, 0.9))
        );
    }

    #[test]
    fn the_time_axis_is_logarithmic_and_labelled_at_both_ends() {
        let mut report = small_report();
        for (sample, ms) in report.samples.iter_mut().zip([23, 1400].into_iter().cycle()) {
            sample.ttft = std::time::Duration::from_millis(ms);
        }
        let svg =
            ttft_distribution(&[Run { profile: String::new(), report, sweep: None }]).unwrap();
        let labels: Vec<_> = svg.lines().filter(|line| line.ends_with('s')).collect();
        assert_eq!(labels, ["10 ms", "100 ms", "1 s", "10 s"]);
    }

    #[test]
    fn a_cold_cache_shows_as_a_rising_hit_rate() {
        let [early, late] = hit_rates(&small_report().samples)[..] else { panic!() };
        assert!(early.0 < late.0 && early.1 < late.1, "{early:?} {late:?}");
    }
}
