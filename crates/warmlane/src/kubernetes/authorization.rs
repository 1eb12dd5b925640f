use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::header::{AUTHORIZATION, WWW_AUTHENTICATE};
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use warmlane_kubernetes::{Reviewer, Verdict};

/// Passes `request` on if its bearer token may get its path.
pub(super) async fn check(
    State(reviewer): State<Arc<Reviewer>>,
    request: Request,
    next: Next,
) -> Response {
    let verdict = match bearer_token(request.headers()) {
        Some(token) => reviewer.review(token, request.uri().path()).await,
        None => Verdict::Unauthenticated,
    };
    match verdict {
        Verdict::Allowed => next.run(request).await,
        Verdict::Unauthenticated => {
            let challenge = [(WWW_AUTHENTICATE, "Bearer")];
            (StatusCode::UNAUTHORIZED, challenge, "a valid bearer token is needed\n")
                .into_response()
        }
        Verdict::Forbidden => {
            (StatusCode::FORBIDDEN, "this token may not get this path\n").into_response()
        }
        Verdict::Unavailable(cause) => {
            tracing::warn!(cause, "cannot review a token for /metrics");
            (StatusCode::SERVICE_UNAVAILABLE, "the token cannot be reviewed\n").into_response()
        }
    }
}

fn bearer_token(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    Some(token.trim()).filter(|token| scheme.eq_ignore_ascii_case("bearer") && !token.is_empty())
}
