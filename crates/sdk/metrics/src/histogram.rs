use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::scalar::AtomicF64;

/// Counts observations by size. A plugin gets one from `Setup::histogram`.
///
/// ```
/// # let registry = warmlane_metrics::Registry::default();
/// # let wait_seconds = registry.histogram("wait_seconds", "", &[0.1, 1.0], &[("pool", "a")]);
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
    sum: AtomicF64,
}

impl Histogram {
    pub(crate) fn new(bounds: &'static [f64]) -> Self {
        let counts = (0..=bounds.len()).map(|_| AtomicU64::new(0)).collect();
        Self(Arc::new(Buckets { bounds, counts, sum: AtomicF64::default() }))
    }

    /// Records one value.
    pub fn observe(&self, value: f64) {
        self.0.counts[bucket(self.0.bounds, value)].fetch_add(1, Relaxed);
        self.0.sum.add(value);
    }

    /// An empty tally with this histogram's buckets.
    #[doc(hidden)]
    pub fn tally(&self) -> Tally {
        Tally { bounds: self.0.bounds, counts: vec![0; self.0.counts.len()].into(), sum: 0.0 }
    }

    /// Records all that `tally` observed.
    #[doc(hidden)]
    pub fn merge(&self, tally: &Tally) {
        for (total, &count) in
            self.0.counts.iter().zip(&tally.counts).filter(|&(_, &count)| count > 0)
        {
            total.fetch_add(count, Relaxed);
        }
        self.0.sum.add(tally.sum);
    }

    pub(crate) fn empty_twin(&self) -> Self {
        Self::new(self.0.bounds)
    }

    /// Records all that `other`, which has the same buckets, has observed.
    pub(crate) fn absorb(&self, other: &Self) {
        let counts = other.0.counts.iter().map(|count| count.load(Relaxed)).collect();
        self.merge(&Tally { bounds: other.0.bounds, counts, sum: other.0.sum.get() });
    }

    /// The sum, and the count of each bucket beside its upper bound.
    pub(crate) fn read(&self) -> (f64, Vec<(f64, u64)>) {
        let bounds = self.0.bounds.iter().copied().chain([f64::INFINITY]);
        (
            self.0.sum.get(),
            bounds.zip(self.0.counts.iter().map(|count| count.load(Relaxed))).collect(),
        )
    }
}

/// Observations gathered in private, to be merged into a [`Histogram`] at once.
#[doc(hidden)]
#[derive(Clone, Debug)]
pub struct Tally {
    bounds: &'static [f64],
    counts: Box<[u64]>,
    sum: f64,
}

impl Tally {
    /// Records one value.
    pub fn observe(&mut self, value: f64) {
        self.counts[bucket(self.bounds, value)] += 1;
        self.sum += value;
    }
}

fn bucket(bounds: &[f64], value: f64) -> usize {
    bounds.partition_point(|&bound| bound < value)
}
