use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use warmlane_types::{Endpoint, TokenCost};

use crate::Member;

/// Caps one booking, far above any real request, so that their sum cannot overflow.
const MAX_TOKENS: u64 = 1 << 32;

/// One request's share of an endpoint's load. Dropping it releases whatever is still booked.
#[derive(Debug)]
#[must_use = "a booking is released when it is dropped"]
pub struct Booking {
    member: Arc<Member>,
    cost: TokenCost,
}

impl Booking {
    /// Books one request and `cost` on `member`.
    pub fn new(member: Arc<Member>, cost: TokenCost) -> Self {
        let before = member.status.requests.fetch_add(1, Relaxed);
        Self::counted(member, before, cost)
    }

    /// The same, if `member` `has_room`. Of two threads that see one free place, only one gets it.
    pub fn if_room(
        member: Arc<Member>,
        cost: TokenCost,
        has_room: impl Fn(&Member) -> bool,
    ) -> Option<Self> {
        let add = |requests: u32| has_room(&member).then_some(requests + 1);
        let before = member.status.requests.try_update(Relaxed, Relaxed, add).ok()?;
        Some(Self::counted(member, before, cost))
    }

    fn counted(member: Arc<Member>, requests_before: u32, cost: TokenCost) -> Self {
        if requests_before == 0 {
            member.status.became_busy.notify_one();
        }
        let mut booking = Self { member, cost: TokenCost::default() };
        booking.set_cost(cost);
        booking
    }

    /// The endpoint that it is booked on.
    pub fn endpoint(&self) -> &Endpoint {
        self.member.endpoint()
    }

    /// The pool's member for that endpoint.
    pub fn member(&self) -> &Arc<Member> {
        &self.member
    }

    /// Replaces the tokens booked.
    pub fn set_cost(&mut self, cost: TokenCost) {
        let booked = |cost: TokenCost| cost.total().min(MAX_TOKENS);
        // A decrease wraps around here, and wraps back in `fetch_add`.
        let change = booked(cost).wrapping_sub(booked(self.cost));
        if change != 0 {
            self.member.status.tokens.fetch_add(change, Relaxed);
        }
        self.cost = cost;
    }

    /// Releases the tokens that were booked until the first chunk.
    pub fn end_prefill(&mut self) {
        self.set_cost(TokenCost::new(0, self.cost.until_end));
        self.member.status.changes.notify_one();
    }

    /// Moves the booking to the endpoint that really serves the request.
    pub fn move_to(&mut self, member: Arc<Member>) {
        *self = Self::new(member, self.cost);
    }
}

impl Drop for Booking {
    fn drop(&mut self) {
        self.set_cost(TokenCost::default());
        self.member.status.requests.fetch_sub(1, Relaxed);
        self.member.status.changes.notify_one();
    }
}
