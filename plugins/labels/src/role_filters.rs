//! Filters by the stage of inference that an endpoint serves.

use warmlane_plugin::{
    Candidate, Error, Filter, InferenceRequest, Plugin, RequestState, Setup, config, register,
};

const ROLE_LABEL: &str = "llm-d.ai/role";

/// Keeps the endpoints that decode.
///
/// Their label `llm-d.ai/role` is `decode`, `prefill-decode`, `both` or `encode-prefill-decode`, or
/// they have no such label.
#[config]
struct DecodeFilter {}

/// Keeps the endpoints that prefill.
///
/// Their label `llm-d.ai/role` is `prefill`, `encode-prefill`, `prefill-decode`, `both` or
/// `encode-prefill-decode`.
#[config]
struct PrefillFilter {}

/// Keeps the endpoints that encode media.
///
/// Their label `llm-d.ai/role` is `encode`, `encode-prefill` or `encode-prefill-decode`.
#[config]
struct EncodeFilter {}

macro_rules! role_filter {
    ($name:literal, $filter:ident, $roles:pat) => {
        register!($name, $filter: Filter);

        impl Plugin for $filter {
            type Config = Self;

            fn build(config: Self, _: &mut Setup<'_>) -> Result<Self, Error> {
                Ok(config)
            }
        }

        impl Filter for $filter {
            fn filter(&self, _: &InferenceRequest, _: &RequestState, pods: &mut Vec<Candidate<'_>>) {
                pods.retain(|pod| matches!(pod.endpoint().label(ROLE_LABEL), $roles));
            }
        }
    };
}

role_filter!(
    "decode-filter",
    DecodeFilter,
    None | Some("decode" | "prefill-decode" | "both" | "encode-prefill-decode")
);
role_filter!(
    "prefill-filter",
    PrefillFilter,
    Some("prefill" | "encode-prefill" | "prefill-decode" | "both" | "encode-prefill-decode")
);
role_filter!(
    "encode-filter",
    EncodeFilter,
    Some("encode" | "encode-prefill" | "encode-prefill-decode")
);

#[cfg(test)]
mod tests {
    use warmlane_testkit::{Harness, Pod, request};

    use super::*;

    #[test]
    fn each_keeps_the_roles_that_include_its_stage() {
        let roles =
            "encode prefill decode encode-prefill prefill-decode both encode-prefill-decode x";
        let labelled = roles.split(' ').map(|role| Pod::new(role).label(ROLE_LABEL, role));
        let pods: Vec<_> = labelled.chain([Pod::new("unlabelled")]).collect();
        let kept = |filter| Harness::new(filter, "").filter(&request(), &pods);
        assert_eq!(kept("encode-filter"), [0, 3, 6]);
        assert_eq!(kept("prefill-filter"), [1, 3, 4, 5, 6]);
        assert_eq!(kept("decode-filter"), [2, 4, 5, 6, 8]);
    }
}
