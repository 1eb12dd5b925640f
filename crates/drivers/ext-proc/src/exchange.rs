use std::convert::Infallible;
use std::ops::ControlFlow;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use futures_util::FutureExt;
use http::HeaderMap;
use http_body::Frame;
use prost::{DecodeError, Message};
use tokio::time::Sleep;
use tonic::body::Body;
use tonic::{Code, Status};
use warmlane_director::Director;
use warmlane_proto::{HttpBody, ProcessingRequest};
use warmlane_types::{ErrorCode, Rejection};

use crate::caller::Caller;
use crate::inbox::{Expected, Inbox, ReadError};
use crate::metrics::{StreamMeter, StreamMetrics};
use crate::modes;
use crate::session::{Session, State};
use crate::settings::ExtProcSettings;

/// The first byte of a `ProcessingRequest` that starts with its `response_body`.
const RESPONSE_BODY_KEY: u8 = 5 << 3 | 2;

/// The response body of one `Process` call, which drives its session.
///
/// It reads only when its replies have been taken, so a slow proxy holds back its own stream. When the
/// stream is reset or its connection dies, the server drops it, and with it the request.
pub struct Exchange {
    inbox: Inbox,
    session: Session,
    phase: Phase,
    /// When the request must be whole. It is set at the first read that has to wait.
    receive_deadline: Option<Pin<Box<Sleep>>>,
    meter: Option<StreamMeter>,
}

enum Phase {
    Open,
    /// The replies so far are to be sent, and then this status.
    Closing(Status),
    Closed,
}

impl Exchange {
    pub(crate) fn new(
        requests: Body,
        caller: Caller,
        director: Director,
        settings: &ExtProcSettings,
    ) -> Self {
        Self {
            inbox: Inbox::new(requests, director.memory().clone(), settings.max_message_bytes),
            session: Session::new(director, caller, settings),
            phase: Phase::Open,
            receive_deadline: None,
            meter: settings.metrics.clone().map(StreamMetrics::start),
        }
    }

    /// Advances the session by one event, or says how the stream ends.
    fn poll_step(&mut self, context: &mut Context<'_>) -> Poll<ControlFlow<Status>> {
        match &mut self.session.state {
            State::Refused => return Poll::Ready(ControlFlow::Break(Status::ok(""))),
            State::Dispatching { dispatching, end } => {
                // Nothing is read during the pick. A half-close only means that the proxy has no more
                // to send. If its client has left it resets the stream, and this is dropped.
                let ((request, result), end) = (ready!(dispatching.poll_unpin(context)), *end);
                self.session.on_dispatched(request, result, end);
                return Poll::Ready(ControlFlow::Continue(()));
            }
            _ => {}
        }
        let expected = if self.session.is_receiving() {
            Expected::Request
        } else {
            self.receive_deadline = None;
            Expected::Response
        };
        let Poll::Ready(message) = self.inbox.poll_message(context, expected) else {
            if self.poll_receive_deadline(context).is_pending() {
                ready!(self.poll_mode_deadline(context));
            }
            return Poll::Ready(ControlFlow::Continue(()));
        };
        Poll::Ready(match message {
            Ok(Some(message)) => self.on_message(message),
            Ok(None) => ControlFlow::Break(Status::ok("")),
            Err(error) => self.on_read_error(error),
        })
    }

    fn poll_receive_deadline(&mut self, context: &mut Context<'_>) -> Poll<()> {
        if !self.session.is_receiving() {
            return Poll::Pending;
        }
        let limits = *self.session.director.limits();
        if limits.receive_timeout.is_zero() {
            return Poll::Pending;
        }
        let start = || Box::pin(tokio::time::sleep(limits.receive_timeout));
        ready!(self.receive_deadline.get_or_insert_with(start).poll_unpin(context));
        self.session.reject(limits.too_slow());
        Poll::Ready(())
    }

    fn poll_mode_deadline(&mut self, context: &mut Context<'_>) -> Poll<()> {
        let State::Receiving { deadline: Some(deadline), .. } = &mut self.session.state else {
            return Poll::Pending;
        };
        ready!(deadline.poll_unpin(context));
        if self.inbox.has_partial_message() {
            return Poll::Pending;
        }
        self.session.reject(modes::misconfigured("no request body follows the headers"));
        Poll::Ready(())
    }

    fn on_message(&mut self, mut message: Bytes) -> ControlFlow<Status> {
        // Envoy repeats its metadata after each chunk of a response, where it is of no use. So what follows is not read.
        if !self.session.is_receiving() && message.first() == Some(&RESPONSE_BODY_KEY) {
            message.advance(1);
            self.session.on_response_body(valid(HttpBody::decode_length_delimited(message))?);
            return ControlFlow::Continue(());
        }
        let message = valid(ProcessingRequest::decode(message))?;
        if message.observability_mode {
            let rejection =
                modes::misconfigured("it is in observability_mode, which ignores replies");
            return ControlFlow::Break(Status::failed_precondition(rejection.message));
        }
        self.session.on_message(message);
        ControlFlow::Continue(())
    }

    fn on_read_error(&mut self, error: ReadError) -> ControlFlow<Status> {
        let rejection = match error {
            ReadError::OutOfMemory => self.session.director.limits().out_of_memory(),
            // In buffered mode a body over the limit arrives as a message over the limit.
            ReadError::Stream(status)
                if status.code() == Code::ResourceExhausted
                    && matches!(self.session.state, State::Receiving { .. }) =>
            {
                Rejection::new(ErrorCode::PayloadTooLarge, status.message())
            }
            ReadError::Stream(status) => return ControlFlow::Break(status),
        };
        if !self.session.is_receiving() {
            return ControlFlow::Break(Status::resource_exhausted(rejection.message));
        }
        self.session.reject(rejection);
        ControlFlow::Continue(())
    }
}

fn valid<T>(decoded: Result<T, DecodeError>) -> ControlFlow<Status, T> {
    match decoded {
        Ok(message) => ControlFlow::Continue(message),
        Err(error) => ControlFlow::Break(Status::invalid_argument(error.to_string())),
    }
}

impl http_body::Body for Exchange {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        let this = &mut *self;
        loop {
            if let Some(frame) = this.session.outbox.next_frame() {
                return Poll::Ready(Some(Ok(Frame::data(frame))));
            }
            match &this.phase {
                Phase::Open => {}
                Phase::Closing(status) => {
                    let mut trailers = HeaderMap::new();
                    // Only a status with details can fail to be written.
                    let _ = status.add_header(&mut trailers);
                    this.phase = Phase::Closed;
                    return Poll::Ready(Some(Ok(Frame::trailers(trailers))));
                }
                Phase::Closed => return Poll::Ready(None),
            }
            let mut step = ready!(this.poll_step(context));
            // Messages that came in one frame are answered in one frame.
            while step.is_continue()
                && this.inbox.has_unread()
                && let Poll::Ready(next) = this.poll_step(context)
            {
                step = next;
            }
            if let ControlFlow::Break(status) = step {
                this.session.close();
                if let Some(meter) = &mut this.meter {
                    meter.code = status.code();
                }
                this.phase = Phase::Closing(status);
            }
        }
    }
}
