//! The guard of a request: how it begins, and the one way in which it ends.

use std::mem;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use bytes::Bytes;
use warmlane_parser::Progress;
use warmlane_plugin::runtime::Named;
use warmlane_plugin::{Grant, RequestState};
use warmlane_pool::Snapshot;
use warmlane_types::{EndpointKey, Failure, HeaderEdits, InferenceRequest, Outcome, Rejection};

use crate::attempt::Attempt;
use crate::budget::Lease;
use crate::context::{Context, Shared};
use crate::decision::{AttemptResult, Decision, Notes};
use crate::health::Judging;
use crate::history::{FailedAttempt, History, Next};
use crate::local_reply::LocalReply;
use crate::observer::{Ending, Event, Watchers};
use crate::response::Response;
use crate::subset::Subset;
use crate::timers::Point;
use crate::trust::Trust;
use crate::upload::Upload;
use crate::{authentication, identity};

/// What a header takes besides its name and value, as HTTP/2 counts it.
const HEADER_OVERHEAD_BYTES: usize = 32;

/// A client's request, from its first header to the last byte of its response.
///
/// It owns its memory, its attempt and the plugins' state. Dropping it is the one way that it ends: if
/// it had an endpoint, every `on_end` hook runs, and then all of that is released. The methods that take
/// `self` only say why before they drop it.
#[derive(Debug)]
#[must_use = "dropping a request ends it"]
pub struct Request(pub(crate) Box<Inner>);

#[derive(Debug)]
#[expect(clippy::struct_excessive_bools, reason = "they are independent facts")]
pub(crate) struct Inner {
    pub(crate) context: Context,
    /// What plugins and observers are shown.
    pub(crate) request: InferenceRequest,
    pub(crate) began: Instant,
    pub(crate) watchers: Watchers,

    pub(crate) trust: Trust,
    /// The claims that were not believed, and the client's credentials. They must not reach the endpoint either.
    pub(crate) removed_headers: Vec<String>,
    /// What its client may do, if the profile has an authenticator.
    pub(crate) grant: Option<Named<dyn Grant>>,
    /// Why the authenticator did not let it in.
    denial: Option<Rejection>,
    pub(crate) objective: Option<String>,
    pub(crate) may_carry_pod_key: bool,
    /// Whether its grant counts tokens, and whether only that has asked for the stream's usage.
    pub(crate) needs_usage: bool,
    pub(crate) hides_usage: bool,
    has_generated_id: bool,
    /// The body, until it is whole.
    pub(crate) upload: Upload,
    /// Whether the body to forward differs from the one that came.
    pub(crate) is_body_edited: bool,

    pub(crate) subset: Option<Subset>,
    pub(crate) does_proxy_retry: bool,
    pub(crate) may_be_held: bool,
    /// Whether it does no harm if two endpoints run it.
    pub(crate) is_repeatable: bool,
    /// How many endpoints the first pick listed.
    pub(crate) listed_endpoints: usize,
    /// The endpoints that the latest pick was to avoid, sorted.
    pub(crate) avoided: Vec<EndpointKey>,
    /// How long it waited in the queue, if it had to.
    pub(crate) waited: Option<Duration>,
    is_decided: bool,
    pub(crate) state: RequestState,
    pub(crate) history: History,
    /// The latest attempt. It is there from the first pick on.
    pub(crate) attempt: Option<Attempt>,
    /// What has come of the latest attempt. It is there from the first pick on.
    pub(crate) response: Option<Response>,
    /// The outcome, where the response does not tell it.
    pub(crate) outcome: Option<Outcome>,
    rejection: Option<Rejection>,

    /// The memory of its body and prompt, and later of its response.
    pub(crate) memory: Lease,
    /// The memory of its headers, if there was room.
    header_memory: Option<Lease>,
    /// Its place among the open requests, if there was one.
    stream: Option<Lease>,
    /// The same among those of its route.
    pub(crate) route_stream: Option<Lease>,
}

