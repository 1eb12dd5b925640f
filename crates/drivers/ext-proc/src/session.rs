//! The Endpoint Picker Protocol, as the states of one stream.

use std::mem;
use std::net::SocketAddr;
use std::pin::Pin;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::time::Sleep;
use warmlane_director::{Director, Dispatch, LocalReply, Request, Subset};
use warmlane_proto::processing_request::Request as Message;
use warmlane_proto::processing_response::Response;
use warmlane_proto::{
    BodySendMode, HeadersResponse, HttpBody, HttpHeaders, HttpTrailers, ProcessingRequest,
    TrailersResponse,
};
use warmlane_types::{ErrorCode, HeaderEdits, Headers, Rejection};
use warmlane_workers::run_pick;

use crate::caller::Caller;
use crate::modes::{self, Modes};
use crate::outbox::{Direction, Outbox};
use crate::settings::ExtProcSettings;
use crate::{ending, messages, retries};

/// How long a proxy that did not announce its mode may take to start sending a body. One that buffers
/// never will, since it is waiting for our reply to the headers.
const UNANNOUNCED_MODE_TIMEOUT: Duration = Duration::from_secs(5);

const SWITCHING_PROTOCOLS: u16 = 101;

pub(crate) struct Session {
    pub(crate) director: Director,
    honours_subset: bool,
    checks_endpoints: bool,
    caller: Caller,
    modes: Modes,
    subset: Option<Subset>,
    kind: RequestKind,
    body_bytes: usize,
    /// Whether the proxy has sent the request's last byte.
    has_request_ended: bool,
    pub(crate) state: State,
    pub(crate) outbox: Outbox,
}

pub(crate) enum State {
    /// Nothing has come yet.
    Opened,
    /// The request's body is arriving. There is a deadline while it is unsure that any will.
    Receiving { request: Request, deadline: Option<Pin<Box<Sleep>>> },
    /// The request is whole, and the director is picking.
    Dispatching {
        dispatching: BoxFuture<'static, (Request, Result<Dispatch, LocalReply>)>,
        end: RequestEnd,
    },
    /// The request has been forwarded.
    Observing(Request),
    /// There is no request to account for: it has ended, or the proxy is making a reply of its own.
    Passing,
    /// The request has been refused, and the stream is to end.
    Refused,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum RequestKind {
    /// A request and its response pass through the stream.
    Plain,
    /// A WebSocket, whose bytes pass both ways until either side closes it.
    Tunnel,
    /// The proxy asks only for a pick, and will not send the response. It sends no pseudo-headers.
    PickOnly,
}

/// The message that completed the request, which decides which reply carries the pick.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RequestEnd {
    Headers,
    BufferedBody,
    StreamedBody,
    Trailers,
}

impl Session {
    pub(crate) fn new(director: Director, caller: Caller, settings: &ExtProcSettings) -> Self {
        Self {
            director,
            honours_subset: settings.honours_subset,
            checks_endpoints: settings.checks_endpoints,
            caller,
            modes: Modes::default(),
            subset: None,
            kind: RequestKind::Plain,
            body_bytes: 0,
            has_request_ended: false,
            state: State::Opened,
            outbox: Outbox::default(),
        }
    }

    pub(crate) fn on_message(&mut self, message: ProcessingRequest) {
        if let Some(announced) = message.protocol_config {
            self.modes = announced.into();
        }
        let metadata = message.metadata_context.as_ref();
        if self.honours_subset && self.is_receiving() {
            self.subset = metadata.and_then(messages::subset).or(self.subset.take());
        }
        let result = match message.request {
            Some(Message::RequestHeaders(headers)) => self.on_request_headers(&headers),
            // Envoy 1.35 to 1.37 may repeat the last chunk of a large body, and agentgateway ends a body
            // again after its trailers. Handed back, either would reach the pod.
            Some(Message::RequestBody(_) | Message::RequestTrailers(_))
                if self.has_request_ended =>
            {
                return;
            }
            Some(Message::RequestBody(body)) => self.on_request_body(body),
            Some(Message::RequestTrailers(_)) => self.on_request_trailers(),
            Some(Message::ResponseHeaders(headers)) => {
                let served_by = messages::served_by(metadata, &message.attributes);
                return self.on_response_headers(&headers, served_by);
            }
            Some(Message::ResponseBody(body)) => return self.on_response_body(body),
            Some(Message::ResponseTrailers(trailers)) => {
                return self.on_response_trailers(&trailers);
            }
            None => return,
        };
        if let Err(refusal) = result {
            self.send_refusal(refusal);
        }
    }

