//! The role that says how long work takes on the pool's engines.

use std::time::Duration;

use warmlane_types::{Endpoint, InferenceRequest};

use crate::{Candidate, RequestState};

/// Knows what work costs on the pool's engines. It has no say in a pick.
///
/// `explain` tells a slow pod from a long prompt by it, and it gives `warmlane_pods_needed`. The first in a
/// profile is asked.
///
/// ```
/// # use std::time::Duration;
/// # use warmlane_plugin::*;
/// # use warmlane_testkit::{Pod, request};
/// /// Engines that prefill 10,000 tokens a second, and cache nothing.
/// struct Datasheet;
///
/// impl Estimator for Datasheet {
///     fn estimate(&self, request: &InferenceRequest, _: &RequestState, _: &Candidate<'_>) -> Option<TimeEstimate> {
///         let mut time = TimeEstimate::default();
///         time.prefill = Duration::from_micros(100 * request.prompt.tokens());
///         time.cold_prefill = time.prefill;
///         Some(time)
///     }
/// }
///
/// assert!(Datasheet.estimate(&request(), &RequestState::default(), &Pod::new("a").candidate(0)).is_some());
/// ```
pub trait Estimator: Send + Sync {
    /// What `request` should take on `candidate`, or `None` while too little is known.
    fn estimate(
        &self,
        request: &InferenceRequest,
        state: &RequestState,
        candidate: &Candidate<'_>,
    ) -> Option<TimeEstimate>;

    /// How many times as long as the usual endpoint this one takes over the same work.
    fn slowdown(&self, endpoint: &Endpoint) -> Option<f64> {
        let _ = endpoint;
        None
    }

    /// How many endpoints this replica's recent requests need, while so many are `waiting` in its queue.
    fn pods_needed(&self, waiting: usize) -> Option<f64> {
        let _ = waiting;
        None
    }
}

/// What a request would take on an endpoint with a candidate's load and cache, and the pool's usual speed.
///
/// ```
/// # use std::time::Duration;
/// # use warmlane_plugin::*;
/// let mut time = TimeEstimate::default();
/// (time.queue, time.prefill) = (Duration::from_millis(30), Duration::from_millis(50));
/// assert_eq!(time.first_token(), Duration::from_millis(80));
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct TimeEstimate {
    /// The prefill of earlier requests that it would wait for.
    pub queue: Duration,
    /// Its own prefill.
    pub prefill: Duration,
    /// Its own prefill if nothing were cached.
    pub cold_prefill: Duration,
    /// All else before its first token.
    pub start_up: Duration,
    /// The time for each later token.
    pub step: Duration,
    /// How many times as long as all these the candidate itself takes, if that is known.
    pub slowdown: Option<f64>,
}

impl TimeEstimate {
    /// The time from its being sent to its first token.
    pub fn first_token(&self) -> Duration {
        self.queue.saturating_add(self.prefill).saturating_add(self.start_up)
    }
}
