//! An error of Warmlane's own, as a response.

use std::time::Duration;

use bytes::Bytes;
use warmlane_types::{HeaderEdits, InferenceRequest, Rejection};

/// The response that a driver gives in place of an endpoint's.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Refusal {
    /// The HTTP status.
    pub status: u16,
    /// Its headers.
    pub headers: HeaderEdits,
    /// The error, in the format of the API that was called.
    pub body: Bytes,
}

impl Refusal {
    pub(crate) fn new(request: &InferenceRequest, rejection: &Rejection) -> Self {
        let status = rejection.code.status();
        tracing::debug!(
            request_id = request.id,
            status,
            cause = rejection.message,
            "request refused"
        );
        let mut headers = HeaderEdits::default();
        headers.set("content-type", "application/json");
        if let Some(reason) = rejection.dropped_reason {
            headers.set("x-llm-d-request-dropped-reason", reason);
        }
        if let Some(pause) = rejection.retry_after.or((status == 429).then_some(Duration::ZERO)) {
            headers.set("retry-after", pause.as_secs_f64().ceil().max(1.0).to_string());
        }
        Self { status, headers, body: warmlane_parser::error_body(request.api, rejection).into() }
    }
}
