use std::fmt;

use bytes::Bytes;

use crate::{Headers, Prompt};

/// A request on its way to a model server.
///
/// ```
/// # use warmlane_types::*;
/// fn is_batch_work(request: &InferenceRequest) -> bool {
///     !request.is_streaming && request.max_output_tokens.is_some_and(|cap| cap > 4096)
/// }
///
/// let mut request = InferenceRequest::default();
/// request.max_output_tokens = Some(8192);
/// assert!(is_batch_work(&request));
/// ```
#[derive(Clone, Default)]
#[non_exhaustive]
#[expect(clippy::struct_excessive_bools, reason = "they are independent facts")]
pub struct InferenceRequest {
    /// The client's `x-request-id`, or a generated one. Clients repeat ids, so do not use it as a
    /// key.
    pub id: String,
    /// The path, with its query; empty if the proxy sent none.
    pub path: String,
    /// The headers as the client sent them.
    pub headers: Headers,
    /// The body as it will be forwarded. It is empty once the request has been dispatched.
    pub body: Bytes,
    /// The API that the path names, or the body's shape if the proxy sent no path.
    pub api: Api,
    /// The model or adapter that will serve it, after any rewrite; empty if the request names none.
    pub model: String,
    /// The model that the client asked for, if a rewrite has replaced it.
    pub rewritten_from: Option<String>,
    /// The priority of the objective that it names, or 0. Higher is more important.
    pub priority: i32,
    /// The flow that it belongs to in the queue, cut at 256 bytes: from the fairness header, from
    /// an `Identifier`, or else `default-flow`.
    pub fairness_id: String,
    /// The stored response that it continues; empty if there is none.
    pub previous_response_id: String,
    /// The body's `cache_salt`, which isolates its prefix cache; empty if there is none. A hash of
    /// any other fields that isolate it, such as SGLang's `extra_key` and `lora_path`, is appended.
    pub cache_salt: String,
    /// What the engine will prefill.
    pub prompt: Prompt,
    /// Whether the client asked for a streamed answer.
    pub is_streaming: bool,
    /// The client's cap on generated tokens.
    pub max_output_tokens: Option<u64>,
    /// How many answers are asked for each sequence of the prompt: the body's `n`.
    pub choices: u32,
    /// Whether `warmlane explain` only asks where it would go. No `PreRequest` or `PostResponse`
    /// hook runs then, and other roles should not change their state.
    pub is_dry_run: bool,
    /// Whether it has waited in the queue, and so has been picked for before.
    pub has_waited: bool,
    /// Whether an earlier attempt has failed.
    pub is_retry: bool,
    /// Whether it came straight from a client, with no hop in front that polices its headers.
    pub is_untrusted: bool,
}

impl InferenceRequest {
    /// The model's name as the client gave it.
    pub fn requested_model(&self) -> &str {
        self.rewritten_from.as_deref().unwrap_or(&self.model)
    }

    /// The value of a header that a client has no right to set, such as one that chooses a pod. It is
    /// `None` if the header is absent or empty, or the request is untrusted.
    ///
    /// ```
    /// # use warmlane_types::*;
    /// let mut request = InferenceRequest::default();
    /// request.headers.append("x-tier", "gold");
    /// assert_eq!(request.trusted_header("x-tier"), Some("gold"));
    /// request.is_untrusted = true;
    /// assert_eq!(request.trusted_header("x-tier"), None);
    /// ```
    pub fn trusted_header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).filter(|value| !self.is_untrusted && !value.is_empty())
    }
}

/// Leaves out the body: prompts never reach logs.
impl fmt::Debug for InferenceRequest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("InferenceRequest")
            .field("id", &self.id)
            .field("api", &self.api)
            .field("model", &self.model)
            .field("prompt", &self.prompt)
            .finish_non_exhaustive()
    }
}

/// The API that a request calls, which decides how it and its response are read.
///
/// ```
/// # use warmlane_types::*;
/// fn is_conversation(request: &InferenceRequest) -> bool {
///     matches!(request.api, Api::Chat | Api::Responses | Api::Messages)
/// }
///
/// let mut request = InferenceRequest::default();
/// request.api = Api::Embeddings;
/// assert!(!is_conversation(&request));
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Api {
    /// OpenAI chat completions.
    Chat,
    /// OpenAI legacy completions.
    Completions,
    /// OpenAI responses.
    Responses,
    /// OpenAI embeddings.
    Embeddings,
    /// Anthropic messages.
    Messages,
    /// vLLM's `/inference/v1/generate`, which takes token ids.
    VllmGenerate,
    /// SGLang's `/generate`.
    SglangGenerate,
    /// Anything else. It is routed on load, unless its body is a chat.
    #[default]
    Other,
}
