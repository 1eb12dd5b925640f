//! What a sweep found, and whether the workload was long enough to tell.

use std::time::Duration;

use serde::Serialize;
use warmlane_replay::Report;

use crate::search::Highest;
use crate::sustained;
use crate::table::rounded;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub(super) struct Sweep {
    goal: Goal,
    speed: Option<f64>,
    requests_per_second: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    burst: Option<Burst>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Goal {
    Met,
    AlwaysMet,
    NeverMet,
    TooShort,
}

/// A replay that met the goal, but ended before queues could build.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
struct Burst {
    speed: f64,
    seconds: f64,
    needed_seconds: f64,
}

impl Sweep {
    /// `report` is of the `highest` speed, for a workload that lasts `span` at speed 1.
    pub(super) fn new(
        highest: Highest,
        report: &Report,
        span: Duration,
        ttft_goal: Duration,
    ) -> Self {
        let without_speed =
            |goal, burst| Self { goal, speed: None, requests_per_second: None, burst };
        let (goal, speed) = match highest {
            Highest::At(speed) => (Goal::Met, speed),
            Highest::Above(speed) => (Goal::AlwaysMet, speed),
            Highest::Nowhere => return without_speed(Goal::NeverMet, None),
        };
        let seconds = span.as_secs_f64() / speed;
        let needed_seconds = sustained::needed_seconds(report, ttft_goal);
        if seconds < needed_seconds {
            return without_speed(Goal::TooShort, Some(Burst { speed, seconds, needed_seconds }));
        }
        let requests_per_second = requests_per_second(report);
        Self { goal, speed: Some(speed), requests_per_second, burst: None }
    }

    pub(super) fn speed(self) -> Option<f64> {
        self.speed
    }

    /// The speed and the requests in a second, for a table.
    pub(super) fn cells(self) -> [String; 2] {
        [self.speed, self.requests_per_second].map(|figure| match (figure, self.goal) {
            (Some(figure), Goal::AlwaysMet) => format!("over {}", rounded(figure)),
            (Some(figure), _) => rounded(figure).to_string(),
            (None, Goal::NeverMet) => "none".to_owned(),
            (None, _) => "unknown".to_owned(),
        })
    }

    /// What the row of `profile` is of, if not of a speed that it sustains.
    pub(super) fn note(self, profile: &str) -> Option<String> {
        if self.goal == Goal::NeverMet {
            return Some(format!(
                "{profile} meets the goal at no speed. Its figures are of the lowest tried."
            ));
        }
        let Burst { speed, seconds, needed_seconds } = self.burst?;
        let [speed, seconds, needed_seconds] = [speed, seconds, needed_seconds].map(rounded);
        Some(format!(
            "The workload is too short to fill the pods under {profile}. Its figures are of a burst of \
             {seconds} s, at speed {speed}, and a sweep needs traffic that lasts {needed_seconds} s at the \
             speed found. Give it a longer trace, or more --conversations."
        ))
    }
}

/// The answered requests, over the time from the first arrival to the last.
fn requests_per_second(report: &Report) -> Option<f64> {
    let arrivals = || report.samples.iter().map(|sample| sample.arrival);
    let span = arrivals().max()?.saturating_sub(arrivals().min()?);
    (!span.is_zero()).then(|| report.samples.len() as f64 / span.as_secs_f64())
}
