use serde::{Deserialize, Deserializer, de};
use warmlane_plugin::{InvalidParameter, Setup, config};

/// Splits a request among encode, prefill and decode pods.
///
/// The request goes to the pick of the decode profile, whose sidecar is told of the other picks in
/// `x-prefiller-host-port` and `x-encoder-hosts-ports`. A stage runs if its profile exists and its
/// decider agrees. If it finds no endpoint, the decode pod does that work itself.
#[config]
pub(super) struct Config {
    /// The scheduling profile of each stage.
    profiles: Option<StageProfiles>,
    /// The plugin that decides on each stage. A stage without one never runs.
    deciders: Option<Deciders>,
    /// Whether prefill waits for a decider.
    #[default(StageOrder::DecodeFirst)]
    #[serde(deserialize_with = "StageOrder::in_any_spelling")]
    stage_order: StageOrder,
    /// The old spelling of `profiles.decode`.
    decode_profile: Option<String>,
    /// The old spelling of `profiles.prefill`.
    prefill_profile: Option<String>,
    /// The old spelling of `profiles.encode`.
    encode_profile: Option<String>,
    /// The old spelling of `deciders.prefill`.
    prefill_decider_plugin_name: Option<String>,
    /// An older spelling of `deciders.prefill`.
    decider_plugin_name: Option<String>,
    /// The old spelling of `deciders.encode`.
    encode_decider_plugin_name: Option<String>,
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

/// A checked [`Config`], in today's spelling.
pub(super) struct Settings {
    pub(super) profiles: StageProfiles,
    pub(super) deciders: Deciders,
    pub(super) order: StageOrder,
}

impl Config {
    pub(super) fn check(self, setup: &mut Setup<'_>) -> Result<Settings, InvalidParameter> {
        let is_nested = self.profiles.is_some() || self.deciders.is_some();
        let (mut profiles, mut deciders) =
            (self.profiles.unwrap_or_default(), self.deciders.unwrap_or_default());
        let mut respell = |old: &'static str, new: &str, value: Option<String>| {
            if value.is_some() {
                let rule = format!("cannot be mixed with `profiles` or `deciders`; write {new}");
                InvalidParameter::check(old, !is_nested, &rule)?;
                setup.warn(format!("{old} is the old spelling of {new}"));
            }
            Ok(value)
        };
        for (old, new, value, profile) in [
            ("decodeProfile", "profiles.decode", self.decode_profile, &mut profiles.decode),
            ("prefillProfile", "profiles.prefill", self.prefill_profile, &mut profiles.prefill),
            ("encodeProfile", "profiles.encode", self.encode_profile, &mut profiles.encode),
        ] {
            if let Some(name) = respell(old, new, value)? {
                *profile = name;
            }
        }
        let older = respell("deciderPluginName", "deciders.prefill", self.decider_plugin_name)?;
        let old = self.prefill_decider_plugin_name;
        let prefill = respell("prefillDeciderPluginName", "deciders.prefill", old)?.or(older);
        let old = self.encode_decider_plugin_name;
        let encode = respell("encodeDeciderPluginName", "deciders.encode", old)?;
        deciders.prefill = deciders.prefill.or(prefill).filter(|name| !name.is_empty());
        deciders.encode = deciders.encode.or(encode).filter(|name| !name.is_empty());

        InvalidParameter::check(
            "stageOrder",
            self.stage_order == StageOrder::DecodeFirst || deciders.prefill.is_none(),
            "prefill-first always prefills, so it takes no prefill decider",
        )?;
        Ok(Settings { profiles, deciders, order: self.stage_order })
    }
}
