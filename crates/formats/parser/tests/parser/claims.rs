use proptest::prelude::*;
use serde_json::Value;
use warmlane_parser::{Scan, scan_request};
use warmlane_types::Api;

use crate::{seeded, unread};

fn scan(api: Api, body: impl Into<Vec<u8>>, headers: &[(&str, &str)]) -> Scan {
    let mut request = unread(api, body);
    request.headers = headers.iter().copied().collect();
    scan_request(&mut request, api).unwrap()
}

fn edited(api: Api, body: impl Into<Vec<u8>>, headers: &[(&str, &str)]) -> Option<String> {
    scan(api, body, headers).edit(None).map(|body| String::from_utf8(body.into()).unwrap())
}

#[test]
fn claims_are_cut_out_and_no_other_byte_changes() {
    for (body, expected) in [
        (r#"{"priority":-1}"#, "{}"),
        (r#"{ "priority" : 1 , "pri\u006frity":"2", "a":1.0 }"#, r#"{ "a":1.0 }"#),
        (r#"{"a":1, "priority":[1],"b":2,"routed_dp_rank":0 }"#, r#"{"a":1,"b":2 }"#),
        (r#"{"kv_transfer_params":{"remote_host":"h"},"bootstrap_host":"h"}"#, "{}"),
        (r#"{"priority":1,"parameters":{"priority":1,"a":1}}"#, r#"{"parameters":{"a":1}}"#),
        (
            r#"{"sampling_params":{"n":1,"extra_args":{"kv_transfer_params":{}}},"priority":1}"#,
            r#"{"sampling_params":{"n":1,"extra_args":{}}}"#,
        ),
    ] {
        for api in [Api::Chat, Api::VllmGenerate, Api::Other] {
            assert_eq!(edited(api, body, &[]).as_deref(), Some(expected), "{api:?}");
        }
    }
}

#[test]
fn the_same_word_elsewhere_is_left_alone() {
    let body = r#"{"metadata":{"priority":"high"},"service_tier":"priority","Priority":1,
        "tools":[{"parameters":{"priority":{}}}],"messages":[{"content":"\"priority\":1"}]}"#;
    assert_eq!(edited(Api::Chat, body, &[]), None);
}

#[test]
fn headers_and_wide_encodings_hide_no_claim() {
    let (body, expected) = (r#" {"a":"é😀","priority":1}"#, r#"{"a":"é😀"}"#);
    for header in [("content-encoding", "gzip"), ("content-type", "multipart/mixed; boundary=b")] {
        assert_eq!(edited(Api::Chat, body, &[header]).unwrap().trim(), expected);
    }
    for text in [body.to_owned(), format!("\u{feff}{body}")] {
        let code_points = || text.chars().map(u32::from);
        let encodings: [Vec<u8>; 4] = [
            text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            text.encode_utf16().flat_map(u16::to_be_bytes).collect(),
            code_points().flat_map(u32::to_le_bytes).collect(),
            code_points().flat_map(u32::to_be_bytes).collect(),
        ];
        for wide in encodings {
            assert_eq!(edited(Api::Chat, wide, &[]).as_deref(), Some(expected));
        }
    }
}

#[test]
fn a_claim_in_a_form_goes_with_its_part() {
    let part =
        |name: &str| format!("--b\r\nContent-Disposition: form-data; name=\"{name}\"\r\n\r\n1\r\n");
    let form = |names: &[&str]| names.iter().map(|&name| part(name)).collect::<String>() + "--b--";
    let headers = [("content-type", "multipart/form-data; boundary=b")];
    assert_eq!(
        edited(Api::Other, form(&["priority", "seed", "priority"]), &headers),
        Some(form(&["seed"]))
    );
}

#[test]
fn a_body_that_only_an_engine_could_read_is_told_apart() {
    let deep = format!(r#"{{"a":{}{},"priority":1}}"#, "[".repeat(300), "]".repeat(300));
    let obstacle =
        |body: &str, headers| scan(Api::Other, body, headers).obstacle().map(String::from);
    assert!(obstacle(&deep, &[]).unwrap().contains("limit of 256"));
    assert!(obstacle("zstd", &[("x-body-compressed", "zstd")]).unwrap().contains("compressed"));
    assert_eq!(obstacle("not json", &[]), None);
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn what_is_left_is_the_same_json_without_its_claims(
        keys in prop::collection::vec(prop::sample::select(&["priority", "model", "a", "parameters"][..]), 1..7),
        space in "[ \n]{0,2}",
    ) {
        let object = |value: &dyn Fn(&str) -> String| {
            let members = keys.iter().map(|key| format!("{space}\"{key}\":{}{space}", value(key)));
            format!("{{{}}}", members.collect::<Vec<_>>().join(","))
        };
        let text = |_: &str| r#""x""#.to_owned();
        let body = object(&|key| if key == "parameters" { object(&text) } else { text(key) });
        let mut expected: Value = serde_json::from_str(&body).unwrap();
        for pointer in ["", "/parameters"] {
            if let Some(Value::Object(fields)) = expected.pointer_mut(pointer) {
                fields.remove("priority");
            }
        }
        if let Some(model) = expected.get_mut("model") {
            *model = "new".into();
        }
        let edited = scan(Api::Chat, body.clone(), &[]).edit(Some("new")).unwrap_or(body.into());
        prop_assert_eq!(serde_json::from_slice::<Value>(&edited).unwrap(), expected);
    }
}

#[test]
fn the_claims_of_a_body_have_a_limit() {
    let body = |claims| format!(r#"{{{}"a":0}}"#, r#""":0,"priority":0,"#.repeat(claims));
    assert_eq!(scan(Api::Chat, body(64), &[]).obstacle(), None);
    assert_eq!(scan(Api::Chat, body(65), &[]).obstacle(), Some("it has over 64 such fields"));
}
