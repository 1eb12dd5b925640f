use serde_json::json;
use warmlane_plugin::{Api, BYTES_PER_TOKEN, InferenceRequest, Prompt};

/// A short request for one completion from `test-model`. [`RequestBuilder`] and its fields vary it.
///
/// ```
/// let mut request = warmlane_testkit::request();
/// request.max_output_tokens = Some(16);
/// assert_eq!(request.model, "test-model");
/// ```
pub fn request() -> InferenceRequest {
    request_with_prompt("Hello")
}

/// As [`request`], with a prompt of `tokens` tokens.
///
/// ```
/// assert_eq!(warmlane_testkit::request_of_tokens(4096).prompt.tokens(), 4096);
/// ```
pub fn request_of_tokens(tokens: usize) -> InferenceRequest {
    request_with_prompt("x".repeat(tokens * BYTES_PER_TOKEN))
}

/// As [`request`], with `text` as its prompt.
///
/// ```
/// let request = warmlane_testkit::request_with_prompt("Once upon a time");
/// assert!(request.prompt.sequences().eq([b"Once upon a time"]));
/// ```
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

/// A streamed chat with `test-model`, in which the user says `text`.
///
/// ```
/// let request = warmlane_testkit::chat("Hello");
/// assert_eq!((request.api, request.is_streaming), (warmlane_plugin::Api::Chat, true));
/// ```
pub fn chat(text: &str) -> InferenceRequest {
    let messages = [json!({"role": "user", "content": text})];
    let body = json!({"model": "test-model", "stream": true, "messages": messages});
    post("/v1/chat/completions", &body.to_string())
}

/// What Warmlane's parser makes of the JSON `body`, sent to `path`.
///
/// ```
/// let body = r#"{"model": "e5", "input": ["one", "two"]}"#;
/// let request = warmlane_testkit::post("/v1/embeddings", body);
/// assert_eq!((request.model.as_str(), request.prompt.sequences().len()), ("e5", 2));
/// ```
#[track_caller]
pub fn post(path: &str, body: &str) -> InferenceRequest {
    let mut request = InferenceRequest::default();
    request.id = "test-request".into();
    request.path = path.into();
    request.api = warmlane_parser::api_of(path);
    request.headers.append("content-type", "application/json");
    request.body = body.to_owned().into();
    warmlane_parser::read_request(&mut request).expect("the body should be JSON");
    request
}

/// Varies a request within one expression.
///
/// ```
/// use warmlane_testkit::{RequestBuilder, chat};
///
/// let request = chat("Hello").with_model("llama").with_header("x-tenant", "blue");
/// assert_eq!(request.headers.get("x-tenant"), Some("blue"));
/// ```
pub trait RequestBuilder: Sized + Into<InferenceRequest> {
    /// Adds a header.
    fn with_header(self, name: &str, value: &str) -> InferenceRequest {
        let mut request = self.into();
        request.headers.append(name, value);
        request
    }

    /// Sets [`InferenceRequest::model`].
    fn with_model(self, model: &str) -> InferenceRequest {
        let mut request = self.into();
        model.clone_into(&mut request.model);
        request
    }
}

impl RequestBuilder for InferenceRequest {}
