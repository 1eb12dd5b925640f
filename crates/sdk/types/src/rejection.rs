use std::time::Duration;

/// A refusal to route a request. The client reads the message, so it never quotes a prompt.
///
/// ```
/// # use warmlane_types::*;
/// let rejection = Rejection::new(ErrorCode::ResourceExhausted, "the tenant is over its quota")
///     .with_dropped_reason("quota");
/// assert_eq!(rejection.code.status(), 429);
/// assert_eq!(rejection.to_string(), "the tenant is over its quota");
/// ```
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
#[non_exhaustive]
pub struct Rejection {
    /// The kind of refusal, which decides the HTTP status.
    pub code: ErrorCode,
    /// The cause, in a sentence.
    pub message: String,
    /// The value of the `x-llm-d-request-dropped-reason` header, if it gets one.
    pub dropped_reason: Option<&'static str>,
    /// The value of the `retry-after` header. For a 429 it defaults to one second.
    pub retry_after: Option<Duration>,
}

impl Rejection {
    /// A refusal of kind `code`.
    pub fn new(code: ErrorCode, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), dropped_reason: None, retry_after: None }
    }

    /// Sets [`Rejection::dropped_reason`].
    #[must_use]
    pub fn with_dropped_reason(self, reason: &'static str) -> Self {
        Self { dropped_reason: Some(reason), ..self }
    }
}

/// The kind of a [`Rejection`].
///
/// ```
/// # use warmlane_types::*;
/// assert_eq!(ErrorCode::Forbidden.status(), 403);
/// assert_eq!(ErrorCode::Forbidden.as_str(), "Forbidden");
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorCode {
    /// 400.
    BadRequest,
    /// 401.
    Unauthorized,
    /// 403.
    Forbidden,
    /// 404.
    NotFound,
    /// 408.
    RequestTimeout,
    /// 412.
    PreconditionFailed,
    /// 413.
    PayloadTooLarge,
    /// 429.
    ResourceExhausted,
    /// 500.
    Internal,
    /// 502.
    BadGateway,
    /// 503.
    ServiceUnavailable,
}

impl ErrorCode {
    /// The HTTP status.
    pub fn status(self) -> u16 {
        self.status_and_name().0
    }

    /// The value of the `error_code` metric label.
    pub fn as_str(self) -> &'static str {
        self.status_and_name().1
    }

    fn status_and_name(self) -> (u16, &'static str) {
        match self {
            Self::BadRequest => (400, "BadRequest"),
            Self::Unauthorized => (401, "Unauthorized"),
            Self::Forbidden => (403, "Forbidden"),
            Self::NotFound => (404, "NotFound"),
            Self::RequestTimeout => (408, "RequestTimeout"),
            Self::PreconditionFailed => (412, "PreconditionFailed"),
            Self::PayloadTooLarge => (413, "PayloadTooLarge"),
            Self::ResourceExhausted => (429, "ResourceExhausted"),
            Self::Internal => (500, "Internal"),
            Self::BadGateway => (502, "BadGateway"),
            Self::ServiceUnavailable => (503, "ServiceUnavailable"),
        }
    }
}
