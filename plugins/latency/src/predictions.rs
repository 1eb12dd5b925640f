//! Predictions for the tests to plant.

use std::time::Duration;

use warmlane_plugin::{Latency, LatencyPrediction, PredictedTime};

/// The milliseconds to the first token and for each later one on each pod, under the same two `goals`.
pub(crate) fn prediction(goals: [Option<u64>; 2], pods: &[[u64; 2]]) -> LatencyPrediction {
    let time = |pod: &[u64; 2], at: usize| {
        PredictedTime::new(Duration::from_millis(pod[at]), goals[at].map(Duration::from_millis))
    };
    pods.iter().map(|pod| Latency::new(time(pod, 0), time(pod, 1))).collect()
}
