//! What the queue must do with each request, predicted from the rules and the resource model alone.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::Id;
use super::fault_injector::PluginFault;
use super::resource_model::ResourceModel;
use super::rules::{Capacity, Detector, FCFS, GLOBAL_STRICT, ROUND_ROBIN, Rules};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Admission {
    GoesAtOnce,
    Waits,
    /// It was released, and its room was gone by the time of its pick.
    WaitsAgain,
    Released,
    Shed,
    BandFull,
    ShareFull,
    QueueFull,
    Expired,
    ExpiredWithoutPods,
    Stopping,
}

impl Admission {
    #[rustfmt::skip]
    pub(super) const ALL: [Self; 11] = [
        Self::GoesAtOnce, Self::Waits, Self::Released, Self::Shed, Self::BandFull, Self::ShareFull,
        Self::QueueFull, Self::Expired, Self::ExpiredWithoutPods, Self::Stopping, Self::WaitsAgain,
    ];

    pub(super) fn is_waiting(self) -> bool {
        matches!(self, Self::Waits | Self::WaitsAgain)
    }

    pub(super) fn is_admitted(self) -> bool {
        matches!(self, Self::GoesAtOnce | Self::Released)
    }
}

/// The properties of a request that matter to the queue.
#[derive(Clone, Copy, Debug)]
pub(super) struct RequestInfo {
    pub(super) id: Id,
    pub(super) priority: i32,
    pub(super) flow: u8,
    pub(super) bytes: usize,
}

struct Waiter {
    info: RequestInfo,
    /// Counts up as they join.
    number: usize,
    since: Duration,
    is_first_come_first_served: bool,
}

pub(super) struct QueueModel {
    pub(super) now: Duration,
    pub(super) is_closed: bool,
    /// When the pool last became empty, or ceased to be.
    pub(super) emptiness_changed: Duration,
    pub(super) rules: Rules,
    /// The streams and bytes that the whole router may hold.
    room: Capacity,
    plugin_faults: Vec<PluginFault>,
    /// Oldest first.
    waiters: Vec<Waiter>,
    /// Those that have been let in and have no pod yet.
    reserved: BTreeMap<Id, Waiter>,
    joined: usize,
    /// For each priority and flow that waits, the flows that have had a turn since its last.
    passed_by: BTreeMap<(i32, u8), BTreeSet<u8>>,
}

impl QueueModel {
    pub(super) fn new(rules: Rules, room: Capacity) -> Self {
        Self {
            now: Duration::ZERO,
            is_closed: false,
            emptiness_changed: Duration::ZERO,
            rules,
            room,
            plugin_faults: Vec::new(),
            waiters: Vec::new(),
            reserved: BTreeMap::new(),
            joined: 0,
            passed_by: BTreeMap::new(),
        }
    }

    pub(super) fn set_rules(&mut self, rules: Rules) {
        self.rules = rules;
        self.passed_by.clear();
    }

    pub(super) fn set_plugin_faults(&mut self, plugin_faults: &[PluginFault]) {
        self.plugin_faults = plugin_faults.to_vec();
    }

    pub(super) fn is_waiting(&self, id: Id) -> bool {
        self.waiters.iter().any(|waiter| waiter.info.id == id)
    }

    /// Whether flow control must send the pod at `port` no more.
    pub(super) fn is_at_limit(&self, port: u16, resources: &ResourceModel) -> bool {
        let has_limit =
            self.rules.is_queueing && !self.plugin_faults.iter().any(|&it| is_blinding(it));
        has_limit
            && matches!(self.rules.detector, Detector::Requests(limit) if resources.requests_on(port) >= limit)
    }

    /// Predicts the admission of a request that has been picked for among the pods at `ports`. `went` is used
    /// only if the detector is not modelled.
    pub(super) fn decide(
        &mut self,
        info: RequestInfo,
        went: bool,
        ports: &[u16],
        resources: &ResourceModel,
    ) -> Admission {
        let finds_room = match self.rules.detector {
            _ if !self.rules.is_queueing => true,
            Detector::Requests(_) => {
                let has_room = |port: &&u16| !self.is_at_limit(**port, resources);
                let mut with_room = ports.iter().filter(has_room).peekable();
                // Whether a demoted pod is due for a probe is not modelled.
                with_room.peek().is_some()
                    && (went || with_room.any(|&port| !resources.is_demoted(port)))
            }
            Detector::Hybrid | Detector::Utilization => went,
        };
        match self.reserved.remove(&info.id) {
            Some(_) if finds_room => Admission::Released,
            Some(mut waiter) => {
                waiter.is_first_come_first_served = self.rules.ordering == FCFS;
                let position = self.waiters.partition_point(|other| other.number < waiter.number);
                self.waiters.insert(position, waiter);
                Admission::WaitsAgain
            }
            None => self.enter(info, finds_room, went, resources),
        }
    }

