//! How long work takes on the pool's engines, in seconds. It is learned from their answers.

use std::array;
use std::ops::{Add, Mul, Sub};

/// The kinds of work, as positions in a [`Work`] and in the costs.
const REQUEST: usize = 0;
const STEP: usize = 1;
const PREFILLED_TOKEN: usize = 2;
/// Twice the pairs of tokens that attend to each other in prefill.
const PREFILL_ATTENTION: usize = 3;
const DECODED_TOKEN: usize = 4;
const DECODE_ATTENTION: usize = 5;
const KINDS: usize = 6;

/// Where learning starts: the orders of magnitude of a small model on a recent GPU.
const FIRST_GUESS: [f64; KINDS] = [1e-2, 1e-2, 3e-5, 3e-10, 3e-4, 3e-8];

/// No cost moves further than this factor from the first guess.
const MAX_FACTOR: f64 = 1e3;

/// The spread of the logarithm of one timing around its true mean.
const NOISE: f64 = 0.25;

/// One timing counts as at most this many standard deviations off, since a cache miss or a pause says
/// nothing of speed.
const MAX_DEVIATIONS: f64 = 1.5;

/// The doubt that each timing adds to each cost, so that a changed engine is learned too.
const DRIFT: f64 = 1e-5;

const MIN_TIMINGS: u32 = 16;

/// An amount of each kind of work.
#[derive(Clone, Copy, Debug, Default)]
pub struct Work([f64; KINDS]);

impl Work {
    /// Prefilling a prompt of `tokens`, of which the first are `cached`.
    pub fn prefill(cached: f64, tokens: f64) -> Self {
        let mut work = [0.0; KINDS];
        work[PREFILLED_TOKEN] = (tokens - cached).max(0.0);
        work[PREFILL_ATTENTION] = work[PREFILLED_TOKEN] * (tokens + cached);
        Self(work)
    }

    /// So many `steps` of a batch of `requests`, with `context_tokens` in total.
    pub fn steps(steps: f64, requests: f64, context_tokens: f64) -> Self {
        let mut work = [0.0; KINDS];
        work[STEP] = steps;
        work[DECODED_TOKEN] = steps * requests;
        work[DECODE_ATTENTION] = steps * context_tokens;
        Self(work)
    }

    /// All before a first token but prefill: reaching the engine, half of the step under way, and one more.
    pub fn start_up(requests: f64, context_tokens: f64) -> Self {
        let mut work = Self::steps(1.5, requests, context_tokens);
        work.0[REQUEST] = 1.0;
        work
    }
}

impl Add for Work {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(array::from_fn(|kind| self.0[kind] + other.0[kind]))
    }
}

impl Mul<f64> for Work {
    type Output = Self;

    fn mul(self, factor: f64) -> Self {
        Self(self.0.map(|amount| amount * factor))
    }
}

impl Sub for Work {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(array::from_fn(|kind| (self.0[kind] - other.0[kind]).max(0.0)))
    }
}

/// The cost of each kind of work. A Kalman filter tracks their logarithms, so that they stay positive and
/// errors count as ratios.
#[derive(Clone, Debug)]
pub struct EngineModel {
    costs: [f64; KINDS],
    covariance: [[f64; KINDS]; KINDS],
    timings: u32,
}

/// The seconds that one unit of each kind of work takes.
#[derive(Clone, Copy, Debug)]
pub struct Costs {
    /// Reaching the engine.
    pub request: f64,
    /// A step of an empty batch.
    pub step: f64,
    /// A prefilled token, without attention.
    pub prefilled_token: f64,
    /// Attention over a prompt costs this times the square of its length.
    pub prefill_attention: f64,
    /// A decoded token, without attention.
    pub decoded_token: f64,
    /// What each token of context adds to that.
    pub decode_attention: f64,
}

impl Default for EngineModel {
    fn default() -> Self {
        // The costs are in doubt together, as on a slower GPU, and as much again each by itself.
        let doubt = |row| array::from_fn(|column| 1.0 + f64::from(row == column));
        Self { costs: FIRST_GUESS, covariance: array::from_fn(doubt), timings: 0 }
    }
}

