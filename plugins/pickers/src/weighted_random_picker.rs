use warmlane_plugin::{
    Candidate, Error, InferenceRequest, Picker, Plugin, Setup, config, register,
};

use crate::top_k::{self, TopK};

register!("weighted-random-picker", WeightedRandomPicker: Picker);

struct WeightedRandomPicker(TopK);

/// Picks at random, with a chance in proportion to the score.
///
/// Fallbacks are drawn without replacement. Scores of 0 or less come last, in random order.
#[config]
struct Config(top_k::Config);

impl Plugin for WeightedRandomPicker {
    type Config = Config;

    fn build(Config(config): Config, setup: &mut Setup<'_>) -> Result<Self, Error> {
        Ok(Self(TopK::new(&config, setup)))
    }
}

impl Picker for WeightedRandomPicker {
    fn pick(&self, _: &InferenceRequest, _: &[Candidate<'_>], scores: &[f64]) -> Vec<usize> {
        // Ranking by U^(1/score) samples without replacement. Its logarithm does not underflow.
        self.0.pick(scores, |score, rng| {
            if score > 0.0 { rng.fraction().ln() / score } else { f64::NEG_INFINITY }
        })
    }
}

#[cfg(test)]
mod tests {
    use warmlane_testkit::{Harness, request};

    use crate::top_k::tests::shares;

    const TYPE: &str = "weighted-random-picker";

    #[test]
    fn chances_follow_the_scores_at_any_scale() {
        assert_eq!(shares(TYPE, &[1.0, 0.0, 3.0, 6.0]), [10, 0, 30, 60]);
        assert_eq!(shares(TYPE, &[1e-9, 3e-9]), [25, 75]);
    }

    #[test]
    fn is_uniform_if_no_score_is_positive() {
        assert_eq!(shares(TYPE, &[0.0, -1.0, 0.0, -5.0]), [25; 4]);
    }

    #[test]
    fn a_score_of_zero_comes_last() {
        let picker = Harness::new(TYPE, "maxNumOfEndpoints: 3");
        for _ in 0..100 {
            assert_eq!(picker.pick(&request(), &[0.001, 0.0, 5.0])[2], 1);
        }
    }
}
