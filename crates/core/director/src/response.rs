//! What has come of a response so far.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use warmlane_parser::{NameRestorer, Output, Progress, ResponseReader, UsageHider};
use warmlane_pool::Member;
use warmlane_types::{Answer, Endpoint, Failure, Headers, InferenceRequest, InferenceResponse};

use crate::budget::Lease;
use crate::decision::Forecast;

#[derive(Debug)]
pub(crate) struct Response {
    /// The endpoint that it is from.
    pub(crate) member: Arc<Member>,
    pub(crate) forecast: Forecast,
    pub(crate) head: Option<Head>,
    answer: Option<Answer>,
    pub(crate) end_of_stream: bool,
    /// The time from the request's start to its first output.
    pub(crate) first_output: Option<Duration>,
}

#[derive(Debug)]
pub(crate) struct Head {
    pub(crate) status: u16,
    pub(crate) headers: Headers,
    pub(crate) served_by: Option<SocketAddr>,
    pub(crate) reader: ResponseReader,
    pub(crate) restorer: Option<NameRestorer>,
    pub(crate) hider: Option<UsageHider>,
}

impl Head {
    pub(crate) fn edits_body(&self) -> bool {
        self.restorer.is_some() || self.hider.is_some()
    }

    /// What to forward in place of `chunk`, if it [edits the body](Self::edits_body).
    #[inline]
    pub(crate) fn edit(&mut self, chunk: &[u8], end_of_stream: bool) -> Option<Bytes> {
        let shown = self.hider.as_mut().map(|it| it.hide(chunk, end_of_stream));
        let restored =
            self.restorer.as_mut().map(|it| it.restore(shown.as_deref().unwrap_or(chunk)));
        restored.or(shown)
    }
}

impl Response {
    pub(crate) fn new(member: Arc<Member>, forecast: Forecast, assembles_answer: bool) -> Self {
        let answer = assembles_answer.then(Answer::default);
        Self { member, forecast, head: None, answer, end_of_stream: false, first_output: None }
    }

    pub(crate) fn endpoint(&self) -> &Endpoint {
        self.member.endpoint()
    }

    /// Reads the next `chunk` of the body. Without headers, any byte counts as output.
    #[inline]
    pub(crate) fn read(&mut self, chunk: &[u8], end_of_stream: bool) -> Output {
        self.end_of_stream = end_of_stream;
        let Some(Head { reader, .. }) = &mut self.head else {
            return if chunk.is_empty() { Output::Nothing } else { Output::Tokens };
        };
        reader.read(chunk, end_of_stream);
        if let Some(answer) = &mut self.answer {
            reader.deltas().iter().for_each(|delta| answer.push(delta));
        }
        reader.output()
    }

    pub(crate) fn failure(&self) -> Option<Failure> {
        self.head.as_ref()?.reader.failure()
    }

    /// Whether the `output` of the last chunk shows that the endpoint serves. A body that is not a
    /// stream shows that only once it is parsed.
    #[inline]
    pub(crate) fn shows_service(&self, output: Output) -> bool {
        self.head.as_ref().is_some_and(|Head { reader, .. }| {
            let is_known = if reader.is_streaming() {
                output != Output::Nothing
            } else {
                !reader.is_reading()
            };
            is_known && reader.failure().is_none()
        })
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

    /// What hooks and observers are shown, `elapsed` after the request's start.
    #[inline]
    pub(crate) fn view<'a>(
        &'a self,
        request: &'a InferenceRequest,
        elapsed: Duration,
    ) -> InferenceResponse<'a> {
        let mut view = InferenceResponse::pending(&request.id, self.endpoint());
        view.answer = self.answer.as_ref();
        view.end_of_stream = self.end_of_stream;
        (view.elapsed, view.first_chunk) = (elapsed, self.first_output);
        if let Some(Head { status, headers, served_by, reader, .. }) = &self.head {
            (view.status, view.headers, view.served_by) = (Some(*status), headers, *served_by);
            (view.is_streaming, view.usage) = (reader.is_streaming(), reader.usage());
        }
        view
    }
}
