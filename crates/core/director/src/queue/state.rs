//! Who may go, who waits and who is turned away. All of it happens under the queue's one lock.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::oneshot;
use warmlane_plugin::runtime::{FlowControl, Queueing};
use warmlane_plugin::{EndpointKey, Host, InferenceRequest, Load, Need, QueuedBand, QueuedFlow};
use warmlane_pool::{Member, Pool, Snapshot};

use super::error::{QueueError, Reason};
use super::limit;
use super::room::WaitingRoom;
use super::scan::{Scan, View};
use super::waiters::{Band, Lane, MAX_FLOWS, Number, Place, Rank, Waiter, Waiters};
use super::wish::{self, Endpoints, Offer, Wish};

/// An endpoint that is about to be ready is not asked again sooner than this.
const MIN_PAUSE: Duration = Duration::from_millis(5);

pub(crate) type Verdict = oneshot::Receiver<Result<Offer, QueueError>>;

#[derive(Debug)]
pub(crate) struct State {
    host: Host,
    pool: Pool,
    epoch: Instant,
    pub(crate) settings: Arc<FlowControl>,
    pub(crate) queue: Waiters,
    /// Whether the task that releases waiters is running.
    pub(crate) is_releasing: bool,
    issued: Number,
    /// The tokens of each request that has been let in and is not yet booked.
    reservations: BTreeMap<Number, u64>,
    reserved_tokens: u64,
    /// The endpoints that such requests were held for. Their room is unknown until those are booked.
    offered: BTreeMap<EndpointKey, Number>,
    /// Whether the pool was empty when last seen, and since when. A change starts each wait anew.
    emptiness: (bool, Instant),
}

/// What [`State::advance`] found.
pub(crate) enum Progress {
    /// One waiter has left, and another may be able to.
    Moved,
    /// None can until the pool changes, or until this long has passed.
    Blocked(Option<Duration>),
    Empty,
}

impl State {
    pub(crate) fn new(
        host: &Host,
        pool: &Pool,
        room: Arc<WaitingRoom>,
        settings: Arc<FlowControl>,
    ) -> Self {
        Self {
            host: host.clone(),
            pool: pool.clone(),
            epoch: host.now(),
            settings,
            queue: Waiters::new(room),
            is_releasing: false,
            issued: 0,
            reservations: BTreeMap::new(),
            reserved_tokens: 0,
            offered: BTreeMap::new(),
            emptiness: (false, host.now()),
        }
    }

    /// The load that has been let in and is not yet booked.
    pub(crate) fn reserved(&self) -> Load {
        Load::new(self.reservations.len().try_into().unwrap_or(u32::MAX), self.reserved_tokens)
    }

    /// Whether a new `request`, with this `need` if it may be held, would pass no waiter by going to `member`.
    pub(crate) fn is_first(
        &self,
        request: &InferenceRequest,
        member: &Member,
        need: Option<&Need>,
    ) -> bool {
        let (now, members, key) = (self.host.now(), self.pool.snapshot(), member.endpoint().key());
        let free = (!self.offered.contains_key(&key)).then_some(member);
        let mut scan = Scan::new(self.view(&members, now), free.into_iter());
        let mut ahead =
            self.queue.bands().take_while(|&(priority, _)| priority >= request.priority);
        let rank = need.map(|need| (self.due(request, now, need.delay), Number::MAX));
        ahead.all(|(priority, band)| scan.take_band(priority, band).is_empty())
            && scan.is_left(key, request.priority, rank)
    }

    /// Gives `request` a number, if it may join the queue.
    pub(crate) fn issue_number(
        &mut self,
        request: &InferenceRequest,
        wish: &Wish,
        now: Instant,
    ) -> Result<Number, QueueError> {
        self.observe_pool(now);
        while let Some(reason) = self.reason_to_refuse(request) {
            let error = self.error(reason, now);
            // Without flow control nothing is refused. The oldest is sent on, so that the newcomer passes nobody.
            let is_making_way =
                wish.is_held() && self.settings.queueing.is_none() && !self.queue.room.is_closed();
            let oldest = self.queue.oldest_by_priority().find(|it| it.0 == request.priority);
            match oldest.filter(|_| is_making_way) {
                Some((_, number, _)) => self.turn_away(number, error),
                None => return Err(error),
            }
        }
        self.issued += 1;
        Ok(self.issued)
    }

