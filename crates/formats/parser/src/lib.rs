//! Request bodies to prompts, and responses to deltas and usage.
//!
//! Each body is read in one pass that borrows from it and builds no document tree. The parser is no
//! stricter than the engines: an unknown field or shape is never an error.

mod canonical;
mod conversation;
mod error_body;
mod fields;
mod json;
mod model_name;
mod request;
mod response;
mod resume;
mod stream_usage;

pub use canonical::AnswerRenderer;
pub use conversation::conversation_lot;
pub use error_body::error_body;
pub use fields::Fields;
pub use json::JsonError;
pub use model_name::{ModelPlace, NameRestorer};
pub use request::{Scan, api_of, bare_path, path_for_body, read_request, scan_request};
pub use response::{Output, Progress, ResponseReader, SseDecoder};
pub use resume::{Splice, token_count};
pub use stream_usage::UsageHider;

use warmlane_types::Headers;

/// Whether the body that goes with `headers` is compressed, and so cannot be read.
fn is_encoded(headers: &Headers) -> bool {
    headers
        .get("content-encoding")
        .is_some_and(|name| !name.is_empty() && !name.eq_ignore_ascii_case("identity"))
}

/// Whether `headers` give a media type that starts with `prefix`.
fn has_content_type(headers: &Headers, prefix: &str) -> bool {
    let start =
        headers.get("content-type").and_then(|value| value.trim_start().get(..prefix.len()));
    start.is_some_and(|start| start.eq_ignore_ascii_case(prefix))
}
