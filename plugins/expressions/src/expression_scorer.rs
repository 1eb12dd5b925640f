use warmlane_plugin::{
    Breakdown, Candidate, Error, InferenceRequest, Plugin, RequestState, Scorer, Setup, config,
    register,
};

use crate::expression::Expression;
use crate::type_check::{BOOL, NUMBER};

register!("expression-scorer", ExpressionScorer: Scorer);

/// Scores each endpoint by an expression in CEL. `docs/recipes.md` lists what it can read.
///
/// If the expression fails for any endpoint, the scorer is skipped for that pick.
#[config]
struct Config {
    /// A number from 0 to 1, to which any other is clamped. True counts as 1, and false as 0.
    score: String,
    /// The producer of the prefix match, if the expression reads that. If unset it is `approx-prefix-cache-producer`.
    prefix_match_info_producer_name: Option<String>,
}

struct ExpressionScorer(Expression);

impl Plugin for ExpressionScorer {
    type Config = Config;

    fn build(config: Config, setup: &mut Setup<'_>) -> Result<Self, Error> {
        let producer = config.prefix_match_info_producer_name.as_deref();
        Ok(Self(Expression::compile(("score", &config.score), &[NUMBER, BOOL], producer, setup)?))
    }
}

impl Scorer for ExpressionScorer {
    fn score(
        &self,
        request: &InferenceRequest,
        state: &RequestState,
        pods: &[Candidate<'_>],
        scores: &mut [f64],
    ) {
        if self.try_score(request, state, pods, scores).is_err() {
            scores.fill(0.0);
        }
    }

    fn try_score(
        &self,
        request: &InferenceRequest,
        state: &RequestState,
        pods: &[Candidate<'_>],
        scores: &mut [f64],
    ) -> Result<Breakdown, Error> {
        for (score, value) in scores.iter_mut().zip(self.0.run(request, state, pods)) {
            *score = value?;
        }
        Ok(Breakdown::default())
    }
}

#[cfg(test)]
mod tests {
    use warmlane_plugin::PrefixMatch;
    use warmlane_testkit::{Harness, Pod, request};

    const TYPE: &str = "expression-scorer";

    #[test]
    fn a_score_is_a_number_or_a_truth_and_may_use_the_prefix_match() {
        let pods = [Pod::new("a").load(2, 0), Pod::new("b")];
        let mut warm =
            Harness::new(TYPE, "score: endpoint.cachedShare / double(1 + endpoint.inFlight)");
        warm.plant(PrefixMatch::new(64, 4, vec![3, 2]));
        assert_eq!(warm.score(&request(), &pods), [0.25, 0.5]);
        assert_eq!(warm.required_producers().len(), 1);
        assert_eq!(
            Harness::new(TYPE, "score: endpoint.inFlight > 1").score(&request(), &pods),
            [1.0, 0.0]
        );
        assert_eq!(
            Harness::new(TYPE, "score: 2 / endpoint.inFlight").score(&request(), &pods),
            [0.0, 0.0]
        );
        assert!(Harness::refusal(TYPE, "score: endpoint.name").contains("but is a text"));
    }
}
