use warmlane_plugin::{
    Candidate, Error, Filter, InferenceRequest, InvalidParameter, Plugin, RequestCost,
    RequestState, Setup, config, register,
};

register!("utilization-filter", UtilizationFilter: Filter);

/// Drops the endpoints that are over any of some limits.
///
/// If a limit's gauge is missing or stale, the endpoint is kept only when no other is known to be
/// within all limits.
#[config]
struct UtilizationFilter {
    /// The limits: at least one.
    conditions: Vec<Condition>,
    /// Keeps all endpoints if each is over a limit.
    #[default(false)]
    fallback_on_empty: bool,
    /// For `active-requests`, the producer that books the load in flight. If unset it is
    /// `inflight-load-producer`, which is added to a profile that lacks it.
    in_flight_load_producer_name: Option<String>,
}

#[config]
struct Condition {
    /// What is limited.
    metric: Metric,
    /// The most that passes.
    max_value: f64,
}

#[config]
#[derive(Clone, Copy, PartialEq, Eq)]
#[serde(rename_all = "kebab-case")]
enum Metric {
    /// The requests that Warmlane has in flight there.
    ActiveRequests,
    /// The requests running in the engine.
    RunningRequests,
    /// The requests queued in the engine.
    WaitingQueue,
    /// The share of the KV cache in use, from 0 to 1.
    KvCacheUtilization,
}

/// How an endpoint stands to a limit, best first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Standing {
    Within,
    Unknown,
    Over,
}

impl Plugin for UtilizationFilter {
    type Config = Self;

    fn build(config: Self, setup: &mut Setup<'_>) -> Result<Self, Error> {
        let check = |is_valid, rule| InvalidParameter::check("conditions", is_valid, rule);
        check(!config.conditions.is_empty(), "needs at least one")?;
        for &Condition { metric, max_value } in &config.conditions {
            check(max_value >= 0.0, "maxValue must be at least 0")?;
            let is_in_range = metric != Metric::KvCacheUtilization || max_value <= 1.0;
            check(is_in_range, "maxValue must be at most 1 for kv-cache-utilization")?;
        }
        if config.conditions.iter().any(|it| it.metric == Metric::ActiveRequests) {
            // The pool counts the requests, so this only checks that the named producer exists.
            setup.needs::<RequestCost>(config.in_flight_load_producer_name.as_deref());
        }
        Ok(config)
    }
}

impl Filter for UtilizationFilter {
    fn filter(&self, _: &InferenceRequest, _: &RequestState, candidates: &mut Vec<Candidate<'_>>) {
        let standing = |candidate: &Candidate<'_>| {
            self.conditions.iter().map(|it| it.standing(candidate)).fold(Standing::Within, Ord::max)
        };
        match candidates.iter().map(standing).min() {
            Some(Standing::Over) if !self.fallback_on_empty => candidates.clear(),
            best => candidates.retain(|candidate| Some(standing(candidate)) == best),
        }
    }
}

impl Condition {
    fn standing(&self, candidate: &Candidate<'_>) -> Standing {
        let value = match self.metric {
            Metric::ActiveRequests => Some(candidate.load().requests.into()),
            Metric::RunningRequests => candidate.running().map(f64::from),
            Metric::WaitingQueue => candidate.waiting().map(f64::from),
            Metric::KvCacheUtilization => candidate.kv_usage(),
        };
        match value {
            Some(value) if value > self.max_value => Standing::Over,
            Some(_) => Standing::Within,
            None => Standing::Unknown,
        }
    }
}

#[cfg(test)]
mod tests {
    use warmlane_testkit::{Harness, Pod, request};

    const TYPE: &str = "utilization-filter";

    fn limit(metric: &str, most: f64) -> String {
        format!("conditions:\n- {{metric: {metric}, maxValue: {most}}}\n")
    }

    fn filter(parameters: &str, pods: &[Pod]) -> Vec<usize> {
        Harness::new(TYPE, parameters).filter(&request(), pods)
    }

    #[test]
    fn a_value_at_the_limit_passes() {
        let pods = [
            Pod::new("a").load(2, 0).running(3).waiting(2).kv_usage(0.6),
            Pod::new("b").load(3, 0).running(2).waiting(3).kv_usage(0.5),
        ];
        assert_eq!(filter(&limit("active-requests", 2.0), &pods), [0]);
        assert_eq!(filter(&limit("running-requests", 2.0), &pods), [1]);
        assert_eq!(filter(&limit("waiting-queue", 2.0), &pods), [0]);
        assert_eq!(filter(&limit("kv-cache-utilization", 0.5), &pods), [1]);

        let both = limit("waiting-queue", 2.0) + "- {metric: running-requests, maxValue: 2}\n";
        assert_eq!(filter(&both, &pods), [0; 0]);
        assert_eq!(filter(&format!("{both}fallbackOnEmpty: true"), &pods), [0, 1]);
    }

    #[test]
    fn an_unknown_gauge_ranks_between_within_and_over() {
        let pods = [Pod::new("a").waiting(4), Pod::new("b")];
        assert_eq!(filter(&limit("waiting-queue", 4.0), &pods), [0]);
        assert_eq!(filter(&limit("waiting-queue", 3.0), &pods), [1]);
    }

    #[test]
    fn refuses_limits_that_mean_nothing() {
        let refusal = |parameters: &str| Harness::refusal(TYPE, parameters);
        assert_eq!(refusal("conditions: []"), "conditions: needs at least one");
        assert!(refusal(&limit("waiting-queue", -1.0)).contains("at least 0"));
        assert!(refusal(&limit("kv-cache-utilization", 80.0)).contains("at most 1"));
    }
}