    fn enter(
        &mut self,
        info: RequestInfo,
        finds_room: bool,
        went: bool,
        resources: &ResourceModel,
    ) -> Admission {
        let priority = info.priority;
        let is_first = self.waiters.iter().all(|waiter| waiter.info.priority < priority);
        if !self.rules.is_queueing {
            let is_shed = priority < 0
                && !resources.ports.is_empty()
                && !self.plugin_faults.contains(&PluginFault::Detector)
                && !self.is_below(1.0, 0, resources).unwrap_or(went);
            if is_shed { Admission::Shed } else { Admission::GoesAtOnce }
        } else if is_first && finds_room && self.may_release(resources).unwrap_or(went) {
            Admission::GoesAtOnce
        } else if self.is_closed {
            Admission::Stopping
        } else if !self.fits(info, self.rules.band, |other| other == priority) {
            Admission::BandFull
        } else if !self.is_within_share(info) {
            Admission::ShareFull
        } else if !self.fits(info, self.rules.total, |_| true) {
            Admission::QueueFull
        } else {
            let is_first_come_first_served = self.rules.ordering == FCFS;
            self.joined += 1;
            self.waiters.push(Waiter {
                info,
                number: self.joined,
                since: self.now,
                is_first_come_first_served,
            });
            Admission::Waits
        }
    }

    /// Predicts the admission of a waiter that the queue has woken, and checks that it was its
    /// turn.
    pub(super) fn wake(&mut self, id: Id, resources: &ResourceModel) -> Admission {
        let position = self.waiters.iter().position(|waiter| waiter.info.id == id).unwrap();
        let admission = if !self.rules.is_queueing {
            Admission::Released
        } else if self.has_expired(&self.waiters[position], resources) {
            if resources.ports.is_empty() {
                Admission::ExpiredWithoutPods
            } else {
                Admission::Expired
            }
        } else if self.may_release(resources).unwrap_or(!self.is_closed) {
            self.check_turn(position);
            Admission::Released
        } else {
            assert!(self.is_closed, "the queue let {id} into a pool that is full");
            Admission::Stopping
        };
        let waiter = self.waiters.remove(position);
        self.forget(id);
        self.reserved.extend(admission.is_admitted().then_some((id, waiter)));
        admission
    }

    /// Gives back the place or the reservation of `id`.
    pub(super) fn forget(&mut self, id: Id) {
        self.reserved.remove(&id);
        self.waiters.retain(|waiter| waiter.info.id != id);
        self.passed_by.retain(|&key, _| self.waiters.iter().any(|waiter| waiter.key() == key));
    }

    /// Checks that no request waits which should have been admitted or refused.
    pub(super) fn audit(&self, resources: &ResourceModel) {
        let Some(oldest) = self.waiters.first() else { return };
        let id = oldest.info.id;
        assert!(self.rules.is_queueing && !self.is_closed, "the queue is shut and holds {id}");
        assert!(!self.has_expired(oldest, resources), "the queue holds {id} past its TTL");
        let has_room =
            self.is_below(self.rules.ceiling, self.reserved.len(), resources) == Some(true);
        assert!(!has_room, "the queue holds {id} while there is room");
    }

    fn check_turn(&mut self, position: usize) {
        let served = &self.waiters[position];
        let RequestInfo { id, priority, flow, .. } = served.info;
        let is_highest = self.waiters.iter().all(|other| other.info.priority <= priority);
        assert!(is_highest, "the queue let {id} past a higher priority");

        let is_fair = !self.plugin_faults.contains(&PluginFault::Fairness);
        let is_one_line = self.rules.fairness == GLOBAL_STRICT || !is_fair;
        let is_overtaken = |older: &Waiter| {
            older.info.priority == priority
                && (is_one_line || older.info.flow == flow)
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
    fn is_below(&self, level: f64, reserved: usize, resources: &ResourceModel) -> Option<bool> {
        let pods = resources.serving();
        if pods.is_empty() {
            return Some(false);
        }
        let Detector::Requests(limit) = self.rules.detector else { return None };
        let taken = f64::from(pods.iter().sum::<u32>()) + reserved as f64;
        Some(taken < level * f64::from(limit) * pods.len() as f64)
    }

    fn may_release(&self, resources: &ResourceModel) -> Option<bool> {
        if self.plugin_faults.iter().any(|&it| is_blinding(it)) {
            return Some(!resources.ports.is_empty());
        }
        self.is_below(self.rules.ceiling, self.reserved.len(), resources)
    }

    fn fits(&self, info: RequestInfo, room: Capacity, counts: impl Fn(i32) -> bool) -> bool {
        let all = self.waiters.iter().map(|waiter| waiter.info).chain([info]);
        let sizes = all.filter(|it| counts(it.priority)).map(|it| it.bytes);
        sizes.clone().count() <= room.requests && sizes.sum::<usize>() <= room.bytes
    }

    /// A band may hold one request, or up to half of the room that the other bands leave.
    fn is_within_share(&self, info: RequestInfo) -> bool {
        let all = self.waiters.iter().map(|waiter| waiter.info).chain([info]);
        let (own, others): (Vec<_>, Vec<_>) = all.partition(|it| it.priority == info.priority);
        let bytes = |group: &[RequestInfo]| group.iter().map(|it| it.bytes).sum::<usize>();
        own.len() == 1
            || (2 * own.len() + others.len() <= self.room.requests
                && 2 * bytes(&own) + bytes(&others) <= self.room.bytes)
    }

    fn has_expired(&self, waiter: &Waiter, resources: &ResourceModel) -> bool {
        let ttl =
            if resources.ports.is_empty() { self.rules.empty_pool_ttl } else { self.rules.ttl };
        ttl.is_some_and(|ttl| self.now >= waiter.since.max(self.emptiness_changed) + ttl)
    }
}

/// A detector or a limit that panics lets everything through.
fn is_blinding(fault: PluginFault) -> bool {
    matches!(fault, PluginFault::Detector | PluginFault::UsageLimit)
}

impl Waiter {
    fn key(&self) -> (i32, u8) {
        (self.info.priority, self.info.flow)
    }
}
