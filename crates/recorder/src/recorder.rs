//! The hooks.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use warmlane_plugin::runtime::{Unsent, UnsentLog};
use warmlane_plugin::{
    Api, BYTES_PER_TOKEN, Departure, Error, Host, InferenceRequest, InferenceResponse, Key,
    Outcome, PostResponse, PreRequest, RequestState, Usage,
};
use warmlane_prefix_cache::Seed;
use warmlane_workload::recorded::{MAX_OUTPUT_TOKENS, Request};

use crate::Recording;
use crate::exchange::Exchange;
use crate::writer::{Line, Writer};

pub(crate) struct Recorder {
    host: Host,
    start: Instant,
    underway: Key<Underway>,
    writer: Arc<Writer>,
}

/// What is kept of a request until it ends.
pub(crate) struct Underway {
    /// One for each sequence of the prompt.
    exchanges: Vec<Exchange>,
}

impl Recorder {
    pub(crate) fn new(
        Recording { host, start, writer }: &Recording,
        underway: Key<Underway>,
    ) -> Self {
        Self { host: host.clone(), start: *start, underway, writer: writer.clone() }
    }

    /// What is common to the lines of a `request` that ends now, `elapsed` after it came.
    fn ended(
        &self,
        request: &InferenceRequest,
        elapsed: Duration,
        outcome: Outcome,
        status: Option<u16>,
    ) -> Request {
        let end = self.host.now().saturating_duration_since(self.start);
        Request {
            arrival_us: microseconds(end.saturating_sub(elapsed)),
            duration_us: microseconds(elapsed),
            stream: request.is_streaming,
            outcome: outcome.as_str().to_owned(),
            status,
            ..Request::default()
        }
    }

    /// Queues a line for each of `request`'s `exchanges`.
    fn write(
        &self,
        request: &InferenceRequest,
        exchanges: Vec<Exchange>,
        common: &Request,
        usage: Usage,
    ) {
        // Usage is a sum over all sequences and choices, so it is a line's own only if there is one.
        let is_lone = exchanges.len() == 1;
        let prompt_tokens = is_lone.then(|| usage.input_tokens.unwrap_or(request.prompt.tokens()));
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

impl UnsentLog for Recorder {
    fn on_unsent(&self, request: &InferenceRequest, unsent: Unsent) {
        let Some(exchanges) = exchanges(request) else { return };
        let mut estimate = Usage::default();
        estimate.input_tokens =
            (unsent.unread_bytes > 0).then_some((unsent.unread_bytes / BYTES_PER_TOKEN) as u64);
        let common = self.ended(request, unsent.elapsed, unsent.outcome, unsent.status);
        self.write(request, exchanges, &common, estimate);
    }
}

impl PreRequest for Recorder {
    fn pre_request(
        &self,
        request: &InferenceRequest,
        state: &mut RequestState,
        _: &mut Departure<'_>,
    ) -> Result<(), Error> {
        if let Some(exchanges) = exchanges(request) {
            state.insert(self.underway, Underway { exchanges });
        }
        Ok(())
    }
}

impl PostResponse for Recorder {
    fn wants_chunks(&self) -> bool {
        true
    }

    fn on_chunk(
        &self,
        request: &InferenceRequest,
        state: &mut RequestState,
        response: &InferenceResponse<'_>,
    ) {
        let Some(Underway { exchanges }) = state.get_mut(self.underway) else { return };
        // Engines number the choices of a batch sequence by sequence. The first of each is followed.
        let choices = request.choices.max(1);
        for delta in response.deltas.iter().filter(|delta| delta.choice % choices == 0) {
            if let Some(exchange) = exchanges.get_mut((delta.choice / choices) as usize) {
                exchange.follow(delta);
            }
        }
    }

    fn on_end(
        &self,
        request: &InferenceRequest,
        state: &mut RequestState,
        response: &InferenceResponse<'_>,
        outcome: Outcome,
    ) {
        let Some(Underway { exchanges }) = state.remove(self.underway) else { return };
        let common = Request {
            usage: response.usage != Usage::default(),
            ..self.ended(request, response.elapsed, outcome, response.status)
        };
        self.write(request, exchanges, &common, response.usage);
    }
}

/// One for each sequence of the prompt, and at least one, unless the path has no prompt.
fn exchanges(request: &InferenceRequest) -> Option<Vec<Exchange>> {
    if request.api == Api::Other {
        return None;
    }
    let seed = Seed::of(request);
    let mut exchanges: Vec<_> =
        request.prompt.sequences().map(|prompt| Exchange::new(seed, prompt)).collect();
    if exchanges.is_empty() {
        exchanges.push(Exchange::new(seed, &[]));
    }
    Some(exchanges)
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
