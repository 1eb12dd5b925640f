//! Reads the start of a response that the client has not seen, while a retry could still replace it.

use std::task::Poll;

use warmlane_parser::{Output, ResponseReader};
use warmlane_types::{Api, Failure, Headers};

use crate::budget::Lease;

/// A stream is held for at most this much. The Responses API opens one by repeating the request's tools.
const MAX_STREAM_BYTES: usize = 256 << 10;

/// A longer body that is not a stream is taken for an answer, since it would have to be parsed twice.
const MAX_WHOLE_BYTES: usize = 1 << 10;

/// Tells whether a response is an answer or a failure. No plugin or observer sees what it reads.
///
/// Each method is `Pending` while the driver is to hold the response back.
#[derive(Debug)]
pub struct Preview {
    api: Api,
    choices: usize,
    reader: Option<ResponseReader>,
    held_bytes: usize,
    memory: Lease,
}

impl Preview {
    pub(crate) fn new(api: Api, choices: usize, memory: Lease) -> Self {
        Self { api, choices, reader: None, held_bytes: 0, memory }
    }

    /// Reads the response's headers.
    pub fn on_headers(&mut self, status: u16, headers: &Headers) -> Poll<Result<(), Failure>> {
        let reader =
            self.reader.insert(ResponseReader::new(self.api, self.choices, status, headers));
        match reader.failure() {
            Some(failure) => Poll::Ready(Err(failure)),
            None if self.api != Api::Other && reader.is_reading() => Poll::Pending,
            None => Poll::Ready(Ok(())),
        }
    }

    /// Reads the next chunk of its body. It is never `Pending` at the `end_of_stream`.
    pub fn on_chunk(&mut self, chunk: &[u8], end_of_stream: bool) -> Poll<Result<(), Failure>> {
        let Some(reader) = &mut self.reader else { return Poll::Ready(Ok(())) };
        self.held_bytes += chunk.len();
        if !reader.is_streaming() && self.held_bytes > MAX_WHOLE_BYTES {
            return Poll::Ready(Ok(()));
        }
        reader.read(chunk, end_of_stream);
        let has_output = reader.is_streaming() && reader.output() != Output::Nothing;
        let is_full = self.held_bytes > MAX_STREAM_BYTES
            || !self.memory.resize_roughly(self.held_bytes + reader.held_bytes());
        match reader.failure() {
            Some(failure) => Poll::Ready(Err(failure)),
            None if has_output || is_full || end_of_stream => Poll::Ready(Ok(())),
            None => Poll::Pending,
        }
    }
}
