//! The request scan, checked against `serde_json`. The input is a body, and also a list of messages.
//!
//! Spacing, escapes and the order of keys must not change the prompt, and a model rewrite changes one value.

#![no_main]

use std::fmt::Write;

use libfuzzer_sys::fuzz_target;
use serde_json::{Deserializer, Map, Value};
use warmlane_parser::{JsonError, ModelPlace, read_request, scan_request};
use warmlane_types::{Api, InferenceRequest};

const MAX_DEPTH: i32 = 256;
const APIS: [Api; 7] = [
    Api::Chat,
    Api::Completions,
    Api::Responses,
    Api::Embeddings,
    Api::Messages,
    Api::VllmGenerate,
    Api::SglangGenerate,
];

fuzz_target!(|input: &[u8]| {
    check(input);
    check(&[br#"{"messages":["#, input, b"]}"].concat());
});

fn check(body: &[u8]) {
    // An empty body, or one that may be UTF-16, is never an error.
    if body.is_empty() || body.iter().take(4).any(|&byte| byte == 0) {
        return;
    }
    let text = without_leniency(body);
    let expected = parse(&text);
    for api in APIS {
        match (read(api, body), &expected) {
            (Ok((request, place)), Some(value)) => {
                check_fields(&request, value);
                assert_eq!(place.is_some(), value["model"].is_string());
                if let (Some(place), Api::Chat) = (place, api) {
                    check_splice(&place, body, value);
                }
            }
            // Escapes are checked as they are decoded, which a string that the prompt leaves out is not.
            (Ok(_), None) => assert!(parse(&without_escapes(&text)).is_some(), "{api:?} takes it"),
            (Err(error), Some(_)) => panic!("{api:?} refuses it: {error}"),
            (Err(_), None) => {}
        }
    }
    if let Some(value) = expected {
        check_spellings(body, &value);
        check_claims(body, &value);
    }
}

fn read(api: Api, body: &[u8]) -> Result<(InferenceRequest, Option<ModelPlace>), JsonError> {
    let mut request = InferenceRequest::default();
    (request.api, request.body) = (api, body.to_vec().into());
    read_request(&mut request).map(|place| (request, place))
}

fn check_fields(request: &InferenceRequest, value: &Value) {
    let text = |key| value[key].as_str().unwrap_or_default();
    assert_eq!(request.model, text("model"));
    assert_eq!(request.is_streaming, value["stream"] == true);
    if request.api == Api::Responses {
        assert_eq!(request.previous_response_id, text("previous_response_id"));
    }
    // Where a field has two names, the later one in the text counts.
    let lacks = |key| value.get(key).is_none();
    if lacks("extra_key") && lacks("lora_path") {
        assert_eq!(request.cache_salt, text("cache_salt"));
    }
    if lacks("sampling_params") {
        let choices = value["n"].as_u64().and_then(|n| u32::try_from(n).ok());
        assert_eq!(request.choices, choices.unwrap_or(1).max(1));
        if lacks("max_completion_tokens") || lacks("max_output_tokens") {
            let caps = ["max_completion_tokens", "max_output_tokens", "max_tokens"];
            assert_eq!(request.max_output_tokens, caps.iter().find_map(|key| value[key].as_u64()));
        }
    }
}

fn check_splice(place: &ModelPlace, body: &[u8], value: &Value) {
    const MODEL: &str = "a \"new\"\\\n modèle";
    let mut expected = value.clone();
    expected["model"] = MODEL.into();
    assert_eq!(parse(&without_leniency(&place.splice(body, MODEL))), Some(expected));
}

/// Cutting claims out leaves JSON with no priority, and with the same model and messages.
fn check_claims(body: &[u8], value: &Value) {
    let mut request = InferenceRequest::default();
    request.body = body.to_vec().into();
    let edited = scan_request(&mut request, Api::Chat).unwrap().edit(None).unwrap_or(request.body);
    let edited = parse(&without_leniency(&edited)).expect("JSON stays JSON");
    assert!(edited.get("priority").is_none());
    assert_eq!([&edited["model"], &edited["messages"]], [&value["model"], &value["messages"]]);
}

/// Every way to write `value` must give one prompt.
fn check_spellings(body: &[u8], value: &Value) {
    let plain = value.to_string();
    let mut spellings = vec![respelt(&plain), reordered(value).to_string()];
    // Writing it again drops repeated keys and respells numbers, and either may change a prompt.
    let original = str::from_utf8(body).ok().filter(|text| skeleton(text) == skeleton(&plain));
    spellings.extend(original.map(String::from));
    for api in APIS {
        let prompt = |text: &str| {
            let prompt = read(api, text.as_bytes()).unwrap().0.prompt;
            (prompt.sequences().map(<[u8]>::to_vec).collect::<Vec<_>>(), prompt.is_continuable())
        };
        let expected = prompt(&plain);
        for spelling in &spellings {
            assert!(prompt(spelling) == expected, "{api:?}: two prompts for\n{plain}\n{spelling}");
        }
    }
}

/// The same JSON with spaces everywhere, and every character of its strings escaped.
fn respelt(json: &str) -> String {
    let mut out = String::new();
    for token in tokens(json) {
        if let Ok(text) = serde_json::from_str::<String>(token) {
            out.push('"');
            text.encode_utf16().for_each(|unit| write!(out, "\\u{unit:04x}").unwrap());
            out.push('"');
        } else {
            out.push_str(token);
        }
        out.push(' ');
    }
    out
}

/// The same request, with those keys moved whose place does not matter.
fn reordered(request: &Value) -> Value {
    let move_to_end = |fields: &mut Map<_, _>, keys: &[&str]| {
        for &key in keys {
            let entry = fields.shift_remove_entry(key);
            fields.extend(entry);
        }
    };
    let mut request = request.clone();
    if let Some(fields) = request.as_object_mut() {
        move_to_end(fields, &["tools", "reasoning", "documents", "prompt", "echo", "model"]);
    }
    let messages = request.get_mut("messages").and_then(Value::as_array_mut);
    for message in messages.into_iter().flatten().filter_map(Value::as_object_mut) {
        move_to_end(message, &["name", "type", "role"]);
    }
    request
}

/// What `serde_json` makes of `text`, with our limit on nesting for its own.
fn parse(text: &str) -> Option<Value> {
    let mut depth = 0;
    for token in tokens(text) {
        depth += i32::from(matches!(token, "[" | "{")) - i32::from(matches!(token, "]" | "}"));
        if depth > MAX_DEPTH {
            return None;
        }
    }
    let mut deserializer = Deserializer::from_str(text);
    deserializer.disable_recursion_limit();
    let mut values = deserializer.into_iter();
    values.next()?.ok().filter(|_| values.next().is_none())
}

/// Replaces all that we take and `serde_json` does not.
///
/// Python takes a byte-order mark, `NaN`, infinities, huge numbers and lone surrogates. It refuses
/// strings that are not UTF-8, which we leave to it rather than check every prompt.
fn without_leniency(body: &[u8]) -> String {
    let text = String::from_utf8_lossy(body.strip_prefix(b"\xef\xbb\xbf").unwrap_or(body));
    let is_huge = |token: &str| {
        token.parse::<f64>().is_ok()
            && token.parse::<Value>().is_err_and(|error| error.to_string().contains("out of range"))
    };
    let strict = |token: &str| match token {
        _ if token.starts_with('"') => without_lone_surrogates(token),
        _ if matches!(token, "NaN" | "Infinity" | "-Infinity") || is_huge(token) => "0.5".into(),
        _ => token.into(),
    };
    tokens(&text).map(strict).collect()
}

fn without_lone_surrogates(mut rest: &str) -> String {
    let unit = |text: &str| u16::from_str_radix(text.strip_prefix("\\u")?.get(..4)?, 16).ok();
    let mut out = String::new();
    while let Some(first) = rest.chars().next() {
        let (length, replacement) = match unit(rest) {
            Some(0xd800..0xdc00) if matches!(unit(&rest[6..]), Some(0xdc00..0xe000)) => (12, None),
            Some(0xd800..0xe000) => (6, Some("\\ufffd")),
            _ if rest.starts_with(r"\\") => (2, None),
            _ => (first.len_utf8(), None),
        };
        out.push_str(replacement.unwrap_or(&rest[..length]));
        rest = &rest[length..];
    }
    out
}

fn without_escapes(json: &str) -> String {
    let plain = |token: &str| match token.strip_prefix('"').and_then(|it| it.strip_suffix('"')) {
        Some(text) => format!("\"{}\"", text.replace(['\\', '"'], "")),
        None => token.into(),
    };
    tokens(json).map(plain).collect()
}

/// The tokens of `json`, without white space or the contents of strings.
fn skeleton(json: &str) -> Vec<&str> {
    let tokens = tokens(json).filter(|token| !token.trim_ascii().is_empty());
    tokens.map(|token| if token.starts_with('"') { "\"" } else { token }).collect()
}

/// Cuts any text into strings, words and single characters.
fn tokens(mut rest: &str) -> impl Iterator<Item = &str> {
    let is_in_word = |next: char| next.is_ascii_alphanumeric() || "+-.".contains(next);
    std::iter::from_fn(move || {
        let length = match rest.chars().next()? {
            '"' => {
                let mut is_escaped = false;
                let is_end = |next| {
                    let was_escaped = is_escaped;
                    is_escaped = next == '\\' && !was_escaped;
                    next == '"' && !was_escaped
                };
                rest[1..].find(is_end).map(|end| end + 2)
            }
            first if is_in_word(first) => rest.find(|next| !is_in_word(next)),
            first => Some(first.len_utf8()),
        };
        let token;
        (token, rest) = rest.split_at(length.unwrap_or(rest.len()));
        Some(token)
    })
}
