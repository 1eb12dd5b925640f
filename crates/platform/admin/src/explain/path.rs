//! The API that a body is most likely for.

use serde_json::Value;

const RESPONSES_KEYS: [&str; 6] =
    ["instructions", "max_output_tokens", "previous_response_id", "reasoning", "stream", "tools"];

pub(super) fn guess(body: &[u8]) -> Option<&'static str> {
    let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
    let body: Value = serde_json::from_slice(body).ok()?;
    let has = |key: &str| body.get(key).is_some();
    if has("messages") {
        let is_anthropic = has("system") || body["tools"][0].get("input_schema").is_some();
        Some(if is_anthropic { "/v1/messages" } else { "/v1/chat/completions" })
    } else if has("prompt") {
        Some("/v1/completions")
    } else if has("input") {
        let is_response = RESPONSES_KEYS.into_iter().any(has) || body["input"][0].is_object();
        Some(if is_response { "/v1/responses" } else { "/v1/embeddings" })
    } else {
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_shape_names_the_api() {
        for (body, path) in [
            ("\u{feff}{\"messages\":[]}", Some("/v1/chat/completions")),
            (r#"{"system":"a","messages":[]}"#, Some("/v1/messages")),
            (r#"{"prompt":"a"}"#, Some("/v1/completions")),
            (r#"{"input":[{"role":"user"}]}"#, Some("/v1/responses")),
            (r#"{"input":"a","instructions":"b"}"#, Some("/v1/responses")),
            (r#"{"input":["a"]}"#, Some("/v1/embeddings")),
            ("[]", None),
            ("{", None),
        ] {
            assert_eq!(guess(body.as_bytes()), path, "{body}");
        }
    }
}
