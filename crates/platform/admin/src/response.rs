use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use serde::Serialize;

use crate::view::Failure;

pub(crate) fn ok(body: &impl Serialize) -> Response {
    let json = serde_json::to_vec(body).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR);
    json.map(|json| ([(CONTENT_TYPE, "application/json")], json)).into_response()
}

pub(crate) fn failure(status: StatusCode, message: impl Into<String>) -> Response {
    (status, ok(&Failure { error: message.into() })).into_response()
}
