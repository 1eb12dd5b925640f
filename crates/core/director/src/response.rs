//! What has come of a response so far.

use std::net::SocketAddr;
use std::time::Duration;

use warmlane_parser::{NameRestorer, Progress, ResponseReader};
use warmlane_pool::Booking;
use warmlane_types::{Answer, Headers, InferenceRequest, InferenceResponse};

use crate::Lease;

#[derive(Debug)]
pub(crate) struct Response {
    pub(crate) booking: Booking,
    pub(crate) head: Option<Head>,
    pub(crate) answer: Option<Answer>,
    pub(crate) end_of_stream: bool,
    /// The time from the request's start to its latest event, and to its first output.
    pub(crate) elapsed: Duration,
    pub(crate) first_chunk: Option<Duration>,
}

#[derive(Debug)]
pub(crate) struct Head {
    pub(crate) status: u16,
    pub(crate) headers: Headers,
    pub(crate) served_by: Option<SocketAddr>,
    pub(crate) reader: ResponseReader,
    pub(crate) restorer: Option<NameRestorer>,
}

impl Response {
    pub(crate) fn new(booking: Booking, answer: Option<Answer>) -> Self {
        Self {
            booking,
            head: None,
            answer,
            end_of_stream: false,
            elapsed: Duration::ZERO,
            first_chunk: None,
        }
    }

    pub(crate) fn status(&self) -> Option<u16> {
        self.head.as_ref().map(|head| head.status)
    }

    pub(crate) fn progress(&self) -> Progress {
        self.head.as_ref().map_or(Progress::Idle, |head| head.reader.progress())
    }

    /// Has `memory` cover what is kept of the body. If it cannot, the rest is delivered unread.
    #[inline]
    pub(crate) fn account(&mut self, memory: &mut Lease) {
        let Some(Head { reader, .. }) = &mut self.head else { return };
        let held = reader.held_bytes() + self.answer.as_ref().map_or(0, Answer::held_bytes);
        if !memory.resize_roughly(held) {
            reader.give_up();
            self.answer.iter_mut().for_each(Answer::give_up);
            let _ = memory.resize(0);
        }
    }

    /// What hooks are shown.
    pub(crate) fn view<'a>(&'a self, request: &'a InferenceRequest) -> InferenceResponse<'a> {
        let mut view = InferenceResponse::pending(&request.id, self.booking.endpoint());
        view.answer = self.answer.as_ref();
        view.end_of_stream = self.end_of_stream;
        (view.elapsed, view.first_chunk) = (self.elapsed, self.first_chunk);
        if let Some(Head { status, headers, served_by, reader, .. }) = &self.head {
            (view.status, view.headers, view.served_by) = (Some(*status), headers, *served_by);
            (view.is_streaming, view.usage) = (reader.is_streaming(), reader.usage());
        }
        view
    }
}
