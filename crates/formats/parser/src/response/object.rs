//! Gives an event or a whole body to the parser of its API.

use std::borrow::Cow;

use warmlane_types::Api;

use super::state::ResponseState;
use super::{anthropic, openai, responses, sglang};
use crate::json::{Kind, Reader, Result};

/// The last words of event types that report a stream's state and carry no output.
const STATUS_WORDS: [&[u8]; 16] = [
    b"created",
    b"queued",
    b"start",
    b"started",
    b"progress",
    b"added",
    b"updated",
    b"ping",
    b"keepalive",
    b"heartbeat",
    b"usage",
    b"stop",
    b"end",
    b"done",
    b"completed",
    b"error",
];

/// Parses one event of a stream, or a whole body: each API gives the two much the same shape.
pub(super) fn read_object(api: Api, object: &[u8], state: &mut ResponseState) -> Result<()> {
    if api == Api::Other {
        return read_unknown(object, state);
    }
    Reader::document(object, |reader| match api {
        Api::Messages => anthropic::read(reader, state),
        Api::Responses => responses::read(reader, state),
        Api::SglangGenerate => sglang::read(reader, state),
        _ => openai::read(reader, state),
    })
}

/// Parses a response on an unknown path as the API that it looks like, if any.
fn read_unknown(object: &[u8], state: &mut ResponseState) -> Result<()> {
    let text = object.trim_ascii();
    if !text.starts_with(b"{") {
        if !matches!(text, b"" | b"[DONE]" | b"ping") {
            state.note_token();
        }
        return Ok(());
    }
    let (mut api, mut kind, mut usage, mut has_content) = (None, Cow::default(), None, false);
    Reader::new(object).object(|reader, key| {
        match key {
            b"choices" => api = Some(Api::Chat),
            b"meta_info" => api = Some(Api::SglangGenerate),
            b"type" => return reader.word().map(|word| kind = word),
            b"usage" => return reader.present().map(|json| usage = json),
            b"error" | b"id" | b"object" | b"created" | b"model" => {}
            _ if reader.kind()? == Kind::Object => {
                has_content = true;
                return reader.object(|reader, key| match key {
                    b"usage" => reader.present().map(|json| usage = json.or(usage)),
                    _ => reader.skip(),
                });
            }
            _ => has_content = true,
        }
        reader.skip()
    })?;
    if let Some(api) = api.or_else(|| api_of_type(&kind)) {
        return read_object(api, object, state);
    }
    let last_word = kind.rsplit(|byte| !byte.is_ascii_alphanumeric()).next().unwrap_or_default();
    if has_content && !STATUS_WORDS.contains(&last_word) {
        state.note_token();
    }
    usage.map_or(Ok(()), |usage| state.read_usage(&mut Reader::new(usage)))
}

fn api_of_type(kind: &[u8]) -> Option<Api> {
    match kind {
        b"message" | b"message_start" | b"message_delta" => Some(Api::Messages),
        _ if kind.starts_with(b"content_block_") => Some(Api::Messages),
        _ => kind.starts_with(b"response.").then_some(Api::Responses),
    }
}
