use std::time::Duration;

/// Each doubling of a time is split into this many bins, so a bin's middle is off by 1/16 at most.
const BINS_PER_DOUBLING: u32 = 8;

/// Enough for any `u32` of microseconds.
const BINS: usize = 30 * BINS_PER_DOUBLING as usize;

/// A histogram of times.
#[derive(Clone, Debug)]
pub(super) struct Times([u32; BINS]);

impl Default for Times {
    fn default() -> Self {
        Self([0; BINS])
    }
}

impl Times {
    pub(super) fn count(&mut self, time: Duration) {
        let micros = u32::try_from(time.as_micros()).unwrap_or(u32::MAX);
        let shift = (micros / BINS_PER_DOUBLING).checked_ilog2().unwrap_or(0);
        let count = &mut self.0[(shift * BINS_PER_DOUBLING + (micros >> shift)) as usize];
        *count = count.saturating_add(1);
    }

    pub(super) fn merge(&mut self, other: &Self) {
        for (total, count) in self.0.iter_mut().zip(other.0) {
            *total = total.saturating_add(count);
        }
    }

    pub(super) fn percentile(&self, percent: u64) -> Option<Duration> {
        let counts = self.0.map(u64::from);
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_time_is_read_back_within_a_sixteenth() {
        for micros in (0..32).flat_map(|power| [(1 << power) - 1, 1 << power, (2 << power) - 1]) {
            let (time, mut times) = (Duration::from_micros(micros), Times::default());
            times.count(time);
            assert!(times.percentile(50).unwrap().abs_diff(time) <= time / 16, "{time:?}");
        }
    }

    #[test]
    fn percentiles_go_by_rank() {
        let mut times = Times::default();
        assert_eq!(times.percentile(50), None);
        for time in (1..=9).map(Duration::from_micros).chain([Duration::MAX]) {
            times.count(time);
        }
        assert_eq!([50, 90].map(|percent| times.percentile(percent).unwrap().as_micros()), [5, 9]);
    }
}
