use serde::{Deserialize, Deserializer, de};
use warmlane_plugin::config;

/// Splits a request among encode, prefill and decode pods.
///
/// The request goes to the pick of the decode profile, whose sidecar is told of the other picks in
/// `x-prefiller-host-port` and `x-encoder-hosts-ports`. A stage runs if its profile exists and its
/// decider agrees. If it finds no endpoint, the decode pod does that work itself.
#[config]
pub(super) struct Config {
    /// The scheduling profile of each stage.
    #[default]
    pub(super) profiles: StageProfiles,
    /// The plugin that decides on each stage. A stage without one never runs.
    #[default]
    pub(super) deciders: Deciders,
    /// Whether prefill waits for a decider.
    #[default(StageOrder::DecodeFirst)]
    #[serde(deserialize_with = "StageOrder::in_any_spelling")]
    pub(super) stage_order: StageOrder,
}

#[config]
pub(super) struct StageProfiles {
    /// Picks the pod that gets the request. It must exist.
    #[default("decode")]
    pub(super) decode: String,
    /// Picks the pod that computes the prompt.
    #[default("prefill")]
    pub(super) prefill: String,
    /// Picks the pods that encode media: as many as its picker lists.
    #[default("encode")]
    pub(super) encode: String,
}

#[config]
pub(super) struct Deciders {
    /// Such as `prefix-based-pd-decider`.
    pub(super) prefill: Option<String>,
    /// Such as `always-disagg-multimodal-decider`.
    pub(super) encode: Option<String>,
}

#[config]
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum StageOrder {
    /// The decider judges by the decode pod.
    #[serde(rename = "decode-first")]
    DecodeFirst,
    /// Every request with a prompt is prefilled elsewhere, and there is no prefill decider.
    #[serde(rename = "prefill-first")]
    PrefillFirst,
}

impl StageOrder {
    /// As upstream reads it: in any case, with any dashes and underscores, and with or without `first`.
    fn in_any_spelling<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        match text.replace(['-', '_'], "").to_lowercase().as_str() {
            "" | "decode" | "decodefirst" => Ok(Self::DecodeFirst),
            "prefill" | "prefillfirst" => Ok(Self::PrefillFirst),
            _ => Err(de::Error::unknown_variant(&text, &["decode-first", "prefill-first"])),
        }
    }
}
