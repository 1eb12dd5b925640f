use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use prometheus_client::encoding::{MetricEncoder, NoLabelSet};

use crate::scalar::Gauge;

/// Counts observations by size. A plugin gets one from `Setup::histogram`.
///
/// ```
/// # use warmlane_metrics::{Histogram, Metric};
/// # const WAIT: Metric<Histogram, 1> = Metric::new("wait_seconds", "", ["pool"]).with_bounds(&[0.1, 1.0]);
/// # let registry = warmlane_metrics::Registry::default();
/// # let wait_seconds = registry.series(&WAIT, ["a"]);
/// // With the bounds 0.1 and 1, these fall in the first bucket and in the one beyond both.
/// wait_seconds.observe(0.1);
/// wait_seconds.observe(2.5);
/// # assert!(registry.render().contains("wait_seconds_count{pool=\"a\"} 2"));
/// ```
#[derive(Clone, Debug)]
pub struct Histogram(Arc<Buckets>);

#[derive(Debug)]
struct Buckets {
    bounds: &'static [f64],
    /// One for each bound, and a last one for everything greater.
    counts: Box<[AtomicU64]>,
    sum: Gauge,
}

impl Histogram {
    pub(crate) fn new(bounds: &'static [f64]) -> Self {
        let counts = (0..=bounds.len()).map(|_| AtomicU64::new(0)).collect();
        Self(Arc::new(Buckets { bounds, counts, sum: Gauge::default() }))
    }

    /// Records one value.
    pub fn observe(&self, value: f64) {
        self.0.counts[bucket(self.0.bounds, value)].fetch_add(1, Relaxed);
        self.0.sum.add(value);
    }

    /// An empty histogram with the same buckets, for one task to fill.
    #[doc(hidden)]
    pub fn local(&self) -> LocalHistogram {
        let counts = vec![0; self.0.counts.len()].into();
        LocalHistogram { bounds: self.0.bounds, counts, sum: 0.0 }
    }

    /// Records all that `local` observed.
    #[doc(hidden)]
    pub fn merge(&self, local: &LocalHistogram) {
        for (total, &count) in
            self.0.counts.iter().zip(&local.counts).filter(|&(_, &count)| count > 0)
        {
            total.fetch_add(count, Relaxed);
        }
        self.0.sum.add(local.sum);
    }

    pub(crate) fn bounds(&self) -> &'static [f64] {
        self.0.bounds
    }

    pub(crate) fn snapshot(&self) -> LocalHistogram {
        let counts = self.0.counts.iter().map(|count| count.load(Relaxed)).collect();
        LocalHistogram { bounds: self.0.bounds, counts, sum: self.0.sum.get() }
    }
}

/// Observations that one task gathers without touching shared memory, to merge into a [`Histogram`] at once.
#[doc(hidden)]
#[derive(Clone, Debug)]
pub struct LocalHistogram {
    bounds: &'static [f64],
    counts: Box<[u64]>,
    sum: f64,
}

impl LocalHistogram {
    /// Records one value.
    pub fn observe(&mut self, value: f64) {
        self.counts[bucket(self.bounds, value)] += 1;
        self.sum += value;
    }

    pub(crate) fn encode(&self, mut encoder: MetricEncoder<'_>) -> fmt::Result {
        let count = self.counts.iter().sum();
        // A histogram takes many lines, so an empty one is left out.
        if count == 0 {
            return Ok(());
        }
        let bounds = self.bounds.iter().copied().chain([f64::INFINITY]);
        let buckets: Vec<_> = bounds.zip(self.counts.iter().copied()).collect();
        encoder.encode_histogram::<NoLabelSet>(self.sum, count, &buckets, None)
    }
}

fn bucket(bounds: &[f64], value: f64) -> usize {
    bounds.partition_point(|&bound| bound < value)
}
