use std::net::SocketAddr;

use http::header::{
    CONNECTION, CONTENT_LENGTH, COOKIE, EXPECT, HOST, PROXY_AUTHENTICATE, PROXY_AUTHORIZATION, TE,
    TRAILER, TRANSFER_ENCODING, UPGRADE,
};
use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, Method, Version};
use warmlane_types::{HeaderEdits, Headers};

/// `map` in the director's terms, after the `pseudo_headers` that Envoy would have sent.
pub(crate) fn copy(pseudo_headers: &[(&str, &str)], map: &HeaderMap) -> Headers {
    let pseudo_headers =
        pseudo_headers.iter().map(|(name, value)| (name.as_bytes(), value.as_bytes()));
    let fields: Vec<_> = pseudo_headers
        .chain(map.iter().map(|(name, value)| (name.as_ref(), value.as_bytes())))
        .collect();
    Headers::from_fields(fields.iter().copied())
}

pub(crate) fn apply(edits: &HeaderEdits, map: &mut HeaderMap) {
    for (name, value) in edits.iter() {
        match (HeaderName::try_from(name), value.map(HeaderValue::try_from)) {
            (Ok(name), Some(Ok(value))) => _ = map.insert(name, value),
            (Ok(name), None) => _ = map.remove(name),
            _ => tracing::warn!(
                name,
                "a plugin set a header that HTTP does not allow; it is left out"
            ),
        }
    }
}

/// Gives a request the form that it has in HTTP/1.1, where the host is a header and cookies share one.
pub(crate) fn to_http1(head: &mut Parts) {
    if let Some(Ok(host)) = head.uri.authority().map(|it| HeaderValue::from_str(it.as_str())) {
        head.headers.insert(HOST, host);
    }
    if head.version == Version::HTTP_2 && head.headers.contains_key(COOKIE) {
        let cookies: Vec<_> =
            head.headers.get_all(COOKIE).iter().map(HeaderValue::as_bytes).collect();
        if let Ok(joined) = HeaderValue::from_bytes(&cookies.join(&b"; "[..])) {
            head.headers.insert(COOKIE, joined);
        }
    }
    head.version = Version::HTTP_11;
}

/// Has a client's headers describe what is sent to `pod`: a whole body of `body_bytes`.
pub(crate) fn prepare_request(
    head: &mut Parts,
    edits: &HeaderEdits,
    body_bytes: usize,
    pod: SocketAddr,
) {
    let map = &mut head.headers;
    let takes_trailers = list(map, TE).any(|item| item.eq_ignore_ascii_case("trailers"));
    remove_hop_by_hop(map);
    map.remove(EXPECT);
    map.remove(TRAILER);
    apply(edits, map);
    if takes_trailers {
        map.insert(TE, HeaderValue::from_static("trailers"));
    }
    // A server may refuse these methods without a length, or wait for their body.
    if body_bytes > 0 || matches!(head.method, Method::POST | Method::PUT | Method::PATCH) {
        map.insert(CONTENT_LENGTH, body_bytes.into());
    }
    if !map.contains_key(HOST)
        && let Ok(host) = HeaderValue::try_from(pod.to_string())
    {
        map.insert(HOST, host);
    }
}

/// Removes the headers that describe one connection rather than the message.
pub(crate) fn remove_hop_by_hop(map: &mut HeaderMap) {
    let listed: Vec<HeaderName> =
        list(map, CONNECTION).filter_map(|name| name.parse().ok()).collect();
    let keep_alive = HeaderName::from_static("keep-alive");
    let always = [
        CONNECTION,
        keep_alive,
        PROXY_AUTHENTICATE,
        PROXY_AUTHORIZATION,
        TE,
        TRANSFER_ENCODING,
        UPGRADE,
    ];
    for name in always.into_iter().chain(listed) {
        map.remove(name);
    }
}

/// The items of a header that is a list.
fn list(map: &HeaderMap, name: HeaderName) -> impl Iterator<Item = &str> {
    let values = map.get_all(name).into_iter().filter_map(|value| value.to_str().ok());
    values.flat_map(|value| value.split(',')).map(str::trim)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn map(fields: &[(&'static str, &'static str)]) -> HeaderMap {
        fields
            .iter()
            .map(|&(name, value)| (HeaderName::from_static(name), HeaderValue::from_static(value)))
            .collect()
    }

    #[test]
    fn only_end_to_end_headers_pass() {
        let mut headers = map(&[
            ("connection", "close, X-Hop"),
            ("x-hop", "1"),
            ("te", "gzip"),
            ("a", "1"),
            ("a", "2"),
        ]);
        remove_hop_by_hop(&mut headers);
        assert_eq!(headers, map(&[("a", "1"), ("a", "2")]));
    }

    #[test]
    fn an_edit_replaces_every_value_and_cannot_inject_a_line() {
        let (mut headers, mut edits) =
            (map(&[("a", "1"), ("a", "2"), ("b", "1")]), HeaderEdits::default());
        edits.set("a", "3");
        edits.remove("b");
        edits.set("c", "1\r\nd: 2");
        apply(&edits, &mut headers);
        assert_eq!(headers, map(&[("a", "3")]));
    }
}
