//! How long work takes on a reference engine, an 8B model on an H100, in seconds.
//!
//! Only the proportions matter: each endpoint's real speed is learned as a multiple of this one's.

const REQUEST: f64 = 10e-3;
const STEP: f64 = 6.5e-3;
const PREFILL_TOKEN: f64 = 19e-6;
const PREFILL_ATTENTION: f64 = 0.4e-9;
const DECODE_TOKEN: f64 = 0.22e-3;
const DECODE_ATTENTION: f64 = 40e-9;

/// Prefilling a prompt of `tokens` whose first `cached` are there already.
pub(crate) fn prefill(cached: f64, tokens: f64) -> f64 {
    (tokens - cached).max(0.0) * (PREFILL_TOKEN + PREFILL_ATTENTION * (tokens + cached))
}

/// What `requests` with `context_tokens` between them add to each step.
pub(crate) fn decode(requests: f64, context_tokens: f64) -> f64 {
    requests * DECODE_TOKEN + context_tokens * DECODE_ATTENTION
}

/// The time to a first token that is not prefill, where others add `decode` to each step: reaching the
/// engine, the rest of the step under way, and a step of its own.
pub(crate) fn start_up(decode: f64) -> f64 {
    REQUEST + 1.5 * (STEP + decode)
}

/// A whole step, where the requests add `decode` to it.
pub(crate) fn step(decode: f64) -> f64 {
    STEP + decode
}
