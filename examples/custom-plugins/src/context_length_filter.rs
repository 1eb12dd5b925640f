//! A filter: it removes endpoints before any scorer sees them.

use schemars::JsonSchema;
use serde::Deserialize;
use warmlane_plugin::{
    Candidate, Error, Filter, InferenceRequest, Plugin, RequestState, Setup, register,
};

register!("context-length-filter", ContextLengthFilter: Filter);

/// Keeps a long request away from the endpoints whose context is too short for it.
#[derive(Deserialize, JsonSchema)]
#[serde(default)]
struct ContextLengthFilter {
    /// The label that has an endpoint's context length in tokens. One without it takes any request.
    label: String,
}

impl Default for ContextLengthFilter {
    fn default() -> Self {
        Self { label: "context-tokens".to_owned() }
    }
}

impl Plugin for ContextLengthFilter {
    type Config = Self;

    fn build(config: Self, _: &mut Setup<'_>) -> Result<Self, Error> {
        Ok(config)
    }
}

impl Filter for ContextLengthFilter {
    fn filter(
        &self,
        request: &InferenceRequest,
        _: &RequestState,
        candidates: &mut Vec<Candidate<'_>>,
    ) {
        // The cap is the client's number, so it may be anything.
        let needed = request.prompt.tokens().saturating_add(request.max_output_tokens.unwrap_or(0));
        let has_room = |candidate: &Candidate<'_>| {
            let length = candidate.endpoint().label(&self.label);
            length.and_then(|text| text.parse::<u64>().ok()).is_none_or(|length| needed <= length)
        };
        // Leaving no endpoint would refuse the request. The count is an estimate, so an engine decides.
        if candidates.iter().any(has_room) {
            candidates.retain(has_room);
        }
    }
}

#[cfg(test)]
mod tests {
    use warmlane_testkit::{Harness, Pod, request_of_tokens};

    fn kept(prompt_tokens: usize, max_output_tokens: Option<u64>) -> Vec<usize> {
        let pods = [
            Pod::new("short").label("context-tokens", "100"),
            Pod::new("long").label("context-tokens", "1000"),
        ];
        let mut request = request_of_tokens(prompt_tokens);
        request.max_output_tokens = max_output_tokens;
        Harness::new("context-length-filter", "").filter(&request, &pods)
    }

    #[test]
    fn the_prompt_and_the_answer_must_both_fit() {
        assert_eq!(kept(100, None), [0, 1]);
        assert_eq!(kept(101, None), [1]);
        assert_eq!(kept(100, Some(1)), [1]);
    }

    #[test]
    fn a_request_that_fits_nowhere_may_go_anywhere() {
        assert_eq!(kept(100, Some(u64::MAX)), [0, 1]);
    }
}
