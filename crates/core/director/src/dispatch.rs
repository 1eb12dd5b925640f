//! From a whole request to an attempt: parse, wait, pick, book.

use std::mem;
use std::net::SocketAddr;

use bytes::Bytes;
use warmlane_plugin::{Departure, Pick};
use warmlane_types::{ErrorCode, HeaderEdits, Outcome, Rejection};

use crate::attempt::Attempt;
use crate::decision::{AttemptResult, Forecast, Notes};
use crate::destination::{DESTINATION_HEADER, Destination};
use crate::observer::Event;
use crate::parsing;
use crate::pick::{Picked, Picking};
use crate::queue::Ticket;
use crate::refusal::Refusal;
use crate::request::{Inner, Request};
use crate::response::Response;
use crate::subset::Subset;
use crate::timers::Point;

/// What a driver is to send for one attempt.
#[derive(Debug)]
#[non_exhaustive]
pub struct Dispatch {
    /// Where to send it.
    pub address: SocketAddr,
    /// Where a proxy may send it if that address cannot be reached, best first, with any spares.
    pub fallbacks: Vec<SocketAddr>,
    /// The value of [`DESTINATION_HEADER`].
    pub destinations: String,
    /// The changes to the headers that the client sent, [`DESTINATION_HEADER`] among them.
    pub headers: HeaderEdits,
    /// The body: byte for byte as it came, but for a rewritten model and any claims that were removed.
    pub body: Bytes,
    /// Whether the body differs from the one that came.
    pub is_rewritten: bool,
    /// Each scored candidate's weighted sum, if the settings ask for them.
    pub scores: Vec<(SocketAddr, f64)>,
    /// What the prefix index promised.
    pub forecast: Forecast,
    /// Whether other endpoints work on it first, as in prefill/decode disaggregation.
    pub has_stages: bool,
}

impl Request {
    /// Keeps the request to the endpoints that the proxy allows.
    pub fn restrict_to(&mut self, subset: Subset) {
        self.0.subset = Some(subset);
    }

    /// For a proxy that retries by itself: has [`Dispatch::fallbacks`] end with the next best endpoints,
    /// whatever the picker lists, and [`Dispatch::destinations`] be one address.
    pub fn ask_for_spares(&mut self) {
        self.0.wants_spares = true;
    }

    /// Begins the first attempt, once the body is whole and the queue lets the request go.
    pub async fn dispatch(&mut self) -> Result<Dispatch, Refusal> {
        self.0.parse().map_err(|rejection| self.refuse(rejection))?;
        self.dispatch_parsed().await
    }

    /// As [`Request::dispatch`], for a request whose body needs no parsing.
    pub async fn dispatch_parsed(&mut self) -> Result<Dispatch, Refusal> {
        let inner = &mut *self.0;
        let dispatch = async {
            let ticket = inner.wait().await?;
            inner.begin_attempt(ticket).await
        };
        dispatch.await.map_err(|rejection| self.refuse(rejection))
    }

    /// Ends an attempt that was never sent, since its endpoint cannot be reached for this `cause`. It
    /// begins another with the dispatch's `body` if the rule in `retry.rs` allows, and else gives a 502.
    pub async fn retry(&mut self, body: Bytes, cause: &str) -> Result<Dispatch, Refusal> {
        let inner = &mut *self.0;
        let (now, failure) = (inner.now(), inner.failure(cause));
        if let Some((attempt, response)) = inner.attempt.as_ref().zip(inner.response.as_ref()) {
            inner.attempts.on_unreachable(response.endpoint(), attempt.address);
        }
        let members = inner.context.route.pool.snapshot();
        if inner.attempts.allow_another(now)
            && members.iter().any(|member| !inner.attempts.rule_out(member.endpoint()))
            && parsing::restore(&inner.context, &mut inner.request, body, &mut inner.memory).is_ok()
        {
            inner.end_failed_attempt();
            match inner.begin_attempt(None).await {
                Ok(dispatch) => return Ok(dispatch),
                Err(rejection) if inner.attempt.is_some() => return Err(self.refuse(rejection)),
                // That no other endpoint suits it says less than why the last one failed.
                Err(_) => {}
            }
        }
        Err(self.0.answer_with(failure, Outcome::EngineError))
    }

    /// Ends a request whose endpoint has failed for this `cause`, and may have begun on it. Returns the
    /// response for a client that has had none yet.
    pub fn fail(mut self, cause: &str) -> Refusal {
        let failure = self.0.failure(cause);
        self.0.answer_with(failure, Outcome::EngineError)
    }
}

impl Inner {
    pub(crate) fn parse(&mut self) -> Result<(), Rejection> {
        self.request.body = mem::take(&mut self.upload).into_body();
        let edits = parsing::parse(&self.context, &mut self.request, self.trust, &mut self.memory);
        let rewrite = edits.as_ref().ok().and_then(|edits| edits.rewrite.as_deref());
        self.tell(Event::Parsed { rewrite });
        self.is_body_edited = edits?.has_changed_body;
        Ok(())
    }

    /// Returns once the request may be picked for. The ticket holds its share of the pool until it is booked.
    async fn wait(&mut self) -> Result<Option<Ticket>, Rejection> {
        let is_queue_on = self.context.pipeline.flow_control.queueing.is_some();
        // With the queue off, a negative priority is still shed at saturation.
        if self.request.body.is_empty() || (!is_queue_on && self.request.priority >= 0) {
            return Ok(None);
        }
        let start = self.now();
        let entered = self.context.route.queue.enter(&self.request);
        let is_waiting = entered.as_ref().is_ok_and(Ticket::is_queued);
        if is_queue_on {
            self.tell(Event::Queued { is_waiting, joining: self.now() - start });
        }
        let ticket = match entered {
            Ok(mut ticket) => ticket.wait().await.map(|()| ticket),
            Err(error) => Err(error),
        };
        self.waited = is_waiting.then(|| self.now() - start);
        if is_queue_on {
            self.tell(Event::Dequeued(ticket.as_ref().err()));
        }
        Ok(Some(ticket?))
    }

