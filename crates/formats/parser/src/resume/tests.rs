use warmlane_types::ErrorCode;

use super::*;

const CHAT: &str = r#"{"model":"m","messages":[{"role":"user","content":"Hi"}],"max_tokens":9}"#;

fn headers() -> Headers {
    Headers::from_iter([("content-type", "text/event-stream")])
}

fn splice(api: Api, body: &str) -> Splice {
    Splice::new(api, 1, Some(body.as_bytes()), 200, &headers()).unwrap()
}

fn event(id: &str, delta: &Value, finish: Option<&str>) -> String {
    format!(
        "data: {}\n\n",
        json!({"id": id, "choices": [{"delta": delta, "finish_reason": finish}]})
    )
}

fn words(id: &str, texts: &[&str]) -> String {
    let role = event(id, &json!({"role": "assistant", "content": ""}), None);
    texts.iter().fold(role, |all, text| all + &event(id, &json!({"content": text}), None))
}

fn ending(id: &str, prompt: u64, completion: u64) -> String {
    let details = json!({"cached_tokens": prompt});
    let usage = json!({"prompt_tokens": prompt, "completion_tokens": completion, "prompt_tokens_details": details});
    let usage = json!({"id": id, "choices": [], "usage": usage});
    format!("{}data: {usage}\n\ndata: [DONE]\n\n", event(id, &json!({}), Some("stop")))
}

fn resume(splice: &mut Splice, body: &'static str, tokens: Option<u64>) -> Value {
    let continued = splice.resume(&body.into(), tokens);
    splice.on_headers(200, &headers()).unwrap();
    serde_json::from_slice(&continued).unwrap()
}

fn parse(stream: &[u8]) -> Vec<Value> {
    let events = str::from_utf8(stream).unwrap().strip_suffix("data: [DONE]\n\n").unwrap();
    let data = events.split_terminator("\n\n").map(|it| it.strip_prefix("data: ").unwrap());
    data.map(|it| serde_json::from_str(it).unwrap()).collect()
}

fn joined(events: &[Value], field: &str) -> String {
    events.iter().filter_map(|it| it["choices"][0]["delta"][field].as_str()).collect()
}

#[test]
fn a_cut_at_any_byte_gives_one_answer() {
    let tokens = ["Zürich", ",", "\n", "\n", "then", " ", " \"Bern\""];
    let (whole, stream) = (tokens.concat(), words("a", &tokens));
    for cut in words("a", &[]).len()..=stream.len() {
        let mut splice = splice(Api::Chat, CHAT);
        let mut client: Vec<u8> =
            stream.as_bytes()[..cut].chunks(7).flat_map(|it| splice.push(it)).collect();
        assert_eq!(splice.finish(), None);
        let request = resume(&mut splice, CHAT, None);
        let given = request["messages"][1]["content"].as_str().unwrap_or_default();
        let rest: Vec<String> =
            whole.strip_prefix(given).unwrap().chars().map(String::from).collect();
        let rest: Vec<&str> = rest.iter().map(String::as_str).collect();
        client.extend(splice.push((words("b", &rest) + &ending("b", 20, 2)).as_bytes()));
        client.extend(splice.finish().unwrap());

        let events = parse(&client);
        assert_eq!([joined(&events, "content"), joined(&events, "role")], [&*whole, "assistant"]);
        assert!(events.iter().all(|event| event["id"] == "a"), "{cut}");
    }
}

#[test]
fn the_earlier_tokens_come_off_the_limit_and_count_as_answer() {
    for (tokens, limit, text, completion) in [(3, 6, "One two three", 5), (9, 1, "One two", 9)] {
        let mut splice = splice(Api::Chat, CHAT);
        let mut client = splice.push(words("a", &["One two"]).as_bytes()).to_vec();
        let messages =
            json!([{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "One two"}]);
        assert_eq!(
            resume(&mut splice, CHAT, Some(tokens)),
            json!({"model": "m", "messages": messages, "max_tokens": limit,
                "continue_final_message": true, "add_generation_prompt": false})
        );
        let rest = words("b", &[" three"]) + &ending("b", 10 + tokens, 2);
        client.extend(splice.push(rest.as_bytes()));
        let events = parse(&client);
        assert_eq!(joined(&events, "content"), text);
        assert_eq!(
            events.last().unwrap()["usage"],
            json!({"prompt_tokens": 10, "completion_tokens": completion, "total_tokens": 10 + completion,
                "prompt_tokens_details": {"cached_tokens": 10}})
        );
    }
}

