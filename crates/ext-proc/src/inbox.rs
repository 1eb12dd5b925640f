use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use http_body::Body as _;
use tonic::body::Body;
use tonic::{Code, Status};

/// A gRPC message starts with a compression flag and a length of four bytes.
pub(crate) const PREFIX_BYTES: usize = 5;

/// Cuts a gRPC request stream into messages. It holds no memory between them.
pub(crate) struct Inbox {
    body: Body,
    /// What is unread of the latest HTTP/2 frame.
    frame: Bytes,
    /// The start of a message, with its prefix, that goes on in a later frame.
    partial: Vec<u8>,
    max_message_bytes: usize,
}

impl Inbox {
    pub(crate) fn new(body: Body, max_message_bytes: usize) -> Self {
        Self { body, frame: Bytes::new(), partial: Vec::new(), max_message_bytes }
    }

    /// Whether more has arrived than has been returned.
    pub(crate) fn has_unread(&self) -> bool {
        !self.frame.is_empty()
    }

    /// Whether a message has begun to arrive and is not yet whole.
    pub(crate) fn is_amid_message(&self) -> bool {
        !self.partial.is_empty()
    }

    /// The next message, or `None` at the end. One over the limit is [`Code::ResourceExhausted`].
    pub(crate) fn poll_message(
        &mut self,
        context: &mut Context<'_>,
    ) -> Poll<Result<Option<Bytes>, Status>> {
        loop {
            if !ready!(self.poll_readable(context))? {
                return Poll::Ready(Ok(None));
            }
            if let Some(message) = self.take_message()? {
                return Poll::Ready(Ok(Some(message)));
            }
        }
    }

    /// Waits until there is something to read, or returns `false` if the stream has ended.
    pub(crate) fn poll_readable(
        &mut self,
        context: &mut Context<'_>,
    ) -> Poll<Result<bool, Status>> {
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

    fn take_message(&mut self) -> Result<Option<Bytes>, Status> {
        if self.partial.is_empty()
            && let Some(end) = self.message_end(&self.frame)?
            && end <= self.frame.len()
        {
            self.frame.advance(PREFIX_BYTES);
            return Ok(Some(self.frame.split_to(end - PREFIX_BYTES)));
        }
        self.fill_partial(PREFIX_BYTES);
        let Some(end) = self.message_end(&self.partial)? else { return Ok(None) };
        self.partial.reserve_exact(end - self.partial.len());
        self.fill_partial(end);
        Ok((self.partial.len() == end)
            .then(|| Bytes::from(std::mem::take(&mut self.partial)).slice(PREFIX_BYTES..)))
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

    fn read(wire: &[u8], frame_bytes: usize) -> Result<Vec<Bytes>, Code> {
        let frames: Vec<Result<_, Status>> = wire
            .chunks(frame_bytes)
            .map(|frame| Ok(Frame::data(Bytes::copy_from_slice(frame))))
            .collect();
        let mut inbox = Inbox::new(Body::new(StreamBody::new(stream::iter(frames))), 20);
        let mut messages = Vec::new();
        while let Poll::Ready(Some(message)) =
            inbox.poll_message(&mut Context::from_waker(Waker::noop())).map(Result::transpose)
        {
            messages.push(message.map_err(|status| status.code())?);
        }
        assert_eq!(inbox.partial.capacity(), 0);
        Ok(messages)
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
