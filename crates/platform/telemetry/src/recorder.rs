//! Records live traffic as a trace without text.
//!
//! Each prompt and answer is hashed as it passes, and a thread writes the result. Nothing on a request's
//! path waits for the file.

mod exchange;
mod file;
#[cfg(test)]
#[expect(clippy::disallowed_methods, reason = "they read the real file")]
mod tests;
mod writer;

use std::fmt;
use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use warmlane_director::{Ending, Event, Observer, Watcher};
use warmlane_plugin::{Api, BYTES_PER_TOKEN, Deltas, Host, InferenceRequest, Usage};
use warmlane_prefix_cache::Seed;
use warmlane_trace::{MAX_OUTPUT_TOKENS, Request};

use self::exchange::Exchange;
pub use self::file::RecordError;
use self::writer::{Line, Writer};

/// A trace that is being written. It is complete once this has been dropped.
pub struct Recorder {
    start: Instant,
    writer: Writer,
}

impl Recorder {
    /// Starts a trace at `path`, which must be new or empty.
    pub fn start(path: &Path, host: &Host) -> Result<Self, RecordError> {
        Ok(Self::on(file::open_locked(path)?, host)?)
    }

    fn on(file: impl Write + Send + 'static, host: &Host) -> io::Result<Self> {
        Ok(Self { start: host.now(), writer: Writer::start(file, host)? })
    }

    /// Queues a line for each of the `exchanges` of a request that `began` then and ends `now`.
    fn write(
        &self,
        request: &InferenceRequest,
        exchanges: Vec<Exchange>,
        [began, now]: [Instant; 2],
        ending: &Ending<'_>,
    ) {
        let usage = ending.response.map(|response| response.usage).unwrap_or_default();
        let common = Request {
            arrival_us: microseconds(began.saturating_duration_since(self.start)),
            duration_us: microseconds(now - began),
            stream: request.is_streaming,
            outcome: ending.outcome.as_str().to_owned(),
            status: match ending.response {
                Some(response) => response.status,
                None => ending.rejection.map(|rejection| rejection.code.status()),
            },
            usage: usage != Usage::default(),
            ..Request::default()
        };
        let estimate = request.prompt.tokens().max((ending.unread_bytes / BYTES_PER_TOKEN) as u64);
        // Usage is a sum over all sequences and choices, so it is a line's own only if there is one.
        let is_lone = exchanges.len() == 1;
        let prompt_tokens = is_lone.then(|| usage.input_tokens.unwrap_or(estimate));
        let output_tokens = usage.output_tokens.filter(|_| is_lone && request.choices <= 1);
        // A prompt that was not read is unknown, and token ids do not go on in text.
        let is_continuable = request.prompt.is_continuable();
        for exchange in exchanges {
            let (prompt_bytes, answer_bytes) = (exchange.prompt_bytes, exchange.answer_bytes);
            let request = Request {
                prompt_tokens: tokens(prompt_tokens, prompt_bytes),
                output_tokens: tokens(output_tokens, answer_bytes).min(MAX_OUTPUT_TOKENS),
                prompt_bytes: narrow(prompt_bytes),
                answer_bytes: narrow(answer_bytes),
                ..common.clone()
            };
            let answer = is_continuable.then_some(exchange.answer);
            self.writer.send(Line { request, prompt: exchange.prompt, answer });
        }
    }
}

impl fmt::Debug for Recorder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Recorder").finish_non_exhaustive()
    }
}

impl Observer for Recorder {
    fn watch(self: Arc<Self>, _: &InferenceRequest, began: Instant) -> Option<Watcher> {
        let mut parsed = None;
        Some(Box::new(move |request, now, event| match (&*event, &mut parsed) {
            (Event::Parsed { .. }, _) => parsed = Some(exchanges(request)),
            (Event::Chunk(response, _), Some(exchanges)) => {
                follow(exchanges, request, response.deltas);
            }
            (Event::Ended(ending), _) => {
                // An upload that its client broke off was never a request.
                let refused = || ending.rejection.map(|_| exchanges(request));
                if let Some(exchanges) = parsed.take().or_else(refused) {
                    self.write(request, exchanges, [began, now], ending);
                }
            }
            _ => {}
        }))
    }
}

/// One for each sequence of the prompt, and at least one, unless the path has no prompt.
fn exchanges(request: &InferenceRequest) -> Vec<Exchange> {
    if request.api == Api::Other {
        return Vec::new();
    }
    let seed = Seed::of(request);
    let mut exchanges: Vec<_> =
        request.prompt.sequences().map(|prompt| Exchange::new(seed, prompt)).collect();
    if exchanges.is_empty() {
        exchanges.push(Exchange::new(seed, &[]));
    }
    exchanges
}

/// Engines number the choices of a batch sequence by sequence. The first of each is followed.
fn follow(exchanges: &mut [Exchange], request: &InferenceRequest, deltas: &Deltas) {
    let choices = request.choices.max(1);
    for delta in deltas.iter().filter(|delta| delta.choice % choices == 0) {
        if let Some(exchange) = exchanges.get_mut((delta.choice / choices) as usize) {
            exchange.follow(delta);
        }
    }
}

fn tokens(reported: Option<u64>, bytes: usize) -> u32 {
    reported.map_or(narrow(bytes.div_ceil(BYTES_PER_TOKEN)), narrow)
}

fn narrow(count: impl TryInto<u32>) -> u32 {
    count.try_into().unwrap_or(u32::MAX)
}

fn microseconds(time: Duration) -> u64 {
    time.as_micros().try_into().unwrap_or(u64::MAX)
}
