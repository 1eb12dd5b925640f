use std::sync::atomic::AtomicU64;

use prometheus_client::metrics::{counter, gauge};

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
pub struct Counter(pub(crate) counter::Counter);

impl Counter {
    /// Adds one.
    pub fn increment(&self) {
        self.add(1);
    }

    /// Adds `amount`.
    pub fn add(&self, amount: u64) {
        self.0.inc_by(amount);
    }

    /// The count so far.
    pub fn get(&self) -> u64 {
        self.0.get()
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
pub struct Gauge(pub(crate) gauge::Gauge<f64, AtomicU64>);

impl Gauge {
    /// Replaces the value.
    pub fn set(&self, value: f64) {
        self.0.set(value);
    }

    /// Adds `amount`, which may be negative.
    pub fn add(&self, amount: f64) {
        self.0.inc_by(amount);
    }

    /// The current value.
    pub fn get(&self) -> f64 {
        self.0.get()
    }
}
