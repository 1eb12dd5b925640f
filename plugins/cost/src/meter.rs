//! The work that an endpoint does over time. An answer's duration is explained by all of it, not only its own.

use crate::engine_model::Work;

/// Sums over an endpoint's life. A copy is a reading.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Meter {
    pub(crate) time: f64,
    requests: f64,
    /// The prompt tokens of the requests in flight.
    pub(crate) context_tokens: f64,
    request_seconds: f64,
    context_seconds: f64,
    prefill: Work,
}

impl Meter {
    pub(crate) fn read(&mut self, now: f64) -> Self {
        self.request_seconds += self.requests * (now - self.time);
        self.context_seconds += self.context_tokens * (now - self.time);
        self.time = now;
        *self
    }

    pub(crate) fn add(&mut self, context_tokens: f64, prefill: Work, now: f64) {
        self.read(now);
        self.requests += 1.0;
        self.context_tokens += context_tokens;
        self.prefill = self.prefill + prefill;
    }

    pub(crate) fn remove(&mut self, context_tokens: f64, now: f64) {
        self.read(now);
        self.requests = (self.requests - 1.0).max(0.0);
        self.context_tokens = (self.context_tokens - context_tokens).max(0.0);
    }

    /// The work since the reading `start`, in which time the engine has made so many `steps`.
    pub(crate) fn work_since(&self, start: &Self, steps: f64) -> Work {
        let seconds = self.time - start.time;
        let requests = (self.request_seconds - start.request_seconds) / seconds;
        // Each answer adds to its context, and on average is half done.
        let context =
            (self.context_seconds - start.context_seconds) / seconds + requests * steps / 2.0;
        Work::steps(steps, requests, context) + (self.prefill - start.prefill)
    }
}
