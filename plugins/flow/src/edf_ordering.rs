use std::time::{Duration, Instant};

use warmlane_plugin::{Error, InferenceRequest, OrderingPolicy, Plugin, Setup, config, register};

register!("edf-ordering-policy", EdfOrdering: OrderingPolicy);

/// Serves first the request whose TTL ends first.
///
/// All requests have the same TTL, so this is their order of arrival, unless a reload changes the
/// TTL.
#[config]
struct EdfOrdering {}

impl Plugin for EdfOrdering {
    type Config = Self;

    fn build(config: Self, _: &mut Setup<'_>) -> Result<Self, Error> {
        Ok(config)
    }
}

impl OrderingPolicy for EdfOrdering {
    fn due(&self, _: &InferenceRequest, now: Instant, ttl: Option<Duration>) -> Option<Instant> {
        now.checked_add(ttl?)
    }
}

#[cfg(test)]
mod tests {
    use warmlane_testkit::{Harness, TestWorld, request};

    use super::*;

    #[test]
    fn a_request_is_due_when_its_ttl_ends() {
        let policy = Harness::new("edf-ordering-policy", "").role::<dyn OrderingPolicy>();
        let (now, ttl) = (TestWorld::new().host().now(), Duration::from_secs(9));
        let due =
            [Some(ttl), Some(Duration::MAX), None].map(|ttl| policy.due(&request(), now, ttl));
        assert_eq!(due, [Some(now + ttl), None, None]);
    }
}
