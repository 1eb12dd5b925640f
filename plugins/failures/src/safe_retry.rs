use memchr::memmem;
use warmlane_plugin::{
    Api, Error, Failure, InferenceRequest, InvalidParameter, Plugin, RetryPolicy, Setup, config,
    register,
};

/// The last parts of other paths on which a call only computes.
const STATELESS_ACTIONS: [&str; 12] = [
    "classify",
    "count_tokens",
    "detokenize",
    "embed",
    "generate",
    "pooling",
    "render",
    "rerank",
    "score",
    "tokenize",
    "transcriptions",
    "translations",
];

/// A Responses call with one of these fields or tool types has effects beyond its answer.
const EFFECTS: [&str; 4] =
    [r#""background""#, r#""conversation""#, r#""mcp""#, r#""code_interpreter""#];

/// Tries another endpoint after a failure that need not recur there.
///
/// That is no connection, a reset, a stall, an empty answer, or an error of 404, 405, 408, 429 or 5xx.
/// A request that has reached an endpoint is repeated only if it just reads or computes.
#[config]
struct SafeRetry {
    /// The most attempts before the answer begins, from 1 to 10. With 1 there are no retries.
    #[default(3)]
    max_attempts: u8,
}

impl Plugin for SafeRetry {
    type Config = Self;

    fn build(config: Self, _: &mut Setup<'_>) -> Result<Self, Error> {
        let is_valid = (1..=10).contains(&config.max_attempts);
        InvalidParameter::check("maxAttempts", is_valid, "must be from 1 to 10")?;
        Ok(config)
    }
}

impl RetryPolicy for SafeRetry {
    fn max_attempts(&self) -> usize {
        self.max_attempts.into()
    }

    fn is_repeatable(&self, request: &InferenceRequest) -> bool {
        let path = request.path.split('?').next().unwrap_or_default().trim_end_matches('/');
        let action = path.rsplit('/').next().unwrap_or_default();
        match (request.headers.get(":method").unwrap_or("POST"), request.api) {
            ("POST", Api::Other) => STATELESS_ACTIONS.contains(&action),
            ("POST", Api::Responses) => !EFFECTS.iter().any(|word| is_set(&request.body, word)),
            ("POST" | "GET" | "HEAD" | "OPTIONS", _) => true,
            _ => false,
        }
    }

    fn retries(&self, failure: Failure) -> bool {
        match failure {
            Failure::Status(status) => matches!(status, 404 | 405 | 408 | 429 | 500..),
            _ => true,
        }
    }
}

/// Whether `body` has the JSON string `word` as a value, or as a key that is not false or null.
///
/// Quotes inside a prompt are escaped, so they do not match. A nested key does, which only costs a retry.
fn is_set(body: &[u8], word: &str) -> bool {
    memmem::find_iter(body, word).any(|at| {
        let value = body[at + word.len()..].trim_ascii_start().strip_prefix(b":");
        let value = value.unwrap_or_default().trim_ascii_start();
        !value.starts_with(b"false") && !value.starts_with(b"null")
    })
}

register!("safe-retry-policy", SafeRetry: RetryPolicy, default for dyn RetryPolicy);

#[cfg(test)]
mod tests {
    use warmlane_testkit::Harness;

    use super::*;

    #[test]
    fn only_a_call_that_reads_or_computes_is_repeated() {
        let policy = Harness::new("safe-retry-policy", "").role::<dyn RetryPolicy>();
        for (method, path, api, body, expected) in [
            ("POST", "/v1/chat/completions", Api::Chat, "{}", true),
            ("GET", "/v1/models", Api::Other, "", true),
            ("POST", "/v1/rerank/?a=b", Api::Other, "{}", true),
            ("POST", "/v1/load_lora_adapter", Api::Other, "{}", false),
            ("POST", "/v1/responses/a/cancel", Api::Other, "", false),
            ("DELETE", "/v1/responses", Api::Responses, "", false),
            ("POST", "/v1/responses", Api::Responses, r#"{"input":"an \"mcp\""}"#, true),
            ("POST", "/v1/responses", Api::Responses, r#"{"background": false}"#, true),
            ("POST", "/v1/responses", Api::Responses, r#"{"background": true}"#, false),
            ("POST", "/v1/responses", Api::Responses, r#"{"tools":[{"type":"mcp"}]}"#, false),
        ] {
            let mut request = InferenceRequest::default();
            (request.path, request.api, request.body) = (path.into(), api, body.into());
            request.headers.append(":method", method);
            assert_eq!(policy.is_repeatable(&request), expected, "{method} {path} {body}");
        }
    }

    #[test]
    fn the_number_of_attempts_has_a_range() {
        let refusal = Harness::refusal("safe-retry-policy", "maxAttempts: 0");
        assert_eq!(refusal, "maxAttempts: must be from 1 to 10");
    }
}