    /// Tells the proxy what the director decided.
    pub(crate) fn on_dispatched(
        &mut self,
        request: Request,
        result: Result<Dispatch, LocalReply>,
        end: RequestEnd,
    ) {
        let mut dispatch = match result {
            Ok(dispatch) => dispatch,
            Err(refusal) => return self.send_refusal(refusal),
        };
        if let Some(retries) = &dispatch.proxy_retries {
            retries::set_headers(retries, &mut dispatch.headers);
        }
        let fallbacks = if self.caller.reads_fallback_keys { &dispatch.fallbacks[..] } else { &[] };
        let is_buffered = end == RequestEnd::BufferedBody;
        self.outbox.send(&messages::destination(&dispatch, fallbacks, is_buffered));
        match end {
            RequestEnd::Headers | RequestEnd::BufferedBody => {}
            RequestEnd::StreamedBody => {
                self.outbox.send_body(Direction::Request, dispatch.body, true);
            }
            RequestEnd::Trailers => {
                if !dispatch.body.is_empty() {
                    self.outbox.send_body(Direction::Request, dispatch.body, false);
                }
                self.send(Response::RequestTrailers(TrailersResponse::default()));
            }
        }
        self.state = State::Observing(request);
    }

    /// Ends the request, if the stream is over before it is.
    pub(crate) fn close(&mut self) {
        let Some(request) = self.take_request() else { return };
        match (self.kind, request.answering()) {
            (RequestKind::Tunnel, Some(_)) => request.finish(&Headers::default()),
            (RequestKind::PickOnly, None) => {
                ending::unobserved(
                    request,
                    self.director.main_route().pool().settings().scrape_interval,
                );
            }
            (_, Some(address)) if self.checks_endpoints => ending::interrupted(request, address),
            _ => {}
        }
    }

    /// Whether the request is not yet whole.
    pub(crate) fn is_receiving(&self) -> bool {
        matches!(self.state, State::Opened | State::Receiving { .. })
    }

    /// Refuses a request that is not yet whole.
    pub(crate) fn reject(&mut self, rejection: Rejection) {
        let refusal = match &mut self.state {
            State::Receiving { request, .. } => request.refuse(rejection),
            _ => self
                .director
                .begin(String::new(), Headers::default(), self.caller.trust)
                .refuse(rejection),
        };
        self.send_refusal(refusal);
    }

    fn on_request_headers(&mut self, message: &HttpHeaders) -> Result<(), LocalReply> {
        let headers = messages::headers(message.headers.as_ref());
        let path = messages::path(&headers).map(str::to_owned);
        self.kind = match headers.get(":path") {
            None => RequestKind::PickOnly,
            Some(_) if messages::is_upgrade(&headers) => RequestKind::Tunnel,
            Some(_) => RequestKind::Plain,
        };
        let mut request = self.director.begin(path.unwrap_or_default(), headers, self.caller.trust);
        self.modes.check().map_err(|rejection| request.refuse(rejection))?;
        request.check_headers()?;
        if message.end_of_stream || self.kind == RequestKind::Tunnel {
            self.dispatch(request, RequestEnd::Headers);
            return Ok(());
        }
        if self.modes.request == BodySendMode::Buffered {
            self.send(Response::RequestHeaders(HeadersResponse::default()));
        }
        let deadline = (!self.modes.are_announced)
            .then(|| Box::pin(tokio::time::sleep(UNANNOUNCED_MODE_TIMEOUT)));
        self.state = State::Receiving { request, deadline };
        Ok(())
    }

    fn on_request_body(
        &mut self,
        HttpBody { body, end_of_stream }: HttpBody,
    ) -> Result<(), LocalReply> {
        match mem::replace(&mut self.state, State::Passing) {
            State::Receiving { mut request, .. } => {
                self.body_bytes += body.len();
                request.push(body)?;
                match (self.modes.request, end_of_stream) {
                    (BodySendMode::Buffered, _) => self.dispatch(request, RequestEnd::BufferedBody),
                    (_, true) => self.dispatch(request, RequestEnd::StreamedBody),
                    (_, false) => self.state = State::Receiving { request, deadline: None },
                }
            }
            State::Opened => self.reject(modes::misconfigured("it does not send request headers")),
            state => {
                self.state = state;
                self.pass_body(Direction::Request, body, None, end_of_stream);
            }
        }
        Ok(())
    }

