use warmlane_plugin::{
    Candidate, Error, InferenceRequest, InvalidParameter, Key, Plugin, PrefixMatch, RequestState,
    Scorer, Setup, config, register,
};

use crate::least_cost::prefer_cheapest;

register!("cache-aware-scorer", CacheAwareScorer: Scorer);

struct CacheAwareScorer {
    config: Config,
    prefix_match: Key<PrefixMatch>,
}

/// Prefers the longest match while the load is balanced, and otherwise the fewest requests.
///
/// This is SMG's `cache_aware`. A candidate's cost is n, its requests in flight. The score is (1 +
/// least cost) / (1 + cost). If the longest match is over `cacheThreshold` of the prompt, shorter
/// matches score 0, unless the load is out of balance: max n − min n > `balanceAbsThreshold` and
/// max n > `balanceRelThreshold` × min n.
#[config]
struct Config {
    /// The share of the prompt, from 0 to 1, that the longest match must exceed to decide the pick.
    #[default(0.3)]
    cache_threshold: f64,
    /// The load is out of balance only if the most requests exceed the fewest by more than this.
    #[default(64)]
    balance_abs_threshold: u32,
    /// The load is out of balance only if the most requests exceed this many times the fewest. It
    /// is 1 or more.
    #[default(1.5)]
    balance_rel_threshold: f64,
    /// The producer of the prefix match. If unset it is `approx-prefix-cache-producer`, which is
    /// added to a profile that lacks it.
    prefix_match_info_producer_name: Option<String>,
}

impl Plugin for CacheAwareScorer {
    type Config = Config;

    fn build(config: Config, setup: &mut Setup<'_>) -> Result<Self, Error> {
        let is_share = (0.0..=1.0).contains(&config.cache_threshold);
        InvalidParameter::check("cacheThreshold", is_share, "must be from 0 to 1")?;
        let is_ratio = (1.0..f64::INFINITY).contains(&config.balance_rel_threshold);
        let rule = "must be a finite number, 1 or more";
        InvalidParameter::check("balanceRelThreshold", is_ratio, rule)?;
        let prefix_match = setup.needs(config.prefix_match_info_producer_name.as_deref());
        Ok(Self { config, prefix_match })
    }
}

impl Scorer for CacheAwareScorer {
    fn score(
        &self,
        _: &InferenceRequest,
        state: &RequestState,
        candidates: &[Candidate<'_>],
        scores: &mut [f64],
    ) {
        let prefix_match = state.get(self.prefix_match);
        let share = |candidate: &Candidate<'_>| prefix_match.map_or(0.0, |it| it.ratio(candidate));
        let longest = candidates.iter().map(share).fold(0.0, f64::max);
        let follows_match = longest > self.config.cache_threshold && self.is_balanced(candidates);
        let cost = |candidate: &Candidate<'_>| {
            if follows_match && share(candidate) < longest {
                f64::INFINITY
            } else {
                f64::from(candidate.load().requests)
            }
        };
        prefer_cheapest(candidates, cost, scores);
    }
}

impl CacheAwareScorer {
    fn is_balanced(&self, candidates: &[Candidate<'_>]) -> bool {
        let in_flight = candidates.iter().map(|candidate| candidate.load().requests);
        let (fewest, most) = (in_flight.clone().min().unwrap_or(0), in_flight.max().unwrap_or(0));
        most - fewest <= self.config.balance_abs_threshold
            || f64::from(most) <= self.config.balance_rel_threshold * f64::from(fewest)
    }
}

#[cfg(test)]
mod tests {
    use warmlane_testkit::{Harness, Pod, request};

    use super::*;

    const TYPE: &str = "cache-aware-scorer";

    /// The best of pods that each hold some of a prompt's 100 blocks, and have some requests.
    fn best(parameters: &str, pods: &[(u32, u32)]) -> Vec<usize> {
        let prefix_match = PrefixMatch::new(64, 100, pods.iter().map(|pod| pod.0).collect());
        let pods: Vec<Pod> = pods.iter().map(|pod| Pod::new("pod").load(pod.1, 0)).collect();
        let scores = Harness::new(TYPE, parameters).plant(prefix_match).score(&request(), &pods);
        (0..pods.len()).filter(|&pod| scores[pod] >= 1.0).collect()
    }

    #[test]
    fn follows_the_longest_match_only_over_the_threshold() {
        assert_eq!(best("", &[(31, 9), (30, 1), (0, 0)]), [0]);
        assert_eq!(best("", &[(30, 9), (29, 1), (0, 0)]), [2]);
        assert_eq!(best("cacheThreshold: 0.5", &[(50, 9), (0, 0)]), [1]);
    }

    #[test]
    fn of_equal_matches_the_least_loaded_wins() {
        assert_eq!(best("", &[(80, 9), (80, 3), (79, 0)]), [1]);
    }

    #[test]
    fn the_load_is_out_of_balance_only_past_both_thresholds() {
        assert_eq!(best("", &[(100, 64), (0, 0)]), [0]);
        assert_eq!(best("", &[(100, 65), (0, 0)]), [1]);
        assert_eq!(best("", &[(100, 300), (0, 200)]), [0]);
        assert_eq!(best("", &[(100, 301), (0, 200)]), [1]);
        let parameters = "{balanceAbsThreshold: 32, balanceRelThreshold: 1.1}";
        assert_eq!(best(parameters, &[(100, 233), (0, 200)]), [1]);
    }

    #[test]
    fn one_busy_endpoint_ends_affinity_for_all() {
        assert_eq!(best("", &[(100, 1), (0, 0), (0, 65)]), [1]);
    }

    #[test]
    fn without_a_match_the_fewest_requests_win() {
        let pods = [1, 0].map(|requests| Pod::new("pod").load(requests, 0));
        assert_eq!(Harness::new(TYPE, "").score(&request(), &pods), [0.5, 1.0]);
    }

    #[test]
    fn checks_its_parameters() {
        let refusal = |parameters| Harness::refusal(TYPE, parameters);
        assert_eq!(refusal("cacheThreshold: 30"), "cacheThreshold: must be from 0 to 1");
        assert_eq!(
            refusal("balanceRelThreshold: 0.5"),
            "balanceRelThreshold: must be a finite number, 1 or more"
        );
    }
}
