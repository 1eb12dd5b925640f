use warmlane_plugin::{
    Candidate, Error, Filter, InferenceRequest, Plugin, RequestState, Setup, config, register,
};

use crate::affinity::Affinity;

register!(
    "session-affinity-filter",
    Affinity<FilterConfig>: Filter + DataProducer + PreRequest + PostResponse,
);

/// Keeps only the endpoint that served the request's session. If that is not a candidate, it keeps
/// all.
#[config]
pub(crate) struct FilterConfig(crate::config::Config);

impl Plugin for Affinity<FilterConfig> {
    type Config = FilterConfig;

    fn build(FilterConfig(config): FilterConfig, setup: &mut Setup<'_>) -> Result<Self, Error> {
        Self::new(config, setup)
    }
}

impl Filter for Affinity<FilterConfig> {
    fn filter(
        &self,
        _: &InferenceRequest,
        state: &RequestState,
        candidates: &mut Vec<Candidate<'_>>,
    ) {
        if let Some(position) = self.find(state, candidates) {
            candidates.swap(0, position);
            candidates.truncate(1);
        }
    }
}

#[cfg(test)]
mod tests {
    use warmlane_testkit::{Harness, Pod, Reply, RequestBuilder, request};

    const TYPE: &str = "session-affinity-filter";

    #[test]
    fn a_token_names_the_endpoint_and_a_useless_one_keeps_all() {
        let (mut filter, pods) = (Harness::new(TYPE, ""), Pod::many(3));
        let served = filter.serve(request(), &pods[1..], &Reply::whole("Hi"));
        let token = "ZGVmYXVsdC9wb2QtMQ==";
        assert_eq!(served.response_headers.iter().next(), Some(("x-session-token", Some(token))));
        for (token, kept) in [(token, &[1][..]), ("YS9i", &[0, 1, 2]), ("%", &[0, 1, 2])] {
            let request = request().with_header("x-session-token", token);
            assert_eq!(filter.produce(&request, &pods).filter(&request, &pods), kept);
        }
    }

    #[test]
    fn refuses_what_could_never_work() {
        let by_id = |fields| format!("{{strategy: session_id, sessionIdConfig: {{{fields}}}}}");
        for (parameters, cause) in [
            ("profileName: prefill".into(), "must name a scheduling profile"),
            ("encodedEndpointHeaderConfig: {header: a b}".into(), "is not a header's name"),
            (by_id("evictionTtlSeconds: -1"), "must be above 0"),
            (by_id("sources: [{}]"), "exactly one of"),
            (by_id("sources: [attribute: agent-identity]"), "\"agent-identity\" is not supported"),
        ] {
            let refusal = Harness::refusal(TYPE, &parameters);
            assert!(refusal.contains(cause), "{refusal}");
        }
    }
}
