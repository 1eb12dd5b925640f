//! Gathers a request's body, within the limits.

use std::mem;

use bytes::Bytes;
use warmlane_types::{Headers, Rejection};

use crate::budget::Lease;
use crate::limits::Limits;

/// The room set aside for a body of declared length, as a multiple of what has come of it.
const TRUST_FACTOR: usize = 16;

/// A smaller chunk is copied, since it would keep the whole of the driver's read buffer alive.
const MIN_KEPT_CHUNK_BYTES: usize = 16 << 10;

/// A large body of unknown length is gathered in segments of this size. The allocator would keep every
/// buffer that it outgrew, which doubles its memory.
const SEGMENT_BYTES: usize = 1 << 20;

#[derive(Debug, Default)]
pub(crate) struct Upload {
    pub(crate) declared_bytes: usize,
    received_bytes: usize,
    /// The body while it may be one large chunk, which is kept as it came.
    lone_chunk: Bytes,
    /// The body otherwise, and the segments that come before that.
    joined: Vec<u8>,
    segments: Vec<Vec<u8>>,
}

impl Upload {
    pub(crate) fn new(headers: &Headers) -> Self {
        let declared = headers.get("content-length").and_then(|length| length.parse().ok());
        Self { declared_bytes: declared.unwrap_or(0), ..Self::default() }
    }

    /// The size of the body, as far as it is known.
    pub(crate) fn size(&self) -> usize {
        self.declared_bytes.max(self.received_bytes)
    }

    /// Adds `chunk`, and has `memory` cover the body and its prompt.
    pub(crate) fn push(
        &mut self,
        chunk: Bytes,
        limits: &Limits,
        memory: &mut Lease,
    ) -> Result<(), Rejection> {
        let size = self.received_bytes + chunk.len();
        if size > limits.largest_body() {
            return Err(limits.body_too_large());
        }
        if chunk.is_empty() {
            return Ok(());
        }
        let is_kept =
            self.received_bytes == 0 && size >= MIN_KEPT_CHUNK_BYTES.max(self.declared_bytes);
        self.received_bytes = size;
        let room = if is_kept { size } else { self.room_for(chunk.len()) };
        if !memory.resize(room.max(2 * size)) {
            return Err(limits.out_of_memory());
        }
        if is_kept {
            self.lone_chunk = chunk;
        } else {
            self.joined.reserve_exact(room - self.joined.len());
            self.joined.extend_from_slice(&mem::take(&mut self.lone_chunk));
            self.joined.extend_from_slice(&chunk);
        }
        Ok(())
    }

    /// The capacity that `joined` needs for the latest chunk, for which this may start a segment.
    fn room_for(&mut self, chunk_bytes: usize) -> usize {
        let needed = self.lone_chunk.len() + self.joined.len() + chunk_bytes;
        if needed <= self.joined.capacity() {
            self.joined.capacity()
        } else if self.received_bytes <= self.declared_bytes {
            self.declared_bytes.min(needed.saturating_mul(TRUST_FACTOR))
        } else if self.joined.len() < SEGMENT_BYTES / 2 {
            needed.max(2 * self.joined.capacity())
        } else {
            self.segments.push(mem::take(&mut self.joined));
            chunk_bytes.max(SEGMENT_BYTES)
        }
    }

    pub(crate) fn into_body(mut self) -> Bytes {
        if !self.segments.is_empty() {
            self.segments.push(self.joined);
            self.segments.concat().into()
        } else if self.joined.is_empty() {
            self.lone_chunk
        } else {
            self.joined.into()
        }
    }
}
