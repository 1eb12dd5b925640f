use std::collections::VecDeque;

use bytes::{BufMut, Bytes, BytesMut};
use prost::{Message, encode_length_delimiter, length_delimiter_len};
use warmlane_proto::ProcessingResponse;

use crate::inbox::PREFIX_BYTES;

/// A body goes back in pieces of this size, which with their framing stay under Envoy's 64 KiB.
const MAX_PIECE_BYTES: usize = 62_000;

/// A smaller piece shares a frame with its prefix, since a frame of its own costs more than the copy.
const MIN_OWN_FRAME_BYTES: usize = 4096;

/// Which body a piece belongs to, as the number of its field in `ProcessingResponse`.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Direction {
    Request = 3,
    Response = 4,
}

/// Replies on their way to the proxy, as the frames of a gRPC response stream.
#[derive(Debug, Default)]
pub(crate) struct Outbox {
    frames: VecDeque<Bytes>,
    /// The frame after those, which is still being written. Its memory is reused once it has been sent.
    open_frame: BytesMut,
}

impl Outbox {
    pub(crate) fn send(&mut self, reply: &ProcessingResponse) {
        self.start_message(reply.encoded_len(), reply.encoded_len());
        // The buffer grows as needed, so there is always room.
        let _ = reply.encode(&mut self.open_frame);
    }

    /// Hands `body` back in full-duplex mode. An empty body is one empty piece.
    pub(crate) fn send_body(&mut self, direction: Direction, mut body: Bytes, end_of_stream: bool) {
        while body.len() > MAX_PIECE_BYTES {
            self.send_piece(direction, body.split_to(MAX_PIECE_BYTES), false);
        }
        self.send_piece(direction, body, end_of_stream);
    }

    pub(crate) fn next_frame(&mut self) -> Option<Bytes> {
        self.frames
            .pop_front()
            .or_else(|| (!self.open_frame.is_empty()).then(|| self.open_frame.split().freeze()))
    }

    /// Writes a `StreamedBodyResponse` inside its three envelopes. Protobuf takes fields in any order,
    /// so the piece comes last, where it can follow by reference.
    fn send_piece(&mut self, direction: Direction, piece: Bytes, end_of_stream: bool) {
        const END_OF_STREAM: [u8; 2] = [2 << 3, 1];
        const LENGTH_DELIMITED: u8 = 2;
        let flag: &[u8] = if end_of_stream { &END_OF_STREAM } else { &[] };
        let field = |content: usize| 1 + length_delimiter_len(content) + content;
        let streamed_response = flag.len() + field(piece.len());
        let body_mutation = field(streamed_response);
        let common_response = field(body_mutation);
        let body_response = field(common_response);
        let message = field(body_response);

        let is_copied = piece.len() < MIN_OWN_FRAME_BYTES;
        self.start_message(message, if is_copied { message } else { message - piece.len() });
        let start_field = |frame: &mut BytesMut, number: u8, content: usize| {
            frame.put_u8(number << 3 | LENGTH_DELIMITED);
            let _ = encode_length_delimiter(content, frame);
        };
        let frame = &mut self.open_frame;
        start_field(frame, direction as u8, body_response);
        start_field(frame, 1, common_response);
        start_field(frame, 3, body_mutation);
        start_field(frame, 3, streamed_response);
        frame.put_slice(flag);
        start_field(frame, 1, piece.len());
        if is_copied {
            frame.put_slice(&piece);
        } else {
            self.frames.extend([frame.split().freeze(), piece]);
        }
    }

    /// Writes the prefix of a message of `length`, and makes room for the part that will be `written`.
    fn start_message(&mut self, length: usize, written: usize) {
        self.open_frame.reserve(PREFIX_BYTES + written);
        self.open_frame.put_u8(0);
        self.open_frame.put_u32(u32::try_from(length).unwrap_or(u32::MAX));
    }
}

#[cfg(test)]
mod tests {
    use bytes::Buf;
    use warmlane_proto::body_mutation::Mutation;
    use warmlane_proto::processing_response::Response;

    use super::*;

    /// The length and the end flag of each piece, as prost reads them, and the pieces joined.
    fn round_trip(
        direction: Direction,
        body: &Bytes,
        end_of_stream: bool,
    ) -> (Vec<(usize, bool)>, Vec<u8>) {
        let mut outbox = Outbox::default();
        outbox.send_body(direction, body.clone(), end_of_stream);
        let mut wire: Bytes = std::iter::from_fn(|| outbox.next_frame()).flatten().collect();
        let (mut pieces, mut joined) = (Vec::new(), Vec::new());
        while wire.has_remaining() {
            assert_eq!(wire.get_u8(), 0);
            let length = wire.get_u32() as usize;
            let reply = match (
                direction,
                ProcessingResponse::decode(wire.split_to(length)).unwrap().response,
            ) {
                (Direction::Request, Some(Response::RequestBody(reply)))
                | (Direction::Response, Some(Response::ResponseBody(reply))) => reply,
                other => panic!("{other:?}"),
            };
            let Some(Mutation::StreamedResponse(piece)) =
                reply.response.unwrap().body_mutation.unwrap().mutation
            else {
                panic!("not a streamed response")
            };
            pieces.push((piece.body.len(), piece.end_of_stream));
            joined.extend(piece.body);
        }
        (pieces, joined)
    }

    #[test]
    fn a_piece_of_any_length_is_valid_protobuf() {
        for length in (0..140).chain(4095..4097).chain(16_360..16_390) {
            let body: Bytes = (0..=250).cycle().take(length).collect();
            for (direction, end_of_stream) in
                [(Direction::Request, true), (Direction::Response, false)]
            {
                assert_eq!(
                    round_trip(direction, &body, end_of_stream),
                    (vec![(length, end_of_stream)], body.to_vec())
                );
            }
        }
    }

    #[test]
    fn only_the_last_piece_ends_the_stream() {
        let body: Bytes = (0..=250).cycle().take(124_001).collect();
        let pieces = vec![(62_000, false), (62_000, false), (1, true)];
        assert_eq!(round_trip(Direction::Request, &body, true), (pieces, body.to_vec()));
    }

    #[test]
    fn a_large_piece_is_not_copied() {
        let (mut outbox, body) = (Outbox::default(), Bytes::from(vec![7; MIN_OWN_FRAME_BYTES]));
        outbox.send_body(Direction::Response, body.clone(), false);
        assert_eq!(
            std::iter::from_fn(|| outbox.next_frame()).last().unwrap().as_ptr(),
            body.as_ptr()
        );
    }
}
