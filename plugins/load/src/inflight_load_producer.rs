use warmlane_plugin::{
    Candidate, DataProducer, Departure, Error, InferenceRequest, InvalidParameter, Key, Plugin,
    PreRequest, PrefixMatch, RequestCost, RequestState, Setup, Stage, TokenCost, async_trait,
    config, register,
};

register!(
    "inflight-load-producer",
    InflightLoadProducer: DataProducer + PreRequest,
    default for RequestCost,
);

struct InflightLoadProducer {
    config: Config,
    prefix_match: Key<PrefixMatch>,
    cost: Key<RequestCost>,
}

/// Estimates the tokens that a request would add to each endpoint, and adds them to the in-flight
/// load of the one picked.
///
/// The cost is the prompt's uncached tokens, counted until the first chunk of the response. Without
/// this plugin, the whole prompt counts until then. In a disaggregated request the prompt counts on
/// the prefill endpoint, and only the output on the decode endpoint.
#[config]
struct Config {
    /// Whether to count the output too, and keep all tokens counted until the request ends. The
    /// estimate is min(prompt tokens × `outputRatio`, the request's cap,
    /// `maxEstimatedOutputTokens`).
    #[default(false)]
    add_estimated_output_tokens: bool,
    /// The output tokens expected for each token of the prompt.
    #[default(1.5)]
    output_ratio: f64,
    /// A cap on the estimated output. If unset, only the request's own cap applies.
    max_estimated_output_tokens: Option<u64>,
    /// The producer of the prefix match. If unset, `approx-prefix-cache-producer` is read if the
    /// profile has it, and is never added.
    prefix_match_info_producer_name: Option<String>,
    /// Ignored: replicas share their counts if they have `--state-url`.
    sync_cross_replica_state: Option<bool>,
}

impl Plugin for InflightLoadProducer {
    type Config = Config;

    fn build(config: Config, setup: &mut Setup<'_>) -> Result<Self, Error> {
        let is_ratio = (0.0..f64::INFINITY).contains(&config.output_ratio);
        InvalidParameter::check("outputRatio", is_ratio, "must be a finite number, 0 or more")?;
        if config.sync_cross_replica_state == Some(true) {
            setup.warn("syncCrossReplicaState is ignored: --state-url decides");
        }
        let producer = config.prefix_match_info_producer_name.as_deref();
        Ok(Self { prefix_match: setup.reads_if_present(producer), cost: setup.produces(), config })
    }
}

#[async_trait]
impl DataProducer for InflightLoadProducer {
    async fn produce(
        &self,
        request: &InferenceRequest,
        state: &mut RequestState,
        candidates: &[Candidate<'_>],
    ) -> Result<(), Error> {
        let (prefix, output) = (state.get(self.prefix_match), self.output(request));
        let costs = candidates.iter().map(|candidate| cost(request, prefix, candidate, output));
        state.insert(self.cost, RequestCost::new(costs.collect()));
        Ok(())
    }
}

impl PreRequest for InflightLoadProducer {
    fn pre_request(
        &self,
        request: &InferenceRequest,
        state: &mut RequestState,
        departure: &mut Departure<'_>,
    ) -> Result<(), Error> {
        let is_prefilled_elsewhere = departure.prefiller().stage().is_some();
        let (prefix, output) = (state.get(self.prefix_match), self.output(request));
        departure.set_costs(|pick| match pick.stage() {
            None if is_prefilled_elsewhere => TokenCost::new(0, output.unwrap_or(0)),
            None => cost(request, prefix, pick.first(), output),
            Some(Stage::Prefill) => cost(request, prefix, pick.first(), None),
            Some(_) => pick.cost(),
        });
        Ok(())
    }
}

/// What `candidate` would spend on the prompt, and on this much `output` if that is booked.
fn cost(
    request: &InferenceRequest,
    prefix: Option<&PrefixMatch>,
    candidate: &Candidate<'_>,
    output: Option<u64>,
) -> TokenCost {
    let cached = prefix.map_or(0, |prefix| prefix.tokens(candidate));
    let uncached = request.prompt.tokens().saturating_sub(cached);
    output.map_or(TokenCost::new(uncached, 0), |output| TokenCost::new(0, uncached + output))
}

impl InflightLoadProducer {
    /// The output to book, if any is.
    fn output(&self, request: &InferenceRequest) -> Option<u64> {
        #[expect(
            clippy::cast_possible_truncation,
            clippy::cast_sign_loss,
            reason = "it saturates at 32 bits, so that no sum of estimates overflows"
        )]
        let estimate = (request.prompt.tokens() as f64 * self.config.output_ratio).round() as u32;
        let caps = [request.max_output_tokens, self.config.max_estimated_output_tokens];
        let capped = caps.into_iter().flatten().fold(estimate.into(), u64::min);
        self.config.add_estimated_output_tokens.then_some(capped)
    }
}

