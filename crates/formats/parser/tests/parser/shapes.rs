//! The key of a request whose items, parts, fields or path no list names.

use serde_json::{Value, json};
use warmlane_parser::path_for_body;
use warmlane_types::Api;
use xxhash_rust::xxh3::xxh3_128;

use crate::{request, sequences, unread};

fn key(api: Api, body: &Value) -> Vec<u8> {
    sequences(api, &body.to_string()).concat()
}

fn key_of_part(part: &Value) -> Vec<u8> {
    key(Api::Chat, &json!({"messages": [{"role": "user", "content": [part]}]}))
}

/// Replicas of different versions share hashes of these bytes.
#[test]
fn the_keys_of_the_usual_shapes_are_fixed() {
    let image = [&b"\xfa"[..], &xxh3_128(b"u").to_le_bytes().repeat(56)].concat();
    let expected =
        [&b"\xffsystem\xfes\xffuser\xfeq"[..], &image, b"\xffassistant\xfe\xfdr\xfea\xfcf\xfe{},"]
            .concat();
    let chat = json!({"tool_choice": "auto", "messages": [
        {"role": "system", "content": "s"},
        {"role": "user", "content": [
            {"type": "text", "text": "q"},
            {"type": "image_url", "image_url": {"url": "u", "detail": "low"}, "uuid": "1"},
        ]},
        {"role": "assistant", "reasoning": "r", "content": "a", "annotations": [1], "tool_calls": [
            {"id": "1", "index": 0, "type": "function", "function": {"name": "f", "arguments": "{}"}},
        ]},
        {"role": "tool", "tool_call_id": "1", "content": "o"},
    ]});
    let responses = json!({"instructions": "s", "input": [
        {"role": "user", "content": [
            {"type": "input_text", "text": "q"},
            {"type": "input_image", "image_url": "u", "detail": "auto"},
        ]},
        {"type": "reasoning", "id": "1", "summary": [{"text": "x"}], "content": [{"type": "reasoning_text", "text": "r"}]},
        {"type": "message", "role": "assistant", "status": "completed", "content": [
            {"type": "output_text", "text": "a", "logprobs": [1]},
        ]},
        {"type": "function_call", "call_id": "1", "name": "f", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "1", "output": "o"},
    ]});
    let messages = json!({"system": "s", "thinking": {"type": "enabled", "budget_tokens": 9}, "messages": [
        {"role": "user", "content": [
            {"type": "text", "text": "q"},
            {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "u"}},
        ]},
        {"role": "assistant", "content": [
            {"type": "thinking", "thinking": "r", "signature": "1"},
            {"type": "redacted_thinking", "data": "1"},
            {"type": "text", "text": "a", "citations": [1]},
            {"type": "tool_use", "id": "1", "name": "f", "input": {}},
        ]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "1", "is_error": false, "content": "o"}]},
    ]});
    for (api, body, result) in [
        (Api::Chat, chat, &b"\xfftool\xfeo"[..]),
        (Api::Responses, responses, b"\xfftool\xfeo"),
        (Api::Messages, messages, b"\xffuser\xfe\xfbo"),
    ] {
        assert_eq!(key(api, &body), [&expected, result, b"\xffassistant\xfe"].concat(), "{api:?}");
    }
}

