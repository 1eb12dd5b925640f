//! Where a request's time went.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::words::milliseconds;
use crate::journal::Course;

/// The parts of a request's time so far, which follow each other in this order.
#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize)]
#[expect(clippy::struct_field_names, reason = "they are the API's names")]
pub(crate) struct TimeSplit {
    /// Receiving its body, and picking.
    pub(crate) receiving_ms: f64,
    /// In Warmlane's queue.
    pub(crate) queue_ms: f64,
    pub(crate) failed_attempts_ms: f64,
    /// From being sent to a stream's first token: the engine's queue and the prefill.
    pub(crate) prefill_ms: Option<f64>,
    pub(crate) decoding_ms: Option<f64>,
    /// Those two together, where no first token has been seen.
    pub(crate) engine_ms: Option<f64>,
}

impl TimeSplit {
    /// Of a request that has no pod yet.
    pub(super) fn of_wait(waited: Option<Duration>) -> Self {
        Self { queue_ms: waited.map_or(0.0, milliseconds), ..Self::default() }
    }

    /// Of a request that began `age` ago.
    pub(super) fn new(course: &Course, age: Duration) -> Self {
        let Course { decision, first_sent, sent, first_token, ending } = course;
        let between = |start: Duration, end: Duration| milliseconds(end.saturating_sub(start));
        let (waited, end) =
            (decision.waited.unwrap_or_default(), ending.map_or(age, |it| it.duration));
        let first_token = first_token.map(|time| time.max(*sent));
        Self {
            receiving_ms: between(waited, *first_sent),
            queue_ms: milliseconds(waited),
            failed_attempts_ms: between(*first_sent, *sent),
            prefill_ms: first_token.map(|time| between(*sent, time)),
            decoding_ms: first_token.map(|time| between(time, end)),
            engine_ms: (first_token.is_none() && decision.result.is_ok())
                .then(|| between(*sent, end)),
        }
    }

    /// Each part that it has, with its name for people.
    pub(crate) fn parts(&self) -> impl Iterator<Item = (&'static str, f64)> {
        let some = |time: f64| (time >= 0.5).then_some(time);
        let parts = [
            ("receiving", some(self.receiving_ms)),
            ("Warmlane's queue", Some(self.queue_ms)),
            ("failed attempts", some(self.failed_attempts_ms)),
            ("engine's queue and prefill", self.prefill_ms),
            ("decoding", self.decoding_ms),
            ("in the engine", self.engine_ms),
        ];
        parts.into_iter().filter_map(|(name, time)| Some((name, time?)))
    }
}
