//! Which sessions have room on which endpoint. The queue asks under its lock, so no question walks the sessions.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use warmlane_plugin::EndpointKey;

use crate::session::AgentSession;

pub(super) const MAX_SESSIONS: usize = 100_000;

/// A session without a turn in flight, and since when. The longest idle sorts first.
type Idle = (Instant, AgentSession);

#[derive(Debug, Default)]
pub(super) struct Ledger {
    sessions: BTreeMap<AgentSession, Session>,
    idle: BTreeSet<Idle>,
    /// Only those on which a session has room.
    endpoints: BTreeMap<EndpointKey, Tenancy>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Session {
    pub(super) home: Option<EndpointKey>,
    is_paused: bool,
    /// Its size after the last turn.
    committed: u64,
    /// The prompts of its turns in flight, each of which has a token or more.
    in_flight: u64,
    last_active: Instant,
}

/// A session's right to room. The lowest goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Class {
    Admitted,
    Paused,
    New,
}

/// The sessions that have room on one endpoint.
#[derive(Debug, Default)]
struct Tenancy {
    tokens: u64,
    /// The sizes of the idle ones, by whether their lease has been found to be over.
    leased: BTreeMap<Idle, u64>,
    lapsed: BTreeMap<Idle, u64>,
    lapsed_tokens: u64,
}

impl Session {
    pub(super) fn class(self) -> Class {
        match self.home {
            None => Class::New,
            Some(_) if self.is_paused => Class::Paused,
            Some(_) => Class::Admitted,
        }
    }

    /// Its size with one more turn of `tokens`. A turn repeats the history, so that is not added.
    pub(super) fn size_with(self, tokens: u64) -> u64 {
        self.committed.max(self.in_flight + tokens)
    }

    fn room_on(self) -> Option<EndpointKey> {
        self.home.filter(|_| !self.is_paused)
    }
}

impl Ledger {
    pub(super) fn get(&self, id: AgentSession) -> Option<Session> {
        self.sessions.get(&id).copied()
    }

    /// The tokens of the sessions that have room on `endpoint`.
    pub(super) fn tokens(&self, endpoint: EndpointKey) -> u64 {
        self.endpoints.get(&endpoint).map_or(0, |tenancy| tenancy.tokens)
    }

    /// The same without those that have been idle for their `lease`, and so may be paused.
    pub(super) fn firm_tokens(
        &mut self,
        endpoint: EndpointKey,
        now: Instant,
        lease: Duration,
    ) -> u64 {
        let Some(tenancy) = self.endpoints.get_mut(&endpoint) else { return 0 };
        while let Some(idlest) = tenancy.leased.first_entry()
            && now - idlest.key().0 >= lease
        {
            let (idle, size) = idlest.remove_entry();
            tenancy.lapsed.insert(idle, size);
            tenancy.lapsed_tokens += size;
        }
        tenancy.tokens - tenancy.lapsed_tokens
    }

    /// Gives the session room on `endpoint`, for a turn of `tokens`.
    pub(super) fn begin_turn(
        &mut self,
        id: AgentSession,
        endpoint: EndpointKey,
        tokens: u64,
        now: Instant,
    ) {
        let (committed, in_flight) =
            self.take(id).map_or((0, 0), |it| (it.committed, it.in_flight));
        if self.sessions.len() >= MAX_SESSIONS
            && let Some(&(_, idlest)) = self.idle.first()
        {
            self.take(idlest);
        }
        let (home, in_flight) = (Some(endpoint), in_flight + tokens);
        self.put(id, Session { home, is_paused: false, committed, in_flight, last_active: now });
    }

    /// Ends a turn that began with `tokens`. `total` is the session's size, if the engine has told.
    pub(super) fn end_turn(
        &mut self,
        id: AgentSession,
        tokens: u64,
        total: Option<u64>,
        now: Instant,
    ) {
        let Some(session) = self.take(id) else { return };
        // No sum of sizes may overflow, whatever an engine reports.
        let committed = total.unwrap_or(session.committed.max(tokens)).min(u32::MAX.into());
        let in_flight = session.in_flight.saturating_sub(tokens);
        self.put(id, Session { committed, in_flight, last_active: now, ..session });
    }