    /// Puts `request`, which has waited `since` then, in the lanes of its `wish`.
    pub(crate) fn place(
        &mut self,
        number: Number,
        since: Instant,
        request: &InferenceRequest,
        wish: Wish,
    ) -> Verdict {
        let Wish { usable, holds } = wish;
        let place = |wanted, need: Option<Need>| Place {
            lane: Lane { usable: usable.clone(), wanted, is_new: need.is_some_and(|it| it.is_new) },
            rank: (self.due(request, since, need.map_or(Duration::ZERO, |it| it.delay)), number),
            need,
        };
        let mut places: Vec<Place> =
            holds.into_iter().map(|(wanted, need)| place(Some(wanted), Some(need))).collect();
        if places.is_empty() {
            places.push(place(None, None));
        }
        let (sender, verdict) = oneshot::channel();
        let waiter = Waiter {
            priority: request.priority,
            flow: Arc::from(request.fairness_id.as_str()),
            places,
            bytes: request.body.len() as u64,
            tokens: request.prompt.tokens(),
            since,
            verdict: sender,
        };
        self.queue.push(number, waiter);
        verdict
    }

    /// Takes back the place or the reservation of `number`.
    pub(crate) fn leave(&mut self, number: Number) {
        match self.reservations.remove(&number) {
            Some(tokens) => {
                self.reserved_tokens -= tokens;
                self.offered.retain(|_, offered_to| *offered_to != number);
            }
            None => drop(self.queue.remove(number)),
        }
    }

    /// Releases or turns away one waiter, if any is due for either.
    pub(crate) fn advance(&mut self) -> Progress {
        let now = self.host.now();
        self.observe_pool(now);
        let Some((oldest, _)) = self.queue.oldest() else { return Progress::Empty };
        let expiry = self.settings.queueing.as_ref().and_then(|it| self.next_expiry(it, now));
        let (number, reason) = match expiry {
            Some((left, number, reason)) if left.is_zero() => (number, reason),
            _ => match self.next(now) {
                Ok((number, endpoint, offer)) => return self.release(number, endpoint, offer),
                Err(_) if self.queue.room.is_closed() => (oldest, Reason::Stopping),
                Err(busy_for) => {
                    let pauses =
                        [expiry.map(|(left, ..)| left), busy_for.map(|it| it.max(MIN_PAUSE))];
                    return Progress::Blocked(pauses.into_iter().flatten().min());
                }
            },
        };
        self.turn_away(number, self.error(reason, now));
        Progress::Moved
    }

    fn turn_away(&mut self, number: Number, error: QueueError) {
        if let Some(waiter) = self.queue.remove(number) {
            let _ = waiter.verdict.send(Err(error));
        }
    }

    /// The waiter whose turn it is, with its [offer](Scan::offer), or else how long until an endpoint is ready.
    fn next(&self, now: Instant) -> Result<(Number, Option<EndpointKey>, Offer), Option<Duration>> {
        let members = self.pool.snapshot();
        let has_serving = members.iter().any(|member| wish::is_serving(member));
        let free = members.iter().map(|member| &**member).filter(|member| {
            (!has_serving || wish::is_serving(member))
                && !self.offered.contains_key(&member.endpoint().key())
        });
        let mut scan = Scan::new(self.view(&members, now), free);
        for (priority, band) in self.queue.bands() {
            let heads = scan.take_band(priority, band);
            if let Some((number, waiter)) = self.fairest(priority, band, &heads, now) {
                let (endpoint, offer) = scan.offer(waiter);
                return Ok((number, endpoint, offer));
            }
        }
        Err(scan.busy_for)
    }

    /// The one of the `heads` whose flow the fairness policy picks; failing that, the one due first.
    fn fairest(
        &self,
        priority: i32,
        band: &Band,
        heads: &BTreeMap<&Arc<str>, Rank>,
        now: Instant,
    ) -> Option<(Number, &Waiter)> {
        let first = heads.values().min()?;
        let mut flows = Vec::with_capacity(heads.len());
        for (&id, &(due, number)) in heads {
            let rank = u128::from(due) << 64 | u128::from(number);
            let mut flow = QueuedFlow::new(id, rank, now - self.queue.get(number)?.since);
            flow.length = band.flows.get(id)?.length;
            flows.push(flow);
        }
        let mut view = QueuedBand::new(&flows, band.last_among(heads.keys().copied()));
        view.priority = priority;
        let FlowControl { queueing, holding, .. } = &*self.settings;
        let policy = queueing.as_ref().map(|it| &it.band(priority).fairness);
        let policy = policy.or_else(|| holding.as_ref()?.fairness.as_ref());
        let position = policy.and_then(|it| it.call(&self.host, "next", |it| it.next(&view)));
        let &(_, number) = position.and_then(|at| heads.values().nth(at)).unwrap_or(first);
        Some((number, self.queue.get(number)?))
    }

