//! One trip of a request to an endpoint.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use warmlane_plugin::Pick;
use warmlane_pool::{Booking, Member, Pool};
use warmlane_types::{InferenceRequest, Outcome};

use crate::destination::Destination;

/// An engine opens a stream long before this. A client that gave up later has waited on one that hangs.
const HANGING: Duration = Duration::from_secs(10);

/// An attempt's load on its endpoints. Dropping it releases that, and tells the pool how they did.
#[derive(Debug)]
pub(crate) struct Attempt {
    pool: Pool,
    booking: Booking,
    /// The bookings on prefill and encode endpoints, which work before the primary one answers.
    stages: Vec<Booking>,
    /// Where it was sent, which is a sidecar's port if the pick is a data-parallel rank.
    pub(crate) address: SocketAddr,
    /// Where a proxy goes next, in this order, if that cannot be reached.
    fallbacks: Vec<SocketAddr>,
    sent: Instant,
    pub(crate) status: Option<u16>,
    verdict: Verdict,
}

/// What an attempt has shown of its endpoint's health.
#[derive(Clone, Copy, Debug)]
enum Verdict {
    Nothing,
    Served,
    Failed,
}

impl Attempt {
    /// Books the `primary` pick and the `stages`, so that the next pick sees them.
    pub(crate) fn begin<'a>(
        pool: &Pool,
        request: &InferenceRequest,
        primary: (&Arc<Member>, &Pick<'_>),
        stages: impl Iterator<Item = (&'a Arc<Member>, &'a Pick<'a>)>,
        destination: &Destination,
        now: Instant,
    ) -> Self {
        let book = |(member, pick): (&Arc<Member>, &Pick<'_>)| {
            pool.report_pick(member, &request.model);
            Booking::new(member.clone(), pick.cost())
        };
        Self {
            pool: pool.clone(),
            booking: book(primary),
            stages: stages.map(book).collect(),
            address: destination.address,
            fallbacks: destination.fallbacks.clone(),
            sent: now,
            status: None,
            verdict: Verdict::Nothing,
        }
    }

    /// Books the tokens that the hooks have set on `picks`: the primary, and then the stages.
    pub(crate) fn set_costs<'a>(&mut self, picks: impl Iterator<Item = &'a Pick<'a>>) {
        for (booking, pick) in [&mut self.booking].into_iter().chain(&mut self.stages).zip(picks) {
            booking.set_cost(pick.cost());
        }
    }

    /// Follows a proxy that has had the request served at `address`, and returns the endpoint there.
    ///
    /// If that is a fallback, those before it have failed. A proxy may also choose an endpoint of its own,
    /// which says nothing of the pick.
    pub(crate) fn follow(&mut self, address: SocketAddr) -> Option<Arc<Member>> {
        if address == self.address {
            return None;
        }
        let members = self.pool.snapshot();
        let at = |address| members.iter().find(|it| it.endpoint().address() == address);
        let member = at(address)?;
        if let Some(position) = self.fallbacks.iter().position(|&it| it == address) {
            self.pool.report_failure(self.booking.member());
            for skipped in self.fallbacks[..position].iter().filter_map(|&it| at(it)) {
                self.pool.report_failure(skipped);
            }
        }
        self.booking.move_to(member.clone());
        self.address = address;
        Some(member.clone())
    }

    /// Releases the tokens that were booked until the first output.
    pub(crate) fn end_prefill(&mut self) {
        self.booking.end_prefill();
    }

    /// Releases the stages, and judges their endpoints by the status that the primary answered with.
    ///
    /// A sidecar passes a stage's failure on as its own, so the two cannot be told apart. Both are blamed,
    /// and the healthy one is cleared by its other requests.
    #[inline]
    pub(crate) fn end_stages(&mut self) {
        for stage in self.stages.drain(..) {
            match self.status {
                Some(500..) => self.pool.report_failure(stage.member()),
                Some(200..300) => self.pool.report_success(stage.member(), self.sent),
                _ => {}
            }
        }
    }

    /// Ends an attempt whose endpoint could not be reached.
    pub(crate) fn end_unreachable(mut self) {
        self.verdict = Verdict::Failed;
    }

    /// Ends the attempt with which `request` has come to this `outcome`.
    pub(crate) fn end(mut self, request: &InferenceRequest, outcome: Outcome, now: Instant) {
        self.verdict = match (outcome, self.status) {
            // A pod can list its models and be unable to serve them, and a 4xx is the client's doing.
            _ if request.prompt.tokens() == 0 => Verdict::Nothing,
            (_, Some(400..500)) => Verdict::Nothing,
            (Outcome::EngineError, _) => Verdict::Failed,
            (Outcome::Cancelled, None) if request.is_streaming && now - self.sent >= HANGING => {
                Verdict::Failed
            }
            (Outcome::Completed, _) => Verdict::Served,
            _ => Verdict::Nothing,
        };
    }
}

impl Drop for Attempt {
    fn drop(&mut self) {
        self.end_stages();
        match self.verdict {
            Verdict::Served => self.pool.report_success(self.booking.member(), self.sent),
            Verdict::Failed => self.pool.report_failure(self.booking.member()),
            Verdict::Nothing => {}
        }
    }
}
