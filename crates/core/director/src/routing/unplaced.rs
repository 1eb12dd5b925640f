//! Keeps a request in sight until it has an endpoint.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use warmlane_plugin::runtime::Unsent;
use warmlane_types::{Outcome, Rejection};

use crate::intake::Arrival;

/// A whole request that is neither placed nor refused yet. If it is dropped so, its client has left.
pub(crate) struct Unplaced<'a> {
    pub(crate) arrival: &'a Arrival,
    /// When it joined the queue and the log's number for its wait, while it is there.
    waiting: Option<(Instant, Option<u64>)>,
    /// How long it was in the queue, once it has come out.
    pub(super) waited: Option<Duration>,
    is_decided: bool,
}

impl<'a> Unplaced<'a> {
    pub(super) fn new(arrival: &'a Arrival) -> Self {
        Self { arrival, waiting: None, waited: None, is_decided: false }
    }

    pub(crate) fn begin_wait(&mut self) {
        let Arrival { shared, request, time, .. } = self.arrival;
        let number = shared.settings.log.as_ref().map(|log| log.on_queued(request, *time));
        self.waiting = Some((shared.host.now(), number));
    }

    pub(super) fn end_wait(&mut self) {
        let Some((since, number)) = self.waiting.take() else { return };
        let shared = &self.arrival.shared;
        self.waited = Some(shared.host.now() - since);
        if let Some((log, number)) = shared.settings.log.as_ref().zip(number) {
            log.on_dequeued(number);
        }
    }

    /// It has an endpoint, or else this `rejection`.
    pub(super) fn decide(mut self, rejection: Option<&Rejection>) {
        self.is_decided = true;
        if let Some(rejection) = rejection {
            self.arrival.log_unsent(Outcome::Rejected, Some(rejection), 0);
        }
    }
}

impl Drop for Unplaced<'_> {
    fn drop(&mut self) {
        if self.is_decided {
            return;
        }
        self.end_wait();
        let Arrival { shared, request, time, .. } = self.arrival;
        if let Some(log) = &shared.settings.log {
            log.on_abandoned(request, *time, self.waited);
        }
        let is_stopping = shared.is_stopping.load(Relaxed);
        let outcome = if is_stopping { Outcome::Shutdown } else { Outcome::Cancelled };
        self.arrival.log_unsent(outcome, None, 0);
    }
}

impl Arrival {
    /// Tells any recording that the request ends without an endpoint.
    pub(crate) fn log_unsent(
        &self,
        outcome: Outcome,
        rejection: Option<&Rejection>,
        unread_bytes: usize,
    ) {
        if let Some(log) = &self.plan.pipeline.unsent_log {
            let status = rejection.map(|rejection| rejection.code.status());
            let elapsed = self.shared.host.now() - self.time;
            log.on_unsent(&self.request, Unsent { outcome, status, elapsed, unread_bytes });
        }
    }
}
