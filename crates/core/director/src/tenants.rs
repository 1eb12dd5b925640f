//! Whether a route's endpoints are shared among tenants just now.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use warmlane_types::InferenceRequest;

/// A tenant counts for this long after its last request.
const MEMORY: Duration = Duration::from_mins(1);

/// By priority: the tenant of the latest request and the last other one, each with its time.
#[derive(Debug, Default)]
pub(crate) struct Tenants(Mutex<BTreeMap<i32, [Option<Seen>; 2]>>);

type Seen = (String, Instant);

impl Tenants {
    pub(crate) fn note(&self, request: &InferenceRequest, now: Instant) {
        let mut bands = self.0.lock();
        let [latest, other] = bands.entry(request.priority).or_default();
        match latest {
            Some((name, time)) if *name == request.fairness_id => *time = now,
            _ => *other = latest.replace((request.fairness_id.clone(), now)),
        }
    }

    /// Whether another tenant than that of `request` has lately sent one that is at least as important.
    pub(crate) fn has_rival(&self, request: &InferenceRequest, now: Instant) -> bool {
        let bands = self.0.lock();
        let mut seen = bands.range(request.priority..).flat_map(|it| it.1).flatten();
        seen.any(|(name, time)| *name != request.fairness_id && now < *time + MEMORY)
    }
}

#[cfg(test)]
mod tests {
    use warmlane_testkit::{TestWorld, request};

    use super::*;

    #[test]
    fn a_rival_is_another_recent_tenant_of_no_lower_priority() {
        let (tenants, now) = (Tenants::default(), TestWorld::new().host().now());
        let [high, low, other_low] = [("a", 1), ("b", 0), ("c", 0)].map(|(tenant, priority)| {
            let mut request = request();
            (request.fairness_id, request.priority) = (tenant.to_owned(), priority);
            request
        });
        tenants.note(&low, now);
        assert_eq!(
            [&high, &low, &other_low].map(|it| tenants.has_rival(it, now)),
            [false, false, true]
        );
        tenants.note(&high, now);
        assert!(tenants.has_rival(&low, now) && !tenants.has_rival(&low, now + MEMORY));
    }
}
