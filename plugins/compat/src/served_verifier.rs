use warmlane_plugin::{
    Error, HeaderEdits, InferenceRequest, InferenceResponse, Plugin, PostResponse, RequestState,
    Setup, config, register,
};

register!("destination-endpoint-served-verifier", ServedVerifier: PostResponse);

const HEADER: &str = "x-conformance-test-served-endpoint";

/// Tells the client which endpoint the proxy says has answered, for the gateway conformance tests.
///
/// The response header `x-conformance-test-served-endpoint` has its address, or a text that starts
/// with `fail:` if the proxy did not say.
#[config]
struct ServedVerifier {}

impl Plugin for ServedVerifier {
    type Config = Self;

    fn build(config: Self, _: &mut Setup<'_>) -> Result<Self, Error> {
        Ok(config)
    }
}

impl PostResponse for ServedVerifier {
    fn on_headers(
        &self,
        _: &InferenceRequest,
        _: &mut RequestState,
        response: &InferenceResponse<'_>,
        edits: &mut HeaderEdits,
    ) {
        match response.served_by {
            Some(address) => edits.set(HEADER, address.to_string()),
            None => edits.set(HEADER, "fail: the proxy did not say which endpoint served"),
        }
    }
}

#[cfg(test)]
mod tests {
    use warmlane_testkit::{Harness, Pod, request};

    use super::*;

    #[test]
    fn reports_only_what_the_proxy_said() {
        let verifier = Harness::new("destination-endpoint-served-verifier", "");
        let (verifier, pod) = (verifier.role::<dyn PostResponse>(), Pod::new("a"));
        for (said, report) in [("192.0.2.7:80", "192.0.2.7:80"), ("", "fail:")] {
            let mut response = InferenceResponse::pending("id", pod.endpoint());
            response.served_by = said.parse().ok();
            let mut edits = HeaderEdits::default();
            verifier.on_headers(&request(), &mut RequestState::default(), &response, &mut edits);
            let (name, value) = edits.iter().next().unwrap();
            assert!(name == HEADER && value.unwrap().starts_with(report), "{edits:?}");
        }
    }
}
