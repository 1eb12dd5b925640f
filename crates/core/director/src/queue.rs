//! Holds requests back, by priority and fairly, while the pool is full.
//!
//! A request asks the [`Queue`] for a [`Ticket`], and keeps it until its load is booked on an endpoint.
//! Until then the ticket counts as load itself, so a burst cannot overshoot. Dropping a ticket, at any
//! point, gives back whatever it holds.
//!
//! While requests wait, one task wakes when the pool may have room or a request expires.

mod error;
mod metrics;
mod state;
#[cfg(test)]
mod tests;
mod waiters;

use std::sync::Arc;

use parking_lot::Mutex;
use warmlane_metrics::Histogram;
use warmlane_plugin::runtime::{Capacity, FlowControl};
use warmlane_plugin::{Host, InferenceRequest};
use warmlane_pool::Pool;

pub use self::error::QueueError;
use self::state::{Progress, State, Verdict};
use self::waiters::Number;

/// Lets requests through to one pool. It outlives any change of settings.
#[derive(Debug)]
pub(crate) struct Queue(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    host: Host,
    pool: Pool,
    state: Mutex<State>,
    cycle_time: Histogram,
}

/// A request's place in the queue, and then the capacity that is kept for it.
#[derive(Debug)]
#[must_use = "dropping a ticket gives up its place"]
pub(crate) struct Ticket {
    queue: Arc<Shared>,
    number: Number,
    verdict: Option<Verdict>,
}

impl Queue {
    /// A queue in front of `pool`, in a router that has `room` for so many requests and bytes of bodies.
    pub(crate) fn new(host: &Host, pool: &Pool, room: Capacity, settings: FlowControl) -> Self {
        let shared = Arc::new(Shared {
            host: host.clone(),
            pool: pool.clone(),
            state: Mutex::new(State::new(host, pool, room, settings)),
            cycle_time: metrics::cycle_time(host.metrics()),
        });
        let queue = Arc::downgrade(&shared);
        host.metrics().add_source(move |registry| {
            if let Some(queue) = queue.upgrade() {
                metrics::export(&queue.pool.settings().name, &queue.state.lock(), registry);
            }
        });
        Self(shared)
    }

    /// Applies `settings` from now on, to the requests that are waiting too.
    pub(crate) fn configure(&self, settings: FlowControl) {
        self.0.state.lock().settings = settings;
        self.0.pool.changes().notify_one();
    }

    /// From now on turns away whatever would have to wait.
    pub(crate) fn close(&self) {
        self.0.state.lock().is_stopping = true;
        self.0.pool.changes().notify_one();
    }

    /// Lets `request` in, queues it, or turns it away.
    pub(crate) fn enter(&self, request: &InferenceRequest) -> Result<Ticket, QueueError> {
        let mut state = self.0.state.lock();
        let (number, verdict) = state.enter(request)?;
        let must_start = verdict.is_some() && !std::mem::replace(&mut state.is_releasing, true);
        drop(state);
        if must_start {
            self.0.host.spawn(self.0.clone().release_waiters());
        }
        Ok(Ticket { queue: self.0.clone(), number, verdict })
    }
}

impl Shared {
    /// Releases waiters as room appears, until there are none.
    async fn release_waiters(self: Arc<Self>) {
        loop {
            // A change between the look and the wait is not missed, since it leaves a permit.
            let changed = self.pool.changes().notified();
            match self.advance() {
                // A long run of releases must not keep those released from running.
                Progress::Moved => tokio::task::coop::consume_budget().await,
                Progress::Blocked(Some(timeout)) => _ = self.host.timeout(timeout, changed).await,
                Progress::Blocked(None) => changed.await,
                Progress::Empty => return,
            }
        }
    }

    fn advance(&self) -> Progress {
        let (start, mut state) = (self.host.now(), self.state.lock());
        let progress = state.advance();
        state.is_releasing = !matches!(progress, Progress::Empty);
        drop(state);
        self.cycle_time.observe((self.host.now() - start).as_secs_f64());
        progress
    }
}

impl Ticket {
    /// Whether it has to wait.
    pub(crate) fn is_queued(&self) -> bool {
        self.verdict.is_some()
    }

    /// Returns once the request may go. Keep the ticket until its load is booked.
    pub(crate) async fn wait(&mut self) -> Result<(), QueueError> {
        let Some(verdict) = &mut self.verdict else { return Ok(()) };
        // The sender is dropped unused only when the ticket is.
        let verdict = verdict.await.unwrap_or(Ok(()));
        self.verdict = None;
        verdict
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.queue.state.lock().leave(self.number);
        self.queue.pool.changes().notify_one();
    }
}
