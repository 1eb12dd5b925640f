//! Whether a request that has been picked for goes now, and if not what it waits for.

use std::iter;
use std::time::Duration;

use warmlane_plugin::runtime::Named;
use warmlane_plugin::{Candidate, Load, Need, ReleasePolicy, RequestState, Room};
use warmlane_pool::{Member, Snapshot};
use warmlane_types::{EndpointKey, ErrorCode, InferenceRequest, Rejection};

use crate::context::Context;
use crate::pick::Picked;
use crate::queue::{Endpoints, Limit, Offer, Wish};
use crate::usable::Usable;

const SHORTEST_RENEWAL: Duration = Duration::from_secs(1);
const LONGEST_RENEWAL: Duration = Duration::from_secs(8);

/// Why a request is picked for.
#[derive(Debug)]
pub(crate) enum Occasion {
    Arrival,
    /// It waits, and its wish is out of date. It only gets a new one: the queue alone lets a waiter go.
    Renewal,
    Release(Offer),
    /// It is a retry, or has no body. Neither waits.
    Exempt,
}

/// One pick's terms.
#[derive(Debug)]
pub(crate) struct Terms {
    pub(crate) occasion: Occasion,
    pub(crate) waited: Duration,
    /// For how much longer it may be held.
    pub(crate) hold_left: Duration,
    /// Whether the admitters have seen it.
    pub(crate) is_admitted: bool,
}

/// A wish, and when to make it anew.
#[derive(Debug)]
pub(crate) struct Plan {
    pub(crate) wish: Wish,
    pub(crate) valid_for: Duration,
    /// Whether it was picked for, and may not be held for that pick.
    pub(crate) is_hold_over: bool,
}

/// Judges one pick.
pub(crate) struct Admission<'a> {
    pub(crate) context: &'a Context,
    pub(crate) request: &'a InferenceRequest,
    pub(crate) state: &'a RequestState,
    pub(crate) members: &'a Snapshot,
    pub(crate) limit: Option<&'a Limit<'a>>,
    /// The endpoints that the request may use, if there is a limit.
    pub(crate) usable: Usable,
    pub(crate) terms: &'a Terms,
}

impl Terms {
    pub(crate) const EXEMPT: Self = Self {
        occasion: Occasion::Exempt,
        waited: Duration::ZERO,
        hold_left: Duration::ZERO,
        is_admitted: true,
    };

    pub(crate) fn offer(&self) -> Option<&Offer> {
        if let Occasion::Release(offer) = &self.occasion { Some(offer) } else { None }
    }
}

