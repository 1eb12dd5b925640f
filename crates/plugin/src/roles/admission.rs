//! Roles that decide whether a request is served now, later or not at all.

use std::time::{Duration, Instant};

use async_trait::async_trait;
use warmlane_types::{InferenceRequest, Load, Rejection};

use crate::{Candidate, RequestState};

/// Gives a request its fairness id, if no header does. The first that answers decides.
///
/// It runs before the body has come, so the request has only its id, path and headers.
///
/// ```
/// use warmlane_plugin::{Identifier, InferenceRequest};
/// use warmlane_testkit::{RequestBuilder, request};
///
/// struct TeamIdentifier;
///
/// impl Identifier for TeamIdentifier {
///     fn fairness_id(&self, request: &InferenceRequest) -> Option<String> {
///         request.headers.get("x-team").map(str::to_owned)
///     }
/// }
///
/// assert_eq!(TeamIdentifier.fairness_id(&request().with_header("x-team", "blue")).unwrap(), "blue");
/// ```
pub trait Identifier: Send + Sync {
    /// The request's [`InferenceRequest::fairness_id`], which shows in metrics.
    fn fairness_id(&self, request: &InferenceRequest) -> Option<String>;
}

/// Says how full the pool is. It runs while the queue is locked, so it must be quick.
///
/// ```
/// use warmlane_plugin::{Candidate, Load, SaturationDetector};
/// use warmlane_testkit::{Pod, candidates};
///
/// struct EightEach;
///
/// impl SaturationDetector for EightEach {
///     fn saturation(&self, pods: &[Candidate<'_>], reserved: Load) -> f64 {
///         let booked: u32 = pods.iter().map(|pod| pod.load().requests).sum();
///         f64::from(booked + reserved.requests) / (8.0 * pods.len() as f64)
///     }
/// }
///
/// let pods = [Pod::new("a").load(3, 0)];
/// assert_eq!(EightEach.saturation(&candidates(&pods), Load::new(1, 0)), 0.5);
/// ```
pub trait SaturationDetector: Send + Sync {
    /// 0 for an idle pool, and 1 or more for a full one. There is at least one candidate.
    ///
    /// The candidates are the endpoints that a request may use. `reserved` has been let in but has no endpoint
    /// yet. Count it, or a burst will overshoot.
    fn saturation(&self, candidates: &[Candidate<'_>], reserved: Load) -> f64;

    /// The same for one endpoint, if it has a limit of its own. From 1 up, flow control sends it nothing.
    fn endpoint_saturation(&self, candidate: &Candidate<'_>) -> f64 {
        let _ = candidate;
        0.0
    }
}

/// Says how full the pool may be for a priority still to be let in.
///
/// ```
/// use warmlane_plugin::UsageLimitPolicy;
///
/// struct KeepRoom;
///
/// impl UsageLimitPolicy for KeepRoom {
///     fn ceiling(&self, priority: i32) -> f64 {
///         if priority > 0 { 1.0 } else { 0.8 }
///     }
/// }
///
/// assert_eq!(KeepRoom.ceiling(-1), 0.8);
/// ```
pub trait UsageLimitPolicy: Send + Sync {
    /// The saturation at which requests of `priority` wait. While they do, so do lower ones that
    /// have no other endpoints.
    fn ceiling(&self, priority: i32) -> f64;
}

/// Orders the requests of one flow in the queue.
///
/// ```
/// use std::time::{Duration, Instant};
///
/// use warmlane_plugin::{InferenceRequest, OrderingPolicy};
///
/// struct ShortFirst;
///
/// impl OrderingPolicy for ShortFirst {
///     fn due(&self, request: &InferenceRequest, now: Instant, _: Option<Duration>) -> Option<Instant> {
///         now.checked_add(Duration::from_micros(request.prompt.tokens()))
///     }
/// }
/// ```
pub trait OrderingPolicy: Send + Sync {
    /// When `request`, which joins the queue `now` and may wait for `ttl`, should leave it.
    ///
    /// The earliest goes first, `None` goes last, and ties go in the order that they came.
    fn due(
        &self,
        request: &InferenceRequest,
        now: Instant,
        ttl: Option<Duration>,
    ) -> Option<Instant>;
}

/// Chooses which flow of a priority goes next. It runs while the queue is locked, so it must be quick.
///
/// ```
/// use warmlane_plugin::{FairnessPolicy, QueuedBand};
///
/// struct LongestFirst;
///
/// impl FairnessPolicy for LongestFirst {
///     fn next(&self, band: &QueuedBand<'_>) -> usize {
///         (0..band.flows.len()).max_by_key(|&position| band.flows[position].length).unwrap_or(0)
///     }
/// }
/// ```
pub trait FairnessPolicy: Send + Sync {
    /// A position in [`QueuedBand::flows`].
    fn next(&self, band: &QueuedBand<'_>) -> usize;
}

/// The waiting requests of one priority.
///
/// ```
/// use std::time::Duration;
///
/// use warmlane_plugin::{QueuedBand, QueuedFlow};
///
/// let flows = [QueuedFlow::new("blue", 0, Duration::ZERO)];
/// assert_eq!(QueuedBand::new(&flows, None).priority, 0);
/// ```
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct QueuedBand<'a> {
    /// Their priority.
    pub priority: i32,
    /// Their flows, of which there is at least one.
    pub flows: &'a [QueuedFlow<'a>],
    /// The id of the flow that went last.
    pub last: Option<&'a str>,
}

impl<'a> QueuedBand<'a> {
    /// A band of priority 0, for a test.
    pub fn new(flows: &'a [QueuedFlow<'a>], last: Option<&'a str>) -> Self {
        Self { priority: 0, flows, last }
    }
}

