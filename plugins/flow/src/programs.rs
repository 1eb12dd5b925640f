use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

/// The service that each recent flow has received. Upstream calls a flow a program here.
#[derive(Debug, Default)]
pub(crate) struct Programs {
    accounts: BTreeMap<Arc<str>, Account>,
    by_last_charge: BTreeSet<(Instant, Arc<str>)>,
}

/// How much [`Programs`] remembers, and for how long.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Retention {
    pub(crate) half_life_seconds: f64,
    pub(crate) ttl_seconds: f64,
    pub(crate) programs: usize,
}

#[derive(Clone, Copy, Debug)]
struct Account {
    /// As of `charged`.
    service: f64,
    charged: Instant,
    last_turn: Option<Instant>,
    session: Session,
}

/// The requests of a flow's session so far.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Session {
    pub(crate) dispatched: u32,
    pub(crate) in_flight: u32,
    pub(crate) last_end: Option<Instant>,
}

impl Programs {
    /// The service of `id`, decayed to `now`, and when one of its requests last left the queue.
    pub(crate) fn get(
        &self,
        id: &str,
        now: Instant,
        retention: Retention,
    ) -> (f64, Option<Instant>) {
        self.accounts.get(id).map_or((0.0, None), |account| {
            let half_lives = (now - account.charged).as_secs_f64() / retention.half_life_seconds;
            (account.service * (-half_lives).exp2(), account.last_turn)
        })
    }

    pub(crate) fn session(&self, id: &str) -> Session {
        self.accounts.get(id).map(|account| account.session).unwrap_or_default()
    }

    /// The session of `id`, unless it has been forgotten.
    pub(crate) fn session_mut(&mut self, id: &str) -> Option<&mut Session> {
        self.accounts.get_mut(id).map(|account| &mut account.session)
    }

    /// Notes that a request of `id` leaves the queue `now`.
    pub(crate) fn note_turn(&mut self, id: &str, now: Instant, retention: Retention) {
        self.charge(id, 0.0, now, retention);
        if let Some(account) = self.accounts.get_mut(id) {
            account.last_turn = Some(now);
        }
    }

    /// Adds `tokens`, which may be negative, and forgets the flows beyond the limits of
    /// `retention`.
    pub(crate) fn charge(&mut self, id: &str, tokens: f64, now: Instant, retention: Retention) {
        let (service, last_turn) = self.get(id, now, retention);
        let id = match self.accounts.get_key_value(id) {
            Some((id, account)) => {
                self.by_last_charge.remove(&(account.charged, id.clone()));
                id.clone()
            }
            None => id.into(),
        };
        let (service, session) = ((service + tokens).max(0.0), self.session(&id));
        let account = Account { service, charged: now, last_turn, session };
        self.accounts.insert(id.clone(), account);
        self.by_last_charge.insert((now, id));
        while let Some((charged, idlest)) = self.by_last_charge.first()
            && (self.accounts.len() > retention.programs
                || (now - *charged).as_secs_f64() > retention.ttl_seconds)
        {
            self.accounts.remove(idlest);
            self.by_last_charge.pop_first();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use warmlane_testkit::TestWorld;

    use super::*;

    const RETENTION: Retention =
        Retention { half_life_seconds: 1.0, ttl_seconds: 9.0, programs: 2 };

    #[test]
    fn service_fades_and_the_idlest_are_forgotten() {
        let start = TestWorld::new().host().now();
        let at = |seconds| start + Duration::from_secs(seconds);
        let mut programs = Programs::default();
        for (second, id) in (0..).zip(["a", "b", "a", "c"]) {
            programs.charge(id, 64.0, at(second), RETENTION);
        }
        let service = ["a", "b", "c"].map(|id| programs.get(id, at(3), RETENTION).0);
        assert_eq!(service.to_vec(), [40.0, 0.0, 64.0]);

        programs.note_turn("d", at(13), RETENTION);
        assert_eq!(programs.get("d", at(13), RETENTION), (0.0, Some(at(13))));
        assert_eq!((programs.accounts.len(), programs.by_last_charge.len()), (1, 1));
    }
}
