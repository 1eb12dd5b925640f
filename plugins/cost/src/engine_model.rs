//! How long work takes on a reference engine, an 8B model on an H100, in seconds.
//!
//! Only the proportions matter: each endpoint's real speed is learned as a multiple of this one's.

const REQUEST: f64 = 10e-3;
const STEP: f64 = 6.5e-3;
const PREFILL_TOKEN: f64 = 19e-6;
const PREFILL_ATTENTION: f64 = 0.4e-9;
const DECODE_TOKEN: f64 = 0.22e-3;
const DECODE_ATTENTION: f64 = 40e-9;

/// The time to prefill a prompt of `tokens`, of which the first are `cached`.
pub(crate) fn prefill(cached: f64, tokens: f64) -> f64 {
    (tokens - cached).max(0.0) * (PREFILL_TOKEN + PREFILL_ATTENTION * (tokens + cached))
}

/// The time that `requests` with `context_tokens` in total add to each step.
pub(crate) fn decode(requests: f64, context_tokens: f64) -> f64 {
    requests * DECODE_TOKEN + context_tokens * DECODE_ATTENTION
}

/// The time to first token apart from prefill, if other requests add `decode` to each step:
/// reaching the engine, half of the step under way, and one more step.
pub(crate) fn start_up(decode: f64) -> f64 {
    REQUEST + 1.5 * (STEP + decode)
}

/// The time of a step to which the running requests add `decode`.
pub(crate) fn step(decode: f64) -> f64 {
    STEP + decode
}
