//! The roles that decide what follows a failed attempt.

use std::time::Duration;

use warmlane_types::{EndpointKey, Failure, InferenceRequest};

use crate::state::RequestState;

/// Says which failed attempts are made again on another endpoint. A profile has one.
///
/// Warmlane's retry budget applies on top of it. An attempt that reached no endpoint is always safe to
/// repeat, whatever [`RetryPolicy::is_repeatable`] says.
///
/// ```
/// use warmlane_plugin::{Api, Failure, InferenceRequest, RetryPolicy};
///
/// struct OnlyOverload;
///
/// impl RetryPolicy for OnlyOverload {
///     fn max_attempts(&self) -> usize {
///         2
///     }
///
///     fn is_repeatable(&self, request: &InferenceRequest) -> bool {
///         request.api == Api::Chat
///     }
///
///     fn retries(&self, failure: Failure) -> bool {
///         matches!(failure, Failure::Unreachable | Failure::Status(429))
///     }
/// }
///
/// assert!(!OnlyOverload.retries(Failure::Status(500)));
/// ```
pub trait RetryPolicy: Send + Sync {
    /// The most attempts that a request makes before its answer begins.
    fn max_attempts(&self) -> usize;

    /// Whether it does no harm if two endpoints both run `request`. It is asked once, with the body.
    fn is_repeatable(&self, request: &InferenceRequest) -> bool;

    /// Whether another endpoint might succeed after this `failure`.
    fn retries(&self, failure: Failure) -> bool;
}

/// Says whose fault a failure is. A profile has one.
///
/// The pool acts on its verdicts: it counts strikes, demotes, probes and restores.
///
/// ```
/// use warmlane_plugin::*;
///
/// struct AnyServerError;
///
/// impl HealthPolicy for AnyServerError {
///     fn judge(
///         &self,
///         _: &InferenceRequest,
///         _: &RequestState,
///         attempt: &AttemptReport<'_>,
///     ) -> Vec<Verdict> {
///         match attempt.failure {
///             Some(Failure::Status(500..)) => vec![Verdict::Strike(attempt.endpoints[0])],
///             _ => Vec::new(),
///         }
///     }
/// }
/// ```
#[expect(unused_variables, reason = "the default methods name their parameters for the docs")]
pub trait HealthPolicy: Send + Sync {
    /// The endpoints that `request` gets only if no other is allowed. It is asked before each pick, with
    /// the body.
    fn avoid(&self, request: &InferenceRequest, state: &mut RequestState) -> Vec<EndpointKey> {
        Vec::new()
    }

    /// How long an endpoint that has `request` may make no progress, before that is [`Failure::Stalled`].
    fn stall_limit(&self, request: &InferenceRequest) -> Option<Duration> {
        None
    }

    /// Judges an attempt that has failed, or that has given its first output. It may blame the endpoints
    /// of earlier attempts too.
    fn judge(
        &self,
        request: &InferenceRequest,
        state: &RequestState,
        attempt: &AttemptReport<'_>,
    ) -> Vec<Verdict>;
}

/// What a [`HealthPolicy`] is told of an attempt.
///
/// ```
/// use warmlane_plugin::{AttemptReport, Failure};
///
/// let mut attempt = AttemptReport::new(&[], Some(Failure::Broken));
/// attempt.has_output = true;
/// ```
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct AttemptReport<'a> {
    /// Its endpoint, and then those of any prefill and encode stages.
    pub endpoints: &'a [EndpointKey],
    /// How it failed, or `None` if its answer has just begun.
    pub failure: Option<Failure>,
    /// Whether its answer had begun before the failure.
    pub has_output: bool,
    /// Whether the request goes on to another endpoint.
    pub is_retried: bool,
    /// The time since it was sent, or since its endpoints last made progress if that is later.
    pub stalled_for: Duration,
    /// The time since its endpoint last made progress on any request, if it ever has.
    pub since_progress: Option<Duration>,
    /// After a failure, whether some other endpoint has made progress and has not failed since.
    pub do_others_serve: bool,
}

impl<'a> AttemptReport<'a> {
    /// A report with nothing else known, for a test.
    pub fn new(endpoints: &'a [EndpointKey], failure: Option<Failure>) -> Self {
        Self {
            endpoints,
            failure,
            has_output: false,
            is_retried: false,
            stalled_for: Duration::ZERO,
            since_progress: None,
            do_others_serve: false,
        }
    }
}

/// What a [`HealthPolicy`] holds against an endpoint.
///
/// ```
/// use warmlane_plugin::{EndpointKey, Verdict};
///
/// fn blame(endpoint: EndpointKey, is_certain: bool) -> Verdict {
///     if is_certain { Verdict::Demote(endpoint) } else { Verdict::Strike(endpoint) }
/// }
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// One failure is its fault. Three in a row demote it.
    Strike(EndpointKey),
    /// It is demoted at once.
    Demote(EndpointKey),
}
