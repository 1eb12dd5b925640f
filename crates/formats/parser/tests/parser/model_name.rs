use std::fs;

use warmlane_parser::{NameRestorer, read_request};
use warmlane_types::{Api, Headers};

use crate::unread;

fn spliced(body: &str) -> Option<String> {
    let mut request = unread(Api::Chat, body);
    let place = read_request(&mut request).unwrap()?;
    Some(String::from_utf8(place.splice(&request.body, "new\"").into()).unwrap())
}

/// Restores the name `mine"` in `body`, and checks that no cut changes the result.
#[track_caller]
fn restored(body: &str) -> String {
    let media = if body.starts_with('{') { "application/json" } else { "text/event-stream" };
    let [whole, bytewise] = [body.len(), 1].map(|size| {
        let headers = Headers::from_iter([("content-type", media)]);
        let mut restorer = NameRestorer::new("mine\"", 200, &headers).unwrap();
        let chunks = body.as_bytes().chunks(size).flat_map(|chunk| restorer.restore(chunk));
        String::from_utf8(chunks.collect()).unwrap()
    });
    assert_eq!(whole, bytewise);
    whole
}

#[test]
fn a_splice_changes_one_value_and_nothing_else() {
    let body = |model| {
        format!(r#"{{"z":{{"model":"a"}}, "mod\u0065l" : {model} ,"seed":9007199254740993}}"#)
    };
    assert_eq!(spliced(&body(r#""\u0061""#)), Some(body(r#""new\"""#)));
    assert_eq!(spliced(&body("null")), None);
    assert_eq!(spliced("{}"), None);
}

#[test]
fn only_the_responses_own_model_is_restored() {
    for template in [
        r#"{"id":"model","model" : @,"models":"t","x":["model","t"]}"#,
        r#"{"content":[{"input":{"model":"t"},"text":"\"model\":\"t\\"}],"usage":{"model":"t"},"model":@}"#,
        r#"{"model":null,"object":"t","choices":[{"message":{"model":"t"}}]}"#,
        ": \"{ ping\r\n\r\nevent: message_start\r\ndata: {\"message\":{\"model\":@}}\r\n\r\n",
        "data: {\"response\":\n: \"\ndata: 1}\n\ndata: {\"response\":{\"model\":@}}\n\ndata: [DONE]\n\n",
        "data: {\"broken\":[{\"\n\ndata: {\"cut\":[\n\ndata: {\"model\":@}\n\n",
    ] {
        let body = template.replace('@', r#""t\"\\""#);
        assert_eq!(restored(&body), template.replace('@', r#""mine\"""#));
    }
}

#[test]
fn real_responses_get_the_name_wherever_they_had_the_engines() {
    let mut bodies = 0;
    for engine in ["vllm", "llama.cpp"] {
        let folder = format!("{}/tests/captures/{engine}", env!("CARGO_MANIFEST_DIR"));
        for file in fs::read_dir(folder).unwrap() {
            let body = fs::read_to_string(file.unwrap().path()).unwrap();
            let expected = body.replace(r#""model":"smol""#, r#""model":"mine\"""#);
            assert_eq!(restored(&body), expected);
            bodies += usize::from(body != expected);
        }
    }
    assert!(bodies > 20, "{bodies}");
}

#[test]
fn errors_and_other_formats_are_left_alone() {
    let json = ("content-type", "application/json");
    for (status, headers) in [
        (404, vec![json]),
        (200, vec![json, ("content-encoding", "gzip")]),
        (200, vec![("content-type", "audio/wav")]),
    ] {
        assert!(NameRestorer::new("mine", status, &headers.into_iter().collect()).is_none());
    }
}

#[test]
fn a_forms_model_is_its_last_field_of_that_name() {
    let part = |disposition: &str, value: &str| {
        format!("--b;\r\n{disposition}\r\nContent-Type: text/plain\r\n\r\n{value}\r\n")
            .replace("b;", "b 1")
    };
    let form = |model| {
        [
            part("Content-Disposition: form-data; name=\"model\"", "first"),
            part("content-disposition:form-data; NAME=model", model),
            part("Content-Disposition: form-data; name=\"stream\"", "True"),
            part("Content-Disposition: form-data; filename=\"a\"; name=\"model\"", "\r\n\r\n--b"),
            "--b 1--\r\n".to_owned(),
        ]
        .concat()
    };
    for preamble in ["", "Read me\r\n"] {
        let body = preamble.to_owned() + &form("alias");
        let content_type = "Multipart/Form-Data; charset=utf-8; boundary=\"b 1\"";
        let read = |body: &str| {
            let mut request = unread(Api::Other, body);
            request.headers.append("content-type", content_type);
            (read_request(&mut request).unwrap(), request)
        };
        let (place, request) = read(&body);
        assert_eq!((&*request.model, request.is_streaming), ("alias", true));
        assert_eq!(
            place.unwrap().splice(&request.body, "a\"b"),
            preamble.to_owned() + &form("a\"b")
        );
        for length in 0..body.len() {
            assert!(["", "first", "alias"].contains(&&*read(&body[..length]).1.model));
        }
    }
}

#[test]
fn the_query_names_the_model_if_the_body_does_not() {
    for (body, model) in [("", "org/m"), ("{}", "org/m"), (r#"{"model":"own"}"#, "own")] {
        let mut request = unread(Api::Other, body);
        request.path = "/v1/realtime?intent=a&model=org%2Fm".into();
        read_request(&mut request).unwrap();
        assert_eq!(request.model, model);
    }
}
