//! Reads all the fields of a JSON body in one pass.

use std::fmt::Write;

use warmlane_types::{Api, InferenceRequest};
use xxhash_rust::xxh3::xxh3_128;

use super::batch::{Batch, unmatched};
use super::conversation::Conversation;
use super::scan::Places;
use super::{claims, media, render};
use crate::json::{Kind, Reader, Result};
use crate::stream_usage::UsagePlace;
use crate::{ModelPlace, canonical};

/// Fills in `request` from `body`, whose prompt is that of `api`.
pub(super) fn read(request: &mut InferenceRequest, api: Api, body: &[u8]) -> Result<Places> {
    let mut conversation = Conversation::default();
    let mut batch = Batch::default();
    let (mut namespace, mut usage) = (Namespace::default(), UsagePlace::default());
    let mut placeholders = None;
    let (mut max_tokens, mut newer_max_tokens) = (None, None);
    let (mut echoes_prompt, mut model, mut cuts) = (false, None, Vec::new());

    Reader::document(body, |reader| {
        claims::read_object(reader, &mut cuts, |reader, key, cuts| {
            match (key, api) {
                (b"model", _) => {
                    let (kind, start) = (reader.kind()?, reader.offset());
                    request.model = owned_string(reader)?;
                    model =
                        (kind == Kind::String).then(|| ModelPlace::Json(start..reader.offset()));
                }
                (b"cache_salt", _) => request.cache_salt = owned_string(reader)?,
                (b"extra_key", _) => namespace.extra_key = reader.filled()?,
                (b"lora_path", _) => namespace.lora_path = reader.filled()?,
                (b"image_data", Api::SglangGenerate) | (b"content_parts", Api::VllmGenerate) => {
                    namespace.media[0] = reader.filled()?;
                }
                (b"audio_data", Api::SglangGenerate) => namespace.media[1] = reader.filled()?,
                (b"video_data", Api::SglangGenerate) => namespace.media[2] = reader.filled()?,
                (b"features", Api::VllmGenerate) => reader.object(|reader, key| match key {
                    b"mm_hashes" => reader.filled().map(|json| namespace.media[1] = json),
                    b"mm_placeholders" => reader.filled().map(|json| placeholders = json),
                    _ => reader.skip(),
                })?,
                (b"stream", _) => {
                    request.is_streaming = reader.is_true()?;
                    usage.after_stream = Some(reader.offset());
                }
                (b"stream_options", _) => usage.read_options(reader)?,
                (b"n", _) => request.choices = read_choices(reader)?,
                (b"sampling_params", Api::VllmGenerate | Api::SglangGenerate) => {
                    claims::read_object(reader, cuts, |reader, key, cuts| {
                        match key {
                            b"n" => request.choices = read_choices(reader)?,
                            b"max_tokens" | b"max_new_tokens" => max_tokens = reader.count()?,
                            _ if claims::is_wrapper(key) => claims::skip(reader, cuts)?,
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
                | (b"input_ids", Api::SglangGenerate | Api::Chat)
                | (b"text", Api::SglangGenerate)
                    if reader.kind()? != Kind::Scalar =>
                {
                    batch = Batch::read(reader)?;
                }
                _ if claims::is_wrapper(key) => claims::skip(reader, cuts)?,
                (_, Api::Completions | Api::VllmGenerate | Api::SglangGenerate | Api::Other) => {
                    reader.skip()?;
                }
                _ => conversation.read_field(reader, key)?,
            }
            Ok(())
        })
    })?;

    request.max_output_tokens = newer_max_tokens.or(max_tokens);
    namespace.add_to(&mut request.cache_salt, api)?;
    let continuable = !matches!(api, Api::Embeddings | Api::SglangGenerate) && !echoes_prompt;
    if conversation.is_too_long() {
        request.prompt = unmatched(request.body.clone());
    } else if let Some(prompt) = render::render(&conversation, body.len(), continuable)?
        .or_else(|| batch.into_prompt(continuable))
    {
        request.prompt = match (api, namespace.media[1]) {
            (Api::VllmGenerate, Some(hashes)) => {
                prompt.with_media(media::listed(hashes, placeholders)?)
            }
            _ => prompt,
        };
    }
    Ok(Places { model, claims: cuts, usage })
}

/// The JSON of the fields that isolate prefix caches, besides the model and the salt.
#[derive(Default)]
struct Namespace<'a> {
    extra_key: Option<&'a [u8]>,
    lora_path: Option<&'a [u8]>,
    /// The engines' own APIs list media apart from the prompt, which has only placeholders.
    media: [Option<&'a [u8]>; 3],
}

impl Namespace<'_> {
    /// Appends a hash of them to `salt`. A batch may list one for each prompt, so they can be
    /// large.
    fn add_to(&self, salt: &mut String, api: Api) -> Result<()> {
        match (self.extra_key, self.lora_path, self.media) {
            (None, None, [None, None, None]) => {}
            (Some(key @ [b'"', ..]), None, [None, None, None])
                if api == Api::SglangGenerate && salt.is_empty() =>
            {
                *salt = owned_string(&mut Reader::new(key))?;
            }
            (key, adapter, media) => {
                let mut text = Vec::new();
                for json in [key, adapter].into_iter().chain(media) {
                    canonical::write_json(&mut Reader::new(json.unwrap_or(b"null")), &mut text)?;
                }
                // Writing to a string cannot fail.
                let _ = write!(salt, "\0{:032x}", xxh3_128(&text));
            }
        }
        Ok(())
    }
}

fn read_choices(reader: &mut Reader<'_>) -> Result<u32> {
    Ok(reader.count()?.and_then(|n| n.try_into().ok()).unwrap_or(1).max(1))
}

fn owned_string(reader: &mut Reader<'_>) -> Result<String> {
    let Some(text) = reader.string()? else { return Ok(String::new()) };
    Ok(String::from_utf8_lossy(&text.decoded()?).into_owned())
}
