use warmlane_plugin::{
    Candidate, Error, InferenceRequest, Plugin, RequestState, Scorer, Setup, config, register,
};

register!("kv-cache-utilization-scorer", KvCacheScorer: Scorer);

/// Prefers the endpoints that have the most of their KV cache free.
///
/// The score is 1 − the share in use. An endpoint whose gauge is missing or stale gets the mean
/// score of the candidates whose usage is known, or 0.5 if there are none.
#[config]
struct KvCacheScorer {}

impl Plugin for KvCacheScorer {
    type Config = Self;

    fn build(config: Self, _: &mut Setup<'_>) -> Result<Self, Error> {
        Ok(config)
    }
}

impl Scorer for KvCacheScorer {
    fn score(
        &self,
        _: &InferenceRequest,
        _: &RequestState,
        candidates: &[Candidate<'_>],
        scores: &mut [f64],
    ) {
        let (known, total) = candidates
            .iter()
            .filter_map(Candidate::kv_usage)
            .fold((0_u32, 0.0), |(known, total), usage| (known + 1, total + usage));
        // An endpoint with unknown usage is treated as average, neither idle nor full.
        let typical_usage = if known == 0 { 0.5 } else { total / f64::from(known) };
        for (candidate, score) in candidates.iter().zip(scores) {
            *score = 1.0 - candidate.kv_usage().unwrap_or(typical_usage);
        }
    }
}

#[cfg(test)]
mod tests {
    use warmlane_testkit::{Harness, Pod, request};

    fn score(pods: &[Pod]) -> Vec<f64> {
        Harness::new("kv-cache-utilization-scorer", "").score(&request(), pods)
    }

    #[test]
    fn the_score_is_the_free_share() {
        let pods = [0.0, 0.25, 1.0].map(|usage| Pod::new("pod").kv_usage(usage));
        assert_eq!(score(&pods), [1.0, 0.75, 0.0]);
    }

    #[test]
    fn an_unknown_usage_scores_as_the_mean_of_the_known() {
        let pods = [Pod::new("a").kv_usage(0.5), Pod::new("b"), Pod::new("c").kv_usage(1.0)];
        assert_eq!(score(&pods), [0.5, 0.25, 0.0]);
        assert_eq!(score(&Pod::many(2)), [0.5, 0.5]);
    }
}
