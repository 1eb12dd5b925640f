use warmlane_plugin::{
    Candidate, Error, InferenceRequest, InvalidParameter, Key, Plugin, PrefixMatch, RequestState,
    Scorer, Setup, config, register,
};

register!("prefix-cache-scorer", PrefixCacheScorer: Scorer);

struct PrefixCacheScorer {
    prefix_match: Key<PrefixMatch>,
    length_weight: f64,
    length_scale: f64,
}

/// Prefers the endpoints that have the most of the prompt cached.
///
/// The score is (1 − w) × the share of the prompt's blocks cached + w × min(1, cached tokens / S)²,
/// where w is `matchLengthWeight` and S is `matchLengthScaleTokens`.
#[config]
struct Config {
    /// The producer of the prefix match. If unset it is `approx-prefix-cache-producer`, which is
    /// added to a profile that lacks it.
    prefix_match_info_producer_name: Option<String>,
    /// How much of the score, from 0 to 1, comes from the match's length. The rest comes from its
    /// share of the prompt.
    #[default(0.0)]
    match_length_weight: f64,
    /// The length of a match, in tokens, that earns all of `matchLengthWeight`.
    #[default(8192)]
    match_length_scale_tokens: u32,
}

impl Plugin for PrefixCacheScorer {
    type Config = Config;

    fn build(config: Config, setup: &mut Setup<'_>) -> Result<Self, Error> {
        let (weight, scale) = (config.match_length_weight, config.match_length_scale_tokens);
        let is_share = (0.0..=1.0).contains(&weight);
        InvalidParameter::check("matchLengthWeight", is_share, "must be from 0 to 1")?;
        InvalidParameter::check("matchLengthScaleTokens", scale > 0, "must be at least 1")?;
        Ok(Self {
            prefix_match: setup.needs(config.prefix_match_info_producer_name.as_deref()),
            length_weight: weight,
            length_scale: scale.into(),
        })
    }
}

impl Scorer for PrefixCacheScorer {
    fn score(
        &self,
        _: &InferenceRequest,
        state: &RequestState,
        candidates: &[Candidate<'_>],
        scores: &mut [f64],
    ) {
        let Some(prefix_match) = state.get(self.prefix_match) else { return };
        for (candidate, score) in candidates.iter().zip(scores) {
            let length = (prefix_match.tokens(candidate) as f64 / self.length_scale).min(1.0);
            // Squared, as the cost of attention grows with the length.
            *score = (1.0 - self.length_weight) * prefix_match.ratio(candidate)
                + self.length_weight * length * length;
        }
    }
}

#[cfg(test)]
mod tests {
    use warmlane_testkit::{Harness, Pod, request};

    use super::*;

    const TYPE: &str = "prefix-cache-scorer";

    fn score(parameters: &str, prefix_match: PrefixMatch) -> Vec<f64> {
        Harness::new(TYPE, parameters).plant(prefix_match).score(&request(), &Pod::many(3))
    }

    #[test]
    fn the_score_is_the_share_of_the_prompt_that_is_cached() {
        assert_eq!(score("", PrefixMatch::new(64, 8, vec![8, 2, 0])), [1.0, 0.25, 0.0]);
    }

    #[test]
    fn length_counts_squared_up_to_its_scale() {
        let parameters = "{matchLengthWeight: 0.5, matchLengthScaleTokens: 256}";
        assert_eq!(score(parameters, PrefixMatch::new(64, 16, vec![8, 2, 0])), [0.75, 0.1875, 0.0]);
        let length_alone = "matchLengthWeight: 1";
        assert_eq!(score(length_alone, PrefixMatch::new(64, 64, vec![64])), [0.25, 0.0, 0.0]);
    }

    #[test]
    fn nothing_scores_without_blocks_or_without_a_match() {
        assert_eq!(score("", PrefixMatch::new(64, 0, vec![0; 3])), [0.0; 3]);
        assert_eq!(Harness::new(TYPE, "").score(&request(), &Pod::many(3)), [0.0; 3]);
    }

    #[test]
    fn reads_the_producer_that_it_is_given() {
        let scorer = Harness::new(TYPE, "prefixMatchInfoProducerName: cpu-tier");
        assert_eq!(scorer.required_producers(), ["cpu-tier"]);
    }

    #[test]
    fn refuses_parameters_out_of_range() {
        for (parameters, refusal) in [
            ("matchLengthWeight: 1.5", "matchLengthWeight: must be from 0 to 1"),
            ("matchLengthWeight: -1", "matchLengthWeight: must be from 0 to 1"),
            ("matchLengthScaleTokens: 0", "matchLengthScaleTokens: must be at least 1"),
        ] {
            assert_eq!(Harness::refusal(TYPE, parameters), refusal);
        }
    }
}