impl EngineModel {
    /// What it has learned.
    pub fn costs(&self) -> Costs {
        Costs {
            request: self.costs[REQUEST],
            step: self.costs[STEP],
            prefilled_token: self.costs[PREFILLED_TOKEN],
            prefill_attention: self.costs[PREFILL_ATTENTION],
            decoded_token: self.costs[DECODED_TOKEN],
            decode_attention: self.costs[DECODE_ATTENTION],
        }
    }

    /// Whether it has had enough timings to have left the first guess behind.
    pub(crate) fn is_learned(&self) -> bool {
        self.timings >= MIN_TIMINGS
    }

    pub(crate) fn seconds(&self, work: Work) -> f64 {
        self.costs.iter().zip(work.0).map(|(cost, amount)| cost * amount).sum()
    }

    /// The time of [`Work::prefill`].
    #[inline]
    pub(crate) fn prefill(&self, cached: f64, tokens: f64) -> f64 {
        let each = self.costs[PREFILLED_TOKEN] + self.costs[PREFILL_ATTENTION] * (tokens + cached);
        (tokens - cached).max(0.0) * each
    }

    /// The time that `requests` with `context_tokens` in total add to each step.
    #[inline]
    pub(crate) fn decode(&self, requests: f64, context_tokens: f64) -> f64 {
        requests * self.costs[DECODED_TOKEN] + context_tokens * self.costs[DECODE_ATTENTION]
    }

    /// The time of a step to which the running requests add `decode`.
    #[inline]
    pub(crate) fn step(&self, decode: f64) -> f64 {
        self.costs[STEP] + decode
    }

    /// The time of [`Work::start_up`], on an engine whose running requests add `decode` to each step.
    #[inline]
    pub(crate) fn start_up(&self, decode: f64) -> f64 {
        self.costs[REQUEST] + 1.5 * self.step(decode)
    }

    /// Learns that `work` took so many `seconds`.
    pub fn observe(&mut self, work: Work, seconds: f64) {
        let expected = self.seconds(work);
        if !(expected.is_normal() && seconds > 0.0) {
            return;
        }
        self.timings = self.timings.saturating_add(1);
        let shares: [f64; KINDS] =
            array::from_fn(|kind| self.costs[kind] * work.0[kind] / expected);
        let weighted = |row: [f64; KINDS]| -> f64 {
            row.iter().zip(shares).map(|(it, share)| it * share).sum()
        };
        let spread = self.covariance.map(weighted);
        let variance = weighted(spread).max(0.0) + NOISE * NOISE;
        let limit = MAX_DEVIATIONS * variance.sqrt();
        let error = (seconds / expected).ln().clamp(-limit, limit);
        for (kind, row) in self.covariance.iter_mut().enumerate() {
            let (gain, guess) = (spread[kind] / variance, FIRST_GUESS[kind]);
            self.costs[kind] = (self.costs[kind] * (gain * error).exp())
                .clamp(guess / MAX_FACTOR, guess * MAX_FACTOR);
            row.iter_mut().zip(spread).for_each(|(cell, spread)| *cell -= gain * spread);
            row[kind] += if row[kind] < 1.0 { DRIFT } else { 0.0 };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_learns_engines_of_other_speeds_and_proportions() {
        for factors in
            [[1.0, 6.0, 6.0, 6.0, 6.0, 6.0], [3.0, 0.5, 8.0, 0.1, 1.0, 0.1], [0.2; KINDS]]
        {
            let costs = array::from_fn(|kind| FIRST_GUESS[kind] * factors[kind]);
            let (real, mut learned) =
                (EngineModel { costs, ..EngineModel::default() }, EngineModel::default());
            let mut rng = fastrand::Rng::with_seed(1);
            let mut draw = |number: usize| {
                let (tokens, requests) = (10_f64.powf(2.0 + 3.0 * rng.f64()), 60.0 * rng.f64());
                let work = match number % 2 {
                    0 => Work::prefill(0.0, tokens) + Work::start_up(requests, 2000.0 * requests),
                    _ => Work::steps(200.0, requests, 10.0 * tokens),
                };
                (work, real.seconds(work) * (0.8 + 0.4 * rng.f64()))
            };
            for (work, seconds) in (0..500).map(&mut draw) {
                learned.observe(work, seconds);
            }
            for (work, _) in (0..100).map(&mut draw) {
                let ratio = learned.seconds(work) / real.seconds(work);
                assert!((0.8..1.25).contains(&ratio), "{ratio} for {factors:?}");
            }
        }
    }
}
