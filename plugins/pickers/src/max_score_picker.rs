use warmlane_plugin::{
    Candidate, Error, InferenceRequest, Picker, Plugin, Setup, config, register,
};

use crate::top_k::{self, TopK};

register!("max-score-picker", MaxScorePicker: Picker, default for dyn Picker);

struct MaxScorePicker(TopK);

/// Picks the highest scores. Exact ties are broken uniformly at random.
#[config]
struct Config(top_k::Config);

impl Plugin for MaxScorePicker {
    type Config = Config;

    fn build(Config(config): Config, setup: &mut Setup<'_>) -> Result<Self, Error> {
        Ok(Self(TopK::new(&config, setup)))
    }
}

impl Picker for MaxScorePicker {
    fn pick(&self, _: &InferenceRequest, _: &[Candidate<'_>], scores: &[f64]) -> Vec<usize> {
        self.0.pick(scores, |score, _| score)
    }

    fn takes_shortlist(&self) -> bool {
        true
    }
}

#[cfg(test)]
mod tests {
    use warmlane_plugin::runtime::{Kind, Registration};
    use warmlane_testkit::{Harness, request};

    use super::*;
    use crate::top_k::tests::shares;

    const TYPE: &str = "max-score-picker";

    #[test]
    fn picks_the_highest_scores_in_order() {
        let scores = [0.5, 3.0, -1.0, 7.0, 2.0, 2.5];
        assert_eq!(Harness::new(TYPE, "").pick(&request(), &scores), [3]);
        assert_eq!(Harness::new(TYPE, "maxNumOfEndpoints: 3").pick(&request(), &scores), [3, 1, 5]);
    }

    #[test]
    fn ties_are_spread_evenly() {
        assert_eq!(shares(TYPE, &[2.0, 2.0, 1.999, 2.0, 2.0]), [25, 25, 0, 25, 25]);
        assert_eq!(shares(TYPE, &[0.0, -0.0]), [50, 50]);
    }

    #[test]
    fn is_the_default_picker() {
        let default = Registration::default_of(Kind::of::<dyn Picker>());
        assert_eq!(default.map(Registration::type_name), Some(TYPE));
    }
}
