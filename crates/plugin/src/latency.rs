//! The latency that a request should meet on each candidate, beside the latency that it asks for.

use std::time::Duration;

use crate::Candidate;

/// How long the request should take on each candidate. It is absent while its producer knows too little.
///
/// ```
/// # use std::time::Duration;
/// # use warmlane_plugin::*;
/// # use warmlane_testkit::{Pod, candidates};
/// let pods = Pod::many(2);
/// let pods = candidates(&pods);
/// let time = |predicted, goal| PredictedTime::new(Duration::from_millis(predicted), goal);
/// let latency = |ms| Latency::new(time(ms, Some(Duration::from_millis(200))), time(10, None));
/// let prediction: LatencyPrediction = [latency(900), latency(80)].into_iter().collect();
///
/// let is_in_time = |pod| prediction.on(pod).is_some_and(|it| it.meets_goals());
/// assert!(!is_in_time(&pods[0]) && is_in_time(&pods[1]));
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LatencyPrediction(Vec<Latency>);

impl LatencyPrediction {
    /// The latency on `candidate`, if it is predicted.
    pub fn on(&self, candidate: &Candidate<'_>) -> Option<Latency> {
        self.0.get(candidate.index()).copied()
    }
}

/// The latency on each candidate, by its index.
impl FromIterator<Latency> for LatencyPrediction {
    fn from_iter<I: IntoIterator<Item = Latency>>(latencies: I) -> Self {
        Self(latencies.into_iter().collect())
    }
}

/// One candidate's part of a [`LatencyPrediction`].
///
/// ```
/// # use std::time::Duration;
/// # use warmlane_plugin::*;
/// let slow = PredictedTime::new(Duration::from_secs(9), None);
/// let latency = Latency::new(slow, slow);
/// assert!(!latency.has_goal() && latency.meets_goals());
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Latency {
    /// From the request's being sent to its client's seeing the first token: the TTFT.
    pub first_token: PredictedTime,
    /// The time for each later token: the TPOT.
    pub per_token: PredictedTime,
}

impl Latency {
    /// A latency with both parts given.
    pub fn new(first_token: PredictedTime, per_token: PredictedTime) -> Self {
        Self { first_token, per_token }
    }

    /// Whether either time has a goal.
    pub fn has_goal(&self) -> bool {
        self.first_token.goal.is_some() || self.per_token.goal.is_some()
    }

    /// Whether neither time is over its goal.
    pub fn meets_goals(&self) -> bool {
        !self.first_token.misses_goal() && !self.per_token.misses_goal()
    }
}

/// A time that is predicted, and the most that it should be.
///
/// ```
/// # use std::time::Duration;
/// # use warmlane_plugin::*;
/// let time = PredictedTime::new(Duration::from_secs(3), Some(Duration::from_secs(2)));
/// assert_eq!((time.misses_goal(), time.headroom()), (true, Some(-1.0)));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PredictedTime {
    /// What it should take.
    pub predicted: Duration,
    /// The most that it may take, or `None` if any time will do.
    pub goal: Option<Duration>,
}

impl PredictedTime {
    /// A time with both parts given.
    pub fn new(predicted: Duration, goal: Option<Duration>) -> Self {
        Self { predicted, goal }
    }

    /// Whether it has a goal, and is over it.
    pub fn misses_goal(&self) -> bool {
        self.goal.is_some_and(|goal| self.predicted > goal)
    }

    /// The seconds by which it is under its goal, if it has one. They are negative if it is over.
    pub fn headroom(&self) -> Option<f64> {
        self.goal.map(|goal| goal.as_secs_f64() - self.predicted.as_secs_f64())
    }
}
