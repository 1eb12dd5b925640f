//! Says whether sharing works, in the metrics and in the log.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use warmlane_plugin::Error;

use crate::metrics::Metrics;

/// A cause is logged once in this time, for a store that comes and goes.
const WARNING_PERIOD: Duration = Duration::from_mins(1);
const MAX_WARNINGS_IN_A_PERIOD: usize = 8;

pub(crate) struct Status {
    store: String,
    metrics: Metrics,
    /// Whether the log's last word is that it works.
    has_told_success: bool,
    period_start: Instant,
    causes_told: HashSet<String>,
}

impl Status {
    pub(crate) fn new(store: String, metrics: Metrics) -> Self {
        Self {
            store,
            metrics,
            has_told_success: false,
            period_start: Instant::now(),
            causes_told: HashSet::new(),
        }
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
        if self.period_start.elapsed() >= WARNING_PERIOD {
            self.period_start = Instant::now();
            self.causes_told.clear();
        }
        if self.causes_told.len() < MAX_WARNINGS_IN_A_PERIOD
            && self.causes_told.insert(error.to_string())
        {
            self.has_told_success = false;
            tracing::warn!(store = %self.store, %error, "cannot share state; going on alone until that works again");
        }
    }
}
