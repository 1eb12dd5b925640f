//! The search for the least number of pods.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use anyhow::Result;
use serde::Serialize;
use warmlane_plugin::GoDuration;
use warmlane_replay::{Report, Summary};

use crate::runs::in_parallel;
use crate::statistic::Statistic;
use crate::sustained;

const MAX_PODS: u16 = 4096;

/// So many sizes on each side of the answer are shown too.
const NEIGHBOURS: u16 = 2;

#[derive(Clone, Copy, Debug)]
pub(super) struct Slo {
    pub(super) statistic: Statistic,
    pub(super) ttft: GoDuration,
    pub(super) token_time: Option<GoDuration>,
}

/// What one profile needs.
#[derive(Debug, Serialize)]
pub(super) struct Sizing {
    pub(super) profile: String,
    /// The least that meets the SLO, as did all greater numbers that were tried.
    pub(super) pods: Option<u16>,
    /// Whether the workload ended before queues could build, so that the answer may be too low.
    pub(super) is_too_short: bool,
    /// By rising numbers of pods.
    pub(super) trials: Vec<Trial>,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub(super) struct Trial {
    pub(super) pods: u16,
    pub(super) meets_slo: bool,
    pub(super) hit_rate: f64,
    pub(super) ttft_ms: Summary,
    pub(super) token_time_ms: Summary,
    pub(super) refused: usize,
    /// Whether half of the pods or more had no request, so that more would not help.
    #[serde(skip)]
    has_idle_pods: bool,
    #[serde(skip)]
    needed_seconds: f64,
}

impl Slo {
    pub(super) fn goals_ms(self) -> (f64, Option<f64>) {
        let ms = |goal: GoDuration| Duration::from(goal).as_secs_f64() * 1e3;
        (ms(self.ttft), self.token_time.map(ms))
    }

    fn judge(self, pods: u16, report: &Report) -> Trial {
        let ((ttft, token_time), token_time_ms) = (self.goals_ms(), report.time_per_token_ms());
        Trial {
            pods,
            meets_slo: self.statistic.is_within(ttft, report)
                && token_time.is_none_or(|goal| self.statistic.of(token_time_ms) <= goal),
            hit_rate: report.hit_rate(),
            ttft_ms: report.ttft_ms(),
            token_time_ms,
            refused: report.refused,
            has_idle_pods: 2 * most_at_once(report) <= usize::from(pods),
            needed_seconds: sustained::needed_seconds(report, self.ttft.into()),
        }
    }
}

impl fmt::Display for Slo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} within {}", self.statistic, self.ttft)?;
        self.token_time.map_or(Ok(()), |goal| write!(f, " and each token within {goal}"))
    }
}

impl Sizing {
    /// Searches out from the `first` number of pods, for a workload that lasts `span` seconds.
    pub(super) fn search(
        profile: &str,
        (slo, span): (Slo, f64),
        first: u16,
        replay: impl Fn(u16) -> Result<Report> + Sync,
    ) -> Result<Self> {
        let mut trials: BTreeMap<u16, Trial> = BTreeMap::new();
        let mut next = vec![first.clamp(1, MAX_PODS)];
        while !next.is_empty() {
            let tried = in_parallel(&next, |&pods| Ok((pods, slo.judge(pods, &replay(pods)?))))?;
            trials.extend(tried);
            next = to_try(&trials);
        }
        let least = least(&trials);
        Ok(Self {
            profile: profile.to_owned(),
            pods: least.map(|it| it.pods),
            is_too_short: least.is_some_and(|it| span < it.needed_seconds),
            trials: trials.into_values().collect(),
        })
    }
}

fn least(trials: &BTreeMap<u16, Trial>) -> Option<&Trial> {
    trials.values().rev().take_while(|it| it.meets_slo).last()
}

fn to_try(trials: &BTreeMap<u16, Trial>) -> Vec<u16> {
    let Some(&Trial { pods: enough, .. }) = least(trials) else {
        let most = trials.values().last().filter(|it| !it.has_idle_pods && it.pods < MAX_PODS);
        return most.map(|it| (2 * it.pods).min(MAX_PODS)).into_iter().collect();
    };
    let too_few = trials.range(..enough).last().map_or(0, |it| *it.0);
    if enough - too_few > 1 {
        return vec![too_few.midpoint(enough)];
    }
    let near = enough.saturating_sub(NEIGHBOURS).max(1)..=enough + NEIGHBOURS;
    near.filter(|pods| !trials.contains_key(pods)).collect()
}

/// The most requests that were open at one time.
fn most_at_once(report: &Report) -> usize {
    let mut ends: Vec<Duration> = report.samples.iter().map(|it| it.arrival + it.e2e).collect();
    let mut starts: Vec<Duration> = report.samples.iter().map(|it| it.arrival).collect();
    ends.sort_unstable();
    starts.sort_unstable();
    let open = |(begun, start): (usize, &Duration)| {
        begun.saturating_sub(ends.partition_point(|end| end < start))
    };
    (1..).zip(&starts).map(open).max().unwrap_or(0)
}
