use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// A count that only rises. A plugin gets one from `Setup::counter`.
///
/// ```
/// # let tokens = warmlane_metrics::Counter::default();
/// tokens.add(16);
/// // Clones share one count.
/// tokens.clone().increment();
/// assert_eq!(tokens.get(), 17);
/// ```
#[derive(Clone, Debug, Default)]
pub struct Counter(Arc<AtomicU64>);

impl Counter {
    /// Adds one.
    pub fn increment(&self) {
        self.add(1);
    }

    /// Adds `amount`.
    pub fn add(&self, amount: u64) {
        self.0.fetch_add(amount, Relaxed);
    }

    /// The count so far.
    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

/// A value that rises and falls. A plugin gets one from `Setup::gauge`.
///
/// ```
/// # let sessions = warmlane_metrics::Gauge::default();
/// sessions.set(3.0);
/// sessions.add(-1.0);
/// assert_eq!(sessions.get(), 2.0);
/// ```
#[derive(Clone, Debug, Default)]
pub struct Gauge(Arc<AtomicF64>);

impl Gauge {
    /// Replaces the value.
    pub fn set(&self, value: f64) {
        self.0.0.store(value.to_bits(), Relaxed);
    }

    /// Adds `amount`, which may be negative.
    pub fn add(&self, amount: f64) {
        self.0.add(amount);
    }

    /// The current value.
    pub fn get(&self) -> f64 {
        self.0.get()
    }
}

#[derive(Debug, Default)]
pub(crate) struct AtomicF64(AtomicU64);

impl AtomicF64 {
    pub(crate) fn add(&self, amount: f64) {
        self.0.update(Relaxed, Relaxed, |bits| (f64::from_bits(bits) + amount).to_bits());
    }

    pub(crate) fn get(&self) -> f64 {
        f64::from_bits(self.0.load(Relaxed))
    }
}
