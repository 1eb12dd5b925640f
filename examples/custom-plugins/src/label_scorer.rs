//! A scorer: it ranks the endpoints, and a profile weighs its opinion against those of the others.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;
use warmlane_plugin::{
    Candidate, Error, InferenceRequest, InvalidParameter, Plugin, RequestState, Scorer, Setup,
    register,
};

register!("label-scorer", LabelScorer: Scorer);

/// Prefers endpoints by the value of one label, such as their GPU or their zone.
#[derive(Deserialize, JsonSchema)]
struct LabelScorer {
    /// The label to read.
    label: String,
    /// The score, from 0 to 1, of each value. An endpoint with another value, or none, scores 0.
    scores: BTreeMap<String, f64>,
}

impl Plugin for LabelScorer {
    // A plugin that needs only its parameters can be its own config.
    type Config = Self;

    fn build(config: Self, _: &mut Setup<'_>) -> Result<Self, Error> {
        // This error stops start-up, and points at the parameter's line in the profile.
        let are_scores = config.scores.values().all(|score| (0.0..=1.0).contains(score));
        InvalidParameter::check("scores", are_scores, "each must be from 0 to 1")?;
        Ok(config)
    }
}

impl Scorer for LabelScorer {
    fn score(
        &self,
        _: &InferenceRequest,
        _: &RequestState,
        candidates: &[Candidate<'_>],
        scores: &mut [f64],
    ) {
        for (candidate, score) in candidates.iter().zip(scores) {
            let value = candidate.endpoint().label(&self.label);
            *score = value.and_then(|value| self.scores.get(value)).copied().unwrap_or(0.0);
        }
    }
}

#[cfg(test)]
mod tests {
    use warmlane_testkit::{Harness, Pod, request};

    #[test]
    fn a_value_that_is_not_listed_scores_zero() {
        let scorer = Harness::new("label-scorer", "{label: gpu, scores: {h100: 1, l4: 0.25}}");
        let pods = [
            Pod::new("a").label("gpu", "l4"),
            Pod::new("b").label("gpu", "h100"),
            Pod::new("c").label("gpu", "t4"),
            Pod::new("d"),
        ];
        assert_eq!(scorer.score(&request(), &pods), [0.25, 1.0, 0.0, 0.0]);
    }

    #[test]
    fn a_score_out_of_range_is_refused() {
        let refusal = Harness::refusal("label-scorer", "{label: gpu, scores: {h100: 2}}");
        assert_eq!(refusal, "scores: each must be from 0 to 1");
    }
}