impl Request {
    /// Starts on `request`, which has its path, its API and its headers.
    pub(crate) fn new(context: Context, mut request: InferenceRequest, trust: Trust) -> Self {
        let Context { shared, pipeline, .. } = &context;
        let (host, began) = (&shared.host, shared.host.now());
        let mut removed_headers = trust.remove_claims(&mut request.headers);
        request.is_untrusted |= trust == Trust::Untrusted;
        let has_generated_id = identity::give_id(host, &mut request);
        let (grant, denial) =
            match authentication::authenticate(&context, &mut request, &mut removed_headers) {
                Ok(grant) => (grant, None),
                Err(denial) => (None, Some(denial)),
            };
        let objective = identity::identify(host, pipeline, grant.as_ref(), &mut request);
        let needs_usage =
            grant.as_ref().and_then(|it| it.call(host, "needs_usage", Grant::needs_usage));

        let mut header_memory = shared.memory.lease();
        let sizes = request.headers.iter().map(|(name, value)| name.len() + value.len());
        let header_bytes: usize = sizes.map(|size| size + HEADER_OVERHEAD_BYTES).sum();
        let observers = if request.is_dry_run { &[][..] } else { &shared.settings.observers };
        let mut inner = Box::new(Inner {
            began,
            watchers: Watchers::new(observers, &request, began),
            trust,
            removed_headers,
            grant,
            denial,
            objective,
            may_carry_pod_key: true,
            needs_usage: needs_usage == Some(true),
            hides_usage: false,
            has_generated_id,
            upload: Upload::new(&request.headers),
            is_body_edited: false,
            subset: None,
            does_proxy_retry: false,
            may_be_held: true,
            is_repeatable: false,
            listed_endpoints: 0,
            avoided: Vec::new(),
            waited: None,
            is_decided: false,
            state: RequestState::default(),
            history: History::default(),
            attempt: None,
            response: None,
            outcome: None,
            rejection: None,
            memory: shared.memory.lease(),
            // The path and the id are copies of headers, and a driver may keep the originals.
            header_memory: header_memory.resize_roughly(2 * header_bytes).then_some(header_memory),
            stream: shared.streams.lease_of(1),
            route_stream: None,
            request,
            context,
        });
        inner.prioritise();
        Self(inner)
    }

    /// Refuses a request from an unknown client, or one that is past a limit by its headers alone. Call it before
    /// waiting for the body.
    pub fn check_headers(&mut self) -> Result<(), LocalReply> {
        self.check_client()?;
        let Shared { settings, memory, .. } = &*self.0.context.shared;
        let (limits, bytes) = (&settings.limits, self.0.upload.declared_bytes);
        let rejection = if self.0.stream.is_none() {
            limits.too_many_streams()
        } else if bytes > limits.largest_body() {
            limits.body_too_large()
        } else if self.0.header_memory.is_none()
            || 2 * bytes > limits.max_buffered_bytes.saturating_sub(memory.used())
        {
            // The declared size is not reserved, or a false one could keep other requests out.
            limits.out_of_memory()
        } else {
            return Ok(());
        };
        Err(self.refuse(rejection))
    }

    pub(crate) fn check_client(&mut self) -> Result<(), LocalReply> {
        self.0.denial.clone().map_or(Ok(()), |denial| Err(self.refuse(denial)))
    }

    /// Adds the next chunk of the body.
    pub fn push(&mut self, chunk: Bytes) -> Result<(), LocalReply> {
        self.0.push(chunk).map_err(|rejection| self.refuse(rejection))
    }

    /// Refuses the request, through no fault of an endpoint's. The driver sends this, and drops the request.
    pub fn refuse(&mut self, rejection: Rejection) -> LocalReply {
        if !self.0.is_decided {
            let members = self.0.context.route.pool.snapshot();
            self.0.decide(members, Notes::default(), Err(&rejection));
        }
        self.0.answer_with(rejection, Outcome::Rejected)
    }

    /// The error behind the [`LocalReply`] that it has given, if it has.
    pub fn rejection(&self) -> Option<&Rejection> {
        self.0.rejection.as_ref()
    }
}

impl Inner {
    pub(crate) fn push(&mut self, chunk: Bytes) -> Result<(), Rejection> {
        self.upload.push(chunk, &self.context.shared.settings.limits, &mut self.memory)
    }

    pub(crate) fn now(&self) -> Instant {
        self.context.shared.host.now()
    }

    pub(crate) fn tell(&mut self, event: Event<'_>) {
        self.watchers.tell(&self.request, self.context.shared.host.now(), event);
    }

    /// Tells the observers which of the candidates in `notes` was picked, or why none was.
    pub(crate) fn decide(
        &mut self,
        members: Snapshot,
        mut notes: Notes,
        result: Result<usize, &Rejection>,
    ) -> Option<Arc<Decision>> {
        self.is_decided = true;
        self.context.shared.notes_decisions.then(|| {
            (notes.waited, notes.served_model) = (self.waited, self.served_model());
            notes.failed_attempts.clone_from(&self.history.failed);
            let result = result.map_err(Clone::clone);
            let decision =
                Arc::new(Decision::new(&self.request, self.began, members, notes, result));
            self.tell(Event::Decided(&decision));
            decision
        })
    }

    /// The base model of its route, if there are several and one of them serves it.
    pub(crate) fn served_model(&self) -> Option<Arc<String>> {
        self.route_stream.as_ref().and_then(|_| self.context.route.model())
    }