impl Admission<'_> {
    /// Whether the request may go where it was `picked` to.
    pub(crate) fn lets_go(&self, picked: &Picked<'_>) -> bool {
        let (member, need) = self.need_of_pick(picked);
        let fits =
            || need.is_none_or(|need| self.room(picked.placement.prefiller().first()).fits(&need));
        match self.terms.occasion {
            Occasion::Exempt => true,
            Occasion::Renewal => false,
            // Another that was released may have been quicker.
            Occasion::Release(_) => fits(),
            Occasion::Arrival if need.is_none() && self.limit.is_none() => true,
            Occasion::Arrival => {
                let queue = &self.context.route.queue;
                fits()
                    && queue.lets_pass(
                        self.request,
                        (self.limit, &self.all_usable()),
                        (member, need.as_ref()),
                    )
            }
        }
    }

    /// What to wait for in place of a `rejection` that came only because the endpoints are full or missing.
    pub(crate) fn plan_for_room(self, rejection: &Rejection) -> Option<Plan> {
        let is_about_room =
            self.members.is_empty() || rejection.code == ErrorCode::ResourceExhausted;
        let is_full = !self.limit?.is_open(self.members, &self.all_usable(), Load::default());
        let may_wait = !matches!(self.terms.occasion, Occasion::Exempt);
        (may_wait && is_about_room && is_full).then(|| self.plan(None))
    }

    /// What the request waits for, which the release policy says if it was `picked` for.
    pub(crate) fn plan(self, picked: Option<&Picked<'_>>) -> Plan {
        let (holds, mut valid_for) =
            picked.and_then(|it| self.holds(it)).unwrap_or((Vec::new(), Duration::MAX));
        // A profile picks a full endpoint only if it has no other, and then room elsewhere is of no use.
        let mut picks = picked
            .iter()
            .flat_map(|it| iter::once(it.placement.primary()).chain(it.placement.stages()));
        let usable = match picks.find(|pick| self.is_full(pick.first())) {
            Some(pick) => Endpoints::among(self.members, self.usable.of(pick.profile()).to_vec()),
            None => self.all_usable(),
        };
        // Its model's first endpoint may come up in another route, and this queue would not hear of that.
        let may_move =
            || self.members.is_empty() && self.context.shared.table.load().routes.len() > 1;
        // Caches change and endpoints come and go. The pause grows, so that a long queue costs little.
        if !holds.is_empty() || usable != Endpoints::All || may_move() {
            valid_for = valid_for.min(self.terms.waited.clamp(SHORTEST_RENEWAL, LONGEST_RENEWAL));
        }
        let may_be_held_for = |picked: &Picked<'_>| !self.need_of_pick(picked).0.is_demoted();
        let is_hold_over = holds.is_empty() && picked.is_some_and(may_be_held_for);
        Plan { wish: Wish { usable, holds }, valid_for, is_hold_over }
    }

    fn all_usable(&self) -> Endpoints {
        if self.limit.is_some() { self.usable.all(self.members) } else { Endpoints::All }
    }

    fn is_full(&self, candidate: &Candidate<'_>) -> bool {
        self.limit.is_some_and(|limit| limit.is_reached(candidate))
    }

    /// The endpoint that is to compute the prompt, and what the request needs of it. The queue offers no
    /// demoted endpoint, so nothing is held for one.
    fn need_of_pick(&self, picked: &Picked<'_>) -> (&Member, Option<Need>) {
        let first = picked.placement.prefiller().first();
        let member = &self.members[picked.positions[first.index()]];
        (member, (!member.is_demoted()).then(|| self.need(first)).flatten())
    }

    /// The endpoints that it is held for, and for how long that stays true.
    fn holds(&self, picked: &Picked<'_>) -> Option<(Vec<(Endpoints, Need)>, Duration)> {
        let (first, kept) = (picked.placement.prefiller().first(), &picked.kept[..]);
        let own = self.need_of_pick(picked).1?;
        let preference = self.policy()?.call(&self.context.shared.host, "preference", |it| {
            it.preference(self.request, self.state, kept, first)
        });
        let preference = preference.unwrap_or_default();
        let (preferred, others): (Vec<_>, Vec<_>) =
            kept.iter().partition(|it| preference.indexes.contains(&it.index()));
        let key = |candidate: &Candidate<'_>| -> EndpointKey { candidate.endpoint().key() };
        let hold = |it: &&Candidate<'_>| Some((Endpoints::One(key(it)), self.need(it)?));
        let mut holds: Vec<_> = preferred.iter().filter_map(hold).collect();

        let usable = self.usable.of(picked.placement.prefiller().profile());
        let members =
            self.members.iter().filter(|it| usable.binary_search(&it.endpoint().key()).is_ok());
        let full: Vec<_> =
            members.map(|it| it.candidate(0)).filter(|it| self.is_full(it)).collect();
        let patience = preference.patience.saturating_sub(self.terms.waited);
        let mut valid_for = self.terms.hold_left;
        if !patience.is_zero() && !holds.is_empty() {
            valid_for = valid_for.min(patience);
        } else if !others.is_empty() || !full.is_empty() || holds.is_empty() {
            // One need stands for all the others, so it is the greatest.
            let needs = others.iter().filter_map(|it| self.need(it));
            let need = needs.max_by_key(|it| (it.is_new, it.delay, it.tokens)).unwrap_or(own);
            holds.push((
                Endpoints::among(self.members, kept.iter().chain(&full).map(key).collect()),
                need,
            ));
        }
        let valid_for = holds.iter().map(|it| it.1.valid_for).fold(valid_for, Duration::min);
        Some((holds, valid_for))
    }

    fn policy(&self) -> Option<&Named<dyn ReleasePolicy>> {
        let holding = self.context.pipeline.flow_control.holding.as_ref();
        holding.filter(|_| !self.terms.hold_left.is_zero()).map(|it| &it.policy)
    }

    fn need(&self, candidate: &Candidate<'_>) -> Option<Need> {
        self.policy()?.call(&self.context.shared.host, "need", |it| {
            it.need(self.request, self.state, candidate, self.terms.waited)
        })?
    }

    fn room(&self, candidate: &Candidate<'_>) -> Room {
        let room = self
            .policy()
            .and_then(|it| it.call(&self.context.shared.host, "room", |it| it.room(candidate)));
        room.unwrap_or(Room::UNLIMITED)
    }
}