    fn on_request_trailers(&mut self) -> Result<(), LocalReply> {
        match mem::replace(&mut self.state, State::Passing) {
            State::Receiving { mut request, .. }
                if self.modes.request == BodySendMode::Buffered =>
            {
                // The headers have been answered, and no body came whose reply could carry a pick.
                return Err(request.refuse(Rejection::new(
                    ErrorCode::BadRequest,
                    "the request has trailers but no body",
                )));
            }
            State::Receiving { request, .. } => self.dispatch(request, RequestEnd::Trailers),
            state => {
                self.state = state;
                self.send(Response::RequestTrailers(TrailersResponse::default()));
            }
        }
        Ok(())
    }

    fn on_response_headers(&mut self, message: &HttpHeaders, served_by: Option<SocketAddr>) {
        let mut edits = HeaderEdits::default();
        if let Some(mut request) = self.take_request() {
            let headers = messages::headers(message.headers.as_ref());
            let status = messages::status(&headers);
            if self.kind == RequestKind::Tunnel && status != SWITCHING_PROTOCOLS {
                self.kind = RequestKind::Plain;
            }
            edits = request.on_headers(status, headers, served_by);
            if message.end_of_stream || self.modes.response == BodySendMode::None {
                request.finish(&Headers::default());
            } else {
                self.state = State::Observing(request);
            }
        }
        self.outbox.send(&messages::response_headers(&edits));
    }

    pub(crate) fn on_response_body(&mut self, HttpBody { body, end_of_stream }: HttpBody) {
        let is_last = end_of_stream || self.modes.response == BodySendMode::Buffered;
        let is_tunnel = self.kind == RequestKind::Tunnel;
        let edited = match &mut self.state {
            State::Observing(request) if !is_tunnel => request.on_chunk(&body, is_last),
            _ => None,
        };
        if is_last && is_tunnel {
            self.close();
        } else if is_last {
            self.state = State::Passing;
        }
        self.pass_body(Direction::Response, body, edited, end_of_stream);
    }

    fn on_response_trailers(&mut self, message: &HttpTrailers) {
        if let Some(request) = self.take_request() {
            request.finish(&messages::headers(message.trailers.as_ref()));
        }
        self.send(Response::ResponseTrailers(TrailersResponse::default()));
    }

    /// Lets a chunk through, or its `edited` form. Only in full-duplex mode does the proxy want it back.
    fn pass_body(
        &mut self,
        direction: Direction,
        body: Bytes,
        edited: Option<Bytes>,
        end_of_stream: bool,
    ) {
        let (mode, wrap): (_, fn(_) -> _) = match direction {
            Direction::Request => (self.modes.request, Response::RequestBody),
            Direction::Response => (self.modes.response, Response::ResponseBody),
        };
        if mode == BodySendMode::FullDuplexStreamed {
            self.outbox.send_body(direction, edited.unwrap_or(body), end_of_stream);
        } else {
            self.send(wrap(messages::body_reply(edited)));
        }
    }

    fn dispatch(&mut self, mut request: Request, end: RequestEnd) {
        // In buffered mode, trailers may follow the body and await a reply.
        self.has_request_ended =
            self.kind != RequestKind::Tunnel && end != RequestEnd::BufferedBody;
        if self.caller.reads_fallback_keys {
            request.leave_retries_to_proxy();
        }
        if !self.caller.may_see_pod_key {
            request.withhold_pod_key();
        }
        if !self.modes.allow_hold() {
            request.forbid_hold();
        }
        if let Some(subset) = self.subset.take() {
            request.restrict_to(subset);
        }
        let pick = async move {
            let result = request.dispatch().await;
            (request, result)
        };
        let dispatching = run_pick(self.body_bytes, pick.boxed()).boxed();
        self.state = State::Dispatching { dispatching, end };
    }

    /// Moves to [`State::Passing`], and returns the request if there was one.
    fn take_request(&mut self) -> Option<Request> {
        if let State::Observing(request) = mem::replace(&mut self.state, State::Passing) {
            Some(request)
        } else {
            None
        }
    }

    fn send(&mut self, response: Response) {
        self.outbox.send(&messages::reply(response));
    }

    fn send_refusal(&mut self, refusal: LocalReply) {
        self.outbox.send(&messages::refusal(refusal));
        self.state = State::Refused;
    }
}

/// A reset drops the stream.
impl Drop for Session {
    fn drop(&mut self) {
        self.close();
    }
}