#[cfg(test)]
mod tests {
    use warmlane_plugin::Pick;
    use warmlane_testkit::{Harness, Pod, request_of_tokens};

    use super::*;

    const TYPE: &str = "inflight-load-producer";

    /// The costs of a prompt of 101 tokens on pods that hold none, 64 and all of them.
    fn costs(parameters: &str, request_cap: Option<u64>) -> Option<RequestCost> {
        let mut request = request_of_tokens(101);
        request.max_output_tokens = request_cap;
        let mut producer = Harness::new(TYPE, parameters);
        producer.plant(PrefixMatch::new(64, 2, vec![0, 1, 2]));
        producer.produce(&request, &Pod::many(3)).produced().cloned()
    }

    fn until_end(tokens: [u64; 3]) -> RequestCost {
        RequestCost::new(tokens.map(|tokens| TokenCost::new(0, tokens)).to_vec())
    }

    #[test]
    fn uncached_tokens_are_held_until_the_first_chunk() {
        let expected = [101, 37, 0].map(|tokens| TokenCost::new(tokens, 0));
        assert_eq!(costs("", None), Some(RequestCost::new(expected.to_vec())));
    }

    #[test]
    fn with_an_estimate_of_the_output_everything_is_held_until_the_end() {
        let parameters = "addEstimatedOutputTokens: true";
        assert_eq!(costs(parameters, None), Some(until_end([253, 189, 152])));
    }

    #[test]
    fn the_lowest_cap_limits_the_estimate() {
        let parameters = "{addEstimatedOutputTokens: true, maxEstimatedOutputTokens: 20}";
        assert_eq!(costs(parameters, Some(10)), Some(until_end([111, 47, 10])));
        assert_eq!(costs(parameters, Some(u64::MAX)), Some(until_end([121, 57, 20])));
    }

    #[test]
    fn a_huge_ratio_does_not_overflow() {
        let parameters = "{addEstimatedOutputTokens: true, outputRatio: 1.0e+300}";
        let most = u64::from(u32::MAX);
        assert_eq!(costs(parameters, None), Some(until_end([most + 101, most + 37, most])));
    }

    #[test]
    fn without_a_prefix_match_nothing_is_cached() {
        let mut producer = Harness::new(TYPE, "");
        assert_eq!(producer.required_producers(), [""; 0]);
        let cost = producer.produce(&request_of_tokens(9), &Pod::many(1)).produced();
        assert_eq!(cost, Some(&RequestCost::new(vec![TokenCost::new(9, 0)])));
    }

    #[test]
    fn the_prompt_is_booked_on_the_pod_that_prefills_and_the_output_on_the_primary() {
        let (request, pods) = (request_of_tokens(100), Pod::many(3));
        for (parameters, picks, expected) in [
            ("", &[2][..], &[(30, 0)][..]),
            ("", &[2, 0], &[(0, 0), (90, 0)]),
            ("addEstimatedOutputTokens: true", &[2], &[(0, 180)]),
            ("addEstimatedOutputTokens: true", &[2, 0], &[(0, 150), (90, 0)]),
        ] {
            let mut producer = Harness::new(TYPE, parameters);
            producer.plant(PrefixMatch::new(10, 10, vec![1, 2, 7])).produce(&request, &pods);
            let departure = producer.pre_request(&request, &pods, picks);
            let booked =
                departure.picks().map(Pick::cost).map(|it| (it.until_first_chunk, it.until_end));
            assert_eq!(booked.collect::<Vec<_>>(), expected);
        }
    }

    #[test]
    fn checks_its_parameters() {
        let refusal = Harness::refusal(TYPE, "outputRatio: -1");
        assert_eq!(refusal, "outputRatio: must be a finite number, 0 or more");
        assert_eq!(
            Harness::new(TYPE, "syncCrossReplicaState: true").warnings(),
            ["syncCrossReplicaState is ignored: --state-url decides"]
        );
        assert_eq!(Harness::new(TYPE, "syncCrossReplicaState: false").warnings(), [""; 0]);
    }
}
