use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use http_body::Body as _;
use tonic::body::Body;
use tonic::{Code, Status};
use warmlane_director::{Budget, Lease};

/// A gRPC message starts with a compression flag and a length of four bytes.
pub(crate) const PREFIX_BYTES: usize = 5;

/// The most that is reserved for a message, as a multiple of the part that has arrived.
const MAX_RESERVE_FACTOR: usize = 16;

/// Cuts a gRPC request stream into messages. It holds no memory between them.
pub(crate) struct Inbox {
    body: Body,
    /// What is unread of the latest HTTP/2 frame.
    frame: Bytes,
    /// The start of a message, with its prefix, that goes on in a later frame.
    partial: Vec<u8>,
    /// The memory of `partial`.
    lease: Option<Lease>,
    memory: Budget,
    max_message_bytes: usize,
}

/// What the next message is expected to be a part of, which decides how its memory is charged.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Expected {
    /// It can be refused, and the director charges for it once it is whole.
    Request,
    /// It may overdraw the budget, and is charged until it has been sent back.
    Response,
}

/// Why there is no next message.
#[derive(Debug)]
pub(crate) enum ReadError {
    /// The memory budget has no room for it.
    OutOfMemory,
    /// The stream is broken. A message over the limit is [`Code::ResourceExhausted`].
    Stream(Status),
}

impl From<Status> for ReadError {
    fn from(status: Status) -> Self {
        Self::Stream(status)
    }
}

impl Inbox {
    pub(crate) fn new(body: Body, memory: Budget, max_message_bytes: usize) -> Self {
        let (frame, partial) = (Bytes::new(), Vec::new());
        Self { body, frame, partial, lease: None, memory, max_message_bytes }
    }

    /// Whether more has arrived than has been returned.
    pub(crate) fn has_unread(&self) -> bool {
        !self.frame.is_empty()
    }

    /// Whether a message has begun to arrive and is not yet whole.
    pub(crate) fn has_partial_message(&self) -> bool {
        !self.partial.is_empty()
    }

    /// The next message, or `None` at the end.
    pub(crate) fn poll_message(
        &mut self,
        context: &mut Context<'_>,
        expected: Expected,
    ) -> Poll<Result<Option<Bytes>, ReadError>> {
        loop {
            if !ready!(self.poll_readable(context))? {
                return Poll::Ready(Ok(None));
            }
            if let Some(message) = self.take_message(expected)? {
                return Poll::Ready(Ok(Some(message)));
            }
        }
    }

    /// Waits until there is something to read, or returns `false` if the stream has ended.
    fn poll_readable(&mut self, context: &mut Context<'_>) -> Poll<Result<bool, Status>> {
        while self.frame.is_empty() {
            match ready!(Pin::new(&mut self.body).poll_frame(context)) {
                Some(frame) => {
                    self.frame = frame
                        .map_err(|error| Status::cancelled(error.message()))?
                        .into_data()
                        .unwrap_or_default();
                }
                None => return Poll::Ready(Ok(false)),
            }
        }
        Poll::Ready(Ok(true))
    }

    fn take_message(&mut self, expected: Expected) -> Result<Option<Bytes>, ReadError> {
        if self.partial.is_empty()
            && let Some(end) = self.message_end(&self.frame)?
            && end <= self.frame.len()
        {
            self.frame.advance(PREFIX_BYTES);
            return Ok(Some(self.frame.split_to(end - PREFIX_BYTES)));
        }
        self.fill_partial(PREFIX_BYTES);
        let Some(end) = self.message_end(&self.partial)? else { return Ok(None) };
        self.make_room(end, expected)?;
        self.fill_partial(end);
        if self.partial.len() < end {
            return Ok(None);
        }
        let message = Bytes::from(std::mem::take(&mut self.partial));
        let message = match (self.lease.take(), expected) {
            (Some(lease), Expected::Response) => lease.attach(message),
            _ => message,
        };
        Ok(Some(message.slice(PREFIX_BYTES..)))
    }

    /// Grows `partial` to hold the latest frame's part of a message that stops at `end`.
    fn make_room(&mut self, end: usize, expected: Expected) -> Result<(), ReadError> {
        let needed = end.min(self.partial.len() + self.frame.len());
        if needed <= self.partial.capacity() {
            return Ok(());
        }
        let room = end.min(needed.saturating_mul(MAX_RESERVE_FACTOR));
        let lease = self.lease.get_or_insert_with(|| self.memory.lease());
        let is_granted = match expected {
            Expected::Request => lease.resize(room),
            Expected::Response => lease.overdraw(room),
        };
        if !is_granted {
            return Err(ReadError::OutOfMemory);
        }
        self.partial.reserve_exact(room - self.partial.len());
        Ok(())
    }

