//! Says whether sharing works, in the metrics and in the log.

use std::time::{Duration, Instant};

use warmlane_plugin::Error;

use crate::metrics::Metrics;

/// The least time between two warnings, for a store that comes and goes.
const WARNING_PAUSE: Duration = Duration::from_mins(1);

pub(crate) struct Status {
    store: String,
    metrics: Metrics,
    /// Whether the log's last word is that it works.
    has_told_success: bool,
    warned: Option<Instant>,
}

impl Status {
    pub(crate) fn new(store: String, metrics: Metrics) -> Self {
        Self { store, metrics, has_told_success: false, warned: None }
    }

    pub(crate) fn note_success(&mut self) {
        self.metrics.connected.set(1.0);
        if !std::mem::replace(&mut self.has_told_success, true) {
            tracing::info!(store = %self.store, "sharing state");
        }
    }

    pub(crate) fn note_failure(&mut self, error: &Error) {
        self.metrics.connected.set(0.0);
        self.metrics.errors.increment();
        if self.warned.is_none_or(|warned| warned.elapsed() >= WARNING_PAUSE) {
            (self.warned, self.has_told_success) = (Some(Instant::now()), false);
            tracing::warn!(store = %self.store, %error, "cannot share state; going on alone until that works again");
        }
    }
}
