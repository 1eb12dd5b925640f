//! Picks for a request until it can go, with waits in the queue in between.

use std::time::{Duration, Instant};

use warmlane_types::Rejection;

use crate::admission::{Occasion, Plan, Terms};
use crate::dispatch::{Dispatch, Step};
use crate::observer::Event;
use crate::queue::{Offer, QueueError, Ticket};
use crate::request::Inner;

impl Inner {
    /// Begins the first attempt, as soon as there is room for it.
    pub(crate) async fn first_attempt(&mut self) -> Result<Dispatch, Rejection> {
        let occasion =
            if self.request.body.is_empty() { Occasion::Exempt } else { Occasion::Arrival };
        let mut terms =
            Terms { occasion, hold_left: self.longest_hold(), is_admitted: false, ..Terms::EXEMPT };
        let (joined, since, valid_for) = loop {
            let plan = match self.try_attempt(&mut terms).await? {
                Step::Sent(dispatch) => return Ok(dispatch),
                Step::Waits(plan) => plan,
            };
            let (start, is_held) = (self.now(), !plan.wish.holds.is_empty());
            match self.context.route.queue.join(&self.request, plan.wish) {
                // A hold is no reason to refuse a request, so it tries again without one.
                Err(_) if is_held => terms.hold_left = Duration::ZERO,
                joined => break (joined, start, plan.valid_for),
            }
        };
        self.tell(Event::Queued { is_waiting: joined.is_ok(), joining: self.now() - since });
        let ticket = joined.map_err(|error| self.turned_away(error))?;
        // Most requests never come here, and need not carry this future's size.
        Box::pin(self.wait(ticket, since, valid_for, terms)).await
    }

    async fn wait(
        &mut self,
        mut ticket: Ticket,
        since: Instant,
        mut valid_for: Duration,
        mut terms: Terms,
    ) -> Result<Dispatch, Rejection> {
        let (host, longest_hold) = (self.context.shared.host.clone(), terms.hold_left);
        let mut verdict: Option<Result<Offer, QueueError>> = None;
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
            terms.occasion = match verdict {
                Some(verdict) => {
                    Occasion::Release(verdict.map_err(|error| self.turned_away(error))?)
                }
                None => Occasion::Renewal,
            };
            match self.try_attempt(&mut terms).await? {
                Step::Sent(dispatch) => return Ok(dispatch),
                Step::Waits(Plan { wish, valid_for: next }) => {
                    (verdict, valid_for) = (ticket.renew(&self.request, wish), next);
                }
            }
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
                self.tell(Event::Queued { is_waiting: false, joining: Duration::ZERO });
            }
            Occasion::Arrival | Occasion::Exempt => return,
            Occasion::Renewal | Occasion::Release(_) => {}
        }
        self.tell(Event::Dequeued(None));
    }

    fn turned_away(&mut self, error: QueueError) -> Rejection {
        self.tell(Event::Dequeued(Some(&error)));
        error.into()
    }
}
