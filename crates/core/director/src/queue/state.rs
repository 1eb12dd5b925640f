//! Who may go, who waits and who is turned away. All of it happens under the queue's one lock.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::oneshot;
use warmlane_plugin::runtime::{Capacity, FlowControl, Queueing};
use warmlane_plugin::{Candidate, Host, InferenceRequest, Load};
use warmlane_pool::{Member, Pool};

use super::error::{QueueError, Reason};
use super::waiters::{MAX_FLOWS, Number, Waiter, Waiters};

pub(crate) type Verdict = oneshot::Receiver<Result<(), QueueError>>;

#[derive(Debug)]
pub(crate) struct State {
    host: Host,
    pool: Pool,
    epoch: Instant,
    /// What the router as a whole can hold.
    room: Capacity,
    pub(crate) settings: FlowControl,
    pub(crate) queue: Waiters,
    pub(crate) is_stopping: bool,
    /// Whether the task that releases waiters is running.
    pub(crate) is_releasing: bool,
    issued: Number,
    /// The tokens of each request that has been let in and is not yet booked.
    reservations: BTreeMap<Number, u64>,
    reserved_tokens: u64,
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
    pub(crate) fn new(host: &Host, pool: &Pool, room: Capacity, settings: FlowControl) -> Self {
        Self {
            host: host.clone(),
            pool: pool.clone(),
            epoch: host.now(),
            room,
            settings,
            queue: Waiters::default(),
            is_stopping: false,
            is_releasing: false,
            issued: 0,
            reservations: BTreeMap::new(),
            reserved_tokens: 0,
            emptiness: (false, host.now()),
        }
    }

    /// Gives `request` a number, with a verdict to wait for unless it may go at once.
    pub(crate) fn enter(
        &mut self,
        request: &InferenceRequest,
    ) -> Result<(Number, Option<Verdict>), QueueError> {
        let (now, priority, tokens) = (self.host.now(), request.priority, request.prompt.tokens());
        self.issued += 1;
        let number = self.issued;
        self.observe_pool(now);
        let is_first = self.queue.priorities().next_back().is_none_or(|highest| highest < priority);
        let queueing = match &self.settings.queueing {
            Some(queueing) if !(is_first && self.has_room(queueing, priority)) => queueing,
            None if priority < 0 && self.saturation().is_some_and(|level| level >= 1.0) => {
                return Err(self.error(Reason::Shed, now));
            }
            _ => {
                self.reserve(number, tokens);
                return Ok((number, None));
            }
        };
        if let Some(reason) = self.reason_to_refuse(queueing, request) {
            return Err(self.error(reason, now));
        }

        let ordering = &queueing.band(priority).ordering;
        let due = ordering
            .call(&self.host, "due", |policy| policy.due(request, now, queueing.ttl_of(priority)));
        let due =
            due.unwrap_or(Some(now)).and_then(|due| (due - self.epoch).as_nanos().try_into().ok());
        let (sender, verdict) = oneshot::channel();
        let waiter = Waiter {
            priority,
            flow: Arc::from(request.fairness_id.as_str()),
            due: due.unwrap_or(u64::MAX),
            bytes: request.body.len() as u64,
            tokens,
            since: now,
            verdict: sender,
        };
        self.queue.push(number, waiter);
        if self.queue.occupancy(priority).requests == 1 {
            // Its band's TTL may end before the one that is being waited for.
            self.pool.changes().notify_one();
        }
        Ok((number, Some(verdict)))
    }

    /// Takes back the place or the reservation of `number`.
    pub(crate) fn leave(&mut self, number: Number) {
        match self.reservations.remove(&number) {
            Some(tokens) => self.reserved_tokens -= tokens,
            None => drop(self.queue.remove(number)),
        }
    }

