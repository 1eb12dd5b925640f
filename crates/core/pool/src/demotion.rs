//! Demotes endpoints that fail requests, and restores them.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use crate::health::Health;
use crate::{Member, Pool};

impl Member {
    /// Whether it has failed too many requests, and has not yet served a probe.
    pub fn is_demoted(&self) -> bool {
        self.status.is_demoted.load(Relaxed)
    }

    /// Whether it is demoted and no probe is due at `now`.
    #[inline]
    pub fn is_backing_off(&self, now: Instant) -> bool {
        self.is_demoted() && self.status.health.lock().is_backing_off(now)
    }

    fn update_health(&self, change: impl FnOnce(&mut Health)) {
        let mut health = self.status.health.lock();
        change(&mut health);
        self.status.has_failures.store(!health.is_healthy(), Relaxed);
        let endpoint = self.endpoint.id();
        match (self.status.is_demoted.swap(health.is_demoted(), Relaxed), health.is_demoted()) {
            (false, true) => tracing::warn!(%endpoint, "endpoint demoted, since it fails requests"),
            (true, false) => tracing::info!(%endpoint, "endpoint restored"),
            _ => {}
        }
    }
}

impl Pool {
    /// Notes that `member` has been picked for a request to `model`.
    pub fn report_pick(&self, member: &Member, model: &str) {
        member.count_pick(model, self.host().metrics());
        if member.is_demoted() {
            member.update_health(|health| health.on_picked(self.host().now()));
        }
    }

    /// Notes that `member` has served a request that was `sent` then.
    pub fn report_success(&self, member: &Member, sent: Instant) {
        if member.status.has_failures.load(Relaxed) {
            member.update_health(|health| health.on_success(sent));
            self.changes().notify_one();
        }
    }

    /// Notes that `member` has failed a request, or could not be reached.
    pub fn report_failure(&self, member: &Member) {
        // Without the lock, two concurrent failures could both pass the limit on demotions.
        let _lock = self.demotion_lock().lock();
        member.update_health(|health| {
            health.on_failure(self.host().now(), || self.may_demote(member));
        });
    }

    /// A bad request can fail on every pod. So at most half of the pool is demoted while pods still
    /// answer scrapes, and the last pod never is.
    fn may_demote(&self, member: &Member) -> bool {
        let members = self.snapshot();
        let demoted = members.iter().filter(|other: &&Arc<Member>| other.is_demoted()).count();
        let is_unreachable = member.status.stale_sources.load(Relaxed) > 0;
        demoted < if is_unreachable { members.len().saturating_sub(1) } else { members.len() / 2 }
    }
}
