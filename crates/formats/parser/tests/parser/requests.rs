use proptest::prelude::*;
use warmlane_parser::{api_of, read_request};
use warmlane_types::Api;

use crate::{request, seeded, sequences, unread};

fn chat(messages: &str) -> Vec<Vec<u8>> {
    let sequences = sequences(Api::Chat, &format!(r#"{{"messages":[{messages}]}}"#));
    assert_eq!(sequences.len(), 1);
    sequences
}

#[test]
fn the_path_names_the_api() {
    for (path, api) in [
        ("/v1/chat/completions", Api::Chat),
        ("/team/a/v1/chat/completions/?api-version=1/messages", Api::Chat),
        ("/v1/completions", Api::Completions),
        ("/v1/responses", Api::Responses),
        ("/v1/embeddings", Api::Embeddings),
        ("/v1/messages?beta=true", Api::Messages),
        ("/inference/v1/generate", Api::VllmGenerate),
        ("/generate", Api::Other),
        ("/v1/messages/count_tokens", Api::Other),
        ("/v1/autocompletions", Api::Other),
        ("", Api::Other),
    ] {
        assert_eq!(api_of(path), api, "{path}");
    }
}

#[test]
fn reads_the_fields_that_routing_needs() {
    let body = r#"{"max_completion_tokens":7,"max_tokens":9,"messages":[{"role":"user","content":"hi"}],
        "mod\u0065l":"sm\u00f6l","stream":true,"n":3,"cache_salt":"s","seed":NaN}"#;
    let request = request(Api::Chat, body);
    assert_eq!((&*request.model, &*request.cache_salt), ("smöl", "s"));
    assert_eq!(
        (request.is_streaming, request.choices, request.max_output_tokens),
        (true, 3, Some(7))
    );
    assert_eq!(
        request.prompt.sequences().collect::<Vec<_>>(),
        [b"\xffuser\xfehi\xffassistant\xfe"]
    );
}

#[test]
fn spelling_does_not_change_the_key() {
    let plain = chat(r#"{"role":"user","content":"é"}"#);
    for spelling in [
        r#"{ "content" : "\u00e9", "role" : "us\u0065r" }"#,
        r#"{"role":"user","content":[{"text":"é","type":"text","cache_control":{"type":"ephemeral"}}]}"#,
        r#"{"role":"user","content":"é","name":null,"tool_calls":null,"refusal":null,"unknown":[1]}"#,
    ] {
        assert_eq!(chat(spelling), plain, "{spelling}");
    }
    assert_eq!(sequences(Api::Responses, r#"{"input":"é","tools":[],"instructions":null}"#), plain);
}

#[test]
fn spelling_does_not_change_what_a_field_means() {
    for (template, plain, other) in [
        (r#"{"input":"a","tools":@}"#, "[]", "[ ]"),
        (r#"{"input":"a","reasoning":@}"#, "{}", "{\n}"),
        (r#"{"input":[{"type":"function@call_output","output":"a"}]}"#, "_", r"\u005f"),
        (r#"{"input":"a","system":[{"text":"x@anthropic-billing-header: 1"}]}"#, "-", r"\u002d"),
    ] {
        let key = |spelling| sequences(Api::Responses, &template.replace('@', spelling));
        assert_eq!(key(other), key(plain), "{template}");
    }
}

#[test]
fn the_order_of_top_level_keys_does_not_change_the_key() {
    let (system, tools) = (r#""system":"be brief""#, r#""tools":[{"name":"f"}]"#);
    let messages = r#""messages":[{"role":"user","content":"hi"}]"#;
    assert_eq!(
        sequences(Api::Messages, &format!("{{{system},{tools},{messages}}}")),
        sequences(
            Api::Messages,
            &format!(r#"{{{messages},"tools": [ {{"name": "\u0066"}} ],{system}}}"#)
        ),
    );
}

#[test]
fn all_that_the_engine_renders_is_in_the_key() {
    let call = |name: &str, arguments: &str| {
        format!(
            r#"{{"role":"assistant","tool_calls":[{{"function":{{"name":"{name}","arguments":"{arguments}"}}}}]}}"#
        )
    };
    let image = |url: &str| {
        format!(
            r#"{{"role":"user","content":[{{"type":"image_url","image_url":{{"url":"{url}"}}}}]}}"#
        )
    };
    let mut keys = vec![
        chat(r#"{"role":"user","content":"ab"}"#),
        chat(r#"{"role":"user","content":"a"},{"role":"user","content":"b"}"#),
        chat(r#"{"role":"user","name":"x","content":"ab"}"#),
        chat(r#"{"role":"critic","content":"ab"}"#),
        chat(r#"{"role":"tool","content":"ab"}"#),
        chat(r#"{"role":"assistant","content":"ab"}"#),
        chat(r#"{"role":"assistant","reasoning_content":"ab"}"#),
        chat(r#"{"role":"assistant","reasoning":"a","content":"b"}"#),
        chat(r#"{"role":"user","content":[{"type":"document","source":{"content":"x"}}]}"#),
        chat(r#"{"role":"user","content":[{"type":"document","source":{"content":"y"}}]}"#),
        sequences(
            Api::Messages,
            r#"{"system":"x-anthropic-billing-header: 1\nx","messages":[{"role":"user","content":"ab"}]}"#,
        ),
        chat(&call("f", "[1,2]")),
        chat(&call("f", "[12]")),
        chat(&call("g", "[12]")),
        chat(&image("data:image/png;base64,AAAA")),
        chat(&image("data:image/png;base64,AAAB")),
    ];
    for setting in [
        r#""tools":[{"z":1,"a":2}]"#,
        r#""tools":[{"a":2,"z":1}]"#,
        r#""documents":[{"a":2,"z":1}]"#,
        r#""reasoning_effort":"low""#,
    ] {
        keys.push(sequences(
            Api::Chat,
            &format!(r#"{{"messages":[{{"role":"user","content":"ab"}}],{setting}}}"#),
        ));
    }
    for (number, key) in keys.iter().enumerate() {
        assert!(!keys[..number].contains(key), "key {number} repeats an earlier one");
    }
}

#[test]
fn the_billing_line_is_left_out() {
    let messages = r#""messages":[{"role":"user","content":"hi"}]"#;
    let billed = r#"[{"type":"text","text":"x-anthropic-billing-header: cch=1"},{"type":"text","text":"be brief"}]"#;
    assert_eq!(
        sequences(Api::Messages, &format!(r#"{{"system":{billed},{messages}}}"#)),
        sequences(Api::Messages, &format!(r#"{{"system":"be brief",{messages}}}"#)),
    );
}

#[test]
fn every_shape_of_prompt_is_read() {
    for (prompt, expected, continuable) in [
        (r#""a\n""#, vec![&b"a\n"[..]], true),
        (r#"["a","","b"]"#, vec![b"a", b"", b"b"], true),
        ("[1,256]", vec![b"\x01\0\0\0\0\x01\0\0"], false),
        ("[[1],[2]]", vec![b"\x01\0\0\0", b"\x02\0\0\0"], false),
    ] {
        let completion = request(Api::Completions, format!(r#"{{"prompt":{prompt}}}"#)).prompt;
        assert_eq!(completion.sequences().collect::<Vec<_>>(), expected);
        assert_eq!(completion.is_continuable(), continuable);
        assert_eq!(sequences(Api::Embeddings, &format!(r#"{{"input":{prompt}}}"#)), expected);
    }
}

#[test]
fn what_cannot_be_read_still_counts_as_load() {
    for (api, body, header) in [
        (Api::Chat, r#"{"messages":7,"stream":null}"#, ("a", "b")),
        (Api::Chat, "[1,2,3,4]", ("a", "b")),
        (Api::Chat, "{\0}\0", ("a", "b")),
        (Api::Chat, "not json", ("content-encoding", "gzip")),
        (Api::Chat, "not json", ("content-type", "multipart/form-data; boundary=x")),
        (Api::Completions, r#"{"prompt":[1.5,{}]}"#, ("a", "b")),
        (Api::Other, "not json", ("a", "b")),
    ] {
        let mut request = unread(api, body);
        request.headers.append(header.0, header.1);
        read_request(&mut request).unwrap();
        assert_eq!(
            (request.prompt.sequences().len(), request.prompt.tokens()),
            (0, (body.len() as u64 / 4).min(4096))
        );
    }
}

#[test]
fn a_prompt_is_matched_up_to_each_limit_and_counts_at_its_size_beyond() {
    let list = |item: &str, count| vec![item; count].join(",");
    let message = r#"{"role":"user","content":"twenty bytes of text"}"#;
    let chat = |count| request(Api::Chat, format!(r#"{{"messages":[{}]}}"#, list(message, count)));
    let text = format!(r#""{}""#, "x".repeat(40));
    let batch =
        |count| request(Api::Completions, format!(r#"{{"prompt":[{}]}}"#, list(&text, count)));
    for (request, sequences, tokens) in [
        (chat(65_536), 1, 65_536 * 26 / 4 + 3),
        (chat(65_537), 0, 65_537 * 49 / 4 + 4),
        (batch(4096), 4096, 40_960),
        (batch(4097), 0, 40_970),
    ] {
        assert_eq!(
            (request.prompt.sequences().len(), request.prompt.tokens()),
            (sequences, tokens)
        );
    }
}

#[test]
fn broken_json_on_a_known_path_is_an_error() {
    let error = |body: &str| read_request(&mut unread(Api::Chat, body)).unwrap_err().to_string();
    assert_eq!(error(r#"{"messages":["#), "unexpected end at byte 13");
    assert_eq!(
        error(r#"{"messages":[{"content":"\q"}]}"#),
        "invalid escape in a string at byte 25"
    );
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_damaged_body_is_judged_as_serde_json_judges_it(at in 0..999_usize, byte in 1..128_u8) {
        let mut body = br#"{"model":"m","tools":[{"a":[1.5e3,null]}],"messages":[{"role":"user","content":[{"text":"a\n\u00e9"},{"image_url":{"url":"u"}}]},{"tool_calls":[{"function":{"name":"f","arguments":"{\"a\":true}"}}]}]}"#.to_vec();
        let at = at % body.len();
        body[at] = byte;
        let is_json = serde_json::from_slice::<serde_json::Value>(&body).is_ok();
        prop_assert_eq!(read_request(&mut unread(Api::Chat, body)).is_ok(), is_json);
    }
}

#[test]
fn the_engines_own_apis_give_their_ids_salt_and_cap() {
    let vllm = r#"{"token_ids":[1,2],"cache_salt":"s","sampling_params":{"max_tokens":7,"n":2}}"#;
    let sglang = r#"{"input_ids":[1,2],"text":null,"extra_key":"s",
        "sampling_params":{"max_new_tokens":7,"n":2}}"#;
    for (api, body) in [(Api::VllmGenerate, vllm), (Api::SglangGenerate, sglang)] {
        assert_eq!(sequences(api, body), sequences(Api::Completions, r#"{"prompt":[1,2]}"#));
        let read = request(api, body);
        assert_eq!((&*read.cache_salt, read.max_output_tokens, read.choices), ("s", Some(7), 2));
    }
    assert_eq!(sequences(Api::SglangGenerate, r#"{"text":"hi","sampling_params":[]}"#), [b"hi"]);
}
