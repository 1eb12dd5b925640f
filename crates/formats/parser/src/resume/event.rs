//! Single events of a stream that is continued.

use serde_json::{Value, json};
use warmlane_types::Api;

use crate::response::SseDecoder;

/// The fields that name a response, which all its events share.
const IDENTITY: [&str; 2] = ["id", "created"];

/// The length of `bytes` up to the end of their first blank line.
pub(super) fn event_length(bytes: &[u8]) -> Option<usize> {
    memchr::memchr2_iter(b'\n', b'\r', bytes).find_map(|at| match bytes[at..] {
        [b'\n', b'\r', b'\n', ..] => Some(at + 3),
        [b'\n', b'\n', ..] | [b'\r', b'\r', ..] => Some(at + 2),
        _ => None,
    })
}

fn parse(event: &[u8]) -> Option<Value> {
    let (mut decoder, mut json) = (SseDecoder::default(), None);
    let mut on_data = |data: &[u8]| json = serde_json::from_slice(data).ok();
    decoder.push(event, &mut on_data);
    decoder.finish(&mut on_data);
    json.filter(Value::is_object)
}

/// Whether `event` lacks nothing but its blank line.
pub(super) fn is_whole(event: &[u8]) -> bool {
    event.trim_ascii() == b"data: [DONE]" || parse(event).is_some()
}

/// The fields of `event` that name its response.
pub(super) fn identity(event: &[u8]) -> Option<Value> {
    let event = parse(event)?;
    Some(IDENTITY.into_iter().filter_map(|key| Some((key, event.get(key)?.clone()))).collect())
}

/// Fits the events of a continuation to those that the client already has.
#[derive(Debug)]
pub(super) struct Joint {
    api: Api,
    /// The white space that the client has, and that the endpoint has yet to generate again.
    space: String,
    /// The tokens of the answer that the endpoint takes for prompt.
    tokens: u64,
    /// Whether the request's limit on tokens allows any more text.
    has_room: bool,
    /// Whether the next text repeats the message that is continued, as llama.cpp's first does.
    pub(super) echoes: bool,
}

impl Joint {
    pub(super) fn new(api: Api, space: &str, tokens: u64, has_room: bool) -> Self {
        Self { api, space: space.to_owned(), tokens, has_room, echoes: false }
    }

    /// Writes `event` to `output`, and cuts from its `text` what is `sent` already.
    pub(super) fn fit(
        &mut self,
        event: &[u8],
        identity: Option<&Value>,
        sent: &str,
        text: &mut String,
        output: &mut Vec<u8>,
    ) {
        let Some(mut json) = parse(event) else { return output.extend_from_slice(event) };
        for (key, value) in identity.and_then(Value::as_object).into_iter().flatten() {
            json[key] = value.clone();
        }
        if !text.is_empty() {
            self.trim(sent, text);
            let place =
                if self.api == Api::Chat { "/choices/0/delta/content" } else { "/choices/0/text" };
            json.pointer_mut(place).into_iter().for_each(|it| *it = json!(text));
        }
        // Clients join the deltas of a field, so a second role would give "assistantassistant".
        if let Some(Value::Object(delta)) = json.pointer_mut("/choices/0/delta") {
            delta.remove("role");
        }
        if let Some(usage) = json.get_mut("usage").filter(|usage| usage.is_object()) {
            self.recount(usage);
        }
        output.extend_from_slice(format!("data: {json}\n\n").as_bytes());
    }

    fn trim(&mut self, sent: &str, text: &mut String) {
        let echo = sent.trim_end();
        if std::mem::take(&mut self.echoes) && text.starts_with(echo) {
            text.drain(..echo.len());
        }
        let same = text.chars().zip(self.space.chars()).take_while(|(new, old)| new == old);
        let repeated: usize = same.map(|(letter, _)| letter.len_utf8()).sum();
        text.drain(..if self.has_room { repeated } else { text.len() });
        self.space.drain(..if text.is_empty() { repeated } else { self.space.len() });
    }

    /// Counts the earlier text as answer rather than as prompt.
    fn recount(&self, usage: &mut Value) {
        let count = |key: &str| usage[key].as_u64().unwrap_or(0);
        let prompt = count("prompt_tokens").saturating_sub(self.tokens);
        let generated = if self.has_room { count("completion_tokens") } else { 0 };
        let completion = generated.saturating_add(self.tokens);
        usage["prompt_tokens"] = prompt.into();
        usage["completion_tokens"] = completion.into();
        usage["total_tokens"] = prompt.saturating_add(completion).into();
        if let Some(cached) = usage.pointer_mut("/prompt_tokens_details/cached_tokens")
            && cached.as_u64() > Some(prompt)
        {
            *cached = prompt.into();
        }
    }
}
