//! Demotes endpoints that fail requests, and restores them.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use warmlane_plugin::Verdict;

use crate::health::{FAILURES_TO_DEMOTE, Health};
use crate::{Member, Pool};

/// The label that tells prefill pods from decode pods.
const ROLE_LABEL: &str = "llm-d.ai/role";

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

    /// Acts on a health policy's `verdict`, unless its endpoint has left.
    pub fn apply(&self, verdict: Verdict) {
        let (key, strikes) = match verdict {
            Verdict::Strike(key) => (key, 1.0),
            Verdict::Demote(key) => (key, FAILURES_TO_DEMOTE),
        };
        let members = self.snapshot();
        let Some(member) = members.iter().find(|it| it.endpoint.key() == key) else { return };
        // Without the lock, two concurrent failures could both pass the limit on demotions.
        let _lock = self.demotion_lock().lock();
        member.update_health(|health| {
            health.on_failure(strikes, self.host().now(), || may_demote(member, &members));
        });
    }
}

/// A verdict can be wrong, so at most half of a role's pods are demoted while they still answer scrapes.
/// The last pod of the pool never is.
fn may_demote(member: &Member, members: &[Arc<Member>]) -> bool {
    if member.status.stale_sources.load(Relaxed) > 0 {
        return members.iter().filter(|other| !other.is_demoted()).count() > 1;
    }
    let role = member.endpoint.label(ROLE_LABEL);
    let peers = || members.iter().filter(|other| other.endpoint.label(ROLE_LABEL) == role);
    peers().filter(|other| other.is_demoted()).count() < peers().count() / 2
}
