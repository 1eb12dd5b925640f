//! Which redirects a call follows: those that stay on its pod.

use std::net::{IpAddr, SocketAddr};

use http::header::LOCATION;
use http::response::Parts;
use http::uri::Scheme;
use http::{StatusCode, Uri};
use warmlane_plugin::PodRequest;

/// The path at which `response` asks for `request` again, unless that is on another address or port.
pub(crate) fn path(request: &PodRequest, response: &Parts) -> Option<String> {
    let keeps_method = match response.status {
        StatusCode::TEMPORARY_REDIRECT | StatusCode::PERMANENT_REDIRECT => true,
        StatusCode::MOVED_PERMANENTLY | StatusCode::FOUND | StatusCode::SEE_OTHER => {
            request.json.is_none()
        }
        _ => false,
    };
    let location = response.headers.get(LOCATION).filter(|_| keeps_method)?.to_str().ok()?;
    let own_scheme = if request.tls.is_some() { "https" } else { "http" };
    if location.starts_with("//") {
        path_on(request.address, &format!("{own_scheme}:{location}"))
    } else if location.starts_with('/') {
        Some(location.to_owned())
    } else if location.contains("://") {
        path_on(request.address, location)
    } else {
        let (folder, _) = request.path.split('?').next()?.rsplit_once('/')?;
        Some(format!("{folder}/{location}"))
    }
}

/// The scheme may differ, since a server behind a TLS sidecar does not know of it.
fn path_on(address: SocketAddr, url: &str) -> Option<String> {
    let url: Uri = url.parse().ok()?;
    let ip: IpAddr = url.host()?.trim_matches(['[', ']']).parse().ok()?;
    let port =
        url.port_u16().unwrap_or(if url.scheme() == Some(&Scheme::HTTPS) { 443 } else { 80 });
    let path = url.path_and_query()?;
    (ip == address.ip() && port == address.port()).then(|| path.to_string())
}

#[cfg(test)]
mod tests {
    use http::Response;

    use super::*;

    fn followed(request: &PodRequest, status: u16, location: &str) -> Option<String> {
        let response = Response::builder().status(status).header(LOCATION, location).body(());
        path(request, &response.unwrap().into_parts().0)
    }

    #[test]
    fn only_a_location_on_the_same_address_and_port_is_followed() {
        let request = PodRequest::get("[::1]:80".parse().unwrap(), "/v1/metrics?a=/b");
        for own in ["/v1/next", "next", "http://[::1]:80/v1/next", "//[::1]/v1/next"] {
            assert_eq!(followed(&request, 302, own).as_deref(), Some("/v1/next"), "{own}");
        }
        for other in ["http://[::2]/", "http://[::1]:81/", "https://[::1]/", "//other.example/"] {
            assert_eq!(followed(&request, 307, other), None, "{other}");
        }
    }

    #[test]
    fn a_post_is_sent_again_only_where_the_status_says_so() {
        let mut request = PodRequest::get("[::1]:80".parse().unwrap(), "/tokenize");
        request.json = Some("{}".into());
        let is_followed = |status| followed(&request, status, "/next").is_some();
        assert_eq!([201, 302, 303, 307, 308].map(is_followed), [false, false, false, true, true]);
    }
}
