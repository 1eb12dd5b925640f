use std::net::SocketAddr;
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Once, Weak};
use std::time::{Duration, Instant};

use bytes::Bytes;
use warmlane_parser::{NameRestorer, Output, Progress, ResponseReader};
use warmlane_plugin::{Departure, RequestState};
use warmlane_pool::{Booking, Pool};
use warmlane_types::{Answer, ErrorCode, HeaderEdits, Headers, Outcome, Rejection};

use crate::intake::Arrival;
use crate::metrics::Meter;
use crate::response::{Head, Response};
use crate::timers::Point;
use crate::{Decision, Ending, Forecast, Refusal, reading};

/// An engine opens a stream long before this. A client that gave up later has waited on one that hangs.
const HANGING: Duration = Duration::from_secs(10);

/// A request that has been given an endpoint.
///
/// It owns the request's bookings and the plugins' state, and dropping it is the one way that a
/// request ends: every `on_end` hook runs, and then the bookings are released. The methods that take
/// `self` only say why before they drop it.
#[derive(Debug)]
#[must_use = "dropping a flight ends its request"]
pub struct Flight(Box<Underway>);

#[derive(Debug)]
struct Underway {
    arrival: Arrival,
    state: RequestState,
    /// The bookings on endpoints that work before the primary answers.
    stages: Vec<Booking>,
    response: Response,
    sent: Instant,
    /// Where it was sent, which is a sidecar's port if the pick is a data-parallel rank.
    destination: SocketAddr,
    /// Where the proxy goes if the pick fails.
    fallbacks: Vec<SocketAddr>,
    expected_choices: usize,
    meter: Meter,
    forecast: Forecast,
    decision: Weak<Decision>,
    /// Why the driver let go, if it said.
    cause: Option<Cause>,
}

#[derive(Clone, Copy, Debug)]
enum Cause {
    Rejected(ErrorCode),
    EndpointFailed,
    Unobserved,
}

impl Flight {
    pub(crate) fn new(
        arrival: Arrival,
        state: RequestState,
        (booking, stages): (Booking, Vec<Booking>),
        forecast: Forecast,
        decision: Weak<Decision>,
    ) -> Self {
        let (shared, request) = (&arrival.shared, &arrival.request);
        let answer = arrival.plan.assembles_answers.then(Answer::default);
        let sequences = request.prompt.sequences().len().max(1);
        let meter = Meter::start(&shared.metrics, request, booking.member(), arrival.time);
        Self(Box::new(Underway {
            destination: booking.endpoint().address(),
            response: Response::new(booking, answer),
            sent: shared.host.now(),
            fallbacks: Vec::new(),
            expected_choices: sequences.saturating_mul(request.choices as usize),
            meter,
            cause: None,
            forecast,
            decision,
            arrival,
            state,
            stages,
        }))
    }

    /// Runs every `PreRequest` hook, and gives up the body to be forwarded.
    pub(crate) fn depart(
        &mut self,
        departure: &mut Departure<'_>,
        destination: SocketAddr,
    ) -> Result<Bytes, Refusal> {
        self.0.destination = destination;
        let Underway { arrival, state, stages, response, cause, fallbacks, .. } = &mut *self.0;
        fallbacks.extend(departure.primary().fallbacks().iter().map(|it| it.endpoint().address()));
        let host = &arrival.shared.host;
        let mut first_rejection = None;
        for hook in &arrival.plan.pipeline.pre_request {
            let failed =
                || Rejection::new(ErrorCode::Internal, format!("the plugin {} failed", hook.name));
            let rejection =
                match arrival.plan.timers.call(Point::PreRequest, hook, &arrival.request, |hook| {
                    hook.pre_request(&arrival.request, state, departure)
                }) {
                    Some(Ok(())) => continue,
                    Some(Err(error)) => error.downcast().map_or_else(
                        |error| {
                            hook.report(host, "pre_request", &error);
                            failed()
                        },
                        |rejection| *rejection,
                    ),
                    None => failed(),
                };
            first_rejection.get_or_insert(rejection);
        }
        let memory = std::mem::replace(&mut arrival.memory, arrival.shared.memory.lease());
        let body = memory.attach(std::mem::take(&mut arrival.request.body));
        arrival.request.prompt.release_text();
        if let Some(rejection) = first_rejection {
            *cause = Some(Cause::Rejected(rejection.code));
            return Err(Refusal::new(arrival, &rejection));
        }
        for (booking, pick) in
            [&mut response.booking].into_iter().chain(stages).zip(departure.picks())
        {
            booking.set_cost(pick.cost());
        }
        arrival.announce_id(departure.headers_mut());
        if let Some(trace) = &arrival.trace {
            trace.on_dispatched(
                &arrival.request,
                response.booking.endpoint(),
                departure.headers_mut(),
            );
        }
        Ok(body)
    }

    /// Moves the request to the endpoint at `address`, since the one that it was on could not take it.
    pub fn fail_over(&mut self, address: SocketAddr) {
        self.move_to(address, true);
    }

