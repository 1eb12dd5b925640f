//! One look at the endpoints, to find the waiters that could go now.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use warmlane_plugin::runtime::FlowControl;
use warmlane_plugin::{EndpointKey, Host, Load, Need, Room};
use warmlane_pool::{Member, Snapshot};

use super::limit::Limit;
use super::waiters::{Band, Flows, Lane, Rank, Waiter};
use super::wish::{Endpoints, Offer};

/// A waiter's turn among all priorities. The lowest goes first.
type Turn = (Reverse<i32>, Rank);

const FIRST_RANK: Rank = (0, 0);
const LAST_RANK: Rank = (u64::MAX, u64::MAX);

/// What a scan goes by.
pub(super) struct View<'a> {
    pub(super) host: &'a Host,
    pub(super) settings: &'a FlowControl,
    pub(super) members: &'a Snapshot,
    pub(super) reserved: Load,
    /// The time, as ranks count it.
    pub(super) now: u64,
}

/// Takes the bands one by one, highest first.
pub(super) struct Scan<'a> {
    view: View<'a>,
    /// The endpoints that are not busy, sorted by key.
    ready: Vec<Ready<'a>>,
    /// The shortest time for which another is busy.
    pub(super) busy_for: Option<Duration>,
    /// The endpoints that a higher priority waits for under its limit.
    shut: Vec<&'a Endpoints>,
}

struct Ready<'a> {
    key: EndpointKey,
    member: &'a Member,
    room: Room,
    /// Whether it is below its limit, for the band in hand.
    is_below_limit: bool,
    /// Its room is kept for a waiter that does not fit yet. Only earlier turns may take it.
    kept_for: Option<Turn>,
}

impl<'a> Scan<'a> {
    /// A scan in which held requests may have the `free` endpoints.
    pub(super) fn new(view: View<'a>, free: impl Iterator<Item = &'a Member>) -> Self {
        let (mut ready, mut busy_for) = (Vec::new(), None);
        for member in free {
            let room = view.settings.holding.as_ref().and_then(|holding| {
                holding.policy.call(view.host, "room", |it| it.room(&member.candidate(0)))
            });
            let room = room.unwrap_or(Room::UNLIMITED);
            if room.busy_for.is_zero() {
                let key = member.endpoint().key();
                ready.push(Ready { key, member, room, is_below_limit: true, kept_for: None });
            } else if room.busy_for < busy_for.unwrap_or(Duration::MAX) {
                busy_for = Some(room.busy_for);
            }
        }
        ready.sort_unstable_by_key(|it| it.key);
        Self { view, ready, busy_for, shut: Vec::new() }
    }

    /// Returns each flow's first waiter that could go now, and notes what `band` keeps from lower ones.
    pub(super) fn take_band(
        &mut self,
        priority: i32,
        band: &'a Band,
    ) -> BTreeMap<&'a Arc<str>, Rank> {
        let limit = Limit::of(self.view.host, self.view.settings, priority);
        for ready in &mut self.ready {
            ready.is_below_limit =
                !limit.as_ref().is_some_and(|it| it.is_reached(&ready.member.candidate(0)));
        }
        let (mut open, mut shut) = (Vec::new(), Vec::new());
        // Lanes are sorted by their usable endpoints, so the detector is asked once for each set.
        let mut last: Option<(&Endpoints, bool)> = None;
        for (lane, flows) in &band.lanes {
            let is_open = match last {
                Some((usable, is_open)) if *usable == lane.usable => is_open,
                _ if self.is_open(limit.as_ref(), &lane.usable) => true,
                _ => {
                    shut.push(&lane.usable);
                    false
                }
            };
            last = Some((&lane.usable, is_open));
            let most = match &lane.wanted {
                _ if !is_open => continue,
                Some(wanted) => self.most_room(wanted),
                None => Some(Room::UNLIMITED),
            };
            if let Some(most) = most {
                self.keep_room((priority, band), lane, flows, most);
                open.push((lane, flows, most));
            }
        }
        self.shut.append(&mut shut);

