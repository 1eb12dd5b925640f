use std::fmt;

/// How one attempt on an endpoint went wrong. It does not say whose fault that was.
///
/// ```
/// # use warmlane_types::Failure;
/// assert_eq!(Failure::Status(503).to_string(), "503");
/// assert!(Failure::Status(404).is_unsupported());
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Failure {
    /// There was no connection, so nothing was sent.
    Unreachable,
    /// The connection or the answer broke off.
    Broken,
    /// The endpoint has made no progress, on any request, for too long.
    Stalled,
    /// The response reported success, and held no answer.
    Empty,
    /// The response had this status, or an error event with this code.
    Status(u16),
    /// The proxy went on to a fallback, and did not say why.
    Skipped,
}

impl Failure {
    /// Whether it says that the endpoint lacks the request's model, path or method.
    pub fn is_unsupported(self) -> bool {
        matches!(self, Self::Status(404 | 405 | 501))
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unreachable => f.write_str("unreachable"),
            Self::Broken => f.write_str("broken"),
            Self::Stalled => f.write_str("stalled"),
            Self::Empty => f.write_str("empty"),
            Self::Status(status) => status.fmt(f),
            Self::Skipped => f.write_str("skipped"),
        }
    }
}
