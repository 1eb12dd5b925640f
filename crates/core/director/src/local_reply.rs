//! A response of Warmlane's own: an error, or the list of models.

use std::time::Duration;

use bytes::Bytes;
use warmlane_types::{Api, ErrorCode, HeaderEdits, InferenceRequest, Rejection};

/// The response that a driver gives in place of an endpoint's.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LocalReply {
    /// The HTTP status.
    pub status: u16,
    /// Its headers.
    pub headers: HeaderEdits,
    /// JSON, in the format of the API that was called.
    pub body: Bytes,
}

impl LocalReply {
    pub(crate) fn new(status: u16, json: Vec<u8>) -> Self {
        let mut headers = HeaderEdits::default();
        headers.set("content-type", "application/json");
        Self { status, headers, body: json.into() }
    }

    pub(crate) fn refusal(request: &InferenceRequest, rejection: &Rejection) -> Self {
        let status = rejection.code.status();
        tracing::debug!(
            request_id = request.id,
            status,
            cause = rejection.message,
            "request refused"
        );
        let api = match request.api {
            Api::Other if request.headers.get("anthropic-version").is_some() => Api::Messages,
            api => api,
        };
        let mut reply = Self::new(status, warmlane_parser::error_body(api, rejection));
        if let Some(reason) = rejection.dropped_reason {
            reply.headers.set("x-llm-d-request-dropped-reason", reason);
        }
        if let Some(pause) = rejection.retry_after.or((status == 429).then_some(Duration::ZERO)) {
            reply.headers.set("retry-after", pause.as_secs_f64().ceil().max(1.0).to_string());
        }
        if rejection.code == ErrorCode::Unauthorized {
            reply.headers.set("www-authenticate", "Bearer");
        }
        reply
    }
}
