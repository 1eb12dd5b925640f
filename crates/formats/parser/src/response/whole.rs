use warmlane_types::{Api, Headers};

/// The largest answer that is read. Of a larger one only the usage is.
const MAX_BODY_BYTES: usize = 16 << 20;

/// The same on an unknown path, where a large answer is most likely vectors or an image.
const MAX_UNKNOWN_BODY_BYTES: usize = 1 << 20;

/// How much of a body's end is searched for usage.
const TAIL_BYTES: usize = 4096;

/// A large body is kept in segments of about this size. The allocator would hold on to every buffer that
/// it outgrew, which doubles its memory.
const SEGMENT_BYTES: usize = 1 << 20;

/// Gathers a body that is not a stream, since JSON can be read only once it is whole.
#[derive(Debug)]
pub(super) struct WholeBody {
    /// What came before `kept`.
    segments: Vec<Vec<u8>>,
    kept: Vec<u8>,
    seen: usize,
    limit: usize,
    content_length: Option<usize>,
}

pub(super) enum Collected<'a> {
    Body(&'a [u8]),
    /// The end of a body over the limit.
    Tail(&'a [u8]),
}

impl WholeBody {
    pub(super) fn held_bytes(&self) -> usize {
        self.kept.capacity() + self.segments.iter().map(Vec::capacity).sum::<usize>()
    }

    pub(super) fn new(api: Api, headers: &Headers) -> Self {
        // Embeddings run to many megabytes, and hold nothing for us but their usage.
        let limit = match api {
            Api::Embeddings => TAIL_BYTES,
            Api::Other => MAX_UNKNOWN_BODY_BYTES,
            _ => MAX_BODY_BYTES,
        };
        let content_length = headers.get("content-length").and_then(|length| length.parse().ok());
        Self { segments: Vec::new(), kept: Vec::new(), seen: 0, limit, content_length }
    }

    /// Adds a chunk, and returns the body if that was the last of it.
    pub(super) fn push<'a>(
        &'a mut self,
        chunk: &'a [u8],
        end_of_stream: bool,
    ) -> Option<Collected<'a>> {
        self.seen = self.seen.saturating_add(chunk.len());
        // The body is complete at its content length, even if the end-of-stream flag comes later.
        let is_last = end_of_stream || self.content_length == Some(self.seen);
        if self.seen > self.limit {
            if let Some(before) = std::mem::take(&mut self.segments).pop() {
                self.kept = [&before[before.len() - TAIL_BYTES..], &self.kept].concat();
            }
            let from_chunk = chunk.len().min(TAIL_BYTES);
            let from_kept = self.kept.len().min(TAIL_BYTES - from_chunk);
            self.kept.drain(..self.kept.len() - from_kept);
            self.kept.shrink_to(TAIL_BYTES);
            self.kept.extend_from_slice(&chunk[chunk.len() - from_chunk..]);
            return is_last.then_some(Collected::Tail(&self.kept));
        }
        if is_last && self.kept.is_empty() {
            return Some(Collected::Body(chunk));
        }
        let is_full = self.kept.len() + chunk.len() > self.kept.capacity();
        if is_full && self.kept.len() >= SEGMENT_BYTES / 2 {
            let next = Vec::with_capacity(chunk.len().max(SEGMENT_BYTES));
            self.segments.push(std::mem::replace(&mut self.kept, next));
        }
        self.kept.extend_from_slice(chunk);
        if is_last && !self.segments.is_empty() {
            self.segments.push(std::mem::take(&mut self.kept));
            self.kept = std::mem::take(&mut self.segments).concat();
        }
        is_last.then_some(Collected::Body(&self.kept))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_body_or_its_tail_comes_out_as_it_went_in() {
        let body: Vec<u8> = (0..=250).cycle().take(MAX_BODY_BYTES + 100).collect();
        for (length, chunk_bytes) in [
            (3 << 20, 70_000),
            (MAX_BODY_BYTES, 3 << 20),
            // The limit is passed just after a segment has begun.
            (body.len(), (MAX_BODY_BYTES - 10) / 2),
        ] {
            let mut whole = WholeBody::new(Api::Chat, &Headers::default());
            for chunk in body[..length].chunks(chunk_bytes).flat_map(|c| c.chunks(c.len() - 5)) {
                assert!(whole.push(chunk, false).is_none());
                assert!(whole.held_bytes() <= 2 * length);
            }
            match whole.push(&[], true).unwrap() {
                Collected::Body(all) => assert!(length <= MAX_BODY_BYTES && all == &body[..length]),
                Collected::Tail(tail) => assert!(tail == &body[body.len() - TAIL_BYTES..]),
            }
        }
    }
}
