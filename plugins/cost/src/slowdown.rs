/// The weight that earlier observations keep at each new one.
const DECAY: f64 = 0.97;

/// After the first few, an observation is clamped to within this factor of the average, since a
/// cache miss or a pause says nothing about speed.
const MAX_OUTLIER_RATIO: f64 = 2.0;

/// The average counts for half after this many seconds without an observation, so that an endpoint
/// that was slow once, such as at its start, is tried again.
const HALF_WEIGHT_SECONDS: f64 = 120.0;

/// After so many observations in a row that are outliers for their speed, the endpoint has recovered.
const RECOVERED_STREAK: u8 = 3;

/// An endpoint that is too slow to be picked gets a request after this many seconds, since nothing else
/// would show that it has recovered. One quick answer then counts as a whole streak.
pub(crate) const TRIAL_SECONDS: f64 = 20.0;

/// How many times slower than the engine model says an endpoint is: a moving geometric mean.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct SlowdownAverage {
    sum: f64,
    weight: f64,
    /// The exponential of the mean, kept so that a pick need not work it out.
    slowdown: Option<f64>,
    observed_at: f64,
    quick_streak: u8,
}

/// Work by the engine model, and the time that it really took.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Timing {
    pub(crate) work: f64,
    pub(crate) seconds: f64,
}

impl SlowdownAverage {
    /// The slowdown, or `None` before the first observation.
    pub(crate) fn slowdown(&self) -> Option<f64> {
        self.slowdown
    }

    /// The number of observations, discounted by their age.
    pub(crate) fn effective_samples(&self, now: f64) -> f64 {
        self.weight / (1.0 + (now - self.observed_at) / HALF_WEIGHT_SECONDS)
    }

    /// The slowdown, blended with `usual`. The fewer or older the observations, the nearer it is to
    /// that.
    pub(crate) fn slowdown_near(&self, usual: f64, now: f64) -> f64 {
        let confidence = self.effective_samples(now) / (self.weight + 1.0);
        // A harmonic mean, so that one very slow start does not dominate.
        self.slowdown.map_or(usual, |own| 1.0 / (confidence / own + (1.0 - confidence) / usual))
    }

    pub(crate) fn observe(&mut self, timing: Timing, now: f64) {
        let mut ratio = (timing.seconds / timing.work).clamp(1e-2, 1e3);
        let is_quick = self.slowdown.is_some_and(|it| ratio < it / MAX_OUTLIER_RATIO.powi(2));
        self.quick_streak = if is_quick { self.quick_streak + 1 } else { 0 };
        if is_quick
            && (self.quick_streak >= RECOVERED_STREAK || now >= self.observed_at + TRIAL_SECONDS)
        {
            *self = Self::default();
        }
        if let Some(expected) = self.slowdown.filter(|_| self.weight > 3.0) {
            ratio = ratio.clamp(expected / MAX_OUTLIER_RATIO, expected * MAX_OUTLIER_RATIO);
        }
        self.sum = DECAY * self.sum + ratio.ln();
        self.weight = DECAY * self.weight + 1.0;
        self.slowdown = Some((self.sum / self.weight).exp());
        self.observed_at = now;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_stall_hardly_moves_it_and_silence_wears_it_away() {
        let mut average = SlowdownAverage::default();
        for seconds in [3.0; 50].into_iter().chain([900.0]) {
            average.observe(Timing { work: 1.0, seconds }, 0.0);
        }
        assert!((3.0..3.1).contains(&average.slowdown().unwrap()));
        assert!(average.slowdown_near(1.0, 0.0) > 2.8);
        assert!(average.slowdown_near(1.0, 3600.0) < 1.03);
    }
}
