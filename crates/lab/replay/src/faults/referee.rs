//! What the queue must do with each request, worked out from the rules and the ledger alone.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::Id;
use super::ledger::Ledger;
use super::rules::{Capacity, Detector, FCFS, GLOBAL_STRICT, ROUND_ROBIN, Rules};
use super::saboteur::Sabotage;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Ruling {
    GoesAtOnce,
    Waits,
    Released,
    Shed,
    BandFull,
    ShareFull,
    QueueFull,
    Expired,
    ExpiredWithoutPods,
    Stopping,
}

impl Ruling {
    #[rustfmt::skip]
    pub(super) const ALL: [Self; 10] = [
        Self::GoesAtOnce, Self::Waits, Self::Released, Self::Shed, Self::BandFull, Self::ShareFull,
        Self::QueueFull, Self::Expired, Self::ExpiredWithoutPods, Self::Stopping,
    ];

    pub(super) fn lets_in(self) -> bool {
        matches!(self, Self::GoesAtOnce | Self::Released)
    }
}

/// A request, as far as the queue cares.
#[derive(Clone, Copy, Debug)]
pub(super) struct Applicant {
    pub(super) id: Id,
    pub(super) priority: i32,
    pub(super) flow: u8,
    pub(super) bytes: usize,
    /// Whether the pipeline that it began on has a queue.
    pub(super) began_queueing: bool,
}

struct Waiter {
    applicant: Applicant,
    since: Duration,
    is_first_come_first_served: bool,
}

pub(super) struct Referee {
    pub(super) now: Duration,
    pub(super) is_closed: bool,
    /// When the pool last became empty, or ceased to be.
    pub(super) emptiness_changed: Duration,
    pub(super) rules: Rules,
    /// The streams and bytes that the whole router may hold.
    room: Capacity,
    sabotage: Vec<Sabotage>,
    /// Oldest first.
    waiters: Vec<Waiter>,
    /// Those that have been let in and have no pod yet.
    reserved: BTreeSet<Id>,
    /// For each priority and flow that waits, the flows that have had a turn since its last.
    passed_by: BTreeMap<(i32, u8), BTreeSet<u8>>,
}

impl Referee {
    pub(super) fn new(rules: Rules, room: Capacity) -> Self {
        Self {
            now: Duration::ZERO,
            is_closed: false,
            emptiness_changed: Duration::ZERO,
            rules,
            room,
            sabotage: Vec::new(),
            waiters: Vec::new(),
            reserved: BTreeSet::new(),
            passed_by: BTreeMap::new(),
        }
    }

    pub(super) fn set_rules(&mut self, rules: Rules) {
        self.rules = rules;
        self.passed_by.clear();
    }

    pub(super) fn set_sabotage(&mut self, sabotage: &[Sabotage]) {
        self.sabotage = sabotage.to_vec();
    }

    pub(super) fn is_waiting(&self, id: Id) -> bool {
        self.waiters.iter().any(|waiter| waiter.applicant.id == id)
    }

    /// Rules on a whole request. `went` is believed only where the room cannot be worked out.
    pub(super) fn enter(&mut self, applicant: Applicant, went: bool, ledger: &Ledger) -> Ruling {
        let Applicant { id, priority, began_queueing, .. } = applicant;
        if !began_queueing && priority >= 0 {
            return Ruling::GoesAtOnce;
        }
        let is_first = self.waiters.iter().all(|waiter| waiter.applicant.priority < priority);
        let ruling = if !self.rules.is_queueing {
            let is_shed = priority < 0
                && !ledger.ports.is_empty()
                && !self.sabotage.contains(&Sabotage::Detector)
                && !self.is_below(1.0, ledger).unwrap_or(went);
            if is_shed { Ruling::Shed } else { Ruling::GoesAtOnce }
        } else if is_first && self.may_release(ledger).unwrap_or(went) {
            Ruling::GoesAtOnce
        } else if self.is_closed {
            Ruling::Stopping
        } else if !self.fits(applicant, self.rules.band, |other| other == priority) {
            Ruling::BandFull
        } else if !self.is_within_share(applicant) {
            Ruling::ShareFull
        } else if !self.fits(applicant, self.rules.total, |_| true) {
            Ruling::QueueFull
        } else {
            let is_first_come_first_served = self.rules.ordering == FCFS;
            self.waiters.push(Waiter { applicant, since: self.now, is_first_come_first_served });
            Ruling::Waits
        };
        self.reserved.extend(ruling.lets_in().then_some(id));
        ruling
    }

    /// Rules on a waiter that the queue has just woken, and checks that it was its turn.
    pub(super) fn dismiss(&mut self, id: Id, ledger: &Ledger) -> Ruling {
        let position = self.waiters.iter().position(|waiter| waiter.applicant.id == id).unwrap();
        let ruling = if !self.rules.is_queueing {
            Ruling::Released
        } else if self.has_expired(&self.waiters[position], ledger) {
            if ledger.ports.is_empty() { Ruling::ExpiredWithoutPods } else { Ruling::Expired }
        } else if self.may_release(ledger).unwrap_or(!self.is_closed) {
            self.check_turn(position);
            Ruling::Released
        } else {
            assert!(self.is_closed, "the queue let {id} into a pool that is full");
            Ruling::Stopping
        };
        self.forget(id);
        self.reserved.extend(ruling.lets_in().then_some(id));
        ruling
    }