    /// Releases or turns away one waiter, if any is due for either.
    pub(crate) fn advance(&mut self) -> Progress {
        let now = self.host.now();
        self.observe_pool(now);
        let Some(((oldest, _), priority)) =
            self.queue.oldest().zip(self.queue.priorities().next_back())
        else {
            return Progress::Empty;
        };
        // A reload has switched the queue off.
        let Some(queueing) = &self.settings.queueing else { return self.dequeue(oldest, Ok(())) };

        let expiry = self.next_expiry(queueing, now);
        let (number, reason) = match expiry {
            Some((left, number, reason)) if left.is_zero() => (number, reason),
            _ if self.has_room(queueing, priority) => {
                let fairness = &queueing.band(priority).fairness;
                let next = self.queue.next(priority, now, |band| {
                    fairness.call(&self.host, "next", |policy| policy.next(band))
                });
                return self.dequeue(next.unwrap_or(oldest), Ok(()));
            }
            _ if self.is_stopping => (oldest, Reason::Stopping),
            _ => return Progress::Blocked(expiry.map(|(left, ..)| left)),
        };
        self.dequeue(number, Err(self.error(reason, now)))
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
        let members = self.pool.snapshot();
        members.first()?;
        let Some(detector) = &self.settings.detector else { return Some(0.0) };
        let is_serving = |member: &Member| !member.is_demoted() && !member.is_asleep();
        let has_serving = members.iter().any(|member| is_serving(member));
        let serving = members.iter().filter(|member| !has_serving || is_serving(member));
        let candidates: Vec<Candidate<'_>> =
            serving.enumerate().map(|(index, member)| member.candidate(index)).collect();
        let requests = self.reservations.len().try_into().unwrap_or(u32::MAX);
        let reserved = Load::new(requests, self.reserved_tokens);
        let level =
            detector.call(&self.host, "saturation", |it| it.saturation(&candidates, reserved));
        Some(level.filter(|level| !level.is_nan()).unwrap_or(0.0))
    }

    fn has_room(&self, queueing: &Queueing, priority: i32) -> bool {
        let ceiling = queueing.usage_limit.call(&self.host, "ceiling", |it| it.ceiling(priority));
        let ceiling = ceiling.filter(|ceiling| !ceiling.is_nan()).unwrap_or(f64::INFINITY);
        self.saturation().is_some_and(|level| level < ceiling)
    }

    /// Why `request` may not join the queue.
    fn reason_to_refuse(&self, queueing: &Queueing, request: &InferenceRequest) -> Option<Reason> {
        if self.is_stopping {
            return Some(Reason::Stopping);
        }
        let (priority, bytes) = (request.priority, request.body.len() as u64);
        let of_band =
            self.queue.occupancy(priority).excess(queueing.band(priority).capacity, bytes);
        let of_flows = (!self.queue.has_room_for_flow(priority, &request.fairness_id))
            .then(|| format!("limit of {MAX_FLOWS} flows"));
        let occupancy = self.queue.occupancy(priority);
        let of_room = (occupancy.excess(self.queue.fair_room(priority, self.room), bytes))
            .filter(|_| occupancy.requests > 0)
            .map(|_| "share of --max-buffered-size or --max-streams".to_owned());
        let own = of_band
            .or(of_flows)
            .or(of_room)
            .map(|limit| format!("its {limit} for priority {priority}"));
        let shared =
            || self.queue.total().excess(queueing.capacity, bytes).map(|it| format!("its {it}"));
        own.or_else(shared).map(Reason::Full)
    }

    fn observe_pool(&mut self, now: Instant) {
        let is_empty = self.pool.snapshot().is_empty();
        if is_empty != self.emptiness.0 {
            self.emptiness = (is_empty, now);
        }
    }

    fn reserve(&mut self, number: Number, tokens: u64) {
        self.reservations.insert(number, tokens);
        self.reserved_tokens += tokens;
    }

    fn dequeue(&mut self, number: Number, verdict: Result<(), QueueError>) -> Progress {
        if let Some(waiter) = self.queue.remove(number) {
            if verdict.is_ok() {
                self.reserve(number, waiter.tokens);
            }
            // If the request is just leaving, its ticket takes the reservation back.
            let _ = waiter.verdict.send(verdict);
        }
        Progress::Moved
    }

    fn error(&self, reason: Reason, now: Instant) -> QueueError {
        let backlog = self.queue.oldest().map_or(Duration::ZERO, |(_, since)| now - since);
        QueueError { reason, is_pool_empty: self.emptiness.0, backlog }
    }
}
