//! From a whole request to an attempt: parse, wait, pick, book.

use std::mem;
use std::net::SocketAddr;

use bytes::Bytes;
use warmlane_plugin::{Departure, Pick};
use warmlane_types::{ErrorCode, Failure, HeaderEdits, Rejection};

use crate::attempt::Attempt;
use crate::budget::Lease;
use crate::decision::{Forecast, Notes};
use crate::destination::{DESTINATION_HEADER, Destination};
use crate::observer::Event;
use crate::pick::{Allowed, Picked, Picking};
use crate::queue::Ticket;
use crate::recovery::{ProxyRetries, Recovery};
use crate::refusal::Refusal;
use crate::request::{Inner, Request};
use crate::response::Response;
use crate::subset::Subset;
use crate::timers::Point;
use crate::{health, parsing};

/// What a driver is to send for one attempt.
#[derive(Debug)]
#[non_exhaustive]
pub struct Dispatch {
    /// Where to send it.
    pub address: SocketAddr,
    /// Where a proxy that retries by itself may send it next, best first.
    pub fallbacks: Vec<SocketAddr>,
    /// When that proxy may do so, if it [asked](Request::leave_retries_to_proxy).
    pub proxy_retries: Option<ProxyRetries>,
    /// What the driver may do if the attempt fails.
    pub recovery: Recovery,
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

    /// Says that the proxy retries by itself, and takes its fallbacks apart from the destination header.
    ///
    /// The next best endpoints are then added to [`Dispatch::fallbacks`], however few the picker lists.
    pub fn leave_retries_to_proxy(&mut self) {
        self.0.does_proxy_retry = true;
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
            inner.check_repeatable();
            inner.begin_attempt(ticket).await
        };
        dispatch.await.map_err(|rejection| self.refuse(rejection))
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

    pub(crate) async fn begin_attempt(
        &mut self,
        ticket: Option<Ticket>,
    ) -> Result<Dispatch, Rejection> {
        let (pipeline, members) =
            (self.context.pipeline.clone(), self.context.route.pool.snapshot());
        let mut notes = self.context.shared.notes_decisions.then(|| Notes::new(&pipeline));
        self.avoided = health::avoided(&self.context, &self.request, &mut self.state);
        let picking = Picking {
            allowed: Allowed::of(
                &self.context.shared,
                &self.request,
                self.subset.as_ref(),
                &self.history,
            ),
            avoided: &self.avoided,
            wants_runners_up: self.does_proxy_retry,
        };
        let picked = picking.run(&pipeline, &members, &mut self.state, notes.as_mut()).await;
        let notes = notes.unwrap_or_default();
        let Picked { placement, runners_up, positions, forecast } = match picked {
            Ok(picked) => picked,
            Err(rejection) => {
                if !self.history.is_retry() {
                    self.decide(members.clone(), notes, Err(&rejection));
                }
                return Err(rejection);
            }
        };

        let (now, primary) = (self.now(), placement.primary());
        let member_of = |pick: &Pick<'_>| &members[positions[pick.first().index()]];
        let member = member_of(primary);
        let mut destination =
            Destination::of(&placement, runners_up.as_deref(), &self.request.headers);
        let attempt = Attempt::begin(
            &self.context.route.pool,
            &self.request,
            (member, primary),
            placement.stages().iter().map(|stage| (member_of(stage), stage)),
            &destination,
            now,
        );
        drop(ticket);
        self.replace_attempt(attempt, forecast, 1 + primary.fallbacks().len());
        let proxy_retries = runners_up.map(|runners_up| {
            let fallbacks = primary.fallbacks().iter().chain(&runners_up);
            let fallbacks = fallbacks.map(|it| &members[positions[it.index()]]);
            self.proxy_retries(&fallbacks.take(destination.fallbacks.len()).collect::<Vec<_>>())
        });
        let decision = self.decide(members.clone(), notes, Ok(primary.first().index()));
        let reported = decision.filter(|_| self.context.shared.settings.reports_scores);
        let scores = reported.map(|it| it.scores(primary.profile())).unwrap_or_default();
        self.tell(Event::AttemptBegan { member, forecast });

        let has_stages = !placement.stages().is_empty();
        let mut departure = Departure::new(placement).with_retry(self.history.is_retry());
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
            proxy_retries,
            recovery: self.recovery(body.len(), members.len()),
            destinations: list,
            headers,
            body,
            is_rewritten: self.is_body_edited,
            scores,
            forecast,
            has_stages,
        })
    }

    /// Makes `attempt` the current one. Its picker has `listed` so many endpoints.
    fn replace_attempt(&mut self, mut attempt: Attempt, forecast: Forecast, listed: usize) {
        let member = attempt.member().clone();
        attempt.stall_limit = health::stall_limit(&self.context, &self.request, &member);
        let stake = self.attempt.as_ref().and_then(|it| it.stake);
        match self.history.failed.last().map(|it| it.failure) {
            Some(Failure::Unreachable) => attempt.stake = stake,
            Some(failure) => attempt.stake = Some((failure, 1 + stake.map_or(0, |it| it.1))),
            None => {
                self.context.route.retry_budget.earn();
                self.listed_endpoints = listed;
            }
        }
        self.history.attempts += 1;
        self.attempt = Some(attempt);
        match &mut self.response {
            // The client's stream goes on.
            Some(response) if response.head.is_some() => response.member = member,
            _ => {
                let assembles_answer = self.context.pipeline.assembles_answers;
                self.response = Some(Response::new(member, forecast, assembles_answer));
            }
        }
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

        let (body, memory) = self.release_body();
        // A body that has come back from a driver has its lease already.
        let body = if self.history.is_retry() { body } else { memory.attach(body) };
        if let Some(attempt) = &mut self.attempt {
            attempt.set_costs(departure.picks());
        }
        first_rejection.map_or(Ok(body), Err)
    }

    /// Gives up the body and the prompt's text, and returns the body with the memory of both.
    pub(crate) fn release_body(&mut self) -> (Bytes, Lease) {
        self.request.prompt.release_text();
        let memory = mem::replace(&mut self.memory, self.context.shared.memory.lease());
        (mem::take(&mut self.request.body), memory)
    }
}
