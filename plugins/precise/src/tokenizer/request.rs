//! Builds the request to a tokenizer.

use warmlane_parser::Fields;
use warmlane_plugin::{Bytes, InferenceRequest};
use warmlane_prefix_cache::Seed;

use super::Settings;

pub(super) const TRUNCATION: &str = "truncate_prompt_tokens";

/// The fields that hold the prompt, or that name one request or user. Their values have no bearing on how
/// a prompt is rendered.
const PER_REQUEST_FIELDS: &[&str] = &[
    "cache_salt",
    "documents",
    "input",
    "instructions",
    "messages",
    "metadata",
    "prompt",
    "prompt_cache_key",
    "request_id",
    "rid",
    "safety_identifier",
    "session_id",
    "stop",
    "system",
    "tools",
    "user",
];

/// The body of `request`, which has these `fields`, as a tokenizer needs it.
pub(super) fn body(request: &InferenceRequest, fields: &Fields<'_>, settings: &Settings) -> Bytes {
    let model = settings.model.as_deref().filter(|&model| model != request.model);
    let model = model.map(|model| serde_json::Value::from(model).to_string());
    let mut fields = fields.clone();
    if let Some(model) = &model {
        fields.set("model", model.as_bytes());
    }
    // SGLang answers 501 to the first, and vLLM 400 to the second without the first.
    fields.remove("stream");
    fields.remove("stream_options");

    // If the prompt may be truncated, `max_tokens` decides where, so it must not change.
    let may_be_cut = fields.get(TRUNCATION).is_some()
        || fields.get("truncation").is_some_and(|value| value != b"\"disabled\"");
    if settings.is_prefill_only && !may_be_cut {
        fields.set("max_tokens", b"1");
        for (name, value) in
            [("max_completion_tokens", b"1"), ("max_output_tokens", b"1"), ("min_tokens", b"0")]
        {
            if fields.get(name).is_some() {
                fields.set(name, value);
            }
        }
    }
    fields.to_json()
}

/// A hash of the fields' names, and of the values that may affect how a prompt is rendered.
pub(super) fn digest(fields: &Fields<'_>) -> Seed {
    let mut parts = Vec::new();
    for (name, value) in fields.iter() {
        let is_number = matches!(value, [b'0'..=b'9' | b'-', ..]);
        parts.push(name.as_bytes());
        parts.extend((!is_number && !PER_REQUEST_FIELDS.contains(&name)).then_some(value));
    }
    Seed::new(&parts)
}
