//! How long traffic must last for its figures to be ones that the pods sustain.

use std::time::Duration;

use warmlane_replay::Report;

/// Pods take about one answer's time to fill, so traffic must last several.
const ANSWER_TIMES: f64 = 4.0;

/// A backlog as long as the goal can hide in any replay. It is then a tenth of the work at most.
const GOAL_TIMES: f64 = 10.0;

/// The time for a rate.
pub(crate) fn filling_seconds(report: &Report) -> f64 {
    ANSWER_TIMES * (report.e2e_ms().mean - report.ttft_ms().mean) / 1e3
}

/// The time for meeting a `ttft_goal`.
pub(crate) fn needed_seconds(report: &Report, ttft_goal: Duration) -> f64 {
    filling_seconds(report).max(GOAL_TIMES * ttft_goal.as_secs_f64())
}