    /// Gives back the place or the reservation of `id`.
    pub(super) fn forget(&mut self, id: Id) {
        self.reserved.remove(&id);
        self.waiters.retain(|waiter| waiter.applicant.id != id);
        self.passed_by.retain(|&key, _| self.waiters.iter().any(|waiter| waiter.key() == key));
    }

    /// Checks that whoever still waits has to.
    pub(super) fn audit(&self, ledger: &Ledger) {
        let Some(oldest) = self.waiters.first() else { return };
        let id = oldest.applicant.id;
        assert!(self.rules.is_queueing && !self.is_closed, "the queue is shut and holds {id}");
        assert!(!self.has_expired(oldest, ledger), "the queue holds {id} past its TTL");
        let has_room = self.is_below(self.rules.ceiling, ledger) == Some(true);
        assert!(!has_room, "the queue holds {id} while there is room");
    }

    fn check_turn(&mut self, position: usize) {
        let served = &self.waiters[position];
        let Applicant { id, priority, flow, .. } = served.applicant;
        let is_highest = self.waiters.iter().all(|other| other.applicant.priority <= priority);
        assert!(is_highest, "the queue let {id} past a higher priority");

        let is_fair = !self.sabotage.contains(&Sabotage::Fairness);
        let is_one_line = self.rules.fairness == GLOBAL_STRICT || !is_fair;
        let is_overtaken = |older: &Waiter| {
            older.applicant.priority == priority
                && (is_one_line || older.applicant.flow == flow)
                && older.is_first_come_first_served
                && served.is_first_come_first_served
        };
        let has_overtaken = self.waiters[..position].iter().any(is_overtaken);
        assert!(!has_overtaken, "the queue let {id} past one that came first");

        // Under round robin no flow has two turns while another waits for one.
        if !is_fair || self.rules.fairness != ROUND_ROBIN {
            return self.passed_by.clear();
        }
        self.passed_by.remove(&served.key());
        let keys = self.waiters.iter().map(Waiter::key);
        for key in keys.filter(|key| key.0 == priority && key.1 != flow).collect::<BTreeSet<_>>() {
            let is_first_turn = self.passed_by.entry(key).or_default().insert(flow);
            assert!(is_first_turn, "the queue starves the flow {key:?} for {id}");
        }
    }

    /// Whether the pool is less full than `level`, unless the detector is one that is not modelled.
    fn is_below(&self, level: f64, ledger: &Ledger) -> Option<bool> {
        let pods = ledger.serving();
        if pods.is_empty() {
            return Some(false);
        }
        let Detector::Requests(limit) = self.rules.detector else { return None };
        let taken = f64::from(pods.iter().sum::<u32>()) + self.reserved.len() as f64;
        Some(taken < level * f64::from(limit) * pods.len() as f64)
    }

    /// A detector or a limit that panics lets everything through.
    fn may_release(&self, ledger: &Ledger) -> Option<bool> {
        let is_blind = |it: &Sabotage| matches!(it, Sabotage::Detector | Sabotage::UsageLimit);
        if self.sabotage.iter().any(is_blind) {
            return Some(!ledger.ports.is_empty());
        }
        self.is_below(self.rules.ceiling, ledger)
    }

    fn fits(&self, applicant: Applicant, room: Capacity, counts: impl Fn(i32) -> bool) -> bool {
        let all = self.waiters.iter().map(|waiter| waiter.applicant).chain([applicant]);
        let sizes = all.filter(|it| counts(it.priority)).map(|it| it.bytes);
        sizes.clone().count() <= room.requests && sizes.sum::<usize>() <= room.bytes
    }

    /// A band may hold one request, or up to half of the room that the other bands leave.
    fn is_within_share(&self, applicant: Applicant) -> bool {
        let all = self.waiters.iter().map(|waiter| waiter.applicant).chain([applicant]);
        let (own, others): (Vec<_>, Vec<_>) = all.partition(|it| it.priority == applicant.priority);
        let bytes = |group: &[Applicant]| group.iter().map(|it| it.bytes).sum::<usize>();
        own.len() == 1
            || (2 * own.len() + others.len() <= self.room.requests
                && 2 * bytes(&own) + bytes(&others) <= self.room.bytes)
    }

    fn has_expired(&self, waiter: &Waiter, ledger: &Ledger) -> bool {
        let ttl = if ledger.ports.is_empty() { self.rules.empty_pool_ttl } else { self.rules.ttl };
        ttl.is_some_and(|ttl| self.now >= waiter.since.max(self.emptiness_changed) + ttl)
    }
}

impl Waiter {
    fn key(&self) -> (i32, u8) {
        (self.applicant.priority, self.applicant.flow)
    }
}
