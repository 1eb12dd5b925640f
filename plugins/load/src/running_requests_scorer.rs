use warmlane_plugin::{
    Candidate, Error, InferenceRequest, Plugin, RequestState, Scorer, Setup, config, register,
};

use crate::request_gauge;

register!("running-requests-size-scorer", RunningRequestsScorer: Scorer);

/// Prefers the endpoints whose engines have the fewest requests running.
///
/// With q requests running, the score is (max − q) / (max − min), or 1 if all are equal.
///
/// An endpoint whose gauge is missing or stale is neither idle nor full, and has no part in max and
/// min. It scores 0.5 + 0.5 × (mean − n) / max(mean, 1), held within 0 to 1, where n is Warmlane's
/// own count of its requests in flight and the mean is over all candidates.
#[config]
struct RunningRequestsScorer {}

impl Plugin for RunningRequestsScorer {
    type Config = Self;

    fn build(config: Self, _: &mut Setup<'_>) -> Result<Self, Error> {
        Ok(config)
    }
}

impl Scorer for RunningRequestsScorer {
    fn score(
        &self,
        _: &InferenceRequest,
        _: &RequestState,
        candidates: &[Candidate<'_>],
        scores: &mut [f64],
    ) {
        request_gauge::prefer_fewest(candidates, Candidate::running, scores);
    }
}

#[cfg(test)]
mod tests {
    use warmlane_testkit::{Harness, Pod, request};

    #[test]
    fn the_fewest_running_requests_score_best() {
        let pods = [10, 2, 4].map(|requests| Pod::new("pod").running(requests).waiting(5));
        let scores = Harness::new("running-requests-size-scorer", "").score(&request(), &pods);
        assert_eq!(scores, [0.0, 1.0, 0.75]);
    }
}
