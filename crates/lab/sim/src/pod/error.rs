use axum::response::{IntoResponse, Response};
use http::StatusCode;
use serde_json::Value;

use super::headers::JSON;
use crate::engine::Refusal;

/// Why a request is not served. As a response it has vLLM's error format.
#[derive(Debug, thiserror::Error)]
pub(super) enum ApiError {
    #[error("cannot read the body: {0}")]
    Unreadable(#[from] axum::extract::rejection::BytesRejection),
    #[error("invalid request: {0}")]
    Malformed(#[from] serde_json::Error),
    #[error("`{parameter}` must be {expected}")]
    Invalid { parameter: &'static str, expected: &'static str },
    #[error("The model `{asked}` does not exist. Valid aliases: {served}.")]
    UnknownModel { asked: String, served: String },
    #[error("the pod at {0} failed: {1}")]
    Peer(std::net::SocketAddr, String),
    #[error(transparent)]
    Refused(#[from] Refusal),
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let bad_request = |parameter| (StatusCode::BAD_REQUEST, "BadRequestError", parameter);
        let (status, kind, parameter) = match &self {
            Self::Unreadable(rejection) => (rejection.status(), "BadRequestError", None),
            Self::Malformed(_) => (StatusCode::BAD_REQUEST, "Bad Request", None),
            Self::Invalid { parameter, .. } => bad_request(Some(*parameter)),
            Self::UnknownModel { .. } => (StatusCode::NOT_FOUND, "NotFoundError", Some("model")),
            Self::Peer(..) => (StatusCode::BAD_GATEWAY, "BadGateway", None),
            Self::Refused(_) => bad_request(Some("input_tokens")),
        };
        let (message, parameter) = (Value::from(self.to_string()), Value::from(parameter));
        let code = status.as_u16();
        let body = format!(
            r#"{{"error":{{"message":{message},"type":"{kind}","param":{parameter},"code":{code}}}}}"#
        );
        (status, JSON, body).into_response()
    }
}
