//! Reads the fields of a request that routing needs.

mod batch;
mod conversation;
mod render;

use warmlane_types::{Api, InferenceRequest, Prompt};

use self::batch::Batch;
use self::conversation::Conversation;
use crate::ModelPlace;
use crate::json::{JsonError, Kind, Reader};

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

/// Fills in `request` from its API, headers and body, and returns where the body names a model.
///
/// Only broken JSON on a known API is an error. Any other body that cannot be read leaves the prompt
/// without sequences, so that the request is routed on load alone.
pub fn read_request(request: &mut InferenceRequest) -> Result<Option<ModelPlace>, JsonError> {
    request.choices = 1;
    request.prompt = Prompt::unreadable(request.body.len());
    // JSON in UTF-16 or UTF-32, which Python reads, has a zero among its first bytes.
    let is_wide = request.body.iter().take(4).any(|&byte| byte == 0);
    let is_upload = crate::has_content_type(&request.headers, "multipart/");
    if request.body.is_empty() || is_wide || is_upload || crate::is_encoded(&request.headers) {
        return Ok(None);
    }
    match read_body(request) {
        Err(_) if request.api == Api::Other => Ok(None),
        result => result,
    }
}

fn read_body(request: &mut InferenceRequest) -> Result<Option<ModelPlace>, JsonError> {
    let body = request.body.clone();
    let api = request.api;
    let mut conversation = Conversation::default();
    let mut batch = Batch::default();
    let (mut max_tokens, mut newer_max_tokens) = (None, None);
    let (mut echoes_prompt, mut model_place) = (false, None);

    Reader::document(&body, |reader| {
        reader.object(|reader, key| {
            match (key, api) {
                (b"model", _) => {
                    let (kind, start) = (reader.kind()?, reader.offset());
                    request.model = owned_string(reader)?;
                    model_place =
                        (kind == Kind::String).then(|| ModelPlace(start..reader.offset()));
                }
                (b"cache_salt", _) | (b"extra_key", Api::SglangGenerate) => {
                    request.cache_salt = owned_string(reader)?;
                }
                (b"stream", _) => request.is_streaming = reader.is_true()?,
                (b"n", _) => request.choices = read_choices(reader)?,
                (b"sampling_params", Api::VllmGenerate | Api::SglangGenerate) => {
                    reader.object(|reader, key| {
                        match key {
                            b"n" => request.choices = read_choices(reader)?,
                            b"max_tokens" | b"max_new_tokens" => max_tokens = reader.count()?,
                            _ => reader.skip()?,
                        }
                        Ok(())
                    })?;
                }
                (b"max_tokens", _) => max_tokens = reader.count()?,
                (b"max_completion_tokens" | b"max_output_tokens", _) => {
                    newer_max_tokens = reader.count()?;
                }
                (b"previous_response_id", Api::Responses) => {
                    request.previous_response_id = owned_string(reader)?;
                }
                (b"echo", _) => echoes_prompt = reader.is_true()?,
                (b"prompt", Api::Completions) | (b"input", Api::Embeddings) => {
                    batch = Batch::read(reader)?;
                }
                (b"token_ids", Api::VllmGenerate)
                | (b"input_ids" | b"text", Api::SglangGenerate)
                    if reader.kind()? != Kind::Scalar =>
                {
                    batch = Batch::read(reader)?;
                }
                (_, Api::Completions | Api::VllmGenerate | Api::SglangGenerate | Api::Other) => {
                    reader.skip()?;
                }
                _ => conversation.read_field(reader, key)?,
            }
            Ok(())
        })
    })?;

    request.max_output_tokens = newer_max_tokens.or(max_tokens);
    let continuable = !matches!(api, Api::Embeddings | Api::SglangGenerate) && !echoes_prompt;
    let rendered = render::render(&conversation, body.len(), continuable)?;
    if let Some(prompt) = rendered.or_else(|| batch.into_prompt(continuable)) {
        request.prompt = prompt;
    }
    Ok(model_place)
}

fn read_choices(reader: &mut Reader<'_>) -> Result<u32, JsonError> {
    Ok(reader.count()?.and_then(|n| n.try_into().ok()).unwrap_or(1).max(1))
}

fn owned_string(reader: &mut Reader<'_>) -> Result<String, JsonError> {
    let Some(text) = reader.string()? else { return Ok(String::new()) };
    Ok(String::from_utf8_lossy(&text.decoded()?).into_owned())
}