    /// Makes an error of Warmlane's own the answer.
    pub(crate) fn answer_with(&mut self, rejection: Rejection, outcome: Outcome) -> LocalReply {
        let mut refusal = LocalReply::refusal(&self.request, &rejection);
        self.announce_id(&mut refusal.headers);
        (self.outcome, self.rejection) = (Some(outcome), Some(rejection));
        refusal
    }

    /// Passes the request's id on, if the client did not choose it.
    pub(crate) fn announce_id(&self, edits: &mut HeaderEdits) {
        if self.has_generated_id {
            edits.set(identity::REQUEST_ID_HEADER, self.request.id.as_str());
        }
    }

    /// How many answers it asks for. A call without a prompt, such as a CORS preflight, asks for none.
    pub(crate) fn choices(&self) -> usize {
        let InferenceRequest { prompt, choices, .. } = &self.request;
        let prompts = if prompt.tokens() == 0 { 0 } else { prompt.sequences().len().max(1) };
        prompts.saturating_mul(*choices as usize)
    }

    /// Tells the budget, the health policy and the observers of the current attempt's `failure`, once.
    pub(crate) fn fail_attempt(&mut self, failure: Failure, next: Next) {
        let now = self.now();
        let Self {
            context, request, state, attempt: Some(attempt), response: Some(response), ..
        } = self
        else {
            return;
        };
        if mem::replace(&mut attempt.has_failed, true) {
            return;
        }
        if let Some((earlier, retries)) = attempt.stake.take_if(|_| !next.is_attempt()) {
            context.route.retry_budget.charge(earlier, retries);
        }
        Judging { context, request, state, now }.on_failure(attempt, failure, next.is_attempt());

        let (endpoint, elapsed) = (attempt.member().endpoint().id().clone(), now - self.began);
        let failed = FailedAttempt { endpoint, failure, elapsed, next };
        let view = response.view(request, elapsed);
        let result = AttemptResult::new(Outcome::EngineError, &view, response.forecast);
        self.watchers.tell(request, now, Event::AttemptFailed(&failed, result));
        self.history.failed.push(failed);
    }

    /// Reports how the last attempt went, for a request that has come to this `outcome`.
    fn end_attempt(&mut self, outcome: Outcome, now: Instant) {
        let Some(attempt) = &self.attempt else { return };
        match outcome {
            Outcome::EngineError => {
                let failure = self.response.as_ref().and_then(Response::failure);
                self.fail_attempt(failure.unwrap_or(Failure::Broken), Next::Nothing);
            }
            Outcome::Cancelled if attempt.has_stalled(now) => {
                self.fail_attempt(Failure::Stalled, Next::Nothing);
            }
            // A pod can list its models and be unable to serve them.
            Outcome::Completed if self.request.prompt.tokens() > 0 => {
                self.context.route.pool.report_success(attempt.member(), attempt.sent);
            }
            _ => {}
        }
    }

    /// What the outcome would be if the request ended now.
    pub(crate) fn outcome(&self) -> Outcome {
        let by_response = |response: &Response| match response.progress() {
            _ if response.failure().is_some() => Some(Outcome::EngineError),
            Progress::Finished => Some(Outcome::Completed),
            Progress::Generating | Progress::Failed => None,
            Progress::Idle => response.end_of_stream.then_some(Outcome::Completed),
        };
        self.outcome.or_else(|| self.response.as_ref().and_then(by_response)).unwrap_or_else(|| {
            let is_stopping = self.context.shared.is_stopping.load(Relaxed);
            if is_stopping { Outcome::Shutdown } else { Outcome::Cancelled }
        })
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        let (outcome, now) = (self.outcome(), self.now());
        self.end_attempt(outcome, now);
        let (request, pipeline) = (&self.request, &self.context.pipeline);
        let forecast = self.response.as_ref().map(|it| it.forecast).unwrap_or_default();
        let response = self.response.as_ref().map(|it| it.view(request, now - self.began));
        let mut state = mem::take(&mut self.state);
        if let Some(response) = &response {
            for hook in &pipeline.post_response {
                pipeline.timers.call(Point::ResponseEnd, hook, request, |hook| {
                    hook.on_end(request, &mut state, response, outcome);
                });
            }
        }
        self.ask_grant("on_end", |it| it.on_end(request, response.as_ref()));
        // The state's destructors are plugin code too.
        let _ = panic::catch_unwind(AssertUnwindSafe(|| drop(state)));

        let ending = Ending {
            outcome,
            rejection: self.rejection.as_ref(),
            response: response.as_ref(),
            forecast,
            unread_bytes: self.upload.size(),
        };
        self.watchers.tell(request, now, Event::Ended(&ending));
    }
}
