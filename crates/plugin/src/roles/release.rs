//! The role that says when an endpoint can start on a request.

use std::time::Duration;

use warmlane_types::InferenceRequest;

use crate::{Candidate, RequestState};

/// Holds a request in Warmlane's queue while it would only wait in an engine's.
///
/// A request goes at once if its [`Need`] fits the [`Room`] of the picked endpoint. Otherwise it waits for
/// the first endpoint of its [`Preference`] that has room. A hold never leads to a refusal.
///
/// ```
/// # use std::time::Duration;
/// # use warmlane_plugin::*;
/// # use warmlane_testkit::Pod;
/// /// Holds a request for up to five seconds while its engine has a queue.
/// struct NoQueueing;
///
/// impl ReleasePolicy for NoQueueing {
///     fn room(&self, pod: &Candidate<'_>) -> Room {
///         if pod.waiting() > Some(0) { Room::NONE } else { Room::UNLIMITED }
///     }
///
///     fn need(&self, _: &InferenceRequest, _: &RequestState, _: &Candidate<'_>, waited: Duration) -> Option<Need> {
///         Need::until(Duration::from_secs(5), waited)
///     }
/// }
///
/// assert_eq!(NoQueueing.room(&Pod::new("a").waiting(1).candidate(0)), Room::NONE);
/// ```
pub trait ReleasePolicy: Send + Sync {
    /// What `candidate` can take now. It runs while the queue is locked, so it must be quick.
    fn room(&self, candidate: &Candidate<'_>) -> Room;

    /// What `request`, which has `waited` so long, needs of `candidate`. With `None` it is not held.
    fn need(
        &self,
        request: &InferenceRequest,
        state: &RequestState,
        candidate: &Candidate<'_>,
        waited: Duration,
    ) -> Option<Need>;

    /// Which of the `candidates` a held `request` waits for. The profile has `picked` one of them.
    fn preference(
        &self,
        request: &InferenceRequest,
        state: &RequestState,
        candidates: &[Candidate<'_>],
        picked: &Candidate<'_>,
    ) -> Preference {
        let _ = (request, state, candidates, picked);
        Preference::default()
    }
}

/// What an endpoint can take.
///
/// ```
/// # use std::time::Duration;
/// # use warmlane_plugin::*;
/// let mut need = Need::until(Duration::MAX, Duration::ZERO).unwrap();
/// need.tokens = 500;
/// let room = Room::new(Duration::ZERO, 1000, 200);
/// assert!(room.fits(&need));
/// need.is_new = true;
/// assert!(!room.fits(&need));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Room {
    /// How long it should stay busy with what it has. It is asked again then, and whenever its load changes.
    pub busy_for: Duration,
    /// The tokens that fit in its KV cache.
    pub tokens: u64,
    /// The tokens that fit without evicting a conversation that is between turns.
    pub spare_tokens: u64,
}

impl Room {
    /// Room for anything.
    pub const UNLIMITED: Self = Self::new(Duration::ZERO, u64::MAX, u64::MAX);

    /// No room until the endpoint's load or metrics change.
    pub const NONE: Self = Self::new(Duration::MAX, 0, 0);

    /// Room with all parts given.
    pub const fn new(busy_for: Duration, tokens: u64, spare_tokens: u64) -> Self {
        Self { busy_for, tokens, spare_tokens }
    }

    /// Whether a request with this `need` can start at once.
    pub fn fits(&self, need: &Need) -> bool {
        let tokens = if need.is_new { self.spare_tokens } else { self.tokens };
        self.busy_for.is_zero() && need.tokens <= tokens
    }
}

/// What a request needs of one endpoint.
///
/// ```
/// # use std::time::Duration;
/// # use warmlane_plugin::*;
/// let [limit, waited] = [5, 2].map(Duration::from_secs);
/// assert_eq!(Need::until(limit, waited).unwrap().valid_for, Duration::from_secs(3));
/// assert_eq!(Need::until(limit, limit), None);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Need {
    /// Its tokens in the KV cache.
    pub tokens: u64,
    /// Whether it starts a conversation there, and so gets only [`Room::spare_tokens`].
    pub is_new: bool,
    /// It is ordered as if it had come this much later, unless flow control's ordering policy decides.
    pub delay: Duration,
    /// The policy is asked again after this long, at the latest.
    pub valid_for: Duration,
}

impl Need {
    /// The need of an endpoint that is not busy, until the request has `waited` for the `limit`.
    pub fn until(limit: Duration, waited: Duration) -> Option<Self> {
        let valid_for = limit.checked_sub(waited).filter(|left| !left.is_zero())?;
        Some(Self { tokens: 0, is_new: false, delay: Duration::ZERO, valid_for })
    }
}

/// The endpoints that a held request would rather have. By default it takes any.
///
/// ```
/// # use std::time::Duration;
/// # use warmlane_plugin::*;
/// fn the_pick_for_a_second(picked: &Candidate<'_>) -> Preference {
///     Preference::new(vec![picked.index()], Duration::from_secs(1))
/// }
/// # assert_eq!(the_pick_for_a_second(&warmlane_testkit::Pod::new("a").candidate(3)).indexes, [3]);
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Preference {
    /// Their [indexes](Candidate::index), best first. The request has a place in the queue for each, so keep
    /// them few.
    pub indexes: Vec<usize>,
    /// How long from its arrival it waits for those alone.
    pub patience: Duration,
}

impl Preference {
    /// A preference with both parts given.
    pub fn new(indexes: Vec<usize>, patience: Duration) -> Self {
        Self { indexes, patience }
    }
}
