//! From a whole request to an attempt: parse, pick, book.

use std::mem;
use std::net::SocketAddr;

use bytes::Bytes;
use warmlane_plugin::Departure;
use warmlane_pool::{Member, Snapshot};
use warmlane_types::{ErrorCode, Failure, HeaderEdits, Rejection};

use crate::admission::{Admission, Occasion, Plan, Terms};
use crate::attempt::{Attempt, Bookings};
use crate::budget::Lease;
use crate::context::Context;
use crate::decision::{Forecast, Notes};
use crate::destination::{DESTINATION_HEADER, Destination};
use crate::local_reply::LocalReply;
use crate::observer::Event;
use crate::pick::{Allowed, Picked, Picking, QueueSide};
use crate::plugin_failure::plugin_failed;
use crate::queue::Limit;
use crate::recovery::{ProxyRetries, Recovery};
use crate::request::{Inner, Request};
use crate::response::Response;
use crate::subset::Subset;
use crate::timers::Point;
use crate::usable::Usable;
use crate::{health, shortlist};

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
    /// The body: byte for byte as it came, but for a rewritten model, any claims that were removed, and a request for usage.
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

/// What came of a pick.
pub(crate) enum Step {
    Sent(Dispatch),
    Waits(Plan),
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

    /// Says that the proxy will not wait long for a pick, or hides when answers begin. Only flow control's
    /// limit then keeps the request in the queue.
    pub fn forbid_hold(&mut self) {
        self.0.may_be_held = false;
    }

    /// Says that whoever is given the [`Dispatch`] may be a client, and so must not be given the pods' key.
    pub fn withhold_pod_key(&mut self) {
        self.0.may_carry_pod_key = false;
    }

    /// Begins the first attempt, once the body is whole and the queue lets the request go.
    pub async fn dispatch(&mut self) -> Result<Dispatch, LocalReply> {
        self.check_client()?;
        if let Some(list) = self.0.list_models().map_err(|rejection| self.refuse(rejection))? {
            return Err(list);
        }
        self.0.parse_and_route().map_err(|rejection| self.refuse(rejection))?;
        self.dispatch_parsed().await
    }

    /// As [`Request::dispatch`], for a request whose body needs no parsing.
    pub async fn dispatch_parsed(&mut self) -> Result<Dispatch, LocalReply> {
        self.0.check_repeatable();
        self.0.first_attempt().await.map_err(|rejection| self.refuse(rejection))
    }
}

impl Inner {
    /// Picks for the request, and begins an attempt if the `terms` let it go.
    pub(crate) async fn try_attempt(&mut self, terms: &mut Terms) -> Result<Step, Rejection> {
        let members = self.context.route.pool.snapshot();
        let mut shortlist = self.shortlist(&members, terms);
        loop {
            if let Some(step) = self.try_among(&members, shortlist.take(), terms).await? {
                return Ok(step);
            }
        }
    }

    /// A shortlist is only for a request that will most likely go at once, and to any endpoint.
    fn shortlist(&mut self, members: &Snapshot, terms: &Terms) -> Option<Vec<usize>> {
        let Self { context, request, state, subset, history, .. } = self;
        let Context { shared, route, pipeline } = &*context;
        let is_of_use = members.len() > shortlist::SMALL_POOL
            && pipeline.suits_shortlist
            && matches!(terms.occasion, Occasion::Arrival)
            && route.waiting() == 0
            && Allowed::of(context, request, subset.as_ref(), history).is_any()
            // Saturation is that of the whole pool.
            && request.priority >= 0
            && Limit::of(&shared.host, &route.queue.settings(), request.priority).is_none();
        is_of_use.then(|| shortlist::draw((&shared.host, pipeline), (request, state), members))?
    }

