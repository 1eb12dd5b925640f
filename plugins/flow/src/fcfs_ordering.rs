use std::time::{Duration, Instant};

use warmlane_plugin::{Error, InferenceRequest, OrderingPolicy, Plugin, Setup, config, register};

register!("fcfs-ordering-policy", FcfsOrdering: OrderingPolicy, default for dyn OrderingPolicy);

/// Serves a flow's requests in their order of arrival.
#[config]
struct FcfsOrdering {}

impl Plugin for FcfsOrdering {
    type Config = Self;

    fn build(config: Self, _: &mut Setup<'_>) -> Result<Self, Error> {
        Ok(config)
    }
}

impl OrderingPolicy for FcfsOrdering {
    fn due(&self, _: &InferenceRequest, now: Instant, _: Option<Duration>) -> Option<Instant> {
        Some(now)
    }
}

#[cfg(test)]
mod tests {
    use warmlane_testkit::{Harness, TestWorld, request};

    use super::*;

    #[test]
    fn a_request_is_due_when_it_comes() {
        let policy = Harness::new("fcfs-ordering-policy", "").role::<dyn OrderingPolicy>();
        let now = TestWorld::new().host().now();
        assert_eq!(policy.due(&request(), now, Some(Duration::from_secs(9))), Some(now));
    }
}