    /// Pauses sessions that [`Ledger::firm_tokens`] left out, longest idle first, while `endpoint` is above
    /// its `ceiling`. Returns how many.
    pub(super) fn make_room(&mut self, endpoint: EndpointKey, ceiling: u64) -> u64 {
        let mut paused = 0;
        while let Some(tenancy) = self.endpoints.get(&endpoint)
            && tenancy.tokens > ceiling
            && let Some((&(_, id), _)) = tenancy.lapsed.first_key_value()
            && let Some(session) = self.take(id)
        {
            self.put(id, Session { is_paused: true, ..session });
            paused += 1;
        }
        paused
    }

    /// Makes the sessions of `endpoint` new again. They keep their sizes.
    pub(super) fn remove_endpoint(&mut self, endpoint: EndpointKey) {
        self.endpoints.remove(&endpoint);
        for session in self.sessions.values_mut().filter(|it| it.home == Some(endpoint)) {
            (session.home, session.is_paused) = (None, false);
        }
    }

    /// Forgets the sessions that have been idle for longer than `ttl`.
    pub(super) fn sweep(&mut self, now: Instant, ttl: Duration) {
        while let Some(&(since, id)) = self.idle.first()
            && now - since > ttl
            && self.take(id).is_some()
        {}
    }

    /// How many sessions are running, idle and paused.
    pub(super) fn census(&self) -> [usize; 3] {
        let paused = self.sessions.values().filter(|session| session.is_paused).count();
        [self.sessions.len() - self.idle.len(), self.idle.len() - paused, paused]
    }

    /// Removes a session from every count. With [`Ledger::put`], it is how one is changed.
    fn take(&mut self, id: AgentSession) -> Option<Session> {
        let session = self.sessions.remove(&id)?;
        let idle = (session.last_active, id);
        self.idle.remove(&idle);
        if let Some(home) = session.room_on()
            && let Some(tenancy) = self.endpoints.get_mut(&home)
        {
            tenancy.tokens -= session.size_with(0);
            tenancy.leased.remove(&idle);
            tenancy.lapsed_tokens -= tenancy.lapsed.remove(&idle).unwrap_or(0);
            if tenancy.tokens == 0 {
                self.endpoints.remove(&home);
            }
        }
        Some(session)
    }

    fn put(&mut self, id: AgentSession, session: Session) {
        let idle = (session.in_flight == 0).then_some((session.last_active, id));
        self.idle.extend(idle);
        if let Some(home) = session.room_on() {
            let (tenancy, size) = (self.endpoints.entry(home).or_default(), session.size_with(0));
            tenancy.tokens += size;
            tenancy.leased.extend(idle.map(|idle| (idle, size)));
        }
        self.sessions.insert(id, session);
    }
}

#[cfg(test)]
mod tests {
    use warmlane_testkit::{Pod, TestWorld};

    use super::*;

    #[test]
    fn the_idlest_session_makes_way_and_a_sweep_leaves_nothing() {
        let (start, endpoint) = (TestWorld::new().host().now(), Pod::new("a").endpoint().key());
        let id = |number: usize| AgentSession::of(&number.to_string());
        let (mut ledger, mut now) = (Ledger::default(), start);
        for number in 0..=MAX_SESSIONS {
            now += Duration::from_millis(1);
            ledger.begin_turn(id(number), endpoint, 1, now);
            ledger.end_turn(id(number), 1, Some(2), now);
        }
        assert_eq!([0, 1].map(|number| ledger.get(id(number)).is_some()), [false, true]);
        assert_eq!((ledger.census(), ledger.tokens(endpoint)), ([0, MAX_SESSIONS, 0], 200_000));

        ledger.sweep(now + Duration::from_secs(2), Duration::from_secs(1));
        assert_eq!((ledger.census(), ledger.endpoints.len()), ([0; 3], 0));
    }
}