    async fn begin_attempt(&mut self, ticket: Option<Ticket>) -> Result<Dispatch, Rejection> {
        let (pipeline, members) =
            (self.context.pipeline.clone(), self.context.route.pool.snapshot());
        let mut notes = self.context.shared.notes_decisions.then(|| Notes::new(&pipeline));
        let picking = Picking {
            shared: &self.context.shared,
            request: &self.request,
            subset: self.subset.as_ref(),
            attempts: &self.attempts,
            wants_spares: self.wants_spares,
        };
        let picked = picking.run(&pipeline, &members, &mut self.state, notes.as_mut()).await;
        let notes = notes.unwrap_or_default();
        let Picked { placement, spares, positions, forecast } = match picked {
            Ok(picked) => picked,
            Err(rejection) => {
                if !self.attempts.have_failed() {
                    self.decide(members.clone(), notes, Err(&rejection));
                }
                return Err(rejection);
            }
        };

        let (now, primary) = (self.now(), placement.primary());
        let member_of = |pick: &Pick<'_>| &members[positions[pick.first().index()]];
        let member = member_of(primary);
        let mut destination = Destination::of(&placement, spares.as_deref(), &self.request.headers);
        self.attempt = Some(Attempt::begin(
            &self.context.route.pool,
            &self.request,
            (member, primary),
            placement.stages().iter().map(|stage| (member_of(stage), stage)),
            &destination,
            now,
        ));
        drop(ticket);
        self.attempts.on_began(now, 1 + primary.fallbacks().len());
        self.response = Some(Response::new(member.clone(), forecast, pipeline.assembles_answers));
        let decision = self.decide(members.clone(), notes, Ok(primary.first().index()));
        let reported = decision.filter(|_| self.context.shared.settings.reports_scores);
        let scores = reported.map(|it| it.scores(primary.profile())).unwrap_or_default();
        self.tell(Event::AttemptBegan { member, forecast });

        let has_stages = !placement.stages().is_empty();
        let mut departure = Departure::new(placement);
        *departure.headers_mut() = mem::take(&mut destination.headers);
        let body = self.run_pre_request(&mut departure)?;
        let mut headers = mem::take(departure.headers_mut());
        self.announce_id(&mut headers);
        self.tell(Event::Sending { endpoint: member.endpoint(), headers: &mut headers });
        let Destination { address, fallbacks, list, .. } = destination;
        headers.set(DESTINATION_HEADER, list.as_str());
        if self.is_body_edited {
            headers.set("content-length", body.len().to_string());
        }
        Ok(Dispatch {
            address,
            fallbacks,
            destinations: list,
            headers,
            body,
            is_rewritten: self.is_body_edited,
            scores,
            forecast,
            has_stages,
        })
    }

    /// Runs every `PreRequest` hook, and then lets go of the prompt's text and gives up the body.
    fn run_pre_request(&mut self, departure: &mut Departure<'_>) -> Result<Bytes, Rejection> {
        let Self { context, request, state, .. } = self;
        for name in &self.removed_claims {
            departure.headers_mut().remove(name);
        }
        let mut first_rejection = None;
        for hook in &context.pipeline.pre_request {
            let result = context.pipeline.timers.call(Point::PreRequest, hook, request, |hook| {
                hook.pre_request(request, state, departure)
            });
            let rejection = match result {
                Some(Ok(())) => continue,
                Some(Err(error)) => (error.downcast::<Rejection>())
                    .inspect_err(|error| hook.report(&context.shared.host, "pre_request", error))
                    .ok(),
                None => None,
            };
            let failed =
                || Rejection::new(ErrorCode::Internal, format!("the plugin {} failed", hook.name));
            first_rejection.get_or_insert_with(|| rejection.map_or_else(failed, |it| *it));
        }

        request.prompt.release_text();
        let memory = mem::replace(&mut self.memory, context.shared.memory.lease());
        let body = mem::take(&mut request.body);
        // A body that has come back from a driver has its lease already.
        let body = if self.attempts.have_failed() { body } else { memory.attach(body) };
        if let Some(attempt) = &mut self.attempt {
            attempt.set_costs(departure.picks());
        }
        first_rejection.map_or(Ok(body), Err)
    }

    /// Has the plugins take back what they did for the attempt, and releases it.
    fn end_failed_attempt(&mut self) {
        let now = self.now();
        let Self { context, request, state, response: Some(response), .. } = self else { return };
        for hook in &context.pipeline.pre_request {
            hook.call(&context.shared.host, "on_attempt_failed", |hook| {
                hook.on_attempt_failed(request, state, response.endpoint());
            });
        }
        let view = response.view(request, now - self.began);
        let result = AttemptResult::new(Outcome::EngineError, &view, response.forecast);
        self.tell(Event::AttemptFailed(result));
        if let Some(attempt) = self.attempt.take() {
            attempt.end_unreachable();
        }
    }

    fn failure(&self, cause: &str) -> Rejection {
        let endpoint = self.response.as_ref().map(|it| it.endpoint().id().to_string());
        let message = format!("the endpoint {} failed: {cause}", endpoint.unwrap_or_default());
        Rejection::new(ErrorCode::BadGateway, message)
    }
}
