use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use warmlane_director::Request;
use warmlane_types::Headers;

use crate::answer::HeldBody;
use crate::cause::root_cause;
use crate::headers;
use crate::pods::{Connection, Pods};

/// An endpoint's response body, shown to the request on its way to the client.
///
/// If the client leaves, the server drops it, which ends the request and closes the endpoint's connection.
pub(crate) struct ObservedBody {
    body: HeldBody,
    request: Option<Request>,
    is_edited: bool,
    connection: Option<Connection>,
    pods: Pods,
}

impl ObservedBody {
    pub(crate) fn new(
        body: HeldBody,
        request: Request,
        connection: Connection,
        pods: Pods,
    ) -> Self {
        let is_edited = request.edits_body();
        let mut observed =
            Self { body, request: Some(request), is_edited, connection: Some(connection), pods };
        // The server does not poll a body that is known to be empty.
        if observed.body.is_end_stream() {
            observed.finish(&Headers::default());
        }
        observed
    }

    fn on_frame(&mut self, frame: &mut Frame<Bytes>) {
        if let (Some(chunk), Some(request)) = (frame.data_mut(), &mut self.request) {
            let is_last = self.body.is_end_stream();
            if let Some(edited) = request.on_chunk(chunk, is_last) {
                *chunk = edited;
            }
            if is_last {
                self.request = None;
                self.release_connection();
            }
        } else if let Some(trailers) = frame.trailers_ref() {
            self.finish(&headers::copy(&[], trailers));
        }
    }

    fn finish(&mut self, trailers: &Headers) {
        if let Some(request) = self.request.take() {
            request.finish(trailers);
        }
        self.release_connection();
    }

    fn release_connection(&mut self) {
        if let Some(connection) = self.connection.take() {
            self.pods.keep(connection);
        }
    }
}

impl Body for ObservedBody {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let mut next = ready!(Pin::new(&mut self.body).poll_frame(context));
        match &mut next {
            Some(Ok(frame)) => self.on_frame(frame),
            // The client has its headers already, so it learns of this from its connection breaking.
            Some(Err(error)) => {
                _ = self.request.take().map(|request| request.fail(&root_cause(error)));
            }
            None => self.finish(&Headers::default()),
        }
        Poll::Ready(next)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        if self.is_edited { SizeHint::default() } else { self.body.size_hint() }
    }
}
