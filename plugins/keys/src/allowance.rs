//! What one key has used of its limits.

use std::time::{Duration, Instant};

use warmlane_plugin::{Api, ErrorCode, InferenceRequest, Rejection, Usage};

use crate::keys_file::Terms;
use crate::window::{Charge, Window};

/// What is set aside for an answer without a cap, until the key has had one.
const FIRST_ANSWER_TOKENS: f64 = 1024.0;

/// A cap is set aside whole if the limit has room for so many like it.
const CONCURRENT_CAPS: u64 = 50;

/// The weight of each request in the key's averages.
const WEIGHT: f64 = 0.1;

/// It outlives a reload of the file.
#[derive(Debug)]
pub(crate) struct Allowance {
    requests: Window,
    tokens: Window,
    /// The tokens that running requests have set aside beyond what they are expected to use.
    slack: u64,
    /// The averages of a prompt's tokens by the engine's count and by the estimate, and of an answer's.
    prompt_tokens: (f64, f64),
    answer_tokens: Option<f64>,
}

impl Default for Allowance {
    fn default() -> Self {
        let (requests, tokens) = Default::default();
        // As if it had sent long prompts, so that the chat template of a short one does not set the scale.
        Self { requests, tokens, slack: 0, prompt_tokens: (1000.0, 1000.0), answer_tokens: None }
    }
}

/// The tokens that a running request has set aside.
#[derive(Debug)]
pub(crate) struct Reservation {
    charge: Charge,
    limit: u64,
    slack: u64,
    prompt: u64,
    expected: u64,
}

/// What a request turned out to use.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Use {
    /// No engine served it.
    Nothing,
    /// What the engine reported, and an estimate of the answer if any of that could be read.
    Served(Usage, Option<u64>),
}

impl Allowance {
    /// Counts `request` against the `terms`, or refuses it.
    ///
    /// It needs room for the tokens that it is expected to use, and sets aside more. So a burst does not
    /// overshoot, and yet the last of the limit can be used.
    pub(crate) fn admit(
        &mut self,
        terms: &Terms,
        request: &InferenceRequest,
        now: Instant,
    ) -> Result<Option<Reservation>, Rejection> {
        if let Some(limit) = terms.requests_per_minute
            && let Some(wait) = self.requests.wait_until(limit - 1, now)
        {
            return Err(refusal(&format!("is at its limit of {limit} requests a minute"), wait));
        }
        let limit = terms.tokens_per_minute;
        let reservation = limit.map(|limit| self.reserve(limit, request, now)).transpose()?;
        if terms.requests_per_minute.is_some() {
            self.requests.charge(1, now);
        }
        Ok(reservation)
    }

    fn reserve(
        &mut self,
        limit: u64,
        request: &InferenceRequest,
        now: Instant,
    ) -> Result<Reservation, Rejection> {
        let ((counted, estimated), tokens) = (self.prompt_tokens, request.prompt.tokens());
        let prompt = whole((counted / estimated).clamp(0.5, 2.0) * tokens as f64).min(limit);
        if tokens > limit {
            let cause = format!(
                "has a limit of {limit} tokens a minute, and the prompt has about {tokens}"
            );
            return Err(refusal(&cause, Duration::from_mins(1)));
        }
        let (answers, cap) = (answers(request), request.max_output_tokens);
        let usual = whole(self.answer_tokens.unwrap_or(FIRST_ANSWER_TOKENS));
        let with = |answer: u64| prompt.saturating_add(answer.saturating_mul(answers)).min(limit);
        // Clients give caps far above their answers, and to set all that aside would leave most of the limit unused.
        let long = self.answer_tokens.map(|_| usual.saturating_mul(2).max(limit / CONCURRENT_CAPS));
        let most = cap.map_or(usual, |cap| cap.min(long.unwrap_or(cap)));
        let (expected, most) = (with(usual.min(most)), with(most));

        if self.tokens.wait_until(limit - expected, now).is_some() {
            // What running requests do not use comes back sooner than the window would say.
            let wait = self.tokens.wait_until((limit - expected).saturating_add(self.slack), now);
            let cause = format!("is at its limit of {limit} tokens a minute");
            return Err(refusal(&cause, wait.unwrap_or_default()));
        }
        let slack = (most - expected).min(u32::MAX.into());
        self.slack += slack;
        Ok(Reservation { charge: self.tokens.charge(most, now), limit, slack, prompt, expected })
    }

    /// Replaces a `reservation` by what its request has `used`.
    pub(crate) fn settle(
        &mut self,
        reservation: &Reservation,
        request: &InferenceRequest,
        used: Use,
        now: Instant,
    ) {
        let &Reservation { charge, limit, slack, prompt, expected } = reservation;
        let tokens = match used {
            Use::Nothing => 0,
            Use::Served(usage, estimate) => {
                self.learn(request, usage);
                let answer = usage.output_tokens.or(estimate).unwrap_or(expected - prompt);
                usage.input_tokens.unwrap_or(prompt).saturating_add(answer)
            }
        };
        self.slack -= slack;
        self.tokens.correct(charge, tokens, limit, now);
    }

    fn learn(&mut self, request: &InferenceRequest, usage: Usage) {
        let blend = |old: f64, new: f64| old + WEIGHT * (new - old);
        let estimated = request.prompt.tokens() as f64;
        if let Some(counted) = usage.input_tokens.map(|it| it as f64).filter(|_| estimated > 0.0) {
            let (old_counted, old_estimated) = self.prompt_tokens;
            self.prompt_tokens = (blend(old_counted, counted), blend(old_estimated, estimated));
        }
        if let Some(each) = usage.output_tokens.and_then(|it| it.checked_div(answers(request))) {
            self.answer_tokens =
                Some(blend(self.answer_tokens.unwrap_or(each as f64), each as f64));
        }
    }
}

/// How many answers `request` asks for.
fn answers(request: &InferenceRequest) -> u64 {
    let generates = !matches!(request.api, Api::Embeddings | Api::Other);
    let prompts = request.prompt.sequences().len().max(1) as u64;
    if generates { prompts.saturating_mul(request.choices.max(1).into()) } else { 0 }
}

fn refusal(cause: &str, wait: Duration) -> Rejection {
    let mut rejection =
        Rejection::new(ErrorCode::ResourceExhausted, format!("this API key {cause}"));
    rejection.retry_after = Some(wait);
    rejection.with_dropped_reason("rejected-rate-limited")
}

#[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "the cast saturates")]
fn whole(tokens: f64) -> u64 {
    tokens.round() as u64
}