        let mut heads = BTreeMap::new();
        for (lane, flows, most) in open {
            for (flow, rank, need) in
                firsts(flows).filter(|it| it.2.is_none_or(|need| most.fits(need)))
            {
                let turn = (Reverse(priority), rank);
                let hold = lane.wanted.as_ref().zip(need);
                if hold
                    .is_none_or(|(wanted, need)| self.fitting(wanted, need, turn).next().is_some())
                {
                    let first = heads.entry(flow).or_insert(rank);
                    *first = rank.min(*first);
                }
            }
        }
        heads
    }

    /// The endpoints that can start on `waiter`, of the band in hand. The one that it is due on first leads.
    pub(super) fn offer(&self, waiter: &Waiter) -> (Option<EndpointKey>, Offer) {
        let mut keys: Vec<(Rank, EndpointKey)> = Vec::new();
        for place in &waiter.places {
            if let Some((wanted, need)) = place.lane.wanted.as_ref().zip(place.need.as_ref()) {
                let turn = (Reverse(waiter.priority), place.rank);
                keys.extend(self.fitting(wanted, need, turn).map(|it| (place.rank, it.key)));
            }
        }
        let first = keys.iter().min().map(|it| it.1);
        let mut ready: Vec<EndpointKey> = keys.into_iter().map(|it| it.1).collect();
        ready.sort_unstable();
        (first, Offer { ready, shut: self.shut.iter().copied().cloned().collect() })
    }

    /// Whether `key` is left for a newcomer, which is due at `rank` if it would be held.
    pub(super) fn is_left(&self, key: EndpointKey, priority: i32, rank: Option<Rank>) -> bool {
        let is_free = |rank| {
            self.wanted(&Endpoints::One(key)).any(|it| it.is_free_for((Reverse(priority), rank)))
        };
        !self.is_shut(key) && rank.is_none_or(is_free)
    }

    fn is_open(&self, limit: Option<&Limit<'_>>, usable: &Endpoints) -> bool {
        let View { members, reserved, .. } = self.view;
        let keys = members.iter().map(|it| it.endpoint().key());
        let mut keys = keys.filter(|&key| usable.contains(key)).peekable();
        let is_left = keys.peek().is_none() || keys.any(|key| !self.is_shut(key));
        is_left && limit.is_none_or(|it| it.is_open(members, usable, reserved))
    }

    fn is_shut(&self, key: EndpointKey) -> bool {
        self.shut.iter().any(|endpoints| endpoints.contains(key))
    }

    /// The most room of each kind that any of the `wanted` endpoints has, if one is ready.
    fn most_room(&self, wanted: &Endpoints) -> Option<Room> {
        self.wanted(wanted).map(|it| it.room).reduce(|a, b| {
            Room::new(Duration::ZERO, a.tokens.max(b.tokens), a.spare_tokens.max(b.spare_tokens))
        })
    }

    /// Has a waiter that needs more than the `most` room in its lane keep the roomiest endpoint, or small requests
    /// would take every gap.
    ///
    /// It does so against lower priorities at once. Once it is due, it does against later requests of its own
    /// priority, and against all if another flow went last. A new conversation never does against its own
    /// priority, since those under way must be able to finish.
    fn keep_room(
        &mut self,
        (priority, band): (i32, &Band),
        lane: &Lane,
        flows: &Flows,
        most: Room,
    ) {
        let unfit = firsts(flows).filter(|(.., need)| need.is_some_and(|need| !most.fits(need)));
        let Some(((flow, rank, _), wanted)) = unfit.min_by_key(|it| it.1).zip(lane.wanted.as_ref())
        else {
            return;
        };
        let rank = match &band.last_served {
            _ if lane.is_new || rank.0 > self.view.now => LAST_RANK,
            Some(last) if last != flow => FIRST_RANK,
            _ => rank,
        };
        let roomiest = self.wanted(wanted).max_by_key(|it| it.room.tokens).map(|it| it.key);
        if let Some(ready) = self.ready.iter_mut().find(|it| Some(it.key) == roomiest) {
            let turn = (Reverse(priority), rank);
            ready.kept_for = Some(ready.kept_for.map_or(turn, |other| other.min(turn)));
        }
    }

    fn wanted(&self, wanted: &Endpoints) -> impl Iterator<Item = &Ready<'a>> {
        let ready = match wanted {
            Endpoints::One(key) => self
                .ready
                .binary_search_by_key(key, |it| it.key)
                .map_or(&[][..], |at| &self.ready[at..=at]),
            _ => &self.ready,
        };
        ready.iter().filter(move |it| it.is_below_limit && wanted.contains(it.key))
    }

    fn fitting(
        &self,
        wanted: &Endpoints,
        need: &Need,
        turn: Turn,
    ) -> impl Iterator<Item = &Ready<'a>> {
        self.wanted(wanted).filter(move |it| it.room.fits(need) && it.is_free_for(turn))
    }
}

impl Ready<'_> {
    fn is_free_for(&self, turn: Turn) -> bool {
        self.kept_for.is_none_or(|kept_for| turn <= kept_for)
    }
}

/// The first waiter of each of the `flows`.
fn firsts(flows: &Flows) -> impl Iterator<Item = (&Arc<str>, Rank, Option<&Need>)> {
    flows.iter().filter_map(|(flow, waiters)| {
        waiters.first_key_value().map(|(&rank, need)| (flow, rank, need.as_ref()))
    })
}