    /// It is `None` if there is a `shortlist`, and the request cannot go to any of it at once.
    async fn try_among(
        &mut self,
        members: &Snapshot,
        shortlist: Option<Vec<usize>>,
        terms: &mut Terms,
    ) -> Result<Option<Step>, Rejection> {
        let Self { context, request, state, subset, history, .. } = self;
        let (pipeline, is_shortlisted) = (context.pipeline.clone(), shortlist.is_some());
        self.avoided = health::avoided(context, request, state);
        let picking = Picking {
            allowed: Allowed::of(context, request, subset.as_ref(), history),
            avoided: &self.avoided,
            wants_runners_up: self.does_proxy_retry,
        };
        let prepared =
            picking.prepare(&pipeline, (members, shortlist), state, terms.is_admitted).await;
        terms.is_admitted |= prepared.is_ok();

        let (host, settings) = (&context.shared.host, context.route.queue.settings());
        let limit = Limit::of(host, &settings, request.priority);
        let (offer, is_exempt) = (terms.offer(), matches!(terms.occasion, Occasion::Exempt));
        // With flow control off, a negative priority is shed at saturation.
        let may_be_shed =
            limit.is_none() && request.priority < 0 && matches!(terms.occasion, Occasion::Arrival);
        let mut usable = (!is_exempt && (limit.is_some() || may_be_shed)).then(Usable::default);
        let mut notes = context.shared.notes_decisions.then(|| Notes::new(&pipeline));
        let picked = prepared.and_then(|positions| {
            let side = QueueSide { limit: limit.as_ref(), offer, usable: usable.as_mut() };
            picking.schedule(&pipeline, (members, positions), state, side, notes.as_mut())
        });

        let usable = usable.unwrap_or_default();
        let shed = || context.route.queue.shed(&settings, &usable.all(members));
        let picked =
            if may_be_shed && let Err(error) = shed() { Err(error.into()) } else { picked };
        let admission =
            Admission { context, request, state, members, limit: limit.as_ref(), usable, terms };
        let picked = match picked {
            Ok(picked) if !(is_shortlisted && picked.is_last_resort) => picked,
            Ok(_) => return Ok(None),
            Err(_) if is_shortlisted => return Ok(None),
            Err(rejection) => {
                if let Some(plan) = admission.plan_for_room(&rejection) {
                    return Ok(Some(Step::Waits(plan)));
                }
                if !history.is_retry() {
                    self.leave_queue(terms, false);
                    self.decide(members.clone(), notes.unwrap_or_default(), Err(&rejection));
                }
                return Err(rejection);
            }
        };
        let is_below_limit = |member: &Member| {
            is_exempt || !limit.as_ref().is_some_and(|it| it.is_reached(&member.candidate(0)))
        };
        let booked =
            admission.lets_go(&picked).then(|| Bookings::of(&picked, members, is_below_limit));
        let Some(bookings) = booked.flatten() else {
            return Ok((!is_shortlisted).then(|| Step::Waits(admission.plan(Some(&picked)))));
        };
        let has_limit = limit.is_some();
        self.leave_queue(terms, has_limit);
        let dispatch = self.begin_attempt(members, picked, bookings, notes.unwrap_or_default())?;
        Ok(Some(Step::Sent(dispatch)))
    }

    fn begin_attempt(
        &mut self,
        members: &Snapshot,
        picked: Picked<'_>,
        bookings: Bookings,
        notes: Notes,
    ) -> Result<Dispatch, Rejection> {
        let Picked { placement, runners_up, positions, forecast, .. } = picked;
        let primary = placement.primary();
        let member = &members[positions[primary.first().index()]];
        let mut destination =
            Destination::of(&placement, runners_up.as_deref(), &self.request.headers);
        let attempt = Attempt::begin(
            &self.context.route.pool,
            &self.request,
            bookings,
            &destination,
            self.now(),
        );
        self.replace_attempt(attempt, forecast, 1 + primary.fallbacks().len());
        let proxy_retries = runners_up.map(|runners_up| {
            let fallbacks = primary.fallbacks().iter().chain(&runners_up);
            let fallbacks = fallbacks.map(|it| &members[positions[it.index()]]);
            self.proxy_retries(&fallbacks.take(destination.fallbacks.len()).collect::<Vec<_>>())
        });
        let decision = self.decide(members.clone(), notes, Ok(primary.first().index()));
        let reported = decision.filter(|_| self.context.shared.settings.reports_scores);
        let scores = reported.map(|it| it.scores(primary.profile())).unwrap_or_default();
        let (route, now) = (&*self.context.route, self.now());
        self.watchers.tell(&self.request, now, Event::AttemptBegan { route, member, forecast });

        let has_stages = !placement.stages().is_empty();
        let mut departure = Departure::new(placement).with_retry(self.history.is_retry());
        *departure.headers_mut() = mem::take(&mut destination.headers);
        let body = self.run_pre_request(&mut departure)?;
        let mut headers = mem::take(departure.headers_mut());
        self.announce_id(&mut headers);
        self.tell(Event::Sending { endpoint: member.endpoint(), headers: &mut headers });
        let Destination { address, fallbacks, list, .. } = destination;
        headers.set(DESTINATION_HEADER, list.as_str());
        if let Some(key) = self.pod_key() {
            headers.set("authorization", key.authorization());
        }
        if self.needs_usage {
            // A compressed response could not be counted.
            headers.remove("accept-encoding");
        }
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
        for name in &self.removed_headers {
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
            let failed = || plugin_failed(ErrorCode::Internal, &hook.name);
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