    fn move_to(&mut self, address: SocketAddr, has_failed: bool) {
        let (pool, booking) = (&self.0.arrival.shared.pool, &mut self.0.response.booking);
        if address != self.0.destination
            && let Some(member) =
                pool.snapshot().iter().find(|it| it.endpoint().address() == address)
        {
            if has_failed {
                pool.report_failure(booking.member());
            }
            booking.move_to(member.clone());
            self.0.destination = address;
        }
    }

    /// Shows it the response's headers, and returns the changes to make to them.
    ///
    /// `served_by` is the address that answered, if the driver knows.
    pub fn on_headers(
        &mut self,
        status: u16,
        headers: Headers,
        served_by: Option<SocketAddr>,
    ) -> HeaderEdits {
        let mut edits = HeaderEdits::default();
        // No informational response but an upgrade is the answer, and nothing comes after the answer.
        if (status < 200 && status != 101) || self.0.response.head.is_some() {
            return edits;
        }
        if let Some(address) = served_by {
            // A proxy may also choose an endpoint of its own, which says nothing of the pick.
            self.move_to(address, self.0.fallbacks.contains(&address));
        }
        let Underway { arrival, state, response, expected_choices, meter, .. } = &mut *self.0;
        let (shared, request) = (&arrival.shared, &arrival.request);
        // A pod answers a request without a body, such as for its health, whatever model that names.
        let has_served = (200..300).contains(&status) && request.prompt.tokens() > 0;
        meter.on_headers(&shared.metrics, request, has_served);
        let mut reader = ResponseReader::new(request.api, *expected_choices, status, &headers);
        if !reading::is_response_read(arrival) {
            reader.give_up();
        }
        let client_model = request.rewritten_from.as_deref();
        let restorer = client_model.and_then(|name| NameRestorer::new(name, status, &headers));
        if restorer.is_some() {
            edits.remove("content-length");
        }
        response.head = Some(Head { status, headers, served_by, reader, restorer });

        arrival.announce_id(&mut edits);
        response.elapsed = shared.host.now() - arrival.time;
        let view = response.view(request);
        for hook in &arrival.plan.pipeline.post_response {
            arrival.plan.timers.call(Point::ResponseHeaders, hook, request, |hook| {
                hook.on_headers(request, state, &view, &mut edits);
            });
        }
        edits
    }

    /// Shows it a chunk of the response's body, before the chunk is forwarded.
    ///
    /// If it [`Flight::edits_body`], this returns what to forward instead. Drop the flight after the
    /// chunk that has `end_of_stream`.
    pub fn on_chunk(&mut self, chunk: &[u8], end_of_stream: bool) -> Option<Bytes> {
        let Underway { arrival, state, stages, response, meter, sent, .. } = &mut *self.0;
        let (shared, request) = (&arrival.shared, &arrival.request);
        response.end_of_stream = end_of_stream;
        let now = shared.host.now();
        response.elapsed = now - arrival.time;
        if !chunk.is_empty() && !stages.is_empty() {
            release_stages(stages, &shared.pool, response.status(), *sent);
        }
        let output = match &mut response.head {
            Some(head) => {
                head.reader.read(chunk, end_of_stream);
                head.reader.output()
            }
            None if chunk.is_empty() => Output::Nothing,
            None => Output::Tokens,
        };
        if meter.on_chunk(now, chunk.len(), output) {
            response.first_chunk = Some(response.elapsed);
            response.booking.end_prefill();
        }
        let Some(head) = &mut response.head else {
            warn_of_missing_headers();
            return None;
        };
        if let Some(id) = head.reader.take_id() {
            shared.stored.insert(&id, response.booking.endpoint().key());
        }
        if let Some(answer) = &mut response.answer {
            head.reader.deltas().iter().for_each(|delta| answer.push(delta));
        }

        if let (Some(head), [_, ..]) = (&response.head, arrival.plan.chunk_hooks.as_slice()) {
            let mut view = response.view(request);
            (view.body, view.deltas) = (chunk, head.reader.deltas());
            for hook in &arrival.plan.chunk_hooks {
                hook.call(&shared.host, "on_chunk", |hook| hook.on_chunk(request, state, &view));
            }
        }
        response.account(&mut arrival.memory);
        Some(response.head.as_mut()?.restorer.as_mut()?.restore(chunk))
    }

    /// Whether the response's body is changed on its way, and so is of unknown length.
    pub fn edits_body(&self) -> bool {
        self.0.response.head.as_ref().is_some_and(|head| head.restorer.is_some())
    }

    /// Ends a response whose last chunk had no end flag: one with trailers, or with no body.
    pub fn finish(mut self, trailers: &Headers) {
        if trailers.get("grpc-status").is_some_and(|status| status != "0") {
            self.0.cause = Some(Cause::EndpointFailed);
        }
        self.on_chunk(&[], true);
    }

    /// Where the response is coming from, if it has begun and its answer is not complete.
    pub fn answering(&self) -> Option<SocketAddr> {
        let is_open = self.0.response.head.is_some() && self.0.outcome() == Outcome::Cancelled;
        is_open.then_some(self.0.destination)
    }

