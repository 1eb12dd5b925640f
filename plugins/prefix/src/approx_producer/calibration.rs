//! Corrects an endpoint's capacity from the usage that its engine reports.

use warmlane_plugin::Usage;

/// Shorter prompts are mostly chat template, so they give a poor estimate of the bytes in a token.
const MIN_PROMPT_TOKENS: u64 = 256;

/// The weight of each response in the moving average.
const LEARNING_RATE: f64 = 0.05;

/// The factors applied when the engine had more, or less, cached than predicted. Too small a
/// capacity loses hits, while too large a one costs little, so it rises faster than it falls.
const AFTER_SURPLUS: f64 = 1.05;
const AFTER_SHORTFALL: f64 = 0.995;

/// The start and the bounds of the product of those factors. It starts high for the same reason.
const FIRST_CORRECTION: f64 = 1.15;
const MIN_CORRECTION: f64 = 0.2;
const MAX_CORRECTION: f64 = 2.0;

#[derive(Clone, Copy, Debug)]
pub(super) struct Calibration {
    /// How many of our tokens, of four bytes, make one of the engine's.
    token_size: f64,
    /// Below 1 if the engine keeps less than its size suggests, as when it has other clients.
    correction: f64,
}

impl Default for Calibration {
    fn default() -> Self {
        Self { token_size: 1.0, correction: FIRST_CORRECTION }
    }
}

impl Calibration {
    /// Learns from the `usage` of a prompt of `tokens`, of which the index `predicted` some cached.
    ///
    /// Until the index `has_evicted`, an unpredicted hit was cached before this process started,
    /// and says nothing about capacity.
    pub(super) fn observe(&mut self, tokens: u64, predicted: u64, usage: Usage, has_evicted: bool) {
        let Some(input_tokens) =
            usage.input_tokens.filter(|&input| input.min(tokens) >= MIN_PROMPT_TOKENS)
        else {
            return;
        };
        let token_size = (tokens as f64 / input_tokens as f64).clamp(0.25, 4.0);
        self.token_size += LEARNING_RATE * (token_size - self.token_size);

        let Some(cached) = usage.cached_tokens else { return };
        let surplus = cached as f64 * token_size - predicted as f64;
        let surplus = if has_evicted { surplus } else { surplus.min(0.0) };
        // Ignore small errors: they come from block rounding, templates and token sizes, not
        // eviction.
        if surplus.abs() > (0.2 * tokens as f64).max(MIN_PROMPT_TOKENS as f64) {
            let step = if surplus > 0.0 { AFTER_SURPLUS } else { AFTER_SHORTFALL };
            self.correction = (self.correction * step).clamp(MIN_CORRECTION, MAX_CORRECTION);
        }
    }

    /// The capacity of a cache of `engine_tokens`, in our estimated tokens.
    #[expect(
        clippy::cast_possible_truncation,
        clippy::cast_sign_loss,
        reason = "it is positive, and the cast saturates"
    )]
    pub(super) fn capacity(self, engine_tokens: u64) -> u64 {
        (engine_tokens as f64 * self.token_size * self.correction) as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn capacity_after(
        responses: usize,
        predicted: u64,
        input_tokens: u64,
        cached_tokens: Option<u64>,
    ) -> u64 {
        let (mut calibration, mut usage) = (Calibration::default(), Usage::default());
        (usage.input_tokens, usage.cached_tokens) = (Some(input_tokens), cached_tokens);
        (0..responses).for_each(|_| calibration.observe(3000, predicted, usage, true));
        calibration.capacity(1000)
    }

    #[test]
    fn tokens_of_three_bytes_make_a_smaller_cache() {
        assert_eq!(capacity_after(500, 1500, 4000, None), 862);
        assert_eq!(capacity_after(500, 1500, 4000, Some(2000)), 862);
    }

    #[test]
    fn a_cache_that_was_warm_before_us_is_no_larger() {
        let (mut calibration, mut usage) = (Calibration::default(), Usage::default());
        (usage.input_tokens, usage.cached_tokens) = (Some(3000), Some(2900));
        calibration.observe(3000, 0, usage, false);
        assert_eq!(calibration.capacity(1000), Calibration::default().capacity(1000));
    }

    #[test]
    fn wrong_predictions_move_the_capacity_within_bounds() {
        assert_eq!(
            [1, 500].map(|responses| capacity_after(responses, 2900, 3000, Some(0))),
            [1144, 200]
        );
        assert_eq!(
            [1, 500].map(|responses| capacity_after(responses, 0, 3000, Some(2900))),
            [1207, 2000]
        );
        assert_eq!(capacity_after(500, 2900, 3000, Some(2600)), 1150);
    }
}
