//! Only output is a token, on any path.

use warmlane_parser::Output::{Finish, Nothing, Tokens};
use warmlane_parser::{Progress, ResponseReader};
use warmlane_types::{Api, Headers};

use crate::read_response;

fn stream(api: Api) -> ResponseReader {
    ResponseReader::new(api, 1, 200, &Headers::from_iter([("content-type", "text/event-stream")]))
}

#[test]
fn events_that_only_open_a_stream_or_keep_it_alive_are_no_output() {
    for (api, event, output) in [
        (
            Api::Chat,
            r#"{"choices":[{"delta":{"role":"assistant","content":"","audio":null}}]}"#,
            Nothing,
        ),
        (Api::Chat, r#"{"choices":[],"usage":{"prompt_tokens":1}}"#, Nothing),
        (Api::Chat, "[DONE]", Nothing),
        (Api::Chat, r#"{"choices":[{"delta":{"reasoning":"a"}}]}"#, Tokens),
        (Api::Chat, r#"{"choices":[{"delta":{"audio":{"data":"AA"}}}]}"#, Tokens),
        (Api::Chat, r#"{"choices":[{"delta":{},"finish_reason":"stop"}]}"#, Finish),
        (Api::VllmGenerate, r#"{"choices":[{"token_ids":[7]}]}"#, Tokens),
        (Api::SglangGenerate, r#"{"text":"a","meta_info":{"finish_reason":null}}"#, Tokens),
        (Api::Messages, r#"{"type":"message_start","message":{"content":[]}}"#, Nothing),
        (Api::Messages, r#"{"type":"ping"}"#, Nothing),
        (Api::Messages, r#"{"type":"content_block_start","content_block":{"text":""}}"#, Nothing),
        (Api::Messages, r#"{"type":"content_block_delta","delta":{"novel":"a"}}"#, Tokens),
        (Api::Responses, r#"{"type":"response.created","response":{"output":[]}}"#, Nothing),
        (
            Api::Responses,
            r#"{"type":"response.output_item.added","item":{"type":"message"}}"#,
            Nothing,
        ),
        (Api::Responses, r#"{"type":"response.web_search_call.searching"}"#, Nothing),
        (Api::Responses, r#"{"type":"response.output_text.delta","delta":"a"}"#, Tokens),
        (Api::Responses, r#"{"type":"response.novel.delta","delta":"a"}"#, Tokens),
        (
            Api::Other,
            r#"{"type":"message-start","delta":{"message":{"role":"assistant"}}}"#,
            Nothing,
        ),
        (
            Api::Other,
            r#"{"type":"content-delta","delta":{"message":{"content":{"text":"a"}}}}"#,
            Tokens,
        ),
        (Api::Other, r#"{"token":{"text":"a"}}"#, Tokens),
        (Api::Other, "plain text", Tokens),
    ] {
        for api in [api, Api::Other] {
            let mut reader = stream(api);
            for chunk in [": ping\n\n", "data: ", event] {
                reader.read(chunk.as_bytes(), false);
                assert_eq!(reader.output(), Nothing, "{api:?}: {chunk}");
            }
            reader.read(b"\n\n", false);
            assert_eq!(reader.output(), output, "{api:?}: {event}");
        }
    }
}

#[test]
fn an_unknown_path_gives_its_usage_and_never_counts_as_cut_short() {
    for (body, tokens) in [
        (r#"{"usage":{"prompt_tokens":9},"results":[{"index":0}]}"#, [Some(9), None]),
        (
            r#"{"text":"a","meta_info":{"prompt_tokens":9,"completion_tokens":2}}"#,
            [Some(9), Some(2)],
        ),
        (
            r#"data: {"delta":{"usage":{"tokens":{"input_tokens":9,"output_tokens":2}}}}"#,
            [Some(9), Some(2)],
        ),
        (
            r#"data: {"choices":[{"delta":{"content":"a"}}],"usage":{"prompt_tokens":9}}"#,
            [Some(9), None],
        ),
        ("{\"a\":1}\n{\"choices\":", [None, None]),
    ] {
        let reading = read_response(Api::Other, body.as_bytes(), &[7], |_| {});
        assert_eq!([reading.usage.input_tokens, reading.usage.output_tokens], tokens, "{body}");
        assert_eq!(reading.progress, Progress::Idle, "{body}");
    }
}

#[test]
fn a_custom_tool_call_is_part_of_the_answer() {
    let whole = r#"{"output":[{"type":"custom_tool_call","name":"sh","input":"ls -l"}]}"#;
    let stream = r#"data: {"type":"response.output_item.added","item":{"type":"custom_tool_call","name":"sh","input":""}}

data: {"type":"response.custom_tool_call_input.delta","delta":"ls -l"}"#;
    for body in [whole, stream] {
        let answer = read_response(Api::Responses, body.as_bytes(), &[], |_| {}).answer;
        let call = answer.choices().next().unwrap().tool_calls.values().next().unwrap();
        assert_eq!((&*call.name, &*call.arguments), ("sh", "ls -l"));
    }
}