    /// Ends a request whose response the driver will not be shown.
    pub fn end_unobserved(mut self) {
        self.0.cause = Some(Cause::Unobserved);
    }

    /// Ends a request that the driver cannot forward, through no fault of the endpoint's.
    pub fn refuse(mut self, rejection: &Rejection) -> Refusal {
        self.0.cause = Some(Cause::Rejected(rejection.code));
        Refusal::new(&self.0.arrival, rejection)
    }

    /// Ends a request whose endpoint could not be reached or broke off, and returns the response
    /// for a client that has had none yet.
    pub fn fail(mut self, cause: &str) -> Refusal {
        self.0.cause = Some(Cause::EndpointFailed);
        let message =
            format!("the endpoint {} failed: {cause}", self.0.response.booking.endpoint().id());
        Refusal::new(&self.0.arrival, &Rejection::new(ErrorCode::BadGateway, message))
    }
}

impl Underway {
    fn outcome(&self) -> Outcome {
        match (self.cause, self.response.progress()) {
            (Some(Cause::Rejected(_)), _) => Outcome::Rejected,
            (Some(Cause::Unobserved), _) => Outcome::Unobserved,
            (Some(Cause::EndpointFailed), _) | (_, Progress::Failed) => Outcome::EngineError,
            _ if self.response.status() >= Some(400) => Outcome::EngineError,
            (_, Progress::Finished) => Outcome::Completed,
            (_, Progress::Generating) if self.response.end_of_stream => Outcome::EngineError,
            _ if self.response.end_of_stream => Outcome::Completed,
            _ if self.arrival.shared.is_stopping.load(Relaxed) => Outcome::Shutdown,
            _ => Outcome::Cancelled,
        }
    }

    /// Tells the pool what this request has shown of its endpoint's health.
    fn judge_endpoint(&self, outcome: Outcome, now: Instant) {
        let (pool, member) = (&self.arrival.shared.pool, self.response.booking.member());
        match (outcome, self.response.status()) {
            // A pod can list its models and be unable to serve them, and a 4xx is the client's doing.
            _ if self.arrival.request.prompt.tokens() == 0 => {}
            (_, Some(400..500)) => {}
            (Outcome::EngineError, _) => pool.report_failure(member),
            (Outcome::Cancelled, None)
                if self.arrival.request.is_streaming && now - self.sent >= HANGING =>
            {
                pool.report_failure(member);
            }
            (Outcome::Completed, _) => pool.report_success(member, self.sent),
            _ => {}
        }
    }
}

impl Drop for Underway {
    fn drop(&mut self) {
        let outcome = self.outcome();
        let now = self.arrival.shared.host.now();
        release_stages(
            &mut self.stages,
            &self.arrival.shared.pool,
            self.response.status(),
            self.sent,
        );
        self.judge_endpoint(outcome, now);
        let (shared, request) = (&self.arrival.shared, &self.arrival.request);
        self.response.elapsed = now - self.arrival.time;
        let view = self.response.view(request);
        let mut state = std::mem::take(&mut self.state);
        for hook in &self.arrival.plan.pipeline.post_response {
            self.arrival.plan.timers.call(Point::ResponseEnd, hook, request, |hook| {
                hook.on_end(request, &mut state, &view, outcome);
            });
        }
        // The state's destructors are plugin code too.
        let _ = panic::catch_unwind(AssertUnwindSafe(|| drop(state)));

        match (self.cause, outcome) {
            (Some(Cause::Rejected(code)), _) => self.meter.count_error(code.as_str()),
            (_, Outcome::EngineError) => self.meter.count_error("ModelServerError"),
            _ => {}
        }
        self.meter.end(now, &view, outcome);
        let ending = Ending {
            outcome,
            status: view.status,
            served_by: view.endpoint.key(),
            first_chunk: view.first_chunk.filter(|_| view.is_success() && view.is_streaming),
            duration: view.elapsed,
            forecast: self.forecast,
            usage: view.usage,
        };
        if let Some(decision) = self.decision.upgrade() {
            decision.ending.get_or_init(|| ending);
        }
        if let Some(log) = &shared.settings.log {
            log.on_ended(&ending);
        }
        if let Some(trace) = &self.arrival.trace {
            trace.on_ended(&ending);
        }
    }
}

/// Releases `stages`, and judges their endpoints by the `status` that the primary answered with.
///
/// A sidecar passes a stage's failure on as its own, so the two cannot be told apart. Both are blamed,
/// and the sound one is cleared by its other requests.
fn release_stages(stages: &mut Vec<Booking>, pool: &Pool, status: Option<u16>, sent: Instant) {
    for stage in stages.drain(..) {
        match status {
            Some(500..) => pool.report_failure(stage.member()),
            Some(200..300) => pool.report_success(stage.member(), sent),
            _ => {}
        }
    }
}

#[cold]
fn warn_of_missing_headers() {
    static WARNED: Once = Once::new();
    WARNED.call_once(|| {
        tracing::warn!(
            "a response came without its headers, so it is not read; have the proxy send them"
        );
    });
}
