/// An event with more data than this is skipped.
const MAX_EVENT_BYTES: usize = 4 << 20;

/// A buffer that one large event grew is cut back to this.
const RESTING_CAPACITY: usize = 4096;

/// Splits a stream of server-sent events into the data of each, wherever its chunks are cut.
///
/// An event that lies within one chunk is not copied.
#[derive(Debug, Default)]
pub struct SseDecoder {
    /// The start of a line whose end is in a later chunk.
    partial_line: Vec<u8>,
    event: Event,
    /// Whether the last chunk ended in a carriage return, which a line feed may complete.
    ended_in_return: bool,
}

impl SseDecoder {
    /// Gives `on_event` the data of each event that `chunk` completes.
    pub fn push(&mut self, mut chunk: &[u8], on_event: &mut impl FnMut(&[u8])) {
        if !chunk.is_empty() && std::mem::take(&mut self.ended_in_return) {
            chunk = chunk.strip_prefix(b"\n").unwrap_or(chunk);
        }
        while let Some(end) = memchr::memchr2(b'\n', b'\r', chunk) {
            let line = &chunk[..end];
            chunk = self.after_line_end(&chunk[end..]);
            if !self.partial_line.is_empty() {
                self.keep(line);
                self.end_partial_line(on_event);
            } else if let (Some(data), [b'\n' | b'\r', ..]) = (self.event.sole_data(line), chunk) {
                on_event(data);
                chunk = self.after_line_end(chunk);
            } else {
                self.event.add_line(line, on_event);
            }
        }
        self.keep(chunk);
    }

    /// Ends the stream. A last event counts even without its blank line.
    pub fn finish(&mut self, on_event: &mut impl FnMut(&[u8])) {
        self.end_partial_line(on_event);
        self.event.add_line(&[], on_event);
    }

    /// The bytes that it has buffered.
    pub(super) fn held_bytes(&self) -> usize {
        self.partial_line.capacity() + self.event.data.capacity()
    }

    fn after_line_end<'a>(&mut self, bytes: &'a [u8]) -> &'a [u8] {
        self.ended_in_return = bytes == b"\r";
        bytes.strip_prefix(b"\r\n").unwrap_or(&bytes[1..])
    }

    /// Buffers the start of a line. Of one over the limit, just enough is kept to detect that.
    fn keep(&mut self, bytes: &[u8]) {
        let room = (MAX_EVENT_BYTES + 16).saturating_sub(self.partial_line.len());
        self.partial_line.extend_from_slice(&bytes[..bytes.len().min(room)]);
    }

    fn end_partial_line(&mut self, on_event: &mut impl FnMut(&[u8])) {
        self.event.add_line(&self.partial_line, on_event);
        reset(&mut self.partial_line);
    }
}

/// The data lines of the event under way.
#[derive(Debug, Default)]
struct Event {
    /// Each line with a line feed after it.
    data: Vec<u8>,
    is_too_large: bool,
}

impl Event {
    /// The data of `line`, if it is the event's first data line and within the limit.
    fn sole_data<'a>(&self, line: &'a [u8]) -> Option<&'a [u8]> {
        data_of(line).filter(|data| {
            self.data.is_empty() && !self.is_too_large && data.len() <= MAX_EVENT_BYTES
        })
    }

    fn add_line(&mut self, line: &[u8], on_event: &mut impl FnMut(&[u8])) {
        if line.is_empty() {
            if let (Some((_line_feed, data)), false) = (self.data.split_last(), self.is_too_large) {
                on_event(data);
            }
            reset(&mut self.data);
            self.is_too_large = false;
        } else if let Some(data) = data_of(line) {
            self.is_too_large |= self.data.len() + data.len() > MAX_EVENT_BYTES;
            if !self.is_too_large {
                self.data.extend_from_slice(data);
                self.data.push(b'\n');
            }
        }
    }
}

/// The value of a `data` line. Comments and other fields have none; each API repeats `event` in its data.
fn data_of(line: &[u8]) -> Option<&[u8]> {
    let value = line.strip_prefix(b"data:").or_else(|| line.strip_prefix(b"\xef\xbb\xbfdata:"))?;
    Some(value.strip_prefix(b" ").unwrap_or(value))
}

fn reset(buffer: &mut Vec<u8>) {
    buffer.clear();
    buffer.shrink_to(RESTING_CAPACITY);
}

#[cfg(test)]
mod tests {
    use super::*;

    fn events(stream: &[u8], chunk_bytes: usize) -> Vec<String> {
        let mut events = Vec::new();
        let mut on_event = |data: &[u8]| events.push(String::from_utf8_lossy(data).into_owned());
        let mut decoder = SseDecoder::default();
        for chunk in stream.chunks(chunk_bytes) {
            decoder.push(chunk, &mut on_event);
            decoder.push(&[], &mut on_event);
        }
        decoder.finish(&mut on_event);
        events
    }

    #[test]
    fn reads_every_spelling_at_every_cut() {
        let stream = "\u{feff}data: a\n\ndata:b\r\n\r\n: ping\n\nevent: x\rdata: c\r\rdata: d\r\ndata:  é\r\n\r\ndata: f";
        for chunk_bytes in 1..=stream.len() {
            assert_eq!(
                events(stream.as_bytes(), chunk_bytes),
                ["a", "b", "c", "d\n é", "f"],
                "{chunk_bytes}"
            );
        }
    }

    #[test]
    fn an_event_over_the_limit_is_passed_over() {
        let event = |bytes| format!("data: {}\n\n", "x".repeat(bytes));
        let stream = event(MAX_EVENT_BYTES)
            + &event(MAX_EVENT_BYTES + 1)
            + &event(2 * MAX_EVENT_BYTES)
            + &event(1);
        for chunk_bytes in [65_536, stream.len()] {
            let lengths: Vec<_> =
                events(stream.as_bytes(), chunk_bytes).iter().map(String::len).collect();
            assert_eq!(lengths, [MAX_EVENT_BYTES, 1]);
        }
    }
}
