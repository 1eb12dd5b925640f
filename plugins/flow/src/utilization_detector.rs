use warmlane_plugin::{
    Candidate, Error, Filter, GoDuration, InferenceRequest, Load, Plugin, RequestCost,
    RequestState, SaturationDetector, Setup, config, register,
};

use crate::parameters::{
    CONCURRENCY, KV_USAGE, QUEUE_DEPTH, check_not_negative, check_positive, check_share,
};
use crate::stages::{MAX_LEVEL, fullest_stage};

register!(
    "utilization-detector",
    UtilizationDetector: SaturationDetector + Filter,
    default for dyn SaturationDetector,
);

/// Measures saturation by the engines' queues and KV caches.
///
/// An endpoint's level is max(queue / `queueDepthThreshold`, KV usage / `kvCacheUtilThreshold`).
/// Saturation is the mean, with each level capped at 1.5 so that one stuck endpoint cannot fill a
/// pool. Requests sent since the last scrape count as queued, and so do those just admitted.
/// Prefill and decode endpoints are measured separately, and the higher value counts.
///
/// As a filter it keeps the endpoints whose level is below 1 + `headroom`, or all if none is.
#[config]
struct UtilizationDetector {
    /// The queue length at which an endpoint is full.
    #[default(QUEUE_DEPTH)]
    queue_depth_threshold: u32,
    /// The KV cache usage, up to 1, at which an endpoint is full.
    #[default(KV_USAGE)]
    kv_cache_util_threshold: f64,
    /// How many more requests an engine that reported no queue may be sent before it reports again,
    /// since it will most likely run them at once. It shrinks to 0 as the KV cache fills.
    #[default(10)]
    burst_allowance: u32,
    /// The requests in flight at which an endpoint is full, if its queue length is unknown or
    /// stale.
    #[default(CONCURRENCY)]
    fallback_concurrency: u32,
    /// How an endpoint whose metrics are unknown or stale counts, in place of `fallbackConcurrency`.
    /// The filter then leaves it out.
    staleness_policy: Option<StalenessPolicy>,
    /// How far past a level of 1 the filter lets an endpoint go.
    #[default(0.0)]
    headroom: f64,
    /// Ignored: the flag `--metrics-staleness-threshold` decides.
    metrics_staleness_threshold: Option<GoDuration>,
    /// Ignored: requests in flight are counted without a producer.
    in_flight_load_producer_name: Option<String>,
}

#[config]
#[derive(Clone, Copy, PartialEq)]
enum StalenessPolicy {
    /// It counts as full.
    Saturated,
    /// It is left out of the mean. A pool of only such endpoints is not saturated.
    Ignore,
}

impl Plugin for UtilizationDetector {
    type Config = Self;

    fn build(config: Self, setup: &mut Setup<'_>) -> Result<Self, Error> {
        check_positive("queueDepthThreshold", config.queue_depth_threshold.into())?;
        check_share("kvCacheUtilThreshold", config.kv_cache_util_threshold)?;
        check_positive("fallbackConcurrency", config.fallback_concurrency.into())?;
        check_not_negative("headroom", config.headroom)?;
        if config.metrics_staleness_threshold.is_some() {
            setup.warn(
                "metricsStalenessThreshold is ignored: --metrics-staleness-threshold decides",
            );
        }
        setup.reads_if_present::<RequestCost>(config.in_flight_load_producer_name.as_deref());
        Ok(config)
    }
}

impl SaturationDetector for UtilizationDetector {
    fn saturation(&self, candidates: &[Candidate<'_>], reserved: Load) -> f64 {
        let measure = |candidate: &Candidate<'_>| {
            let Fullness { queue, kv_cache, capacity } = self.fullness(candidate);
            match self.policy_for(candidate) {
                None => [queue.max(kv_cache).min(MAX_LEVEL), queue.min(MAX_LEVEL), capacity, 1.0],
                Some(StalenessPolicy::Saturated) => [1.0, 1.0, capacity, 1.0],
                Some(StalenessPolicy::Ignore) => [0.0; 4],
            }
        };
        fullest_stage(candidates, measure, |[levels, queues, capacity, endpoints], _| {
            if endpoints == 0.0 {
                return 0.0;
            }
            // Reserved requests add only to the queue term. Added to the levels, one request would
            // saturate a pool whose KV usage is just under the threshold.
            (levels / endpoints).max(queues / endpoints + f64::from(reserved.requests) / capacity)
        })
    }
}

impl Filter for UtilizationDetector {
    fn filter(&self, _: &InferenceRequest, _: &RequestState, candidates: &mut Vec<Candidate<'_>>) {
        let has_room = |candidate: &Candidate<'_>| {
            let Fullness { queue, kv_cache, .. } = self.fullness(candidate);
            queue.max(kv_cache) < 1.0 + self.headroom && self.policy_for(candidate).is_none()
        };
        if candidates.iter().any(has_room) {
            candidates.retain(has_room);
        }
    }
}

/// How full one endpoint is. Each share is 1 at its threshold.
struct Fullness {
    queue: f64,
    kv_cache: f64,
    /// The requests that would take `queue` from 0 to 1.
    capacity: f64,
}

