//! One trip of a request to an endpoint.

use std::iter;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use warmlane_plugin::Pick;
use warmlane_pool::{Booking, Member, Pool, Snapshot};
use warmlane_types::{Failure, InferenceRequest};

use crate::destination::Destination;
use crate::pick::Picked;

/// A stream notes its endpoint's progress this often, since threads share that memory.
const PROGRESS_INTERVAL: Duration = Duration::from_millis(250);

/// An attempt's load on its endpoints. Dropping it releases that.
#[derive(Debug)]
pub(crate) struct Attempt {
    booking: Booking,
    /// The bookings on prefill and encode endpoints, which work before the primary one answers.
    stage_bookings: Vec<Booking>,
    /// Those endpoints, until the first output clears them of any failure.
    pub(crate) stages: Vec<Arc<Member>>,
    /// Where it was sent, which is a sidecar's port if the pick is a data-parallel rank.
    pub(crate) address: SocketAddr,
    /// Where a proxy that retries by itself goes next, in this order.
    pub(crate) fallbacks: Vec<SocketAddr>,
    pub(crate) sent: Instant,
    /// How long its endpoints may make no progress, if their progress can be seen.
    pub(crate) stall_limit: Option<Duration>,
    /// If it is a retry, the failure before it and the retries that are wasted if the request fails.
    pub(crate) stake: Option<(Failure, usize)>,
    /// When its output last counted as its endpoint's progress. It is `None` before the first.
    noted_at: Option<Instant>,
    /// Whether its failure has been reported.
    pub(crate) has_failed: bool,
}

/// The load of one pick: on its primary endpoint, and on the stages.
pub(crate) struct Bookings(Booking, Vec<Booking>);

impl Bookings {
    /// Books what was `picked` from `members`, so that the next pick sees it, if each endpoint `is_below_limit`.
    pub(crate) fn of(
        picked: &Picked<'_>,
        members: &Snapshot,
        is_below_limit: impl Fn(&Member) -> bool,
    ) -> Option<Self> {
        let book = |pick: &Pick<'_>| {
            let member = &members[picked.positions[pick.first().index()]];
            Booking::if_room(member.clone(), pick.cost(), &is_below_limit)
        };
        let placement = &picked.placement;
        Some(Self(
            book(placement.primary())?,
            placement.stages().iter().map(book).collect::<Option<_>>()?,
        ))
    }
}

impl Attempt {
    pub(crate) fn begin(
        pool: &Pool,
        request: &InferenceRequest,
        Bookings(booking, stage_bookings): Bookings,
        destination: &Destination,
        now: Instant,
    ) -> Self {
        for booking in iter::once(&booking).chain(&stage_bookings) {
            pool.report_pick(booking.member(), &request.model);
        }
        Self {
            booking,
            stages: stage_bookings.iter().map(|booking| booking.member().clone()).collect(),
            stage_bookings,
            address: destination.address,
            fallbacks: destination.fallbacks.clone(),
            sent: now,
            stall_limit: None,
            stake: None,
            noted_at: None,
            has_failed: false,
        }
    }

    /// Books the tokens that the hooks have set on `picks`: the primary, and then the stages.
    pub(crate) fn set_costs<'a>(&mut self, picks: impl Iterator<Item = &'a Pick<'a>>) {
        let bookings = iter::once(&mut self.booking).chain(&mut self.stage_bookings);
        for (booking, pick) in bookings.zip(picks) {
            booking.set_cost(pick.cost());
        }
    }

    pub(crate) fn member(&self) -> &Arc<Member> {
        self.booking.member()
    }

    /// Its endpoint, and then the stages.
    pub(crate) fn members(&self) -> impl Iterator<Item = &Arc<Member>> {
        iter::once(self.member()).chain(&self.stages)
    }

    /// A sidecar passes on a prefill pod's failure as its own, so its endpoint may be worth another try.
    pub(crate) fn may_be_stages_fault(&self, failure: Failure) -> bool {
        !self.stages.is_empty() && matches!(failure, Failure::Status(_) | Failure::Stalled)
    }

    /// Moves its load to `member`, which a proxy has sent it to.
    pub(crate) fn move_to(&mut self, member: Arc<Member>) {
        self.address = member.endpoint().address();
        self.booking.move_to(member);
    }

    /// Releases the tokens that were booked until the first output.
    pub(crate) fn end_prefill(&mut self) {
        self.booking.end_prefill();
    }

    /// Releases the load on the stages.
    #[inline]
    pub(crate) fn end_stages(&mut self) {
        self.stage_bookings.clear();
    }

    pub(crate) fn has_output(&self) -> bool {
        self.noted_at.is_some()
    }

    /// Counts output as its endpoint's progress.
    #[inline]
    pub(crate) fn note_output(&mut self, now: Instant) {
        if self.noted_at.is_none_or(|time| now >= time + PROGRESS_INTERVAL) {
            self.noted_at = Some(now);
            self.booking.member().note_progress(now);
        }
    }

    /// Whether its endpoints have made no progress for longer than the limit.
    pub(crate) fn has_stalled(&self, now: Instant) -> bool {
        self.stall_limit.is_some_and(|limit| stalled_for(self.members(), self.sent, now) >= limit)
    }
}

/// The time for which `members` have made no progress on any request, since `sent` at most.
///
/// A decode pod rightly does nothing while its prefill pod works. So the progress of one member counts for
/// the others, unless they report requests of their own.
pub(crate) fn stalled_for<'a>(
    members: impl Iterator<Item = &'a Arc<Member>>,
    sent: Instant,
    now: Instant,
) -> Duration {
    let (mut latest, mut earliest_busy) = (sent, now);
    for member in members {
        let progress = member.activity().progress.map_or(sent, |time| time.max(sent));
        latest = latest.max(progress);
        if member.reports_requests() {
            earliest_busy = earliest_busy.min(progress);
        }
    }
    now.saturating_duration_since(latest.min(earliest_busy))
}
