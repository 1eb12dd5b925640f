//! A response on its way to the client: each part is read, and shown to the hooks.

use std::net::SocketAddr;
use std::sync::Once;

use bytes::Bytes;
use warmlane_parser::{NameRestorer, Output, ResponseReader, UsageHider};
use warmlane_types::{Failure, HeaderEdits, Headers, Outcome};

use crate::health::Judging;
use crate::history::Next;
use crate::observer::Event;
use crate::parsing;
use crate::request::{Inner, Request};
use crate::response::Head;
use crate::timers::Point;

const SWITCHING_PROTOCOLS: u16 = 101;

impl Request {
    /// Reads the response's headers and runs the hooks, and returns the changes to make to them.
    ///
    /// `served_by` is the address that answered, if the driver knows.
    pub fn on_headers(
        &mut self,
        status: u16,
        headers: Headers,
        served_by: Option<SocketAddr>,
    ) -> HeaderEdits {
        let Inner { context, request, .. } = &*self.0;
        let mut reader = ResponseReader::new(request.api, self.0.choices(), status, &headers);
        if !parsing::is_response_read(context, request) {
            reader.give_up();
        }
        self.on_headers_with(reader, status, headers, served_by)
    }

    /// As [`Request::on_headers`], with the caller's `reader` for the body.
    pub fn on_headers_with(
        &mut self,
        reader: ResponseReader,
        status: u16,
        headers: Headers,
        served_by: Option<SocketAddr>,
    ) -> HeaderEdits {
        let mut edits = HeaderEdits::default();
        // No informational response but an upgrade is the answer, and nothing comes after the answer.
        let is_answer = status >= 200 || status == SWITCHING_PROTOCOLS;
        if !is_answer || self.0.response.as_ref().is_none_or(|it| it.head.is_some()) {
            return edits;
        }
        self.0.announce_id(&mut edits);
        if let Some(address) = served_by {
            self.0.follow(address);
        }
        let hider = self.0.hides_usage.then(|| UsageHider::new(&headers)).flatten();
        let Inner { context, request, began, state, watchers, response: Some(response), .. } =
            &mut *self.0
        else {
            return edits;
        };

        let client_model = request.rewritten_from.as_deref();
        let restorer = client_model.and_then(|name| NameRestorer::new(name, status, &headers));
        let head = Head { status, headers, served_by, reader, restorer, hider };
        if response.head.insert(head).edits_body() {
            edits.remove("content-length");
        }

        let now = context.shared.host.now();
        let view = response.view(request, now - *began);
        watchers.tell(request, now, Event::Headers(&view));
        for hook in &context.pipeline.post_response {
            context.pipeline.timers.call(Point::ResponseHeaders, hook, request, |hook| {
                hook.on_headers(request, state, &view, &mut edits);
            });
        }
        edits
    }

    /// Reads a chunk of the response's body and runs the hooks, before the chunk is forwarded.
    ///
    /// If it [`Request::edits_body`], this returns what to forward instead. Drop the request after the
    /// chunk that has `end_of_stream`.
    pub fn on_chunk(&mut self, chunk: &[u8], end_of_stream: bool) -> Option<Bytes> {
        let Inner {
            context,
            request,
            began,
            state,
            watchers,
            attempt,
            response,
            memory,
            grant,
            needs_usage,
            ..
        } = &mut *self.0;
        let (attempt, response) = (attempt.as_mut()?, response.as_mut()?);
        let now = context.shared.host.now();
        let elapsed = now - *began;
        if !chunk.is_empty() {
            attempt.end_stages();
        }
        let output = response.read(chunk, end_of_stream);
        if output != Output::Nothing && !attempt.has_output() {
            response.first_output.get_or_insert(elapsed);
            attempt.end_prefill();
        }
        // A pod can list its models and be unable to serve them.
        if response.shows_service(output) && request.prompt.tokens() > 0 {
            if attempt.has_output() {
                attempt.note_output(now);
            } else {
                Judging { context, request, state, now }.on_first_output(attempt);
            }
        }
        if let Some(id) = response.head.as_mut().and_then(|head| head.reader.take_id()) {
            context.shared.stored.insert(&id, response.endpoint().key());
        }

        let mut view = response.view(request, elapsed);
        view.body = chunk;
        if let Some(head) = &response.head {
            view.deltas = head.reader.deltas();
            for hook in &context.pipeline.chunk_hooks {
                hook.call(&context.shared.host, "on_chunk", |it| {
                    it.on_chunk(request, state, &view);
                });
            }
            if *needs_usage && let Some(grant) = grant {
                grant.call(&context.shared.host, "on_chunk", |it| it.on_chunk(&view));
            }
        } else {
            warn_of_missing_headers();
        }
        watchers.tell(request, now, Event::Chunk(&view, output));
        response.account(memory);
        response.head.as_mut()?.edit(chunk, end_of_stream)
    }

    /// Whether the response's body is changed on its way, and so is of unknown length.
    pub fn edits_body(&self) -> bool {
        self.head().is_some_and(Head::edits_body)
    }

    /// Where the response is coming from, if it has begun and its answer is not complete.
    pub fn answering(&self) -> Option<SocketAddr> {
        let is_open = self.head().is_some() && self.0.outcome() == Outcome::Cancelled;
        self.0.attempt.as_ref().filter(|_| is_open).map(|attempt| attempt.address)
    }

    /// Ends a response whose last chunk had no end flag: one with trailers, or with no body.
    pub fn finish(mut self, trailers: &Headers) {
        if trailers.get("grpc-status").is_some_and(|status| status != "0") {
            self.0.outcome = Some(Outcome::EngineError);
        }
        self.on_chunk(&[], true);
    }

    /// Ends a request whose response the driver will not be shown.
    pub fn end_unobserved(mut self) {
        self.0.outcome = Some(Outcome::Unobserved);
    }

    fn head(&self) -> Option<&Head> {
        self.0.response.as_ref()?.head.as_ref()
    }
}

impl Inner {
    /// Moves the attempt to the endpoint at `address`, which the response is from.
    ///
    /// If that is a fallback, the proxy has tried those before it. A proxy may also choose an endpoint of
    /// its own, which says nothing of the pick.
    fn follow(&mut self, address: SocketAddr) {
        let Some(attempt) = self.attempt.as_mut().filter(|it| it.address != address) else {
            return;
        };
        let tried =
            attempt.fallbacks.iter().position(|&it| it == address).filter(|_| !attempt.has_failed);
        let path = tried.map_or_else(|| vec![address], |last| attempt.fallbacks[..=last].to_vec());
        attempt.stake = tried.map(|_| (Failure::Skipped, path.len()));
        let members = self.context.route.pool.snapshot();
        for address in path {
            let Some(member) = members.iter().find(|it| it.endpoint().address() == address) else {
                continue;
            };
            if tried.is_some() {
                self.fail_attempt(Failure::Skipped, Next::Retry);
            }
            if let (Some(attempt), Some(response)) = (&mut self.attempt, &mut self.response) {
                attempt.move_to(member.clone());
                attempt.has_failed &= tried.is_none();
                response.member = member.clone();
            }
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
