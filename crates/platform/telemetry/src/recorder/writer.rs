//! Keys each request's blocks, and writes it to the file.

use std::hash::{BuildHasher, RandomState};
use std::io::{self, Write};
use std::sync::mpsc::Receiver;
use std::time::SystemTime;

use serde::Serialize;
use warmlane_metrics::metrics;
use warmlane_plugin::{Counter, Host};
use warmlane_prefix_cache::Chain;
use warmlane_trace::{FORMAT, Header, Request, VERSION};

use super::exchange::BLOCK_BYTES;
use crate::background::Background;

/// A recording stops at this size, which is half of what a replay reads.
const MAX_GIB: u64 = 4;

metrics! {
    /// Requests that were written to a recording.
    WRITTEN: Counter = "warmlane_trace_lines_written_total", [];
    /// Requests that are missing from a recording.
    DROPPED: Counter = "warmlane_trace_lines_dropped_total", [];
}

/// A request whose blocks have yet to be keyed.
pub(crate) struct Line {
    pub(crate) request: Request,
    pub(crate) prompt: Chain,
    pub(crate) answer: Option<Chain>,
}

/// Takes lines without waiting. Dropping it waits for them to be written.
pub(crate) struct Writer {
    thread: Background<Line>,
}

impl Writer {
    pub(crate) fn start(file: impl Write + Send + 'static, host: &Host) -> io::Result<Self> {
        let [written, dropped] = [WRITTEN, DROPPED].map(|it| host.metrics().series(&it, []));
        let writer = WriterThread {
            file,
            header: Some(header()),
            secret: RandomState::new(),
            bytes_left: MAX_GIB << 30,
            written,
            dropped: dropped.clone(),
        };
        let thread = Background::start("recording", dropped, move |lines| writer.run(lines))?;
        Ok(Self { thread })
    }

    pub(crate) fn detach(&mut self) {
        self.thread.detach();
    }

    pub(crate) fn send(&self, line: Line) {
        self.thread.send(line);
    }
}

struct WriterThread<W> {
    file: W,
    /// It goes out with the first request, so that a server that fails to start leaves the file empty.
    header: Option<Header>,
    /// The random key of a `SipHash`. A chain's own hashes would let a reader of the file test
    /// guesses at a block's text against the hash before it, however the chain was seeded.
    secret: RandomState,
    bytes_left: u64,
    written: Counter,
    dropped: Counter,
}

impl<W: Write> WriterThread<W> {
    fn run(mut self, lines: &Receiver<Line>) {
        let failure = lines.iter().find_map(|line| self.write(line).err());
        // This ends a stream. The failed line may be torn, and only the last one can be.
        drop(self.file);
        if let Some(error) = failure {
            self.dropped.increment();
            tracing::warn!("the recording has stopped, and serving goes on: {error}");
            for _ in lines {
                self.dropped.increment();
            }
        }
        let (written, dropped) = (self.written.get(), self.dropped.get());
        tracing::info!(written, dropped, "the recording has ended");
    }

    fn write(&mut self, Line { mut request, prompt, answer }: Line) -> io::Result<()> {
        request.prompt_blocks = self.keyed(&prompt);
        request.answer_blocks = answer.map(|answer| self.keyed(&answer)).unwrap_or_default();
        let mut text = Vec::new();
        if let Some(header) = self.header.take() {
            append_line(&header, &mut text)?;
        }
        append_line(&request, &mut text)?;
        let full = || io::Error::other(format!("it has reached its limit of {MAX_GIB} GiB"));
        self.bytes_left = self.bytes_left.checked_sub(text.len() as u64).ok_or_else(full)?;
        self.file.write_all(&text)?;
        self.written.increment();
        Ok(())
    }

    /// The hashes are cut to what a double holds, so that `jq` and JavaScript keep them as they are.
    fn keyed(&self, chain: &Chain) -> Vec<u64> {
        let keyed = |hash| self.secret.hash_one(hash) >> (u64::BITS - f64::MANTISSA_DIGITS);
        chain.hashes().iter().map(keyed).collect()
    }
}

#[expect(clippy::disallowed_methods, reason = "`Host` does not give the time of day")]
fn header() -> Header {
    let since_epoch = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    Header {
        format: FORMAT.to_owned(),
        version: VERSION,
        block_bytes: BLOCK_BYTES,
        started_unix_ms: since_epoch.as_millis().try_into().unwrap_or(u64::MAX),
    }
}

fn append_line(value: &impl Serialize, text: &mut Vec<u8>) -> io::Result<()> {
    serde_json::to_writer(&mut *text, value)?;
    text.push(b'\n');
    Ok(())
}
