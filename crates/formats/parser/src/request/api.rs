//! Which API a request calls: by its path, or else by the shape of its body.

use warmlane_types::{Api, InferenceRequest};

use crate::json::{Kind, Reader, Result};

const CHAT: &str = "/v1/chat/completions";

/// `path` without its query and any final slash.
pub fn bare_path(path: &str) -> &str {
    path.split_once('?').map_or(path, |(path, _query)| path).trim_end_matches('/')
}

/// The API that `path` calls, under whatever prefix a gateway put before it.
pub fn api_of(path: &str) -> Api {
    match bare_path(path).rsplit_once('/') {
        Some((parent, "completions")) if parent.ends_with("/chat") => Api::Chat,
        Some((_, "completions")) => Api::Completions,
        Some((_, "responses")) => Api::Responses,
        Some((_, "embeddings")) => Api::Embeddings,
        Some((_, "messages")) => Api::Messages,
        Some((parent, "generate")) if parent.ends_with("/inference/v1") => Api::VllmGenerate,
        _ => Api::Other,
    }
}

/// The usual path for a body like that of `request`, whose own path is empty or unknown.
///
/// On an unknown path only a conversation is recognised, since `input`, `prompt` and `text` are
/// ambiguous. Tokenize and render paths cause no prefill, so they get `None`.
pub fn path_for_body(request: &InferenceRequest) -> Option<&'static str> {
    let action = bare_path(&request.path).rsplit('/').next().unwrap_or_default();
    if action.contains("token") || action.contains("render") {
        return None;
    }
    let shape = Reader::document(&request.body, Shape::read).ok()?;
    let is_anthropic = shape.is_anthropic || request.headers.get("anthropic-version").is_some();
    match shape.prompt? {
        PromptField::Messages if is_anthropic => Some("/v1/messages"),
        PromptField::Messages => Some(CHAT),
        _ if !request.path.is_empty() => None,
        PromptField::Input if shape.is_embedding => Some("/v1/embeddings"),
        PromptField::Input => Some("/v1/responses"),
        PromptField::Prompt => Some("/v1/completions"),
        PromptField::TokenIds => Some("/inference/v1/generate"),
        PromptField::Text => Some("/generate"),
    }
}

#[derive(Default)]
struct Shape {
    prompt: Option<PromptField>,
    is_anthropic: bool,
    is_embedding: bool,
}

/// The last variant present wins, since a Responses call may also have `prompt` and `text`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum PromptField {
    Text,
    TokenIds,
    Prompt,
    Input,
    Messages,
}

impl Shape {
    fn read(reader: &mut Reader<'_>) -> Result<Self> {
        let mut shape = Self::default();
        reader.object(|reader, key| {
            let is_list = reader.kind()? == Kind::Array;
            let Some(value) = reader.present()? else { return Ok(()) };
            let field = match key {
                b"messages" if is_list => Some(PromptField::Messages),
                b"input" => Some(PromptField::Input),
                b"prompt" => Some(PromptField::Prompt),
                b"token_ids" => Some(PromptField::TokenIds),
                b"text" | b"input_ids" => Some(PromptField::Text),
                _ => None,
            };
            shape.prompt = shape.prompt.max(field);
            shape.is_anthropic |= matches!(key, b"system" | b"stop_sequences");
            shape.is_embedding |= match key {
                b"encoding_format" | b"dimensions" => true,
                // The items of a Responses call are objects.
                b"input" => is_list && !value[1..].trim_ascii_start().starts_with(b"{"),
                _ => false,
            };
            Ok(())
        })?;
        Ok(shape)
    }
}
