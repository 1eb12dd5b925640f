use warmlane_plugin::{
    Candidate, Error, Filter, Host, InferenceRequest, InvalidParameter, Key, LatencyPrediction,
    Plugin, PrefixMatch, RequestCost, RequestState, Setup, config, register,
};

register!("prefix-cache-affinity-filter", AffinityFilter: Filter);

struct AffinityFilter {
    prefix_match: Key<PrefixMatch>,
    threshold: f64,
    exploration_probability: f64,
    wait: Wait,
    /// How much more that may be on the best sticky endpoint than on the best other.
    max_extra_wait: f64,
    host: Host,
}

/// What stands for the time to the first token.
enum Wait {
    TokensInFlight,
    PredictedSeconds(Key<LatencyPrediction>),
}

/// Keeps the sticky endpoints, which have most of the prompt cached, unless they are too busy.
///
/// It keeps all endpoints in three cases: none is sticky; at random, with the probability
/// `explorationProbability`; or the best sticky endpoint's time to first token exceeds the best
/// other's by more than `maxTTFTPenaltyMs`. `ttftSource` says what that time is.
#[config]
struct Config {
    /// The share of the prompt, up to 1, that an endpoint must have cached to be sticky. 0 or less
    /// keeps all.
    #[default(0.8)]
    affinity_threshold: f64,
    /// The probability, from 0 to 1, of keeping all endpoints, so that a prefix spreads to others.
    #[default(0.0)]
    exploration_probability: f64,
    /// How much later, in milliseconds, the first token may come from a sticky endpoint than from
    /// another before all are kept. 0 sets no limit.
    #[serde(rename = "maxTTFTPenaltyMs")]
    #[default(18_000.0)]
    max_ttft_penalty_ms: f64,
    /// How the time to the first token is estimated.
    #[default(TtftSource::PrefillThroughput)]
    ttft_source: TtftSource,
    /// How many tokens an endpoint prefills in a second. It has no effect with `latencyPredictor`.
    #[default(15_928.0)]
    peak_prefill_throughput: f64,
    /// The producer of the prefix match. If unset it is `approx-prefix-cache-producer`, which is
    /// added to a profile that lacks it.
    prefix_match_info_producer_name: Option<String>,
    /// The producer that books the load in flight. If unset it is `inflight-load-producer`, which
    /// is added to a profile that lacks it. It has no effect with `latencyPredictor`.
    in_flight_load_producer_name: Option<String>,
    /// The producer of the prediction, for `latencyPredictor`. If unset it is
    /// `predicted-latency-producer`, which is added to a profile that lacks it.
    latency_prediction_info_producer_name: Option<String>,
}

#[config]
#[derive(PartialEq)]
enum TtftSource {
    /// The tokens in flight, divided by `peakPrefillThroughput`.
    PrefillThroughput,
    /// The predicted time. While there is no prediction, all endpoints are kept.
    LatencyPredictor,
}

impl Plugin for AffinityFilter {
    type Config = Config;

    fn build(config: Config, setup: &mut Setup<'_>) -> Result<Self, Error> {
        let check = InvalidParameter::check;
        let (penalty_ms, throughput) = (config.max_ttft_penalty_ms, config.peak_prefill_throughput);
        check("affinityThreshold", config.affinity_threshold <= 1.0, "must be at most 1")?;
        let is_probability = (0.0..=1.0).contains(&config.exploration_probability);
        check("explorationProbability", is_probability, "must be from 0 to 1")?;
        check("maxTTFTPenaltyMs", penalty_ms >= 0.0, "must be 0 or more")?;
        let is_predicted = config.ttft_source == TtftSource::LatencyPredictor;
        let predictor = config.latency_prediction_info_producer_name.as_deref();
        if predictor.is_some() && !is_predicted {
            setup.warn(
                "latencyPredictionInfoProducerName is ignored: ttftSource is not latencyPredictor",
            );
        }

        let (wait, max_extra_wait) = if penalty_ms <= 0.0 {
            (Wait::TokensInFlight, f64::INFINITY)
        } else if is_predicted {
            (Wait::PredictedSeconds(setup.needs(predictor)), penalty_ms / 1000.0)
        } else {
            check("peakPrefillThroughput", throughput > 0.0, "must be more than 0")?;
            // Without this producer, cached tokens would be booked as if they had to be prefilled.
            setup.needs::<RequestCost>(config.in_flight_load_producer_name.as_deref());
            (Wait::TokensInFlight, penalty_ms * throughput / 1000.0)
        };
        Ok(Self {
            prefix_match: setup.needs(config.prefix_match_info_producer_name.as_deref()),
            threshold: config.affinity_threshold,
            exploration_probability: config.exploration_probability,
            wait,
            max_extra_wait,
            host: setup.host().clone(),
        })
    }
}

impl Filter for AffinityFilter {
    fn filter(
        &self,
        _: &InferenceRequest,
        state: &RequestState,
        candidates: &mut Vec<Candidate<'_>>,
    ) {
        let Some(prefix_match) = state.get(self.prefix_match) else { return };
        let is_sticky = |candidate: &Candidate<'_>| prefix_match.ratio(candidate) >= self.threshold;
        let least_wait = |sticky: bool| {
            let group = candidates.iter().filter(|candidate| is_sticky(candidate) == sticky);
            group.filter_map(|candidate| self.wait.on(candidate, state)).reduce(f64::min)
        };
        let Some((sticky, other)) = least_wait(true).zip(least_wait(false)) else { return };
        let is_worth_the_wait = sticky - other <= self.max_extra_wait;
        if is_worth_the_wait && self.host.rng().fraction() >= self.exploration_probability {
            candidates.retain(is_sticky);
        }
    }
}

