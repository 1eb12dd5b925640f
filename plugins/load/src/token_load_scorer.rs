use warmlane_plugin::{
    Candidate, Error, InferenceRequest, InvalidParameter, Key, Plugin, RequestCost, RequestState,
    Scorer, Setup, config, register,
};

register!("token-load-scorer", TokenLoadScorer: Scorer);

struct TokenLoadScorer {
    cost: Key<RequestCost>,
    threshold: f64,
}

/// Prefers the endpoints that would have the fewest tokens in flight, this request's included.
///
/// The score is 1 − min(1, (tokens in flight + this request's cost there) /
/// `queueThresholdTokens`). Tokens in flight are Warmlane's own count, which includes every earlier
/// pick.
#[config]
struct Config {
    /// The tokens in flight at which the score reaches 0.
    #[default(4_194_304)]
    queue_threshold_tokens: u64,
    /// The producer that books the load in flight. If unset it is `inflight-load-producer`, which
    /// is added to a profile that lacks it.
    in_flight_load_producer_name: Option<String>,
}

impl Plugin for TokenLoadScorer {
    type Config = Config;

    fn build(config: Config, setup: &mut Setup<'_>) -> Result<Self, Error> {
        let threshold = config.queue_threshold_tokens;
        InvalidParameter::check("queueThresholdTokens", threshold > 0, "must be at least 1")?;
        let cost = setup.needs(config.in_flight_load_producer_name.as_deref());
        Ok(Self { cost, threshold: threshold as f64 })
    }
}

impl Scorer for TokenLoadScorer {
    fn score(
        &self,
        request: &InferenceRequest,
        state: &RequestState,
        candidates: &[Candidate<'_>],
        scores: &mut [f64],
    ) {
        let cost = state.get(self.cost);
        for (candidate, score) in candidates.iter().zip(scores) {
            let added = cost.map_or(request.prompt.tokens(), |cost| cost.on(candidate).total());
            let tokens = candidate.load().tokens.saturating_add(added);
            *score = 1.0 - (tokens as f64 / self.threshold).min(1.0);
        }
    }
}

#[cfg(test)]
mod tests {
    use warmlane_plugin::TokenCost;
    use warmlane_testkit::{Harness, Pod, request_of_tokens};

    use super::*;

    const TYPE: &str = "token-load-scorer";

    #[test]
    fn counts_the_tokens_in_flight_and_the_cost_on_each_endpoint() {
        let pods = [0, 250, 0, 900].map(|tokens| Pod::new("pod").load(1, tokens));
        let costs = [(500, 0), (0, 0), (0, 750), (500, 0)];
        let cost = RequestCost::new(costs.map(|(first, end)| TokenCost::new(first, end)).to_vec());
        let mut scorer = Harness::new(TYPE, "queueThresholdTokens: 1000");
        scorer.plant(cost);
        assert_eq!(scorer.score(&request_of_tokens(500), &pods), [0.5, 0.75, 0.25, 0.0]);
    }

    #[test]
    fn an_unknown_cost_is_the_whole_prompt() {
        let pods = [Pod::new("pod").load(1, (1 << 20) - 100)];
        assert_eq!(Harness::new(TYPE, "").score(&request_of_tokens(100), &pods), [0.75]);
    }

    #[test]
    fn needs_the_load_producer() {
        assert_eq!(Harness::new(TYPE, "").required_producers(), ["inflight-load-producer"]);
    }

    #[test]
    fn refuses_a_threshold_of_zero() {
        let refusal = Harness::refusal(TYPE, "queueThresholdTokens: 0");
        assert_eq!(refusal, "queueThresholdTokens: must be at least 1");
    }
}
