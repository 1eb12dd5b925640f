//! The request that asks an engine to go on from a partial answer.

use bytes::Bytes;
use serde_json::Value;
use warmlane_types::Api;

use crate::fields::Fields;
use crate::json::Reader;

/// The fields that hold the output to a grammar, which would start again in a continuation.
const GRAMMARS: [&str; 7] = [
    "structured_outputs",
    "structural_tag",
    "json_schema",
    "regex",
    "ebnf",
    "grammar",
    "response_format",
];

/// The fields whose effect depends on where the prompt ends.
const PROMPT_BOUND: [&str; 7] = [
    "echo",
    "suffix",
    "prompt_logprobs",
    "prompt_embeds",
    "return_token_ids",
    "truncate_prompt_tokens",
    "use_beam_search",
];

const MAX_TOKENS: [&str; 3] = ["max_tokens", "max_completion_tokens", "n_predict"];

/// Why continuing could change the meaning of the answer to `body`, if it could.
pub(super) fn obstacle(api: Api, body: &[u8]) -> Option<&'static str> {
    let Some(fields) = Fields::read(body).filter(|_| matches!(api, Api::Chat | Api::Completions))
    else {
        return Some("only chats and completions can be continued");
    };
    let of_field = fields.iter().find_map(|(name, value)| match name {
        "n" | "best_of" if value != b"1" => Some("the request has several choices"),
        "response_format" if field(value, "type") == Some(br#""text""#) => None,
        "tool_choice" if !matches!(value, br#""auto""# | br#""none""#) => {
            Some("the request forces a tool call")
        }
        _ if name.starts_with("guided_") || GRAMMARS.contains(&name) => {
            Some("the request has structured output")
        }
        _ if PROMPT_BOUND.contains(&name) && value != b"false" => {
            Some("the request has an option that depends on its prompt")
        }
        _ => None,
    });
    let can_extend = if api == Api::Chat {
        // Engines differ on what a last message of the assistant's means.
        fields.get("add_generation_prompt") != Some(b"false")
            && fields.get("continue_final_message") != Some(b"true")
            && fields.get("messages").and_then(last_role).is_some_and(|it| it != br#""assistant""#)
    } else {
        fields.get("prompt").is_some_and(|prompt| prompt.starts_with(b"\""))
    };
    of_field.or((!can_extend).then_some("the prompt cannot be extended with text"))
}

/// `body` with `text`, of so many `tokens`, as the start of its answer. The flag is whether its limit on
/// tokens leaves room for more. If not, it asks for one token, so that the engine ends the stream.
pub(super) fn continuation(api: Api, body: &Bytes, text: &str, tokens: u64) -> (Bytes, bool) {
    let Some(mut fields) = Fields::read(body).filter(|_| !text.is_empty()) else {
        return (body.clone(), true);
    };
    let left = |name: &'static str| {
        let limit: u64 = str::from_utf8(fields.get(name)?).ok()?.parse().ok()?;
        Some((name, limit.saturating_sub(tokens)))
    };
    let has_room = MAX_TOKENS.into_iter().filter_map(left).all(|(_, left)| left > 0);
    let limits = MAX_TOKENS.into_iter().filter_map(left).map(|(name, left)| (name, left.max(1)));
    let limits: Vec<(&str, String)> =
        limits.chain(left("min_tokens")).map(|(name, left)| (name, left.to_string())).collect();

    let quoted = Value::from(text).to_string();
    let (name, addition) = match api {
        Api::Chat => ("messages", format!(r#",{{"role":"assistant","content":{quoted}}}]"#)),
        _ => ("prompt", quoted[1..].to_owned()),
    };
    // The addition replaces the closing bracket or quote.
    let open = fields.get(name).and_then(<[u8]>::split_last).map_or(&[][..], |(_, open)| open);
    let extended = [open, addition.as_bytes()].concat();
    fields.set(name, &extended);
    if api == Api::Chat {
        fields.set("continue_final_message", b"true");
        fields.set("add_generation_prompt", b"false");
    }
    for (name, left) in &limits {
        fields.set(name, left.as_bytes());
    }
    (fields.to_json(), has_room)
}

fn field<'a>(object: &'a [u8], name: &str) -> Option<&'a [u8]> {
    Fields::read(object)?.get(name)
}

fn last_role(messages: &[u8]) -> Option<&[u8]> {
    let mut last = None;
    Reader::new(messages).array(|reader| reader.raw().map(|it| last = Some(it))).ok()?;
    field(last?, "role")
}
