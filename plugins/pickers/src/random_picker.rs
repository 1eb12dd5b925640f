use warmlane_plugin::{
    Candidate, Error, InferenceRequest, Picker, Plugin, Setup, config, register,
};

use crate::top_k::{self, TopK};

register!("random-picker", RandomPicker: Picker);

struct RandomPicker(TopK);

/// Picks uniformly at random, whatever the scores.
#[config]
struct Config(top_k::Config);

impl Plugin for RandomPicker {
    type Config = Config;

    fn build(Config(config): Config, setup: &mut Setup<'_>) -> Result<Self, Error> {
        Ok(Self(TopK::new(&config, setup)))
    }
}

impl Picker for RandomPicker {
    fn pick(&self, _: &InferenceRequest, _: &[Candidate<'_>], scores: &[f64]) -> Vec<usize> {
        self.0.pick(scores, |_, _| 0.0)
    }
}

#[cfg(test)]
mod tests {
    use crate::top_k::tests::shares;

    #[test]
    fn scores_make_no_difference() {
        assert_eq!(shares("random-picker", &[0.0, 9.0, 1.0, -1.0]), [25; 4]);
    }
}