/// The waiting requests of one priority and fairness id.
///
/// ```
/// use std::time::Duration;
///
/// use warmlane_plugin::QueuedFlow;
///
/// let flow = QueuedFlow::new("blue", 7, Duration::from_secs(2));
/// assert_eq!((flow.id, flow.length), ("blue", 1));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct QueuedFlow<'a> {
    /// Their fairness id.
    pub id: &'a str,
    /// How many they are.
    pub length: usize,
    /// The place of the first of them under the [`OrderingPolicy`]. Among flows, the lowest is due first.
    pub rank: u128,
    /// How long that first one has waited.
    pub waited: Duration,
}

impl<'a> QueuedFlow<'a> {
    /// A flow of one request, for a test.
    pub fn new(id: &'a str, rank: u128, waited: Duration) -> Self {
        Self { id, length: 1, rank, waited }
    }
}

/// May refuse a request after the producers have run, before it is scheduled.
///
/// ```
/// use warmlane_plugin::{
///     Admitter, Candidate, ErrorCode, InferenceRequest, Rejection, RequestState, async_trait,
/// };
///
/// struct NoLongPrompts;
///
/// #[async_trait]
/// impl Admitter for NoLongPrompts {
///     async fn admit(
///         &self,
///         request: &InferenceRequest,
///         _: &RequestState,
///         _: &[Candidate<'_>],
///     ) -> Result<(), Rejection> {
///         if request.prompt.tokens() > 100_000 {
///             return Err(Rejection::new(ErrorCode::PayloadTooLarge, "the prompt is too long"));
///         }
///         Ok(())
///     }
/// }
/// ```
#[async_trait]
pub trait Admitter: Send + Sync {
    /// Lets the request go on, or says what the client is told.
    async fn admit(
        &self,
        request: &InferenceRequest,
        state: &RequestState,
        candidates: &[Candidate<'_>],
    ) -> Result<(), Rejection>;

    /// How long [`Admitter::admit`] may wait before the request gets 503.
    fn deadline(&self) -> Duration {
        Duration::from_millis(400)
    }
}
