//! The events of a request, for whatever reports on it.

use std::fmt::{self, Debug};
use std::sync::Arc;
use std::time::{Duration, Instant};

use warmlane_parser::Output;
use warmlane_pool::Member;
use warmlane_types::{
    Endpoint, HeaderEdits, InferenceRequest, InferenceResponse, Outcome, Rejection,
};

use crate::decision::{AttemptResult, Decision, Forecast};
use crate::history::FailedAttempt;
use crate::queue::{QueueError, TicketStub};
use crate::route::Route;

/// Reports on requests, and has no say in where they go. It runs on each request's own task.
pub trait Observer: Debug + Send + Sync {
    /// Starts to follow `request`, whose headers have come at `began`, or passes it over.
    fn watch(self: Arc<Self>, request: &InferenceRequest, began: Instant) -> Option<Watcher>;

    /// Whether it needs [`Event::Decided`], which costs each pick some time.
    fn wants_decisions(&self) -> bool {
        false
    }
}

/// Takes each event of one request, with its time.
pub type Watcher = Box<dyn FnMut(&InferenceRequest, Instant, &mut Event<'_>) + Send + Sync>;

/// A step of a request, in the order in which they come. Only [`Event::Ended`] always does.
#[derive(Debug)]
#[non_exhaustive]
pub enum Event<'a> {
    /// The body is whole and has been read. The prompt's text is there until the request is sent.
    Parsed {
        /// The name of the model rewrite that applied.
        rewrite: Option<&'a str>,
    },
    /// It has come to the queue: to wait, or because flow control is on.
    Queued {
        /// The name of its pool.
        pool: &'a str,
        /// Its place, if it has to wait there.
        ticket: Option<TicketStub>,
        /// How long it took to join.
        joining: Duration,
    },
    /// It has left the queue, with its last pick or with an error.
    Dequeued(Option<&'a QueueError>),
    /// An endpoint has been picked, or the request refused without one.
    Decided(&'a Arc<Decision>),
    /// An attempt has begun, and no `PreRequest` hook has run for it yet.
    AttemptBegan {
        /// The route of its model.
        route: &'a Route,
        /// Where it is.
        member: &'a Member,
        /// What the prefix index promised.
        forecast: Forecast,
    },
    /// The attempt is about to be sent.
    Sending {
        /// Where to.
        endpoint: &'a Endpoint,
        /// The changes to the request's headers.
        headers: &'a mut HeaderEdits,
    },
    /// The attempt has failed. A stall that no attempt follows may still be answered.
    AttemptFailed(&'a FailedAttempt, AttemptResult),
    /// The response's headers have come.
    Headers(&'a InferenceResponse<'a>),
    /// A chunk of the response has come.
    Chunk(&'a InferenceResponse<'a>, Output),
    /// The request is over.
    Ended(&'a Ending<'a>),
}

/// How a request ended.
#[derive(Debug)]
pub struct Ending<'a> {
    /// Why.
    pub outcome: Outcome,
    /// The error of Warmlane's own that the client was given.
    pub rejection: Option<&'a Rejection>,
    /// What came of the last attempt, if there was one.
    pub response: Option<&'a InferenceResponse<'a>>,
    /// What the prefix index promised for that attempt.
    pub forecast: Forecast,
    /// The size of a body that was never whole, or else 0.
    pub unread_bytes: usize,
}

impl Ending<'_> {
    /// The result of the last attempt, if there was one.
    pub fn attempt(&self) -> Option<AttemptResult> {
        self.response.map(|response| AttemptResult::new(self.outcome, response, self.forecast))
    }
}

/// Those that follow one request.
#[derive(Default)]
pub(crate) struct Watchers(Vec<Watcher>);

impl Watchers {
    pub(crate) fn new(
        observers: &[Arc<dyn Observer>],
        request: &InferenceRequest,
        began: Instant,
    ) -> Self {
        Self(observers.iter().filter_map(|it| it.clone().watch(request, began)).collect())
    }

    #[inline]
    pub(crate) fn tell(&mut self, request: &InferenceRequest, now: Instant, mut event: Event<'_>) {
        for watcher in &mut self.0 {
            watcher(request, now, &mut event);
        }
    }
}

impl Debug for Watchers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Watchers").field(&self.0.len()).finish()
    }
}