    /// When `request`, which has waited `since` then, is due.
    fn due(&self, request: &InferenceRequest, since: Instant, delay: Duration) -> u64 {
        let queueing = self.settings.queueing.as_ref();
        let ordered = queueing.and_then(|queueing| {
            let (ordering, ttl) =
                (&queueing.band(request.priority).ordering, queueing.ttl_of(request.priority));
            ordering.call(&self.host, "due", |it| it.due(request, since, ttl))
        });
        ordered
            .unwrap_or_else(|| since.checked_add(delay))
            .map_or(u64::MAX, |due| self.nanoseconds(due))
    }

    fn nanoseconds(&self, time: Instant) -> u64 {
        (time - self.epoch).as_nanos().try_into().unwrap_or(u64::MAX)
    }

    fn view<'a>(&'a self, members: &'a Snapshot, now: Instant) -> View<'a> {
        let Self { host, settings, .. } = self;
        View { host, settings, members, reserved: self.reserved(), now: self.nanoseconds(now) }
    }

    /// The time left to the waiter whose TTL ends first, its number, and what it will be told.
    fn next_expiry(&self, queueing: &Queueing, now: Instant) -> Option<(Duration, Number, Reason)> {
        let (is_pool_empty, unchanged_since) = self.emptiness;
        let expiries = self.queue.oldest_by_priority().filter_map(|(priority, number, since)| {
            let (setting, ttl) = if is_pool_empty {
                ("noEndpointRequestTTL", queueing.empty_pool_ttl?)
            } else {
                ("defaultRequestTTL", queueing.ttl_of(priority)?)
            };
            let left = ttl.saturating_sub(now - since.max(unchanged_since));
            Some((left, number, Reason::Expired(setting, ttl)))
        });
        expiries.min_by_key(|&(left, number, _)| (left, number))
    }

    /// How full the endpoints that are not demoted or asleep are, or `None` if the pool is empty.
    pub(crate) fn saturation(&self) -> Option<f64> {
        let (members, mut reserved) = (self.pool.snapshot(), self.reserved());
        if self.settings.queueing.is_none() {
            // As for shedding, held requests count as if they queued in the engines.
            reserved.requests = reserved
                .requests
                .saturating_add(self.queue.total().requests.try_into().unwrap_or(u32::MAX));
        }
        limit::saturation(&self.host, &self.settings, &Endpoints::All.serving(&members), reserved)
    }

    /// The refusal of a request of negative priority.
    pub(crate) fn shed(&mut self) -> QueueError {
        let now = self.host.now();
        self.observe_pool(now);
        self.error(Reason::Shed, now)
    }

    /// Why `request` may not join the queue.
    fn reason_to_refuse(&self, request: &InferenceRequest) -> Option<Reason> {
        if self.queue.room.is_closed() {
            return Some(Reason::Stopping);
        }
        let (priority, bytes) = (request.priority, request.body.len() as u64);
        let (queueing, occupancy) =
            (self.settings.queueing.as_ref(), self.queue.occupancy(priority));
        let of_band = queueing.and_then(|it| occupancy.excess(it.band(priority).capacity, bytes));
        let of_flows = (!self.queue.has_room_for_flow(priority, &request.fairness_id))
            .then(|| format!("limit of {MAX_FLOWS} flows"));
        let share = self.queue.room.fair_share(occupancy.requests, occupancy.bytes);
        let of_share = (occupancy.excess(share, bytes))
            .filter(|_| occupancy.requests > 0)
            .map(|_| "share of --max-buffered-size or --max-streams".to_owned());
        let own = of_band
            .or(of_flows)
            .or(of_share)
            .map(|limit| format!("its {limit} for priority {priority}"));
        let shared =
            || self.queue.total().excess(queueing?.capacity, bytes).map(|it| format!("its {it}"));
        own.or_else(shared).map(Reason::Full)
    }

    fn observe_pool(&mut self, now: Instant) {
        let is_empty = self.pool.snapshot().is_empty();
        if is_empty != self.emptiness.0 {
            self.emptiness = (is_empty, now);
        }
    }

    fn release(&mut self, number: Number, endpoint: Option<EndpointKey>, offer: Offer) -> Progress {
        self.queue.note_turn(number);
        if let Some(waiter) = self.queue.remove(number) {
            self.reservations.insert(number, waiter.tokens);
            self.reserved_tokens += waiter.tokens;
            self.offered.extend(endpoint.map(|key| (key, number)));
            // If the request is just leaving, its ticket takes the reservation back.
            let _ = waiter.verdict.send(Ok(offer));
        }
        Progress::Moved
    }

    fn error(&self, reason: Reason, now: Instant) -> QueueError {
        let backlog = self.queue.oldest().map_or(Duration::ZERO, |(_, since)| now - since);
        QueueError { reason, is_pool_empty: self.emptiness.0, backlog }
    }
}
