//! Whether a route's endpoints are shared among tenants just now.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// A tenant counts for this long after its last request.
const MEMORY: Duration = Duration::from_mins(1);

/// The tenant of the latest request, and the last other one, each with its time.
#[derive(Debug, Default)]
pub(crate) struct Tenants(Mutex<[Option<(String, Instant)>; 2]>);

impl Tenants {
    pub(crate) fn note(&self, tenant: &str, now: Instant) {
        let [latest, other] = &mut *self.0.lock();
        match latest {
            Some((name, time)) if name == tenant => *time = now,
            _ => *other = latest.replace((tenant.to_owned(), now)),
        }
    }

    /// Whether any but `tenant` has sent a request lately.
    pub(crate) fn has_other(&self, tenant: &str, now: Instant) -> bool {
        self.0.lock().iter().flatten().any(|(name, time)| name != tenant && now < *time + MEMORY)
    }
}
