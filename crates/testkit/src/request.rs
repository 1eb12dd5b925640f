use warmlane_plugin::{Api, BYTES_PER_TOKEN, InferenceRequest, Prompt};

/// A short request for one completion from `test-model`. Set its fields to vary it.
pub fn request() -> InferenceRequest {
    request_with_prompt("Hello")
}

/// As [`request`], with a prompt of `tokens` tokens.
pub fn request_of_tokens(tokens: usize) -> InferenceRequest {
    request_with_prompt("x".repeat(tokens * BYTES_PER_TOKEN))
}

/// As [`request`], with `text` as its prompt.
pub fn request_with_prompt(text: impl Into<Vec<u8>>) -> InferenceRequest {
    let text = text.into();
    let ends = vec![text.len()];
    let mut request = InferenceRequest::default();
    request.id = "test-request".into();
    request.path = "/v1/completions".into();
    request.api = Api::Completions;
    request.model = "test-model".into();
    request.prompt = Prompt::new(text.into(), ends, true);
    request.choices = 1;
    request
}