#[test]
fn a_completion_gets_a_longer_prompt() {
    let body = r#"{"prompt":"Say","min_tokens":1}"#;
    let mut splice = splice(Api::Completions, body);
    splice.push(b"data: {\"choices\":[{\"text\":\" \\\"a\\\" \"}]}\r\n\r\n");
    assert_eq!(resume(&mut splice, body, None), json!({"prompt": "Say \"a\"", "min_tokens": 0}));
    assert_eq!(
        splice.push(b"data: {\"choices\":[{\"text\":\" b\"}]}\n\n"),
        "data: {\"choices\":[{\"text\":\"b\"}]}\n\n"
    );
}

#[test]
fn a_request_whose_meaning_could_change_is_not_continued() {
    for (field, can_continue) in [
        (r#""n":1,"echo":false,"tool_choice":"auto","response_format":{"type":"text"}"#, true),
        (r#""n":2"#, false),
        (r#""response_format":{"type":"json_object"}"#, false),
        (r#""guided_choice":["a"]"#, false),
        (r#""tool_choice":"required""#, false),
        (r#""echo":true"#, false),
        (r#""messages":[{"role":"assistant","content":"a"}]"#, false),
    ] {
        let body = format!("{},{field}}}", CHAT.strip_suffix('}').unwrap());
        assert_eq!(splice(Api::Chat, &body).obstacle().is_none(), can_continue, "{field}");
    }
    assert!(splice(Api::Completions, r#"{"prompt":[1,2]}"#).obstacle().is_some());
    assert!(splice(Api::Messages, CHAT).obstacle().is_some());
}

#[test]
fn an_answer_with_more_than_text_is_not_continued() {
    for delta in [
        json!({"reasoning_content": "Hm"}),
        json!({"tool_calls": [{"function": {"name": "f"}}]}),
        json!({"audio": {"data": "AA"}}),
    ] {
        let (mut splice, event) = (splice(Api::Chat, CHAT), event("a", &delta, None));
        assert_eq!(splice.push(event.as_bytes()), event);
        assert!(splice.obstacle().is_some(), "{delta}");
    }
}

#[test]
fn a_failure_in_the_stream_is_held_back_and_never_looks_like_an_end() {
    let own = "data: {\"error\":{\"code\":503}}\n\n";
    for (report, failure, error) in [
        (own.to_owned(), Failure::Status(503), "503"),
        (event("a", &json!({}), Some("abort")), Failure::Broken, "it is gone"),
        (String::new(), Failure::Broken, "it is gone"),
    ] {
        let (mut splice, start) = (splice(Api::Chat, CHAT), words("a", &["One"]));
        assert_eq!(splice.push(format!("{start}{report}data: [DONE]\n\n").as_bytes()), start);
        assert_eq!((splice.failure(), splice.finish()), (Some(failure), None));
        let last = splice.error_event(&Rejection::new(ErrorCode::BadGateway, "it is gone"));
        let last = str::from_utf8(&last).unwrap();
        assert!(last.starts_with("data: {\"error\":") && last.contains(error), "{last}");
    }
}

#[test]
fn an_answer_that_has_its_finish_reason_is_complete() {
    for rest in ["data: {\"us", "data: {\"error\":{}}\n\n"] {
        let mut splice = splice(Api::Chat, CHAT);
        splice.push((event("a", &json!({"content": "One"}), Some("stop")) + rest).as_bytes());
        assert_eq!(splice.finish().unwrap(), "data: [DONE]\n\n");
    }
}

#[test]
fn only_llama_cpp_is_taken_to_repeat_the_message() {
    for (server, expected) in [("llama.cpp", "2"), ("uvicorn", "12")] {
        let (mut splice, mut headers) = (splice(Api::Chat, CHAT), headers());
        splice.push(words("a", &["1"]).as_bytes());
        splice.resume(&CHAT.into(), None);
        headers.append("server", server);
        splice.on_headers(200, &headers).unwrap();
        let rest = splice.push((words("b", &["12"]) + &ending("b", 1, 1)).as_bytes());
        assert_eq!(joined(&parse(&rest), "content"), expected);
    }
}
