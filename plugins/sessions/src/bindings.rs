use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use warmlane_plugin::EndpointKey;

use crate::session_id_producer::SessionId;

/// The endpoint of each recent session.
#[derive(Debug, Default)]
pub(crate) struct Bindings {
    sessions: BTreeMap<SessionId, (EndpointKey, Instant)>,
    by_last_use: BTreeSet<(Instant, SessionId)>,
}

impl Bindings {
    /// The endpoint of `session`, unless it has been idle for over `ttl`.
    pub(crate) fn get(
        &self,
        session: SessionId,
        now: Instant,
        ttl: Duration,
    ) -> Option<EndpointKey> {
        let &(endpoint, used) = self.sessions.get(&session)?;
        (now.saturating_duration_since(used) <= ttl).then_some(endpoint)
    }

    /// Beyond `limit` sessions, those that have been idle longest are forgotten.
    pub(crate) fn bind(
        &mut self,
        session: SessionId,
        endpoint: EndpointKey,
        now: Instant,
        limit: usize,
    ) {
        if let Some((_, used)) = self.sessions.insert(session, (endpoint, now)) {
            self.by_last_use.remove(&(used, session));
        }
        self.by_last_use.insert((now, session));
        while self.sessions.len() > limit
            && let Some((_, idlest)) = self.by_last_use.pop_first()
        {
            self.sessions.remove(&idlest);
        }
    }
}

#[cfg(test)]
mod tests {
    use warmlane_testkit::{Pod, TestWorld};

    use super::*;

    #[test]
    fn a_session_is_forgotten_when_it_is_the_idlest_or_idle_too_long() {
        let (start, pod) = (TestWorld::new().host().now(), Pod::new("a").endpoint().key());
        let at = |seconds| start + Duration::from_secs(seconds);
        let [a, b, c] = ["a", "b", "c"].map(|id| SessionId::of(id).unwrap());
        let mut bindings = Bindings::default();
        for (second, session) in (0..).zip([a, b, a, c]) {
            bindings.bind(session, pod, at(second), 2);
        }
        let known =
            |now| [a, b, c].map(|id| bindings.get(id, now, Duration::from_secs(9)).is_some());
        assert_eq!(known(at(3)), [true, false, true]);
        assert_eq!(known(at(12)), [false, false, true]);
        assert_eq!(bindings.by_last_use.len(), 2);
    }
}
