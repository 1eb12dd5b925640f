/// How much of what was learned is kept at each new observation.
const MEMORY: f64 = 0.97;

/// Once there are a few, one observation counts as at most this far from what was expected. A cache
/// miss or a pause says nothing about speed.
const MAX_SURPRISE: f64 = 2.0;

/// What was learned counts for half after this many seconds without news, so that an endpoint that
/// was slow once, as a starting one is, gets tried again.
const TRUST_SECONDS: f64 = 120.0;

/// How many times longer than the reference engine work takes: a mean of logarithms that fades.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Pace {
    sum: f64,
    weight: f64,
    /// The exponential of the mean, kept so that a pick need not work it out.
    slowdown: Option<f64>,
    observed_at: f64,
}

/// Work on the reference engine, and the time that it really took.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Timing {
    pub(crate) work: f64,
    pub(crate) seconds: f64,
}

impl Pace {
    /// The slowdown, or `None` before the first observation.
    pub(crate) fn slowdown(&self) -> Option<f64> {
        self.slowdown
    }

    /// How many observations it rests on, with old ones counting for less.
    pub(crate) fn evidence(&self, now: f64) -> f64 {
        self.weight / (1.0 + (now - self.observed_at) / TRUST_SECONDS)
    }

    /// The slowdown, drawn towards `usual` as far as the observations are few or old.
    pub(crate) fn slowdown_near(&self, usual: f64, now: f64) -> f64 {
        let trust = self.evidence(now) / (self.weight + 1.0);
        // A mean of speeds rather than of times, which one very slow start would swamp.
        self.slowdown.map_or(usual, |own| 1.0 / (trust / own + (1.0 - trust) / usual))
    }

    pub(crate) fn observe(&mut self, timing: Timing, now: f64) {
        let mut ratio = (timing.seconds / timing.work).clamp(1e-2, 1e3);
        if let Some(expected) = self.slowdown.filter(|_| self.weight > 3.0) {
            ratio = ratio.clamp(expected / MAX_SURPRISE, expected * MAX_SURPRISE);
        }
        self.sum = MEMORY * self.sum + ratio.ln();
        self.weight = MEMORY * self.weight + 1.0;
        self.slowdown = Some((self.sum / self.weight).exp());
        self.observed_at = now;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_stall_hardly_moves_it_and_silence_wears_it_away() {
        let mut pace = Pace::default();
        for seconds in [3.0; 50].into_iter().chain([900.0]) {
            pace.observe(Timing { work: 1.0, seconds }, 0.0);
        }
        assert!((3.0..3.1).contains(&pace.slowdown().unwrap()));
        assert!(pace.slowdown_near(1.0, 0.0) > 2.8);
        assert!(pace.slowdown_near(1.0, 3600.0) < 1.03);
    }
}
