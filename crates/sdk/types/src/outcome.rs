use std::fmt;

/// How a request that was given an endpoint ended.
///
/// ```
/// # use warmlane_types::*;
/// fn is_endpoints_fault(outcome: Outcome) -> bool {
///     outcome == Outcome::EngineError
/// }
///
/// assert!(!is_endpoints_fault(Outcome::Cancelled));
/// assert_eq!(Outcome::EngineError.as_str(), "engine_error");
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Outcome {
    /// The whole answer was generated, even if the client left before the stream closed.
    Completed,
    /// The endpoint could not be reached, answered with an error, or cut its answer short.
    EngineError,
    /// The client or the proxy disconnected first. Envoy does not say why it ends a stream, so
    /// behind it this also covers an endpoint that breaks off an answer but still accepts
    /// connections.
    Cancelled,
    /// A `PreRequest` hook failed, or Warmlane ran out of sockets, so the request was never forwarded.
    Rejected,
    /// Warmlane stopped first.
    Shutdown,
    /// The proxy asked only for the pick and sent no response, as NGINX Gateway Fabric does.
    Unobserved,
}

impl Outcome {
    /// Its name in logs and metrics.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Completed => "completed",
            Self::EngineError => "engine_error",
            Self::Cancelled => "cancelled",
            Self::Rejected => "rejected",
            Self::Shutdown => "shutdown",
            Self::Unobserved => "unobserved",
        }
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}
