//! Says whether sharing works, in the metrics and in the log.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use warmlane_plugin::Error;

use crate::metrics::Metrics;

/// Each cause is logged once in this time, so that a flapping store does not flood the log.
const WARNING_PERIOD: Duration = Duration::from_mins(1);
const MAX_WARNINGS_IN_A_PERIOD: usize = 8;

pub(crate) struct Status {
    store: String,
    metrics: Metrics,
    /// Whether the last line logged said that sharing works.
    has_logged_success: bool,
    period_start: Instant,
    logged_causes: HashSet<String>,
}

impl Status {
    pub(crate) fn new(store: String, metrics: Metrics) -> Self {
        Self {
            store,
            metrics,
            has_logged_success: false,
            period_start: Instant::now(),
            logged_causes: HashSet::new(),
        }
    }

    pub(crate) fn note_success(&mut self) {
        self.metrics.connected.set(1.0);
        if !std::mem::replace(&mut self.has_logged_success, true) {
            tracing::info!(store = %self.store, "sharing state");
        }
    }

    pub(crate) fn note_failure(&mut self, error: &Error) {
        self.metrics.connected.set(0.0);
        self.metrics.errors.increment();
        if self.period_start.elapsed() >= WARNING_PERIOD {
            self.period_start = Instant::now();
            self.logged_causes.clear();
        }
        if self.logged_causes.len() < MAX_WARNINGS_IN_A_PERIOD
            && self.logged_causes.insert(error.to_string())
        {
            self.has_logged_success = false;
            tracing::warn!(store = %self.store, %error, "cannot share state; going on alone until that works again");
        }
    }
}
