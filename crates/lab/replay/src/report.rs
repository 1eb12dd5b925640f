use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use serde::Serialize;

/// The results of a workload under one profile.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Report {
    /// The requests that were answered, in the order that they ended.
    pub samples: Vec<Sample>,
    /// The requests that the router or an engine refused.
    pub refused: usize,
    /// How many were refused for each cause.
    pub refusals: BTreeMap<String, usize>,
    /// The requests that bypassed the router. They count nowhere else.
    pub bypassed: usize,
    /// The hit rate that one cache of the whole fleet's size would have had.
    pub ceiling: f64,
    /// The last three quarters of the time in which conversations start. Rates are taken over it, so
    /// that they leave out the pods' filling and the queues' draining.
    pub steady: Range<Duration>,
    /// What an autoscaled fleet has cost. It is 0 for any other.
    pub pod_hours: f64,
    /// Whether the profile predicts cached tokens at all.
    pub(crate) has_index: bool,
    pub(crate) refused_by_class: Vec<usize>,
}

/// One answered request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Sample {
    /// When it was sent.
    pub arrival: Duration,
    /// From then to its first token, whether or not the client could see that.
    pub ttft: Duration,
    /// From then to its last token.
    pub e2e: Duration,
    /// The position of its conversation in the workload.
    pub conversation: usize,
    /// The pod that served it, from 0.
    pub pod: usize,
    /// The length of its prompt.
    pub prompt_tokens: usize,
    /// How much of that the pod had cached.
    pub cached_tokens: usize,
    /// How much the router predicted to be cached.
    pub(crate) predicted_tokens: usize,
    /// The length of its answer.
    pub output_tokens: usize,
    /// Whether its client saw its first token.
    pub is_streaming: bool,
    /// The position of its class among the workload's.
    pub class: Option<usize>,
}

/// A distribution of times, in milliseconds. All are 0 if there were none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Summary {
    /// The mean.
    pub mean: f64,
    /// The median.
    pub p50: f64,
    /// The 90th percentile.
    pub p90: f64,
    /// The 99th percentile.
    pub p99: f64,
}

impl Report {
    /// The share of prompt tokens that were cached.
    pub fn hit_rate(&self) -> f64 {
        let total = |tokens: fn(&Sample) -> usize| self.samples.iter().map(tokens).sum::<usize>();
        total(|sample| sample.cached_tokens) as f64
            / total(|sample| sample.prompt_tokens).max(1) as f64
    }

    /// The absolute error of the predicted cached tokens, summed over requests, as a share of the
    /// actual ones. It is `None` without an index, or if nothing was cached.
    pub fn prediction_error(&self) -> Option<f64> {
        let total = |tokens: fn(&Sample) -> usize| self.samples.iter().map(tokens).sum::<usize>();
        let error = total(|sample| sample.predicted_tokens.abs_diff(sample.cached_tokens));
        let cached = total(|sample| sample.cached_tokens);
        (self.has_index && cached > 0).then(|| error as f64 / cached as f64)
    }

    /// The times to the first token.
    pub fn ttft_ms(&self) -> Summary {
        Summary::of(self.samples.iter().map(|sample| sample.ttft))
    }

    /// The mean time between tokens of each answer that has several.
    pub fn time_per_token_ms(&self) -> Summary {
        Summary::of(self.samples.iter().filter_map(|sample| {
            let gaps = u32::try_from(sample.output_tokens.saturating_sub(1)).ok()?;
            sample.e2e.saturating_sub(sample.ttft).checked_div(gaps)
        }))
    }

    /// The times to the last token.
    pub fn e2e_ms(&self) -> Summary {
        Summary::of(self.samples.iter().map(|sample| sample.e2e))
    }
}

impl Summary {
    /// That of these `times`.
    pub fn of(times: impl Iterator<Item = Duration>) -> Self {
        let mut times: Vec<f64> = times.map(|time| time.as_secs_f64() * 1e3).collect();
        if times.is_empty() {
            return Self::default();
        }
        times.sort_by(f64::total_cmp);
        let percentile = |percent: usize| times[(times.len() * percent).div_ceil(100) - 1];
        Self {
            mean: times.iter().sum::<f64>() / times.len() as f64,
            p50: percentile(50),
            p90: percentile(90),
            p99: percentile(99),
        }
    }
}
