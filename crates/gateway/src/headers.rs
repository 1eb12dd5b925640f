use http::header::{
    CONNECTION, PROXY_AUTHENTICATE, PROXY_AUTHORIZATION, TE, TRANSFER_ENCODING, UPGRADE,
};
use http::{HeaderMap, HeaderName, HeaderValue};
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

/// Removes the headers that describe one connection rather than the message.
pub(crate) fn remove_hop_by_hop(map: &mut HeaderMap) {
    let listed = map
        .get_all(CONNECTION)
        .iter()
        .filter_map(|value| value.to_str().ok())
        .flat_map(|list| list.split(','));
    let listed: Vec<HeaderName> = listed.filter_map(|name| name.trim().parse().ok()).collect();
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
