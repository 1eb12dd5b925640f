//! A pod's response, of which the start may have been read before the client is sent any of it.

use std::collections::VecDeque;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::Response;
use http_body::{Body, Frame, SizeHint};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use warmlane_director::Preview;
use warmlane_types::{Failure, Headers};

use crate::headers;
use crate::pods::Connection;

pub(crate) struct Answer {
    pub(crate) response: Response<HeldBody>,
    /// The response's headers, in the director's terms.
    pub(crate) headers: Headers,
    pub(crate) connection: Connection,
}

/// A body that gives the frames that were read ahead, and then the rest.
pub(crate) struct HeldBody {
    held: VecDeque<Frame<Bytes>>,
    /// `None` once it has ended.
    rest: Option<Incoming>,
}

impl Answer {
    pub(crate) fn new(response: Response<Incoming>, connection: Connection) -> Self {
        Self {
            headers: headers::copy(&[], response.headers()),
            response: response.map(|body| HeldBody { held: VecDeque::new(), rest: Some(body) }),
            connection,
        }
    }

    pub(crate) fn status(&self) -> u16 {
        self.response.status().as_u16()
    }

    /// Reads ahead until `preview` can tell, and returns the failure that the response reports, if any.
    pub(crate) async fn read_ahead(
        &mut self,
        mut preview: Preview,
    ) -> hyper::Result<Option<Failure>> {
        let mut result = preview.on_headers(self.status(), &self.headers);
        let HeldBody { held, rest } = self.response.body_mut();
        while let (Poll::Pending, Some(body)) = (result, rest.as_mut()) {
            let frame = body.frame().await.transpose()?;
            let chunk = frame.as_ref().and_then(Frame::data_ref);
            result = preview
                .on_chunk(chunk.map_or(&[], |it| it), chunk.is_none() || body.is_end_stream());
            match frame {
                Some(frame) => held.push_back(frame),
                None => *rest = None,
            }
        }
        Ok(if let Poll::Ready(Err(failure)) = result { Some(failure) } else { None })
    }
}

impl Body for HeldBody {
    type Data = Bytes;
    type Error = hyper::Error;

    #[inline]
    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let next = match (self.held.pop_front(), &mut self.rest) {
            (None, Some(rest)) => ready!(Pin::new(rest).poll_frame(context)),
            (frame, _) => frame.map(Ok),
        };
        if next.is_none() {
            self.rest = None;
        }
        Poll::Ready(next)
    }

    fn is_end_stream(&self) -> bool {
        self.held.is_empty() && self.rest.as_ref().is_none_or(Body::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        let held: usize = self.held.iter().filter_map(Frame::data_ref).map(Bytes::len).sum();
        let rest = self.rest.as_ref().and_then(|rest| rest.size_hint().exact());
        rest.map_or_else(SizeHint::default, |rest| SizeHint::with_exact(rest + held as u64))
    }
}
