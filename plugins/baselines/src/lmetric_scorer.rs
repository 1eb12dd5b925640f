use warmlane_plugin::{
    Candidate, Error, InferenceRequest, Plugin, RequestState, Scorer, Setup, config, register,
};

use crate::least_cost::{self, Prefill, prefer_cheapest};

register!("lmetric-scorer", LmetricScorer: Scorer);

struct LmetricScorer(Prefill);

/// Minimises the tokens to prefill times the requests in flight, including this request.
///
/// This is the rule of `LMetric`. A candidate's cost is p × (n + 1), where n is its requests in
/// flight, and p is the tokens in flight plus this request's cost, which is at least 1. The score
/// is (1 + least cost) / (1 + cost).
#[config]
struct Config(least_cost::Config);

impl Plugin for LmetricScorer {
    type Config = Config;

    fn build(Config(config): Config, setup: &mut Setup<'_>) -> Result<Self, Error> {
        Ok(Self(Prefill::new(&config, setup)))
    }
}

impl Scorer for LmetricScorer {
    fn score(
        &self,
        request: &InferenceRequest,
        state: &RequestState,
        candidates: &[Candidate<'_>],
        scores: &mut [f64],
    ) {
        let cost = |candidate: &Candidate<'_>| {
            self.0.tokens(request, state, candidate) * (f64::from(candidate.load().requests) + 1.0)
        };
        prefer_cheapest(candidates, cost, scores);
    }
}

#[cfg(test)]
mod tests {
    use warmlane_testkit::{Harness, Pod, request_of_tokens};

    use crate::least_cost::tests::uncached;

    const TYPE: &str = "lmetric-scorer";

    fn pods<const N: usize>(loads: [(u32, u64); N]) -> [Pod; N] {
        loads.map(|(requests, tokens)| Pod::new("pod").load(requests, tokens))
    }

    #[test]
    fn multiplies_the_prefill_by_the_requests() {
        let mut scorer = Harness::new(TYPE, "");
        scorer.plant(uncached(&[399, 11, 100]));
        // The costs are 399 × 1, 11 × 9 and 333 × 3.
        let pods = pods([(0, 0), (8, 0), (2, 233)]);
        assert_eq!(scorer.score(&request_of_tokens(399), &pods), [0.25, 1.0, 0.1]);
    }

    #[test]
    fn requests_count_even_where_all_is_cached() {
        let mut scorer = Harness::new(TYPE, "");
        scorer.plant(uncached(&[0, 0]));
        assert_eq!(scorer.score(&request_of_tokens(64), &pods([(2, 0), (0, 0)])), [0.5, 1.0]);
    }

    #[test]
    fn an_unknown_cost_is_the_whole_prompt() {
        let scores = Harness::new(TYPE, "").score(&request_of_tokens(9), &pods([(0, 0), (0, 10)]));
        assert_eq!(scores, [1.0, 0.5]);
    }

    #[test]
    fn needs_the_load_producer() {
        let named = Harness::new(TYPE, "inFlightLoadProducerName: load");
        assert_eq!(named.required_producers(), ["load"]);
    }
}
