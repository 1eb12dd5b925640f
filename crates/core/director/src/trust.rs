//! Which of a request's claims about itself are believed.

use std::sync::Once;

use warmlane_types::Headers;

/// Each header under its current name, and then its old one.
pub(crate) const OBJECTIVE_HEADERS: [&str; 2] =
    ["x-llm-d-inference-objective", "x-gateway-inference-objective"];
pub(crate) const FAIRNESS_HEADERS: [&str; 2] =
    ["x-llm-d-inference-fairness-id", "x-gateway-inference-fairness-id"];
pub(crate) const REWRITE_HEADERS: [&str; 2] =
    ["x-llm-d-model-name-rewrite", "x-gateway-model-name-rewrite"];

const SLO_HEADERS: [&str; 4] =
    ["x-llm-d-slo-ttft-ms", "x-slo-ttft-ms", "x-llm-d-slo-tpot-ms", "x-slo-tpot-ms"];

/// The engines take a priority or a data-parallel rank from these.
const ENGINE_HEADERS: [&str; 2] = ["x-vllm-priority", "x-data-parallel-rank"];

/// SGLang lets such headers replace fields of the body, the priority and the prefill peer among them.
const OVERRIDE_PREFIX: &str = "x-override-";

/// Plugins choose a scheduling profile or a group of pods by these.
const PLACEMENT_HEADERS: [&str; 4] = [
    "x-llm-d-epp-profile",
    "x-peer-topology",
    "x-llm-d-disagg-revision",
    "x-llm-d-revision-decision-id",
];

const CLAIMS: [&[&str]; 6] = [
    &OBJECTIVE_HEADERS,
    &FAIRNESS_HEADERS,
    &REWRITE_HEADERS,
    &SLO_HEADERS,
    &ENGINE_HEADERS,
    &PLACEMENT_HEADERS,
];

/// Whether a request may name its own priority, tenant, latency goal, model rewrite or placement.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trust {
    /// It came through a hop that sets or polices those, such as a Gateway.
    Trusted,
    /// It is as a client sent it. Its claims reach no plugin and no pod.
    Untrusted,
}

impl Trust {
    /// Takes the claims that are not believed out of `headers`, and returns their names.
    pub(crate) fn remove_claims(self, headers: &mut Headers) -> Vec<String> {
        if self == Self::Trusted {
            return Vec::new();
        }
        let names = headers.iter().map(|(name, _)| name);
        let claims: Vec<String> = names.filter(|name| is_claim(name)).map(str::to_owned).collect();
        if let Some(header) = claims.first() {
            static WARNED: Once = Once::new();
            WARNED.call_once(|| {
                tracing::warn!(
                    header,
                    "a client may not set this header, so it is removed; if a hop in front sets \
                     it, pass --trust-front-hop"
                );
            });
            *headers = headers.iter().filter(|(name, _)| !is_claim(name)).collect();
        }
        claims
    }
}

/// Says once that a body has lost fields.
pub(crate) fn warn_of_body_claims() {
    static WARNED: Once = Once::new();
    WARNED.call_once(|| {
        tracing::warn!(
            "a client may not set a priority, a rank or a prefill peer in the body, so such fields \
             are removed; if a hop in front sets them, pass --trust-front-hop"
        );
    });
}

fn is_claim(name: &str) -> bool {
    name.starts_with(OVERRIDE_PREFIX) || CLAIMS.iter().any(|names| names.contains(&name))
}

/// The value of the first of `names` that has one.
pub(crate) fn header<'a>(headers: &'a Headers, names: [&str; 2]) -> Option<&'a str> {
    names.into_iter().find_map(|name| headers.get(name).filter(|value| !value.is_empty()))
}
