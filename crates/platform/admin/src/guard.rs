//! Keeps web pages from other sites away from a port that has no authentication.

use std::net::IpAddr;

use axum::extract::{Request, State};
use axum::http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, HOST, ORIGIN, X_CONTENT_TYPE_OPTIONS,
};
use axum::http::uri::Authority;
use axum::http::{HeaderValue, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

use crate::response::failure;

/// The page may load only our own files, and no script may turn a string into markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'";

/// Refuses DNS rebinding and cross-site POSTs on a port bound to `address`, and adds security
/// headers.
pub(crate) async fn guard(State(address): State<IpAddr>, request: Request, next: Next) -> Response {
    let headers = request.headers();
    let response = if address.to_canonical().is_loopback()
        && !headers.get(HOST).is_some_and(is_literal_host)
    {
        failure(StatusCode::FORBIDDEN, "the Host header must be localhost or an IP address")
    } else if !request.method().is_safe() && headers.contains_key(ORIGIN) {
        // Browsers add it to every POST, and the page itself sends none.
        failure(
            StatusCode::FORBIDDEN,
            "only a read may come from a web page, or have an Origin header",
        )
    } else {
        next.run(request).await
    };
    let headers = [
        (CONTENT_SECURITY_POLICY, POLICY),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (CACHE_CONTROL, "no-store"),
    ];
    (headers, response).into_response()
}

/// Whether `host` is `localhost` or an IP address, which DNS rebinding cannot produce.
fn is_literal_host(host: &HeaderValue) -> bool {
    Authority::try_from(host.as_bytes()).is_ok_and(|authority| {
        let name = authority.host();
        name.eq_ignore_ascii_case("localhost")
            || name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_localhost_and_addresses_are_literal() {
        for host in ["localhost", "LocalHost:80", "127.0.0.1:9004", "[::1]:9004", "[::1]"] {
            assert!(is_literal_host(&HeaderValue::from_static(host)), "{host}");
        }
        for host in ["", "a.example", "localhost.example", "127.0.0.1.example:9004", "a b"] {
            assert!(!is_literal_host(&HeaderValue::from_static(host)), "{host}");
        }
    }
}
