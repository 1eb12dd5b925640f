//! Where requests wait, by priority and fairly, until an endpoint that is good for them has room.
//!
//! Two things keep a request here. Flow control's detector sets a [`Limit`], which ends in a refusal if it
//! lasts. The release policy *holds* a request that an engine could not start on, and in the end lets it go.
//!
//! | Endpoints | Are those that |
//! |---|---|
//! | usable | a request's filters could keep. Only they count towards its limit. |
//! | wanted | a held request would take now: its preferred ones, and later any |
//! | ready | the release policy says are not busy |
//! | shut | a higher priority waits for under its limit |
//!
//! A waiting request has a [`Ticket`], and keeps it until its load is booked on an endpoint. Dropping a ticket,
//! at any point, gives back whatever it has. While requests wait, one task wakes when the pool may have room.

mod error;
mod limit;
mod metrics;
mod room;
mod scan;
mod standing;
mod state;
#[cfg(test)]
mod tests;
mod waiters;
mod wish;

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Instant;

use arc_swap::{ArcSwap, Guard};
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::oneshot::error::TryRecvError;
use warmlane_metrics::Histogram;
use warmlane_plugin::runtime::FlowControl;
use warmlane_plugin::{Host, InferenceRequest, Load, Need};
use warmlane_pool::{Member, Pool};

pub use self::error::QueueError;
pub(crate) use self::limit::Limit;
pub(crate) use self::room::WaitingRoom;
pub use self::standing::{Awaited, Standing};
use self::state::{Progress, State, Verdict};
use self::waiters::Number;
pub(crate) use self::wish::{Endpoints, Offer, Wish};

/// Lets requests through to one pool. It outlives any change of settings.
#[derive(Debug)]
pub(crate) struct Queue(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    host: Host,
    pool: Pool,
    /// Those of the state, for requests that do not take its lock.
    settings: ArcSwap<FlowControl>,
    /// How many tickets there are. While there are none, a request that finds room takes no lock.
    tickets: AtomicUsize,
    state: Mutex<State>,
    cycle_time: Histogram,
}

/// A request's place in the queue, and then the room that is kept for it.
#[derive(Debug)]
#[must_use = "dropping a ticket gives up its place"]
pub(crate) struct Ticket {
    queue: Arc<Shared>,
    number: Number,
    since: Instant,
    verdict: Verdict,
}

/// Tells where the request with one ticket stands.
#[derive(Clone, Debug)]
pub struct TicketStub {
    queue: Weak<Shared>,
    number: Number,
}

impl TicketStub {
    /// `None` once it has been let go. It takes time in proportion to the queue's length.
    pub fn standing(&self) -> Option<Standing> {
        let queue = self.queue.upgrade()?;
        Standing::of(self.number, &queue.state.lock().queue, &queue.pool.snapshot())
    }
}

impl Queue {
    /// A queue in front of `pool`, which shares the `room` with the other queues.
    pub(crate) fn new(
        host: &Host,
        pool: &Pool,
        room: Arc<WaitingRoom>,
        settings: FlowControl,
    ) -> Self {
        let settings = Arc::new(settings);
        let shared = Arc::new(Shared {
            host: host.clone(),
            pool: pool.clone(),
            settings: ArcSwap::new(settings.clone()),
            tickets: AtomicUsize::new(0),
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

    pub(crate) fn settings(&self) -> Guard<Arc<FlowControl>> {
        self.0.settings.load()
    }

    /// Applies `settings` from now on, to the requests that are waiting too.
    pub(crate) fn configure(&self, settings: FlowControl) {
        let mut state = self.0.state.lock();
        state.settings = Arc::new(settings);
        self.0.settings.store(state.settings.clone());
        self.0.pool.changes().notify_one();
    }

    pub(crate) fn length(&self) -> usize {
        self.0.tickets.load(Relaxed)
    }

    /// Whether `request` may go to `member` at once: the `usable` endpoints are below its `limit`, and no
    /// waiter comes first.
    pub(crate) fn lets_pass(
        &self,
        request: &InferenceRequest,
        (limit, usable): (Option<&Limit<'_>>, &Endpoints),
        (member, need): (&Member, Option<&Need>),
    ) -> bool {
        let is_open =
            |reserved| limit.is_none_or(|it| it.is_open(&self.0.pool.snapshot(), usable, reserved));
        if self.0.tickets.load(Relaxed) == 0 {
            return is_open(Load::default());
        }
        let state = self.0.state.lock();
        is_open(state.reserved()) && state.is_first(request, member, need)
    }

    /// Refuses a request of negative priority if, with flow control off, the `usable` endpoints are saturated.
    pub(crate) fn shed(
        &self,
        settings: &FlowControl,
        usable: &Endpoints,
    ) -> Result<(), QueueError> {
        let Shared { host, pool, tickets, .. } = &*self.0;
        // Requests that are held here would otherwise queue in the engines, where the detector counts them.
        let held = Load::new(tickets.load(Relaxed).try_into().unwrap_or(u32::MAX), 0);
        let level = limit::saturation(host, settings, &usable.serving(&pool.snapshot()), held);
        if level.is_some_and(|level| level >= 1.0) {
            Err(self.0.state.lock().shed())
        } else {
            Ok(())
        }
    }

    /// Has `request` wait with this `wish`, or turns it away.
    pub(crate) fn join(
        &self,
        request: &InferenceRequest,
        wish: Wish,
    ) -> Result<Ticket, QueueError> {
        let (since, mut state) = (self.0.host.now(), self.0.state.lock());
        let number = state.issue_number(request, &wish, since)?;
        self.0.tickets.fetch_add(1, Relaxed);
        let verdict = state.place(number, since, request, wish);
        self.0.start_releasing(state);
        Ok(Ticket { queue: self.0.clone(), number, since, verdict })
    }
}

impl Shared {
    fn start_releasing(self: &Arc<Self>, mut state: MutexGuard<'_, State>) {
        let must_start = !std::mem::replace(&mut state.is_releasing, true);
        drop(state);
        if must_start {
            self.host.spawn(self.clone().release_waiters());
        } else {
            self.pool.changes().notify_one();
        }
    }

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
    pub(crate) fn stub(&self) -> TicketStub {
        TicketStub { queue: Arc::downgrade(&self.queue), number: self.number }
    }

    /// Returns once the request may go. Keep the ticket until its load is booked, or else [renew](Self::renew) it.
    pub(crate) async fn wait(&mut self) -> Result<Offer, QueueError> {
        // The sender is dropped unused only when the ticket is.
        (&mut self.verdict).await.unwrap_or_else(|_| Ok(Offer::default()))
    }

    /// Has `request` wait on with a new `wish`, as of its arrival. Returns instead any verdict that has come meanwhile.
    pub(crate) fn renew(
        &mut self,
        request: &InferenceRequest,
        wish: Wish,
    ) -> Option<Result<Offer, QueueError>> {
        let mut state = self.queue.state.lock();
        match self.verdict.try_recv() {
            Ok(verdict) => return Some(verdict),
            Err(TryRecvError::Empty | TryRecvError::Closed) => state.leave(self.number),
        }
        self.verdict = state.place(self.number, self.since, request, wish);
        self.queue.start_releasing(state);
        None
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.queue.state.lock().leave(self.number);
        self.queue.tickets.fetch_sub(1, Relaxed);
        self.queue.pool.changes().notify_one();
    }
}
