//! Picks for a request until it can go, with waits in the queue in between.

use std::mem;
use std::time::Duration;

use warmlane_types::Rejection;

use crate::admission::{Occasion, Plan, Terms};
use crate::context::Context;
use crate::dispatch::{Dispatch, Step};
use crate::observer::Event;
use crate::queue::{QueueError, Ticket, TicketStub};
use crate::request::Inner;

/// After so many releases in a row that came to nothing, a request pauses before it waits again. Otherwise a
/// filter or a handler that disagrees with the queue would keep a core busy.
const MAX_VAIN_RELEASES: u32 = 3;
const PAUSE: Duration = Duration::from_millis(10);

impl Inner {
    /// Begins the first attempt, as soon as there is room for it.
    pub(crate) async fn first_attempt(&mut self) -> Result<Dispatch, Rejection> {
        let mut terms =
            Terms { hold_left: self.longest_hold(), is_admitted: false, ..Terms::EXEMPT };
        loop {
            terms.occasion =
                if self.request.body.is_empty() { Occasion::Exempt } else { Occasion::Arrival };
            let plan = match self.try_attempt(&mut terms).await? {
                Step::Sent(dispatch) => return Ok(dispatch),
                Step::Waits(plan) => plan,
            };
            // Most requests never come here, and need not carry this future's size.
            match Box::pin(self.wait(plan, &mut terms)).await? {
                Some(dispatch) => return Ok(dispatch),
                None => terms.hold_left = Duration::ZERO,
            }
        }
    }

    /// Waits in the queue until an attempt begins. A hold is no reason to refuse a request, so one that is
    /// turned away while it is held gets `None`, and tries again without a hold. So does one that has changed routes.
    async fn wait(&mut self, plan: Plan, terms: &mut Terms) -> Result<Option<Dispatch>, Rejection> {
        let (host, since, longest_hold) =
            (self.context.shared.host.clone(), self.now(), terms.hold_left);
        let (mut is_held, mut valid_for) = (plan.wish.is_held(), plan.valid_for);
        let joined = self.context.route.queue.join(&self.request, plan.wish);
        if joined.is_err() && is_held && !self.must_yield() {
            return Ok(None);
        }
        self.tell_queued(joined.as_ref().ok().map(Ticket::stub), self.now() - since);
        let mut ticket = joined.map_err(|error| self.turned_away(error))?;
        self.request.has_waited = true;

        let (mut verdict, mut vain_releases) = (None, 0);
        loop {
            if verdict.is_none() {
                verdict = match valid_for {
                    Duration::MAX => Some(ticket.wait().await),
                    _ => host.timeout(valid_for, ticket.wait()).await.ok(),
                };
            }
            terms.waited = self.now() - since;
            terms.hold_left = longest_hold.saturating_sub(terms.waited);
            self.waited = Some(terms.waited);
            vain_releases = if verdict.is_some() { vain_releases + 1 } else { 0 };
            terms.occasion = match verdict {
                Some(Ok(offer)) => Occasion::Release(offer),
                Some(Err(_)) if is_held && !self.must_yield() => {
                    self.tell(Event::Dequeued(None));
                    return Ok(None);
                }
                Some(Err(error)) => return Err(self.turned_away(error)),
                None => Occasion::Renewal,
            };
            if self.is_misrouted() {
                self.tell(Event::Dequeued(None));
                return self.route().map(|()| None);
            }
            let plan = match self.try_attempt(terms).await? {
                Step::Sent(dispatch) => return Ok(Some(dispatch)),
                Step::Waits(plan) => plan,
            };
            if is_held && plan.is_hold_over && self.must_yield() {
                return Err(self.turned_away(QueueError::over_share(terms.waited)));
            }
            if vain_releases > MAX_VAIN_RELEASES {
                host.sleep(PAUSE).await;
            }
            let was_held = mem::replace(&mut is_held, plan.wish.is_held());
            (verdict, valid_for) = (ticket.renew(&self.request, plan.wish), plan.valid_for);
            // Such a verdict is on the old wish.
            is_held = if verdict.is_some() { was_held } else { is_held };
        }
    }

    /// A hold leaves half of any TTL to the wait for the limit, so that it causes no refusal.
    fn longest_hold(&self) -> Duration {
        let queueing = self.context.pipeline.flow_control.queueing.as_ref();
        match queueing.and_then(|it| it.ttl_of(self.request.priority)) {
            _ if !self.may_be_held => Duration::ZERO,
            ttl => ttl.map_or(Duration::MAX, |ttl| ttl / 2),
        }
    }

    /// Tells the observers that the queue is behind the request. One that has `passed_limit` at once counts too.
    pub(crate) fn leave_queue(&mut self, terms: &Terms, passed_limit: bool) {
        match terms.occasion {
            Occasion::Arrival if passed_limit => {
                self.tell_queued(None, Duration::ZERO);
            }
            Occasion::Arrival | Occasion::Exempt => return,
            Occasion::Renewal | Occasion::Release(_) => {}
        }
        self.tell(Event::Dequeued(None));
    }

    fn tell_queued(&mut self, ticket: Option<TicketStub>, joining: Duration) {
        let route = self.context.route.clone();
        self.tell(Event::Queued { pool: &route.pool.settings().name, ticket, joining });
    }

    /// Whether the request is refused when its hold is over. Sent on, it would queue in an engine ahead of another
    /// tenant's, and a client with a key has no right to that.
    fn must_yield(&self) -> bool {
        let Context { route, shared, .. } = &self.context;
        self.grant.is_some()
            && !shared.waiting_room.is_closed()
            && route.tenants.has_rival(&self.request, self.now())
    }

    fn turned_away(&mut self, error: QueueError) -> Rejection {
        self.tell(Event::Dequeued(Some(&error)));
        error.into()
    }
}