impl UtilizationDetector {
    /// The staleness policy, if there is one and it applies to `candidate`.
    fn policy_for(&self, candidate: &Candidate<'_>) -> Option<StalenessPolicy> {
        self.staleness_policy
            .filter(|_| candidate.waiting().is_none() && candidate.kv_usage().is_none())
    }

    fn fullness(&self, candidate: &Candidate<'_>) -> Fullness {
        let kv_cache = candidate.kv_usage().unwrap_or(0.0) / self.kv_cache_util_threshold;
        let threshold = f64::from(self.queue_depth_threshold);
        let (queued, capacity) = match candidate.waiting() {
            None => (candidate.load().requests, self.fallback_concurrency.into()),
            Some(0) => {
                let allowance = f64::from(self.burst_allowance) * (1.0 - kv_cache).max(0.0);
                (candidate.presumed_running(), threshold + allowance)
            }
            Some(waiting) => (waiting, threshold),
        };
        Fullness { queue: f64::from(queued) / capacity, kv_cache, capacity }
    }
}

#[cfg(test)]
mod tests {
    use warmlane_testkit::{Harness, Pod, candidates, request};

    use super::*;

    const TYPE: &str = "utilization-detector";

    /// In percent, with `unreported` requests sent to each pod since its scrape.
    fn saturation(pods: &[Pod], unreported: u32, reserved: u32) -> String {
        let pods: Vec<_> =
            candidates(pods).into_iter().map(|pod| pod.with_unreported(unreported)).collect();
        let detector = Harness::new(TYPE, "").role::<dyn SaturationDetector>();
        format!("{:.0}%", 100.0 * detector.saturation(&pods, Load::new(reserved, 0)))
    }

    fn pod(waiting: u32, kv_usage: f64) -> Pod {
        Pod::new("pod").waiting(waiting).kv_usage(kv_usage)
    }

    #[test]
    fn it_is_the_mean_of_each_pods_worse_gauge() {
        assert_eq!(saturation(&[pod(1, 0.4), pod(7, 0.1)], 0, 0), "95%");
        assert_eq!(saturation(&[pod(0, 0.8)], 0, 0), "100%");
    }

    #[test]
    fn one_wedged_pod_does_not_fill_an_idle_pool() {
        assert_eq!(saturation(&[pod(5000, 1.0), pod(0, 0.0)], 0, 0), "75%");
    }

    #[test]
    fn a_burst_fills_the_pool_before_any_scrape_shows_it() {
        let idle = [pod(0, 0.0), pod(0, 0.0)];
        assert_eq!(saturation(&idle, 15, 0), "100%");
        assert_eq!(saturation(&idle, 0, 30), "100%");
        assert_eq!(saturation(&idle, 10, 10), "100%");
        assert_eq!(saturation(&[pod(3, 0.0)], 0, 2), "100%");
        assert_eq!(saturation(&[pod(0, 0.4)], 10, 0), "100%");
    }

    #[test]
    fn ordinary_arrivals_do_not_fill_a_healthy_pool() {
        assert_eq!(saturation(&[pod(0, 0.0)], 7, 2), "60%");
        assert_eq!(saturation(&[pod(0, 0.72).running(200).load(203, 0)], 3, 1), "90%");
    }

    #[test]
    fn a_pod_without_gauges_is_judged_by_our_own_count() {
        assert_eq!(saturation(&[Pod::new("a")], 0, 0), "0%");
        assert_eq!(saturation(&[Pod::new("a").load(60, 0)], 60, 40), "100%");
        assert_eq!(saturation(&[Pod::new("a").load(120, 0), pod(0, 0.0)], 0, 0), "60%");
    }

    #[test]
    fn a_staleness_policy_counts_such_a_pod_as_full_or_not_at_all() {
        let pods = [Pod::new("stale").load(10, 0), pod(0, 0.4)];
        for (policy, expected) in [("saturated", [1.0, 0.75]), ("ignore", [0.0, 0.5])] {
            let harness = Harness::new(TYPE, &format!("stalenessPolicy: {policy}"));
            let detector = harness.role::<dyn SaturationDetector>();
            let level = |count| detector.saturation(&candidates(&pods[..count]), Load::default());
            assert_eq!(vec![level(1), level(2)], expected);
            assert_eq!(harness.filter(&request(), &pods), [1]);
            assert_eq!(harness.filter(&request(), &pods[..1]), [0]);
        }
    }

    #[test]
    fn the_filter_keeps_those_with_room_or_else_all() {
        let pods = [pod(5, 0.0), pod(0, 0.9), pod(4, 0.7), Pod::new("unscraped")];
        let kept = |parameters, pods| Harness::new(TYPE, parameters).filter(&request(), pods);
        assert_eq!(kept("", &pods), [2, 3]);
        assert_eq!(kept("headroom: 0.1", &pods), [0, 2, 3]);
        assert_eq!(kept("", &pods[..2]), [0, 1]);
    }

    #[test]
    fn checks_its_parameters() {
        let refusal = Harness::refusal(TYPE, "kvCacheUtilThreshold: 80");
        assert_eq!(refusal, "kvCacheUtilThreshold: must be above 0 and at most 1");
        assert_eq!(Harness::new(TYPE, "metricsStalenessThreshold: 1s").warnings().len(), 1);
    }
}
