use warmlane_plugin::{
    Admitter, Candidate, Error, ErrorCode, Host, InferenceRequest, Plugin, Rejection, RequestState,
    Setup, async_trait, config, register,
};

use crate::parameters::{CONCURRENCY, KV_USAGE, QUEUE_DEPTH, check_positive, check_share};

register!("probabilistic-admitter", ProbabilisticAdmitter: Admitter);

struct ProbabilisticAdmitter {
    config: Config,
    host: Host,
}

/// Sheds requests of negative priority with 429, more of them as the pool fills.
///
/// The chance is min(1, `k` × s^`power`), where s is the mean over the endpoints of
/// max(queue / `queueDepthThreshold`, KV usage / `kvCacheUtilThreshold`). With the defaults it
/// reaches 1 at an s of 0.32.
#[config]
struct Config {
    /// The queue length at which an endpoint is full.
    #[default(QUEUE_DEPTH)]
    queue_depth_threshold: u32,
    /// The KV cache usage, up to 1, at which an endpoint is full.
    #[default(KV_USAGE)]
    kv_cache_util_threshold: f64,
    /// The requests in flight at which an endpoint is full, if its queue length is unknown or
    /// stale.
    #[default(CONCURRENCY)]
    fallback_concurrency: u32,
    /// The exponent in the formula. A higher one makes the chance rise more sharply.
    #[default(5.0)]
    power: f64,
    /// The factor in the formula.
    #[default(300.0)]
    k: f64,
}

impl Plugin for ProbabilisticAdmitter {
    type Config = Config;

    fn build(config: Config, setup: &mut Setup<'_>) -> Result<Self, Error> {
        check_positive("queueDepthThreshold", config.queue_depth_threshold.into())?;
        check_share("kvCacheUtilThreshold", config.kv_cache_util_threshold)?;
        check_positive("fallbackConcurrency", config.fallback_concurrency.into())?;
        check_positive("power", config.power)?;
        check_positive("k", config.k)?;
        Ok(Self { config, host: setup.host().clone() })
    }
}

#[async_trait]
impl Admitter for ProbabilisticAdmitter {
    async fn admit(
        &self,
        request: &InferenceRequest,
        _: &RequestState,
        candidates: &[Candidate<'_>],
    ) -> Result<(), Rejection> {
        if request.priority < 0 && self.host.rng().fraction() < self.chance(candidates) {
            let cause = "the pool is filling, and a request of negative priority is shed";
            let rejection = Rejection::new(ErrorCode::ResourceExhausted, cause);
            return Err(rejection.with_dropped_reason("rejected-saturated"));
        }
        Ok(())
    }
}

impl ProbabilisticAdmitter {
    fn chance(&self, candidates: &[Candidate<'_>]) -> f64 {
        let config = &self.config;
        let levels = candidates.iter().map(|candidate| {
            let queue = match candidate.waiting() {
                Some(waiting) => f64::from(waiting) / f64::from(config.queue_depth_threshold),
                None => {
                    f64::from(candidate.load().requests) / f64::from(config.fallback_concurrency)
                }
            };
            queue.max(candidate.kv_usage().unwrap_or(0.0) / config.kv_cache_util_threshold)
        });
        let saturation = levels.sum::<f64>() / candidates.len().max(1) as f64;
        config.k * saturation.powf(config.power)
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use warmlane_testkit::{Harness, Pod, candidates, request};

    use super::*;

    /// How many requests in a thousand get 429.
    fn shed(priority: i32, pod: Pod) -> usize {
        let mut harness = Harness::new("probabilistic-admitter", "{k: 1, power: 2}");
        let (admitter, pods, mut request) = (harness.role::<dyn Admitter>(), [pod], request());
        request.priority = priority;
        let (state, pods) = (&*harness.state(), candidates(&pods));
        let verdicts = (0..1000).map(|_| admitter.admit(&request, state, &pods).now_or_never());
        verdicts.flatten().filter_map(Result::err).filter(|it| it.code.status() == 429).count()
    }

    #[test]
    fn sheds_more_as_the_pool_fills() {
        assert_eq!(shed(-1, Pod::new("a").waiting(0).kv_usage(0.0)), 0);
        assert!((200..300).contains(&shed(-1, Pod::new("a").waiting(0).kv_usage(0.4))));
        assert!((200..300).contains(&shed(-1, Pod::new("unscraped").load(50, 0))));
        assert_eq!(shed(-1, Pod::new("a").waiting(5)), 1000);
    }

    #[test]
    fn sheds_only_negative_priorities() {
        assert_eq!(shed(0, Pod::new("a").waiting(500)), 0);
    }
}
