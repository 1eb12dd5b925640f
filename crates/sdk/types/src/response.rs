use std::fmt;
use std::net::SocketAddr;
use std::time::Duration;

use crate::{Answer, Deltas, Endpoint, Headers};

/// The response so far. Each response hook gets an up-to-date view.
///
/// ```
/// # use warmlane_types::*;
/// fn billable_tokens(response: &InferenceResponse<'_>) -> Option<u64> {
///     response.usage.output_tokens.filter(|_| response.is_success())
/// }
/// # let id = EndpointId::new("lab", "a");
/// # let endpoint = Endpoint::new(id, ([192, 0, 2, 1], 8000).into(), Labels::new());
/// # let mut response = InferenceResponse::pending("7f3a", &endpoint);
///
/// (response.status, response.usage.output_tokens) = (Some(200), Some(16));
/// assert_eq!(billable_tokens(&response), Some(16));
/// ```
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct InferenceResponse<'a> {
    /// The id of the request that it answers.
    pub request_id: &'a str,
    /// The endpoint that serves it: the first pick, unless the proxy reported another.
    pub endpoint: &'a Endpoint,
    /// The address that answered, if the proxy has said.
    pub served_by: Option<SocketAddr>,
    /// The HTTP status, or `None` if no response has begun.
    pub status: Option<u16>,
    /// The headers; empty if no response has begun.
    pub headers: &'a Headers,
    /// Whether the body is a stream of server-sent events.
    pub is_streaming: bool,
    /// Whether the body has ended.
    pub end_of_stream: bool,
    /// In `on_chunk`, the bytes of this chunk, cut wherever the network cut them. Otherwise empty.
    pub body: &'a [u8],
    /// In `on_chunk`, the deltas that this chunk completed. An answer that is not streamed comes
    /// all at once, with its last chunk. Otherwise empty.
    pub deltas: &'a Deltas,
    /// The time since the request reached Warmlane.
    pub elapsed: Duration,
    /// What [`InferenceResponse::elapsed`] was at the first chunk with output. In a stream that is the
    /// first token, not an event that opens it or keeps it alive. In any other body it is the first byte.
    pub first_chunk: Option<Duration>,
    /// The token counts reported so far.
    pub usage: Usage,
    /// The answer so far, if a plugin asked for it to be assembled.
    pub answer: Option<&'a Answer>,
}

impl<'a> InferenceResponse<'a> {
    /// The response to `request_id` before `endpoint` has sent anything.
    #[doc(hidden)]
    pub fn pending(request_id: &'a str, endpoint: &'a Endpoint) -> Self {
        static NO_HEADERS: Headers = Headers::EMPTY;
        static NO_DELTAS: Deltas = Deltas::EMPTY;
        Self {
            request_id,
            endpoint,
            served_by: None,
            status: None,
            headers: &NO_HEADERS,
            is_streaming: false,
            end_of_stream: false,
            body: &[],
            deltas: &NO_DELTAS,
            elapsed: Duration::ZERO,
            first_chunk: None,
            usage: Usage::default(),
            answer: None,
        }
    }

    /// Whether the status is 2xx.
    pub fn is_success(&self) -> bool {
        matches!(self.status, Some(200..300))
    }
}

/// Leaves out the body: answers never reach logs.
impl fmt::Debug for InferenceResponse<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("InferenceResponse")
            .field("request_id", &self.request_id)
            .field("endpoint", self.endpoint.id())
            .field("status", &self.status)
            .field("usage", &self.usage)
            .finish_non_exhaustive()
    }
}

/// Token counts as the engine reported them. One that it did not report is `None`, not zero.
///
/// ```
/// # use warmlane_types::*;
/// fn hit_rate(usage: Usage) -> Option<f64> {
///     Some(usage.cached_tokens? as f64 / usage.input_tokens?.max(1) as f64)
/// }
///
/// let mut usage = Usage::default();
/// usage.input_tokens = Some(200);
/// assert_eq!(hit_rate(usage), None);
/// usage.cached_tokens = Some(150);
/// assert_eq!(hit_rate(usage), Some(0.75));
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Usage {
    /// All tokens of the prompt, cached ones included, whichever API was called.
    pub input_tokens: Option<u64>,
    /// Tokens generated.
    pub output_tokens: Option<u64>,
    /// Tokens of the prompt that came from the prefix cache.
    pub cached_tokens: Option<u64>,
}
