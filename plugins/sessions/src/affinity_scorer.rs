use warmlane_plugin::{
    Candidate, Error, InferenceRequest, Plugin, RequestState, Scorer, Setup, config, register,
};

use crate::affinity::Affinity;

register!(
    "session-affinity-scorer",
    Affinity<ScorerConfig>: Scorer + DataProducer + PreRequest + PostResponse,
);

/// Prefers the endpoint that served the request's session: it scores 1, and the others 0.
///
/// With the strategy `session_id`, a session is bound at its first pick, and moves only when its
/// endpoint is not a candidate.
#[config]
pub(crate) struct ScorerConfig(crate::config::Config);

impl Plugin for Affinity<ScorerConfig> {
    type Config = ScorerConfig;

    fn build(ScorerConfig(config): ScorerConfig, setup: &mut Setup<'_>) -> Result<Self, Error> {
        Self::new(config, setup)
    }
}

impl Scorer for Affinity<ScorerConfig> {
    fn score(
        &self,
        _: &InferenceRequest,
        state: &RequestState,
        candidates: &[Candidate<'_>],
        scores: &mut [f64],
    ) {
        if let Some(score) = self.find(state, candidates).and_then(|at| scores.get_mut(at)) {
            *score = 1.0;
        }
    }
}

#[cfg(test)]
mod tests {
    use warmlane_plugin::{Departure, Pick, Placement, PreRequest, TokenCost};
    use warmlane_testkit::{Harness, Pod, Reply, RequestBuilder, request};

    use super::*;

    const TYPE: &str = "session-affinity-scorer";
    const BY_ID: &str = "strategy: session_id";

    fn turn(session: &str) -> InferenceRequest {
        request().with_header("x-session-id", session)
    }

    fn scores(scorer: &mut Harness, session: &str) -> Vec<f64> {
        let (request, pods) = (turn(session), Pod::many(3));
        scorer.produce(&request, &pods).score(&request, &pods)
    }

    #[test]
    fn a_session_is_bound_at_its_first_pick_and_outlives_a_reload() {
        let mut scorer = Harness::new(TYPE, BY_ID);
        // Scoring alone, as in a dry run, binds nothing.
        assert_eq!(scores(&mut scorer, "a"), [0.0; 3]);
        scorer.serve(turn("a"), &Pod::many(3)[1..], &Reply::whole("Hi"));
        let mut scorer = scorer.reload(BY_ID);
        assert_eq!(scores(&mut scorer, "a"), [0.0, 1.0, 0.0]);
        assert_eq!(scores(&mut scorer, "b"), [0.0; 3]);
    }

    #[test]
    fn a_session_moves_when_its_endpoint_is_gone_but_not_when_it_is_outscored() {
        let (mut scorer, pods) = (Harness::new(TYPE, BY_ID), Pod::many(3));
        scorer.serve(turn("a"), &pods[1..], &Reply::whole("Hi"));
        scorer.serve(turn("a"), &pods[2..], &Reply::whole("Hi"));
        assert_eq!(scores(&mut scorer, "a"), [0.0, 0.0, 1.0]);

        let other = Pick::new("default", pods[0].candidate(0), Vec::new(), TokenCost::default());
        let mut departure = Departure::new(Placement::new(other));
        let hook = scorer.role::<dyn PreRequest>();
        hook.pre_request(&turn("a"), scorer.state(), &mut departure).unwrap();
        assert_eq!(scores(&mut scorer, "a"), [0.0, 0.0, 1.0]);
    }
}
