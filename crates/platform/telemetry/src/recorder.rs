//! Records live traffic as a trace without text.
//!
//! Each prompt and answer is hashed as it passes, and a thread writes the result. Nothing on a request's
//! path waits for the file.

mod exchange;
mod file;
mod numbering;
#[cfg(test)]
#[expect(clippy::disallowed_methods, reason = "they read the real file")]
mod tests;
mod writer;

use std::fmt;
use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use warmlane_director::{Ending, Event, Observer, Watcher};
use warmlane_plugin::{Api, BYTES_PER_TOKEN, Deltas, EndpointKey, Host, InferenceRequest, Usage};
use warmlane_prefix_cache::Seed;
use warmlane_trace::{MAX_OUTPUT_TOKENS, Request, Served};

use self::exchange::Exchange;
pub use self::file::RecordError;
use self::numbering::Numbering;
use self::writer::{Line, Writer};

/// A trace that is being written. It is complete once this has been dropped.
pub struct Recorder {
    start: Instant,
    writer: Writer,
    /// The one base model that it is of, if not of all.
    model: Option<String>,
    numbering: Mutex<Numbering>,
}

impl Recorder {
    /// Starts a trace at `path`, which must be new or empty.
    pub fn start(path: &Path, host: &Host) -> Result<Self, RecordError> {
        Ok(Self::on(file::open_locked(path)?, host)?)
    }

    fn on(file: impl Write + Send + 'static, host: &Host) -> io::Result<Self> {
        let (start, writer) = (host.now(), Writer::start(file, host)?);
        Ok(Self { start, writer, model: None, numbering: Mutex::default() })
    }

    /// One that does not wait for `out` when it is dropped.
    pub(crate) fn detached(
        out: impl Write + Send + 'static,
        host: &Host,
        model: Option<String>,
    ) -> io::Result<Self> {
        let mut recorder = Self { model, ..Self::on(out, host)? };
        recorder.writer.detach();
        Ok(recorder)
    }

    /// Queues a line for each of the `exchanges` of a request that `began` then and ends `now`.
    fn write(
        &self,
        request: &InferenceRequest,
        exchanges: Vec<Exchange>,
        [began, now]: [Instant; 2],
        (ending, served): (&Ending<'_>, Option<Served>),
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
        let predicted = (ending.forecast.predicted, ending.forecast.prompt);
        let (cached, of) = usage.cached_tokens.zip(usage.input_tokens).unwrap_or(predicted);
        for exchange in exchanges {
            let (prompt_bytes, answer_bytes) = (exchange.prompt_bytes, exchange.answer_bytes);
            let prompt_tokens = tokens(prompt_tokens, prompt_bytes);
            let cached_tokens =
                narrow(u64::from(prompt_tokens).saturating_mul(cached.min(of)) / of.max(1));
            let request = Request {
                prompt_tokens,
                served: served.map(|it| Served { cached_tokens, ..it }),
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
    fn watch(self: Arc<Self>, request: &InferenceRequest, began: Instant) -> Option<Watcher> {
        // It has no prompt, and would keep a stopped recording open for as long as it lasts.
        if request.headers.asks_for_websocket() {
            return None;
        }
        let (mut parsed, mut attempt) = (None, None::<Attempt>);
        Some(Box::new(move |request, now, event| match (&*event, &mut parsed) {
            (Event::Parsed { .. }, _) => parsed = Some(exchanges(request)),
            (Event::Chunk(response, _), Some(exchanges)) => {
                follow(exchanges, request, response.deltas);
            }
            (&Event::AttemptBegan { route, member, .. }, _) => {
                if self.model.is_some() && self.model.as_ref() != route.model().as_deref() {
                    parsed = None;
                }
                let served = self.numbering.lock().describe(route, member);
                let served = Served { sent_us: microseconds(now - began), ..served };
                attempt = Some(Attempt { endpoint: member.endpoint().key(), served });
            }
            (Event::Ended(ending), _) => {
                // One that was refused has no route, so only its name tells its model.
                let is_wanted = match (&self.model, attempt) {
                    (None, _) => true,
                    (Some(_), Some(_)) => parsed.is_some(),
                    (Some(model), None) => *model == request.model,
                };
                // An upload that its client broke off was never a request.
                let refused = || ending.rejection.map(|_| exchanges(request));
                if let Some(exchanges) = parsed.take().or_else(refused).filter(|_| is_wanted) {
                    let served = attempt.and_then(|it| it.served(ending));
                    self.write(request, exchanges, [began, now], (ending, served));
                }
            }
            _ => {}
        }))
    }
}

/// A request's latest attempt.
#[derive(Clone, Copy)]
struct Attempt {
    endpoint: EndpointKey,
    served: Served,
}

impl Attempt {
    /// `None` unless its own pod answered. When a proxy's fallback was sent the request is not known.
    fn served(self, ending: &Ending<'_>) -> Option<Served> {
        ending.response.filter(|it| it.is_success() && it.endpoint.key() == self.endpoint)?;
        Some(Served {
            first_token_us: ending.attempt()?.first_chunk.map(microseconds),
            ..self.served
        })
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
