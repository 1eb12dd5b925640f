use warmlane_types::{Api, Headers};

/// The largest answer that is read. Of a larger one only the usage is.
const MAX_BODY_BYTES: usize = 16 << 20;

/// How much of a body's end is searched for usage.
const TAIL_BYTES: usize = 4096;

/// Gathers a body that is not a stream, since JSON can be read only once it is whole.
#[derive(Debug)]
pub(super) struct WholeBody {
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
        self.kept.capacity()
    }

    pub(super) fn new(api: Api, headers: &Headers) -> Self {
        // Embeddings run to many megabytes, and hold nothing for us but their usage.
        let limit = if api == Api::Embeddings { TAIL_BYTES } else { MAX_BODY_BYTES };
        let content_length = headers.get("content-length").and_then(|length| length.parse().ok());
        Self { kept: Vec::new(), seen: 0, limit, content_length }
    }

    /// Adds a chunk, and returns the body if that was the last of it.
    pub(super) fn push<'a>(
        &'a mut self,
        chunk: &'a [u8],
        end_of_stream: bool,
    ) -> Option<Collected<'a>> {
        self.seen = self.seen.saturating_add(chunk.len());
        // A client that has all the bytes it was promised need not wait for the end flag.
        let is_last = end_of_stream || self.content_length == Some(self.seen);
        if self.seen > self.limit {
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
        self.kept.extend_from_slice(chunk);
        is_last.then_some(Collected::Body(&self.kept))
    }
}
