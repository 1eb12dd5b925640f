use std::net::{IpAddr, SocketAddr};

use warmlane_plugin::{
    Candidate, Error, Filter, InferenceRequest, Plugin, RequestState, Setup, config, register,
};

register!("header-based-testing-filter", TestingFilter: Filter);

const HEADER: &str = "test-epp-endpoint-selection";
const MAX_CHOICES: usize = 256;

/// Lets the client choose the endpoints, for the gateway conformance tests.
///
/// It keeps those that the header `test-epp-endpoint-selection` lists as `IP` or `IP:PORT`, with
/// commas between: one for each IP, from the first 256 items. Without the header it keeps none.
#[config]
struct TestingFilter {}

impl Plugin for TestingFilter {
    type Config = Self;

    fn build(config: Self, _: &mut Setup<'_>) -> Result<Self, Error> {
        Ok(config)
    }
}

impl Filter for TestingFilter {
    fn filter(
        &self,
        request: &InferenceRequest,
        _: &RequestState,
        candidates: &mut Vec<Candidate<'_>>,
    ) {
        let address = |candidate: &Candidate<'_>| candidate.endpoint().address();
        let choices = request.headers.get(HEADER).unwrap_or_default().split(',');
        let mut kept = Vec::new();
        for (ip, port) in choices.take(MAX_CHOICES).filter_map(parse) {
            let is_chosen = |it: SocketAddr| it.ip() == ip && port.is_none_or(|of| of == it.port());
            if kept.iter().all(|earlier| address(earlier).ip() != ip) {
                kept.extend(candidates.iter().find(|it| is_chosen(address(it))).copied());
            }
        }
        *candidates = kept;
    }
}

fn parse(choice: &str) -> Option<(IpAddr, Option<u16>)> {
    match choice.trim().parse::<SocketAddr>() {
        Ok(address) => Some((address.ip(), Some(address.port()))),
        Err(_) => Some((choice.trim().trim_matches(['[', ']']).parse().ok()?, None)),
    }
}

#[cfg(test)]
mod tests {
    use warmlane_testkit::{Harness, Pod, RequestBuilder, request};

    use super::*;

    #[test]
    fn keeps_one_endpoint_for_each_listed_ip() {
        let filter = Harness::new("header-based-testing-filter", "");
        let kept = |list| filter.filter(&request().with_header(HEADER, list), &Pod::many(2));
        assert_eq!(kept("nonsense, 127.0.0.1 ,127.0.0.1:8000"), [0]);
        assert_eq!(kept("127.0.0.1:1,192.0.2.1"), [0; 0]);
        assert_eq!(filter.filter(&request(), &Pod::many(2)), [0; 0]);
    }

    #[test]
    fn reads_ipv6_with_and_without_brackets() {
        let ip = "::1".parse().unwrap();
        let parsed = ["::1", "[::1]", "[::1]:80"].map(parse);
        assert_eq!(parsed, [Some((ip, None)), Some((ip, None)), Some((ip, Some(80)))]);
    }
}
