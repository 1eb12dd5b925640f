//! The totals of one span of time.

use std::time::Duration;

use warmlane_director::AttemptResult;
use warmlane_types::Outcome;

use super::times::Times;

/// A span that may still be added to, or be summed with others.
#[derive(Clone, Debug, Default)]
pub(crate) struct Bucket {
    totals: Period,
    first_chunks: Times,
}

/// The requests that were decided in one span, and those that ended in it.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Period {
    pub(crate) requests: u64,
    pub(crate) refused: u64,
    /// Those that an engine failed.
    pub(crate) failed: u64,
    pub(crate) best: Share,
    pub(crate) predicted: Share,
    /// The cached share, of the responses that reported it.
    pub(crate) actual: Share,
    /// Each answer's actual share, or else its predicted one, in estimated tokens.
    pub(crate) overall: Share,
    /// The part of those tokens whose response reported its cached share.
    pub(crate) reported: Share,
    /// The median and the 90th percentile of the time to the first chunk.
    pub(crate) first_chunk: Option<[Duration; 2]>,
    /// The highest of each that was seen.
    pub(crate) gauges: Option<Gauges>,
}

/// A model's load, or the whole fleet's, at one moment.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Gauges {
    pub(crate) in_flight: u32,
    pub(crate) queued: usize,
    pub(crate) pods: usize,
    pub(crate) pods_needed: Option<f64>,
}

/// A part of the prompt tokens, such as the cached ones.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Share {
    part: f64,
    prompt: f64,
}

impl Bucket {
    pub(super) fn period(&self) -> Period {
        let [median, tail] = [50, 90].map(|percent| self.first_chunks.percentile(percent));
        Period { first_chunk: median.zip(tail).map(Into::into), ..self.totals }
    }

    pub(super) fn merge(&mut self, other: &Self) {
        let (sum, part) = (&mut self.totals, &other.totals);
        sum.requests += part.requests;
        sum.refused += part.refused;
        sum.failed += part.failed;
        sum.overall.merge(part.overall);
        sum.reported.merge(part.reported);
        sum.best.merge(part.best);
        sum.predicted.merge(part.predicted);
        sum.actual.merge(part.actual);
        self.first_chunks.merge(&other.first_chunks);
        part.gauges.into_iter().for_each(|gauges| self.sample(gauges));
    }

    pub(super) fn sample(&mut self, gauges: Gauges) {
        let most = self.totals.gauges.get_or_insert(gauges);
        most.in_flight = most.in_flight.max(gauges.in_flight);
        most.queued = most.queued.max(gauges.queued);
        most.pods = most.pods.max(gauges.pods);
        most.pods_needed = most.pods_needed.into_iter().chain(gauges.pods_needed).reduce(f64::max);
    }

    pub(crate) fn count_request(&mut self, is_refused: bool) {
        self.totals.requests += 1;
        self.totals.refused += u64::from(is_refused);
    }

    pub(crate) fn count_ending(&mut self, ending: &AttemptResult) {
        let AttemptResult { outcome, status, forecast, usage, first_chunk, .. } = *ending;
        let totals = &mut self.totals;
        totals.refused += u64::from(outcome == Outcome::Rejected);
        totals.failed += u64::from(outcome == Outcome::EngineError);
        // A request that the engine did not accept does not count towards the hit rate.
        if !matches!(status, Some(200..300)) {
            return;
        }
        let predicted = Share::new(forecast.predicted, forecast.prompt);
        let (cached, prompt) = usage.cached_tokens.zip(usage.input_tokens).unwrap_or_default();
        let actual = Share::new(cached, prompt);
        totals.best.merge(Share::new(forecast.best, forecast.prompt));
        totals.predicted.merge(predicted);
        totals.actual.merge(actual);
        let of_prompt = |rate: f64| Share { part: rate * predicted.prompt, ..predicted };
        totals.overall.merge(actual.rate().map_or(predicted, of_prompt));
        totals.reported.merge(of_prompt(actual.rate().map_or(0.0, |_| 1.0)));
        if let Some(time) = first_chunk {
            self.first_chunks.count(time);
        }
    }
}

impl Gauges {
    pub(crate) fn add(&mut self, other: Self) {
        self.in_flight = self.in_flight.saturating_add(other.in_flight);
        self.queued += other.queued;
        self.pods += other.pods;
        self.pods_needed =
            self.pods_needed.into_iter().chain(other.pods_needed).reduce(|a, b| a + b);
    }
}

impl Share {
    fn new(part: u64, prompt: u64) -> Self {
        Self { part: part.min(prompt) as f64, prompt: prompt as f64 }
    }

    fn merge(&mut self, other: Self) {
        self.part += other.part;
        self.prompt += other.prompt;
    }

    pub(crate) fn rate(self) -> Option<f64> {
        (self.prompt > 0.0).then(|| self.part / self.prompt)
    }
}
