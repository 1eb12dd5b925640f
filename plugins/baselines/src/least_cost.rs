//! Shared by the scorers that minimise a cost.

use warmlane_plugin::{Candidate, InferenceRequest, Key, RequestCost, RequestState, Setup, config};

/// Turns costs into scores in exactly the opposite order: 1 for the least, 0 for an infinite one.
pub(crate) fn prefer_cheapest(
    candidates: &[Candidate<'_>],
    cost: impl Fn(&Candidate<'_>) -> f64,
    scores: &mut [f64],
) {
    // Without the 1, a least cost of 0 would give every other candidate the same score, 0.
    for (candidate, score) in candidates.iter().zip(&mut *scores) {
        *score = 1.0 + cost(candidate);
    }
    let least = scores.iter().copied().fold(f64::INFINITY, f64::min);
    for score in scores {
        *score = least / *score;
    }
}

/// The parameters of a rule that has nothing to tune.
#[config]
pub(crate) struct Config {
    /// The producer that books the load in flight. If unset it is `inflight-load-producer`, which
    /// is added to a profile that lacks it.
    in_flight_load_producer_name: Option<String>,
}

/// Tells how much each candidate would have left to prefill if it took the request.
pub(crate) struct Prefill(Key<RequestCost>);

impl Prefill {
    pub(crate) fn new(config: &Config, setup: &mut Setup<'_>) -> Self {
        Self(setup.needs(config.in_flight_load_producer_name.as_deref()))
    }

    /// The uncached tokens that are queued on `candidate`, and those of `request`.
    pub(crate) fn tokens(
        &self,
        request: &InferenceRequest,
        state: &RequestState,
        candidate: &Candidate<'_>,
    ) -> f64 {
        let cost = state.get(self.0);
        let uncached = cost.map_or(request.prompt.tokens(), |cost| cost.on(candidate).total());
        // An engine computes a prompt's last token even if it has all of it cached.
        candidate.load().tokens as f64 + uncached.max(1) as f64
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use warmlane_plugin::TokenCost;
    use warmlane_testkit::{Pod, candidates};

    use super::*;

    /// The cost of a request that has these uncached `tokens` on each pod.
    pub(crate) fn uncached(tokens: &[u64]) -> RequestCost {
        RequestCost::new(tokens.iter().map(|&tokens| TokenCost::new(tokens, 0)).collect())
    }

    fn score(costs: &[f64]) -> Vec<f64> {
        let (pods, mut scores) = (Pod::many(costs.len()), vec![0.0; costs.len()]);
        prefer_cheapest(&candidates(&pods), |candidate| costs[candidate.index()], &mut scores);
        scores
    }

    #[test]
    fn a_cost_of_zero_leaves_the_others_in_order() {
        assert_eq!(score(&[3.0, 0.0, f64::INFINITY, 1.0, 0.0]), [0.25, 1.0, 0.0, 0.5, 1.0]);
    }

    #[test]
    fn one_token_tells_large_costs_apart() {
        let scores = score(&[1e12, 1e12 + 1.0, 1e12 + 2.0]);
        assert!(scores.is_sorted_by(|better, worse| better > worse), "{scores:?}");
    }
}
