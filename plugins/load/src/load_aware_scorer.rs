use warmlane_plugin::{
    Candidate, Error, InferenceRequest, Plugin, RequestState, Scorer, Setup, config, register,
};

register!("load-aware-scorer", LoadAwareScorer: Scorer);

const DEFAULT_THRESHOLD: i32 = 128;

/// Prefers the endpoints with short queues, on a fixed scale.
///
/// With q requests waiting, the score is 0.5 × (1 − min(q, threshold) / threshold). If the gauge is
/// missing or stale, q is Warmlane's own count of the endpoint's requests in flight.
#[config]
struct LoadAwareScorer {
    /// The length of a queue that scores 0. A value below 1 counts as 128, with a warning.
    #[default(DEFAULT_THRESHOLD)]
    threshold: i32,
}

impl Plugin for LoadAwareScorer {
    type Config = Self;

    fn build(config: Self, setup: &mut Setup<'_>) -> Result<Self, Error> {
        if config.threshold < 1 {
            setup.warn(format!("threshold is less than 1, so {DEFAULT_THRESHOLD} is used"));
            return Ok(Self::default());
        }
        Ok(config)
    }
}

impl Scorer for LoadAwareScorer {
    fn score(
        &self,
        _: &InferenceRequest,
        _: &RequestState,
        candidates: &[Candidate<'_>],
        scores: &mut [f64],
    ) {
        for (candidate, score) in candidates.iter().zip(scores) {
            let waiting = candidate.waiting().unwrap_or(candidate.load().requests);
            *score = 0.5 * (1.0 - (f64::from(waiting) / f64::from(self.threshold)).min(1.0));
        }
    }
}

#[cfg(test)]
mod tests {
    use warmlane_testkit::{Harness, Pod, request};

    const TYPE: &str = "load-aware-scorer";

    #[test]
    fn the_score_falls_from_a_half_to_nothing_at_the_threshold() {
        let [a, b, c] = [0, 4, 99].map(|requests| Pod::new("pod").waiting(requests));
        let pods = [a, b, c, Pod::new("unscraped").load(6, 0)];
        let scores = Harness::new(TYPE, "threshold: 8").score(&request(), &pods);
        assert_eq!(scores, [0.5, 0.25, 0.0, 0.125]);
    }

    #[test]
    fn a_threshold_below_one_is_the_default() {
        let scorer = Harness::new(TYPE, "threshold: 0");
        assert_eq!(scorer.score(&request(), &[Pod::new("a").waiting(64)]), [0.25]);
        assert_eq!(scorer.warnings().len(), 1);
    }
}
