use std::time::Duration;

use warmlane_director::AttemptResult;
use warmlane_types::Outcome;

/// The span of one bucket.
pub(crate) const BUCKET: Duration = Duration::from_secs(5);

/// A quarter of an hour.
const BUCKETS: u64 = 180;

/// Each doubling of a time is split into this many bins, so a bin's middle is off by 1/16 at most.
const BINS_PER_DOUBLING: u32 = 8;

/// Enough for any `u32` of microseconds.
const BINS: usize = 30 * BINS_PER_DOUBLING as usize;

/// Totals for each of the latest spans of time, in a ring. Times are counted from the start.
#[derive(Clone, Debug)]
pub(crate) struct Timeline(Vec<Bucket>);

/// The requests that were decided in one span, and those that ended in it.
#[derive(Clone, Debug)]
pub(crate) struct Bucket {
    number: u64,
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
    first_chunks: [u32; BINS],
}

/// A part of the prompt tokens, such as the cached ones.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Share {
    part: f64,
    prompt: f64,
}

impl Timeline {
    pub(super) fn new() -> Self {
        Self((0..BUCKETS).map(Bucket::new).collect())
    }

    pub(super) fn at(&mut self, time: Duration) -> &mut Bucket {
        let number = number_at(time);
        let bucket = &mut self.0[slot(number)];
        if bucket.number < number {
            *bucket = Bucket::new(number);
        }
        bucket
    }

    /// The buckets up to `now`, oldest first.
    pub(crate) fn until(&self, now: Duration) -> Vec<Bucket> {
        let last = number_at(now);
        let bucket = |number| match &self.0[slot(number)] {
            bucket if bucket.number == number => bucket.clone(),
            _ => Bucket::new(number),
        };
        (last.saturating_sub(BUCKETS - 1)..=last).map(bucket).collect()
    }
}

fn number_at(time: Duration) -> u64 {
    time.as_secs() / BUCKET.as_secs()
}

fn slot(number: u64) -> usize {
    (number % BUCKETS) as usize
}

impl Bucket {
    fn new(number: u64) -> Self {
        let [best, predicted, actual, overall, reported] = [Share::default(); 5];
        let (requests, refused, failed, first_chunks) = (0, 0, 0, [0; BINS]);
        Self {
            number,
            requests,
            refused,
            failed,
            best,
            predicted,
            actual,
            overall,
            reported,
            first_chunks,
        }
    }

    pub(crate) fn sum(buckets: &[Self]) -> Self {
        let mut sum = Self::new(0);
        for bucket in buckets {
            sum.requests += bucket.requests;
            sum.refused += bucket.refused;
            sum.failed += bucket.failed;
            sum.overall.merge(bucket.overall);
            sum.reported.merge(bucket.reported);
            sum.best.merge(bucket.best);
            sum.predicted.merge(bucket.predicted);
            sum.actual.merge(bucket.actual);
            for (total, count) in sum.first_chunks.iter_mut().zip(bucket.first_chunks) {
                *total = total.saturating_add(count);
            }
        }
        sum
    }

    pub(super) fn count_request(&mut self, is_refused: bool) {
        self.requests += 1;
        self.refused += u64::from(is_refused);
    }

    pub(super) fn count_ending(&mut self, ending: &AttemptResult) {
        let AttemptResult { outcome, status, forecast, usage, first_chunk, .. } = *ending;
        self.refused += u64::from(outcome == Outcome::Rejected);
        self.failed += u64::from(outcome == Outcome::EngineError);
        // A request that the engine did not accept does not count towards the hit rate.
        if !matches!(status, Some(200..300)) {
            return;
        }
        let predicted = Share::new(forecast.predicted, forecast.prompt);
        let (cached, prompt) = usage.cached_tokens.zip(usage.input_tokens).unwrap_or_default();
        let actual = Share::new(cached, prompt);
        self.best.merge(Share::new(forecast.best, forecast.prompt));
        self.predicted.merge(predicted);
        self.actual.merge(actual);
        let of_prompt = |rate: f64| Share { part: rate * predicted.prompt, ..predicted };
        self.overall.merge(actual.rate().map_or(predicted, of_prompt));
        self.reported.merge(of_prompt(actual.rate().map_or(0.0, |_| 1.0)));
        if let Some(time) = first_chunk {
            self.count_first_chunk(time);
        }
    }

    fn count_first_chunk(&mut self, time: Duration) {
        let micros = u32::try_from(time.as_micros()).unwrap_or(u32::MAX);
        let shift = (micros / BINS_PER_DOUBLING).checked_ilog2().unwrap_or(0);
        let count =
            &mut self.first_chunks[(shift * BINS_PER_DOUBLING + (micros >> shift)) as usize];
        *count = count.saturating_add(1);
    }

    /// The `percent`th percentile of the time to the first chunk.
    pub(crate) fn first_chunk(&self, percent: u64) -> Option<Duration> {
        let counts = self.first_chunks.map(u64::from);
        let rank = (counts.iter().sum::<u64>() * percent).div_ceil(100).max(1);
        let mut seen = 0;
        let (bin, _) = (0_u32..).zip(counts).find(|(_, count)| {
            seen += count;
            seen >= rank
        })?;
        let shift = (bin / BINS_PER_DOUBLING).saturating_sub(1);
        let start = u64::from(bin - shift * BINS_PER_DOUBLING) << shift;
        Some(Duration::from_micros(start + (1 << shift) / 2))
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_timeline_holds_a_quarter_of_an_hour() {
        let mut timeline = Timeline::new();
        for second in [0, 4, 5, 899, 900] {
            timeline.at(Duration::from_secs(second)).count_request(false);
        }
        let seen_at = |second| {
            let buckets = timeline.until(Duration::from_secs(second));
            (buckets.len(), Bucket::sum(&buckets).requests)
        };
        assert_eq!([900, 905, 1799, 1800].map(seen_at), [(180, 3), (180, 2), (180, 1), (180, 0)]);
    }

    #[test]
    fn any_time_is_read_back_within_a_sixteenth() {
        for micros in (0..32).flat_map(|power| [(1 << power) - 1, 1 << power, (2 << power) - 1]) {
            let (time, mut bucket) = (Duration::from_micros(micros), Bucket::new(0));
            bucket.count_first_chunk(time);
            assert!(bucket.first_chunk(50).unwrap().abs_diff(time) <= time / 16, "{time:?}");
        }
    }

    #[test]
    fn percentiles_go_by_rank() {
        let mut bucket = Bucket::new(0);
        assert_eq!(bucket.first_chunk(50), None);
        for time in (1..=9).map(Duration::from_micros).chain([Duration::MAX]) {
            bucket.count_first_chunk(time);
        }
        let micros = |percent| bucket.first_chunk(percent).unwrap().as_micros();
        assert_eq!([50, 90].map(micros), [5, 9]);
    }
}