    fn fill_partial(&mut self, length: usize) {
        let wanted = length.saturating_sub(self.partial.len()).min(self.frame.len());
        self.partial.extend_from_slice(&self.frame.split_to(wanted));
    }

    /// Where the message that `bytes` starts with ends, if its prefix is whole.
    fn message_end(&self, bytes: &[u8]) -> Result<Option<usize>, Status> {
        let Some(&[is_compressed, length @ ..]) = bytes.first_chunk::<PREFIX_BYTES>() else {
            return Ok(None);
        };
        let (length, limit) = (u32::from_be_bytes(length) as usize, self.max_message_bytes);
        if is_compressed != 0 {
            return Err(Status::unimplemented("compressed gRPC messages are not supported"));
        }
        if length > limit {
            let message = format!(
                "a gRPC message of {length} bytes is over the limit of {limit} (--grpc-max-recv-msg-size)"
            );
            return Err(Status::new(Code::ResourceExhausted, message));
        }
        Ok(Some(PREFIX_BYTES + length))
    }
}

#[cfg(test)]
mod tests {
    use std::task::Waker;

    use futures_util::stream;
    use http_body::Frame;
    use http_body_util::StreamBody;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn inbox(wire: &[u8], frame_bytes: usize, memory: &Budget, limit: usize) -> Inbox {
        let frames: Vec<Result<_, Status>> = wire
            .chunks(frame_bytes)
            .map(|frame| Ok(Frame::data(Bytes::copy_from_slice(frame))))
            .collect();
        Inbox::new(Body::new(StreamBody::new(stream::iter(frames))), memory.clone(), limit)
    }

    fn next(inbox: &mut Inbox, expected: Expected) -> Result<Option<Bytes>, ReadError> {
        let poll = inbox.poll_message(&mut Context::from_waker(Waker::noop()), expected);
        let Poll::Ready(result) = poll else { panic!("every frame is ready") };
        result
    }

    fn read(wire: &[u8], frame_bytes: usize) -> Result<Vec<Bytes>, Code> {
        let memory = Budget::new(25);
        let (mut inbox, mut messages) = (inbox(wire, frame_bytes, &memory, 20), Vec::new());
        while let Some(message) = next(&mut inbox, Expected::Request).transpose() {
            messages.push(message.map_err(|error| match error {
                ReadError::Stream(status) => status.code(),
                ReadError::OutOfMemory => panic!("any one message fits"),
            })?);
        }
        assert_eq!((inbox.partial.capacity(), memory.used()), (0, 0));
        Ok(messages)
    }

    #[test]
    fn a_prefix_alone_sets_little_aside() {
        let memory = Budget::new(usize::MAX);
        let mut inbox = inbox(&[0, 4, 0, 0, 0, 1, 2, 3, 4, 5], 10, &memory, 64 << 20);
        assert!(matches!(next(&mut inbox, Expected::Request), Ok(None)));
        assert_eq!((inbox.partial.capacity(), memory.used()), (160, 160));
    }

    #[test]
    fn only_a_response_may_overdraw_and_it_is_charged_while_it_lives() {
        let (memory, wire) = (Budget::new(100), [&[0, 0, 0, 0, 110][..], &[7; 110]].concat());
        let read = |expected| next(&mut inbox(&wire, 50, &memory, 200), expected);
        assert!(matches!(read(Expected::Request), Err(ReadError::OutOfMemory)));
        let message = read(Expected::Response).unwrap().unwrap();
        assert_eq!((&message[..], memory.used()), (&wire[PREFIX_BYTES..], 115));
        drop(message);
        assert_eq!(memory.used(), 0);
    }

    #[test]
    fn a_message_is_refused_by_its_prefix() {
        for frame_bytes in [1, 5] {
            assert_eq!(read(&[0, 0, 0, 0, 21], frame_bytes), Err(Code::ResourceExhausted));
            assert_eq!(read(&[1, 0, 0, 0, 1], frame_bytes), Err(Code::Unimplemented));
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn frames_may_end_anywhere(
            messages in prop::collection::vec(prop::collection::vec(any::<u8>(), 0..=20), 0..6),
            frame_bytes in 1..60_usize,
        ) {
            let framed = |message: &Vec<u8>| [&[0, 0, 0, 0, u8::try_from(message.len()).unwrap()], &message[..]].concat();
            let wire: Vec<u8> = messages.iter().flat_map(framed).collect();
            prop_assert_eq!(read(&wire, frame_bytes).unwrap(), messages);
        }
    }
}
