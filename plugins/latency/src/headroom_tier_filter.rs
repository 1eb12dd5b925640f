use warmlane_plugin::{
    Candidate, Error, Filter, Host, InferenceRequest, InvalidParameter, Key, LatencyPrediction,
    Plugin, RequestState, Setup, config, register,
};

register!("slo-headroom-tier-filter", HeadroomTierFilter: Filter);

struct HeadroomTierFilter {
    prediction: Key<LatencyPrediction>,
    exploration_probability: f64,
    host: Host,
}

/// Keeps the endpoints that are predicted to meet the request's latency goals.
///
/// It keeps all if none would, if the request has no goal, or if there is no prediction.
#[config]
struct Config {
    /// The probability, from 0 to 1, of keeping only the other endpoints, so that one that has
    /// recovered is noticed.
    #[default(0.01)]
    epsilon_explore_neg: f64,
    /// The producer of the prediction. If unset it is `predicted-latency-producer`, which is added
    /// to a profile that lacks it.
    latency_prediction_info_producer_name: Option<String>,
}

impl Plugin for HeadroomTierFilter {
    type Config = Config;

    fn build(config: Config, setup: &mut Setup<'_>) -> Result<Self, Error> {
        let is_probability = (0.0..=1.0).contains(&config.epsilon_explore_neg);
        InvalidParameter::check("epsilonExploreNeg", is_probability, "must be from 0 to 1")?;
        Ok(Self {
            prediction: setup.needs(config.latency_prediction_info_producer_name.as_deref()),
            exploration_probability: config.epsilon_explore_neg,
            host: setup.host().clone(),
        })
    }
}

impl Filter for HeadroomTierFilter {
    fn filter(
        &self,
        _: &InferenceRequest,
        state: &RequestState,
        candidates: &mut Vec<Candidate<'_>>,
    ) {
        let Some(prediction) = state.get(self.prediction) else { return };
        let has_goal = |it: &Candidate<'_>| prediction.on(it).is_some_and(|it| it.has_goal());
        let is_in_time = |it: &Candidate<'_>| prediction.on(it).is_some_and(|it| it.meets_goals());
        let has_two_tiers = candidates.iter().any(is_in_time) && !candidates.iter().all(is_in_time);
        if has_two_tiers && candidates.iter().any(has_goal) {
            let explores = self.host.rng().fraction() < self.exploration_probability;
            candidates.retain(|candidate| is_in_time(candidate) != explores);
        }
    }
}

#[cfg(test)]
mod tests {
    use warmlane_testkit::{Harness, Pod, request};

    use crate::predictions::prediction;

    const TYPE: &str = "slo-headroom-tier-filter";

    /// The last of the four pods has no prediction.
    fn filter(epsilon: f64, goals: [Option<u64>; 2]) -> Vec<usize> {
        Harness::new(TYPE, &format!("epsilonExploreNeg: {epsilon}"))
            .plant(prediction(goals, &[[100, 10], [300, 10], [100, 30]]))
            .filter(&request(), &Pod::many(4))
    }

    #[test]
    fn keeps_the_endpoints_that_meet_each_goal_that_is_set() {
        assert_eq!(filter(0.0, [Some(100), Some(20)]), [0]);
        assert_eq!(filter(0.0, [Some(100), None]), [0, 2]);
        assert_eq!(filter(0.0, [None, Some(20)]), [0, 1]);
    }

    #[test]
    fn keeps_all_without_a_goal_a_prediction_or_an_endpoint_that_is_in_time() {
        assert_eq!(filter(1.0, [None, None]), [0, 1, 2, 3]);
        assert_eq!(filter(0.0, [Some(99), None]), [0, 1, 2, 3]);
        assert_eq!(Harness::new(TYPE, "").filter(&request(), &Pod::many(2)), [0, 1]);
    }

    #[test]
    fn explores_the_others_as_often_as_it_is_told() {
        assert_eq!(filter(1.0, [Some(100), Some(20)]), [1, 2, 3]);
        let (mut filter, pods) = (Harness::new(TYPE, "epsilonExploreNeg: 0.25"), Pod::many(2));
        filter.plant(prediction([Some(200), None], &[[100, 10], [300, 10]]));
        let explored = (0..2000).filter(|_| filter.filter(&request(), &pods) == [1]).count();
        assert!((430..570).contains(&explored), "{explored}");
    }

    #[test]
    fn checks_its_parameters() {
        let refusal = Harness::refusal(TYPE, "epsilonExploreNeg: 2");
        assert_eq!(refusal, "epsilonExploreNeg: must be from 0 to 1");
    }
}
