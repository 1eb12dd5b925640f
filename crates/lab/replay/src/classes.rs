//! The results for each class of a workload.

use std::time::Duration;

use serde::Serialize;

use crate::{Report, Sample, Summary};

/// The results of one class, or of all together.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct ClassReport {
    /// The requests that it sent.
    pub requests: usize,
    /// Those that the router or an engine refused.
    pub refused: usize,
    /// The times to the first token of the others, if any, with their time in the queue.
    pub ttft_ms: Option<Summary>,
    /// The requests completed in each second of [`Report::steady`].
    pub requests_per_second: f64,
    /// Their tokens, of prompts and of answers.
    pub tokens_per_second: f64,
    /// Its part of all the tokens completed in that time, from 0 to 1.
    pub token_share: f64,
}

impl Report {
    /// The figures of the workload's class at `position`.
    pub fn of_class(&self, position: usize) -> ClassReport {
        let refused = self.refused_by_class.get(position).copied().unwrap_or(0);
        self.of_those(refused, |sample| sample.class == Some(position))
    }

    /// The same figures for every request.
    pub fn of_all_classes(&self) -> ClassReport {
        self.of_those(self.refused, |_| true)
    }

    fn of_those(&self, refused: usize, is_member: impl Fn(&&Sample) -> bool) -> ClassReport {
        let answered = || self.samples.iter().filter(&is_member);
        let is_steady = |sample: &&Sample| self.steady.contains(&(sample.arrival + sample.e2e));
        let size = |sample: &Sample| sample.prompt_tokens + sample.output_tokens;
        let tokens: usize = answered().filter(is_steady).map(size).sum();
        let all_tokens: usize = self.samples.iter().filter(is_steady).map(size).sum();
        let span = self.steady.end.saturating_sub(self.steady.start).max(Duration::from_nanos(1));
        ClassReport {
            requests: answered().count() + refused,
            refused,
            ttft_ms: answered().next().map(|_| Summary::of(answered().map(|sample| sample.ttft))),
            requests_per_second: answered().filter(is_steady).count() as f64 / span.as_secs_f64(),
            tokens_per_second: tokens as f64 / span.as_secs_f64(),
            token_share: tokens as f64 / all_tokens.max(1) as f64,
        }
    }
}
