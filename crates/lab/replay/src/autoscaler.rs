//! A model of Kubernetes's horizontal pod autoscaler, with its default limits, on a signal that is averaged over its period.

use std::collections::VecDeque;
use std::time::Duration;

use serde::Deserialize;

/// How often the signal is read. A decision goes by the mean of the readings since the one before.
pub(crate) const READING_INTERVAL: Duration = Duration::from_secs(1);
const READINGS_IN_A_PERIOD: u32 = 15;

/// It does nothing while the signal is within this share of its target.
const TOLERANCE: f64 = 0.1;

/// One decision adds at most this many pods, or as many as there are.
const LARGEST_STEP: u16 = 4;

/// How a fleet grows and shrinks. The fleet's `pods` is the most that it may have.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Autoscaling {
    /// What it goes by.
    pub signal: Signal,
    /// The signal's value for each pod that it aims at.
    pub target: f64,
    /// How many pods are ready at the start.
    pub first_pods: u16,
    /// How long a new pod takes to be ready. It is paid for meanwhile, and starts with an empty cache.
    pub start_seconds: u32,
    /// It keeps as many pods as it has wanted at any moment of this long.
    pub scale_down_seconds: u32,
}

/// What an autoscaler can go by. Each is a sum over the ready pods.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Signal {
    /// `warmlane_pods_needed`.
    PodsNeeded,
    /// The requests that wait in the engines and in Warmlane.
    Queue,
    /// The share of a KV cache that is in use.
    KvUsage,
}

impl Default for Autoscaling {
    fn default() -> Self {
        Self {
            signal: Signal::PodsNeeded,
            target: 1.0,
            first_pods: 1,
            start_seconds: 90,
            scale_down_seconds: 300,
        }
    }
}

#[derive(Debug)]
pub(crate) struct Autoscaler {
    pub(crate) settings: Autoscaling,
    most_pods: u16,
    /// When each pod that it wants is ready, or was. The last is the first to go.
    ready_at: Vec<Duration>,
    /// The sum and the count of the readings since the last decision.
    readings: (f64, u32),
    /// How many pods it wanted at each recent decision.
    wishes: VecDeque<(Duration, u16)>,
}

impl Autoscaler {
    pub(crate) fn new(settings: Autoscaling, most_pods: u16) -> Self {
        Self {
            ready_at: vec![Duration::ZERO; settings.first_pods.into()],
            wishes: [(Duration::ZERO, settings.first_pods)].into(),
            readings: (0.0, 0),
            settings,
            most_pods,
        }
    }

    /// How many pods there are, from the first on, ready or not.
    pub(crate) fn pods(&self) -> usize {
        self.ready_at.len()
    }

    /// How many of them are ready.
    pub(crate) fn ready(&self, now: Duration) -> usize {
        self.ready_at.partition_point(|&time| time <= now)
    }

    pub(crate) fn on_reading(&mut self, value: f64, now: Duration) {
        self.readings = (self.readings.0 + value, self.readings.1 + 1);
        if self.readings.1 == READINGS_IN_A_PERIOD {
            let (sum, count) = std::mem::take(&mut self.readings);
            self.decide(sum / f64::from(count) / self.settings.target, now);
        }
    }

    fn decide(&mut self, needed: f64, now: Duration) {
        let pods = u16::try_from(self.pods()).unwrap_or(u16::MAX);
        #[expect(
            clippy::cast_possible_truncation,
            clippy::cast_sign_loss,
            reason = "the cast saturates"
        )]
        let wish = if (needed / f64::from(pods) - 1.0).abs() <= TOLERANCE {
            pods
        } else {
            needed.ceil() as u16
        };
        let window = Duration::from_secs(self.settings.scale_down_seconds.into());
        self.wishes.retain(|&(time, _)| time + window > now);
        self.wishes.push_back((now, wish));
        let lately = self.wishes.iter().map(|it| it.1).max().unwrap_or(wish);
        let limit = pods.saturating_add(pods.max(LARGEST_STEP)).min(self.most_pods);
        let wanted = wish.max(lately.min(pods)).clamp(1, limit);
        self.ready_at
            .resize(wanted.into(), now + Duration::from_secs(self.settings.start_seconds.into()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_grows_in_bounded_steps_and_shrinks_after_its_window() {
        let mut autoscaler = Autoscaler::new(Autoscaling::default(), 12);
        let mut seen = Vec::new();
        for second in 1..=360 {
            let now = Duration::from_secs(second);
            autoscaler.on_reading(if second <= 45 { 20.0 } else { 2.1 }, now);
            if [15, 30, 45, 105, 330, 345, 360].contains(&second) {
                seen.push((autoscaler.pods(), autoscaler.ready(now)));
            }
        }
        assert_eq!(seen, [(5, 1), (10, 1), (12, 1), (12, 5), (12, 12), (3, 3), (3, 3)]);
    }
}