impl Wait {
    fn on(&self, candidate: &Candidate<'_>, state: &RequestState) -> Option<f64> {
        match *self {
            Self::TokensInFlight => Some(candidate.load().tokens as f64),
            Self::PredictedSeconds(key) => {
                Some(state.get(key)?.on(candidate)?.first_token.predicted.as_secs_f64())
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use warmlane_plugin::{Latency, PredictedTime};
    use warmlane_testkit::{Harness, Pod, request};

    use super::*;

    const TYPE: &str = "prefix-cache-affinity-filter";

    /// Filters pods that each hold some of a prompt's 10 blocks, and have some tokens in flight.
    fn filter(parameters: &str, pods: &[(u32, u64)]) -> Vec<usize> {
        let prefix_match = PrefixMatch::new(64, 10, pods.iter().map(|pod| pod.0).collect());
        let pods: Vec<Pod> = pods.iter().map(|pod| Pod::new("pod").load(1, pod.1)).collect();
        Harness::new(TYPE, parameters).plant(prefix_match).filter(&request(), &pods)
    }

    #[test]
    fn keeps_the_endpoints_at_or_over_the_threshold() {
        let pods = [(7, 0), (8, 0), (0, 0), (10, 0)];
        assert_eq!(filter("", &pods), [1, 3]);
        assert_eq!(filter("affinityThreshold: 1", &pods), [3]);
        assert_eq!(filter("affinityThreshold: 0", &pods), [0, 1, 2, 3]);
    }

    #[test]
    fn keeps_all_if_none_is_sticky() {
        assert_eq!(filter("", &[(7, 0), (0, 0)]), [0, 1]);
        assert_eq!(Harness::new(TYPE, "").filter(&request(), &Pod::many(2)), [0, 1]);
    }

    #[test]
    fn keeps_all_once_the_best_sticky_endpoint_is_too_far_behind_the_best_other() {
        let limit = 18 * 15_928;
        let pods = |extra: u64| [(10, 100 + extra), (10, 900_000), (0, 100), (0, 900_000)];
        assert_eq!(filter("", &pods(limit)), [0, 1]);
        assert_eq!(filter("", &pods(limit + 1)), [0, 1, 2, 3]);
        assert_eq!(filter("maxTTFTPenaltyMs: 0", &pods(limit + 1)), [0, 1]);

        let parameters = "{maxTTFTPenaltyMs: 500, peakPrefillThroughput: 1000}";
        assert_eq!(filter(parameters, &pods(500)), [0, 1]);
        assert_eq!(filter(parameters, &pods(501)), [0, 1, 2, 3]);
    }

    #[test]
    fn a_prediction_takes_the_place_of_the_tokens_in_flight() {
        let parameters = "{ttftSource: latencyPredictor, maxTTFTPenaltyMs: 500, \
                          peakPrefillThroughput: 0, prefixMatchInfoProducerName: prefix, \
                          latencyPredictionInfoProducerName: latency}";
        let mut filter = Harness::new(TYPE, parameters);
        assert_eq!(filter.required_producers(), ["latency", "prefix"]);
        let pods = [Pod::new("sticky").load(1, 900_000), Pod::new("other")];
        filter.plant(PrefixMatch::new(64, 10, vec![10, 0]));
        assert_eq!(filter.filter(&request(), &pods), [0, 1]);

        for (sticky_ms, kept) in [(750, &[0][..]), (751, &[0, 1])] {
            let times =
                [sticky_ms, 250].map(|ms| PredictedTime::new(Duration::from_millis(ms), None));
            filter.plant(LatencyPrediction::from_iter(times.map(|it| Latency::new(it, it))));
            assert_eq!(filter.filter(&request(), &pods), kept);
        }
    }

    #[test]
    fn explores_as_often_as_it_is_told() {
        let (mut filter, pods) = (Harness::new(TYPE, "explorationProbability: 0.25"), Pod::many(2));
        filter.plant(PrefixMatch::new(64, 10, vec![10, 0]));
        let explored = (0..2000).filter(|_| filter.filter(&request(), &pods).len() == 2).count();
        assert!((430..570).contains(&explored), "{explored}");
    }

    #[test]
    fn needs_the_load_producer_only_for_the_penalty() {
        let names = "prefixMatchInfoProducerName: prefix\ninFlightLoadProducerName: load";
        assert_eq!(Harness::new(TYPE, names).required_producers(), ["load", "prefix"]);
        let unlimited = format!("{names}\nmaxTTFTPenaltyMs: 0");
        assert_eq!(Harness::new(TYPE, &unlimited).required_producers(), ["prefix"]);
    }

    #[test]
    fn checks_its_parameters() {
        for (parameters, refusal) in [
            ("affinityThreshold: 80", "affinityThreshold: must be at most 1"),
            ("explorationProbability: 2", "explorationProbability: must be from 0 to 1"),
            ("maxTTFTPenaltyMs: -1", "maxTTFTPenaltyMs: must be 0 or more"),
            ("peakPrefillThroughput: 0", "peakPrefillThroughput: must be more than 0"),
        ] {
            assert_eq!(Harness::refusal(TYPE, parameters), refusal);
        }
        assert_eq!(
            Harness::new(TYPE, "latencyPredictionInfoProducerName: a").warnings(),
            ["latencyPredictionInfoProducerName is ignored: ttftSource is not latencyPredictor"]
        );
    }
}