#[test]
fn each_round_of_an_agent_leads_the_next_whatever_its_items() {
    for round in [
        r#"{"type":"custom_tool_call","call_id":"#,
        r#"{"type":"shell_call","action":{"commands":["@"]},"call_id":"#,
        r#"{"type":"novel_request","name":"f","input":"@","call_id":"#,
    ]
    .into_iter()
    .zip([
        r#","name":"sh","input":"@"},{"type":"custom_tool_call_output","output":"@"}"#,
        r#"},{"type":"shell_call_output","output":[{"stdout":"@","outcome":{"exit_code":0}}]}"#,
        r#"},{"type":"novel_reply","payload":"@"}"#,
    ]) {
        let key = |texts: &[&str], id: u32| {
            let item = |text: &&str| format!("{}{id}{}", round.0, round.1).replace('@', text);
            let items = texts.iter().map(item).collect::<Vec<_>>().join(",");
            sequences(
                Api::Responses,
                &format!(r#"{{"input":[{{"role":"user","content":"q"}},{items}]}}"#),
            )
            .concat()
        };
        let (earlier, later) = (key(&["one", "two"], 1), key(&["one", "two", "three"], 2));
        assert!(later.starts_with(&earlier), "{round:?}");
        assert_eq!(earlier.windows(3).filter(|word| word == b"two").count(), 2, "{round:?}");
    }
}

#[test]
fn parts_that_differ_have_keys_that_differ() {
    for part in [
        r#"{"type":"novel","value":"@"}"#,
        r#"{"type":"novel","text":"a","more":{"b":["@"]}}"#,
        r#"{"type":"@","value":1}"#,
        r#"{"novel":"@"}"#,
        r#"{"type":"tool_reference","tool_name":"@"}"#,
        r#"{"type":"item_reference","id":"@"}"#,
        r#"{"type":"image_url","image_url":null,"uuid":"@"}"#,
        r#"{"type":"image_embeds","image_embeds":{"grid":"@"}}"#,
        r#"{"type":"audio_embeds","audio_embeds":"@"}"#,
        r#"{"type":"custom","custom":{"name":"f","input":"@"}}"#,
        r#"{"type":"reasoning","summary":[{"type":"summary_text","text":"@"}]}"#,
        r#"{"role":"developer","tools":[{"name":"@"}]}"#,
    ] {
        let key = |text| key_of_part(&part.replace('@', text).parse().unwrap());
        assert_ne!(key("x"), key("y"), "{part}");
    }
    assert_eq!(
        key_of_part(
            &json!({"type": "novel", "value": 1, "id": 1, "cache_control": {"a": 1}, "b": null})
        ),
        key_of_part(&json!({"type": "novel", "value": 1})),
    );
}

#[test]
fn encoded_data_in_an_unknown_part_counts_as_media_and_text_at_its_size() {
    let key = |text: &str| key_of_part(&json!({"type": "novel", "data": text.repeat(25_000)}));
    assert!(key("QUJD").len() < 1000 && key("QUJD") != key("QUJE"));
    assert!(key("the ").len() > 100_000);
}

#[test]
fn the_billing_line_of_any_system_text_is_left_out() {
    let line = "x-anthropic-billing-header: n=1;";
    let chat = |role: &str, content: Value| {
        key(
            Api::Chat,
            &json!({"messages": [{"content": content, "role": role}, {"role": "user", "content": "q"}]}),
        )
    };
    let plain = chat("system", json!("rules"));
    let parts = json!([{"type": "text", "text": line}, {"type": "text", "text": "rules"}]);
    let joined = format!("{line}\nrules");
    assert_eq!(chat("system", parts.clone()), plain);
    assert_eq!(chat("system", json!(joined)), plain);
    assert_eq!(key(Api::Responses, &json!({"instructions": joined, "input": "q"})), plain);
    assert_ne!(chat("user", parts), chat("user", json!("rules")));
}

#[test]
fn settings_that_reach_the_template_or_the_media_are_in_the_key() {
    let key = |mut body: Value| {
        body["messages"] = json!([{"role": "user", "content": ["q", {"image_url": "u"}]}]);
        key(Api::Messages, &body)
    };
    let effort = |effort| key(json!({"reasoning_effort": effort}));
    assert_eq!(key(json!({"output_config": {"effort": "low"}})), effort("low"));
    assert_eq!(key(json!({"thinking": {"type": "disabled"}})), effort("none"));
    let (plain, resized) = (key(json!({})), key(json!({"mm_processor_kwargs": {"max_pixels": 9}})));
    assert!(plain != resized && resized.starts_with(b"\xffuser\xfeq\xfa"));
}

#[test]
fn each_field_of_a_caches_namespace_keeps_it_apart() {
    let salts = [
        "",
        r#","cache_salt":"a""#,
        r#","extra_key":"a""#,
        r#","extra_key":["a"]"#,
        r#","lora_path":"a""#,
        r#","lora_path":"b""#,
        r#","extra_key":"a","cache_salt":"a""#,
    ]
    .map(|fields| request(Api::Chat, format!(r#"{{"lora_path":null{fields}}}"#)).cache_salt);
    assert_eq!(salts[..2], ["", "a"]);
    for (number, salt) in salts.iter().enumerate() {
        assert!(!salts[..number].contains(salt), "salt {number} repeats an earlier one");
    }
}

#[test]
fn media_that_stand_apart_from_the_prompt_keep_caches_apart() {
    for (api, field) in [
        (Api::SglangGenerate, r#""image_data":["@"]"#),
        (Api::SglangGenerate, r#""video_data":"@","extra_key":"k""#),
        (Api::VllmGenerate, r#""features":{"mm_hashes":{"image":["@"]}}"#),
    ] {
        let salt = |text| request(api, format!("{{{}}}", field.replace('@', text))).cache_salt;
        assert_ne!(salt("x"), salt("y"), "{field}");
    }
}

#[test]
fn a_body_tells_its_api_where_the_path_does_not() {
    for (path, body, usual) in [
        ("", r#"{"messages":[],"system":null}"#, Some("/v1/chat/completions")),
        ("", r#"{"messages":[],"system":"s"}"#, Some("/v1/messages")),
        ("", r#"{"prompt":"a"}"#, Some("/v1/completions")),
        ("", r#"{"input":"a","text":{},"prompt":{}}"#, Some("/v1/responses")),
        ("", r#"{"input":[ {"role":"user"}]}"#, Some("/v1/responses")),
        ("", r#"{"input":["a"]}"#, Some("/v1/embeddings")),
        ("", r#"{"input":"a","encoding_format":"float"}"#, Some("/v1/embeddings")),
        ("", r#"{"token_ids":[1]}"#, Some("/inference/v1/generate")),
        ("", r#"{"text":"a"}"#, Some("/generate")),
        ("", r#"{"query":"a"}"#, None),
        ("", r#"{"messages":["#, None),
        ("/invocations", r#"{"messages":[]}"#, Some("/v1/chat/completions")),
        ("/v1/audio/speech", r#"{"input":"a"}"#, None),
        ("/v1/messages/count_tokens?beta=true", r#"{"messages":[]}"#, None),
        ("/v1/chat/completions/render", r#"{"messages":[]}"#, None),
    ] {
        let mut request = unread(Api::Other, body);
        request.path = path.into();
        assert_eq!(path_for_body(&request), usual, "{path} {body}");
    }
}
