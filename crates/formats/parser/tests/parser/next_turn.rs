//! The invariant behind indexing answers: the whole blocks of a request and its response are exactly
//! the leading blocks of the next turn's request.

use std::fmt::Write;
use std::num::NonZeroUsize;

use proptest::prelude::*;
use serde_json::{Value, json};
use warmlane_parser::AnswerRenderer;
use warmlane_prefix_cache::{Chain, Seed};
use warmlane_types::Api;

use crate::{read_response, seeded, sequences};

/// What a model generated, in the pieces that it was streamed in.
#[derive(Clone, Debug)]
struct Generated {
    reasoning: Vec<String>,
    text: Vec<String>,
    /// The name and the one argument of each tool call.
    calls: Vec<(String, String)>,
}

/// One turn of a conversation, as one API spells it.
struct Exchange {
    request: Value,
    whole: Value,
    events: Vec<Value>,
    next_request: Value,
}

/// Arguments as a model writes them, in two pieces, and as a client prints them again.
fn arguments(value: &str) -> ([String; 2], Value) {
    (["{\"a\": ".to_owned(), format!("{} }}", json!(value))], json!({"a": value}))
}

fn chat(question: &str, generated: &Generated) -> Exchange {
    let delta =
        |delta: Value| json!({"choices": [{"delta": delta, "index": 0, "finish_reason": null}]});
    let mut events: Vec<_> =
        generated.reasoning.iter().map(|piece| delta(json!({"reasoning": piece}))).collect();
    let mut calls = Vec::new();
    for (index, (name, value)) in generated.calls.iter().enumerate() {
        events.push(delta(json!({"tool_calls": [{"index": index, "function": {"name": name}}]})));
        calls.push(json!({"id": "x", "function": {"name": name, "arguments": arguments(value).1.to_string()}}));
    }
    // Parallel calls interleave, with each other and with text.
    for piece in 0..2 {
        for (index, (_, value)) in generated.calls.iter().enumerate() {
            let function = json!({"arguments": arguments(value).0[piece]});
            events.push(delta(json!({"tool_calls": [{"index": index, "function": function}]})));
        }
    }
    events.extend(generated.text.iter().map(|piece| delta(json!({"content": piece}))));
    events.push(json!({"choices": [{"delta": {}, "finish_reason": "stop"}]}));
    let (reasoning, text) = (generated.reasoning.concat(), generated.text.concat());
    let message = json!({"role": "assistant", "content": text, "reasoning_content": reasoning, "tool_calls": calls});
    let (user, tools) =
        (json!({"role": "user", "content": question}), json!([{"function": {"name": "f"}}]));
    Exchange {
        request: json!({"messages": [user], "tools": tools}),
        whole: json!({"choices": [{"message": message, "finish_reason": "stop"}]}),
        events,
        next_request: json!({"messages": [user, message, {"role": "tool", "content": "ok"}], "tools": tools}),
    }
}

fn completions(question: &str, generated: &Generated) -> Exchange {
    let text = generated.text.concat();
    let mut events: Vec<_> =
        generated.text.iter().map(|piece| json!({"choices": [{"text": piece}]})).collect();
    events.push(json!({"choices": [{"text": "", "finish_reason": "length"}]}));
    Exchange {
        request: json!({"prompt": question}),
        whole: json!({"choices": [{"text": text, "finish_reason": "length"}]}),
        events,
        next_request: json!({"prompt": [format!("{question}{text} and then")]}),
    }
}

fn messages(question: &str, generated: &Generated) -> Exchange {
    let mut events: Vec<_> =
        generated.reasoning.iter().map(|piece| json!({"delta": {"thinking": piece}})).collect();
    events.extend(generated.text.iter().map(|piece| json!({"index": 1, "delta": {"text": piece}})));
    let mut content = vec![
        json!({"type": "thinking", "thinking": generated.reasoning.concat(), "signature": "s"}),
        json!({"type": "text", "text": generated.text.concat()}),
    ];
    for (index, (name, value)) in (2..).zip(&generated.calls) {
        let (pieces, input) = arguments(value);
        events.push(json!({"index": index, "content_block": {"type": "tool_use", "name": name, "input": {}}}));
        events
            .extend(pieces.map(|piece| json!({"index": index, "delta": {"partial_json": piece}})));
        content.push(json!({"type": "tool_use", "id": "x", "name": name, "input": input}));
    }
    events.push(json!({"delta": {"stop_reason": "end_turn"}}));
    let user = json!({"role": "user", "content": question});
    let result = json!({"role": "user", "content": [{"type": "tool_result", "content": "ok"}]});
    Exchange {
        request: json!({"system": "s", "messages": [user]}),
        whole: json!({"content": content, "stop_reason": "end_turn"}),
        events,
        next_request: json!({"system": "s", "messages": [user, {"role": "assistant", "content": content}, result]}),
    }
}

fn responses(question: &str, generated: &Generated) -> Exchange {
    let delta = |kind: &str, piece: &String| json!({"type": format!("response.{kind}.delta"), "delta": piece});
    let mut events: Vec<_> =
        generated.reasoning.iter().map(|piece| delta("reasoning_text", piece)).collect();
    events.extend(generated.text.iter().map(|piece| delta("output_text", piece)));
    let mut output = vec![
        json!({"type": "reasoning", "content": [{"type": "reasoning_text", "text": generated.reasoning.concat()}]}),
        json!({"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": generated.text.concat()}]}),
    ];
    for (name, value) in &generated.calls {
        let pieces = arguments(value).0;
        let item = |arguments: &str| json!({"type": "function_call", "name": name, "arguments": arguments});
        events.push(json!({"type": "response.output_item.added", "item": item("")}));
        events.extend(pieces.iter().map(|piece| delta("function_call_arguments", piece)));
        events.push(json!({"type": "response.output_item.done", "item": item(&pieces.concat())}));
        output.push(item(&pieces.concat()));
    }
    let whole = json!({"output": output, "status": "completed"});
    events.push(json!({"type": "response.completed", "response": whole}));
    output.insert(0, json!({"role": "user", "content": question}));
    output.push(json!({"type": "function_call_output", "output": "ok"}));
    Exchange {
        request: json!({"instructions": "s", "input": question}),
        whole,
        events,
        next_request: json!({"instructions": "s", "input": output}),
    }
}

/// JSON as Python prints it, with everything beyond ASCII escaped.
fn escaped(value: &Value) -> String {
    let mut text = String::new();
    for unit in value.to_string().encode_utf16() {
        match u8::try_from(unit) {
            Ok(byte) if byte.is_ascii() => text.push(char::from(byte)),
            _ => write!(text, "\\u{unit:04x}").unwrap(),
        }
    }
    text
}

fn chain_of(api: Api, body: &str, block_bytes: usize) -> Chain {
    let mut chain = Chain::new(Seed::new(&[]), NonZeroUsize::new(block_bytes).unwrap(), usize::MAX);
    chain.extend(&sequences(api, body)[0]);
    chain
}

fn generated() -> impl Strategy<Value = Generated> {
    let piece = "[a-c \n\"\\\\é😀]{0,9}";
    let pieces = || prop::collection::vec(piece, 0..6);
    (pieces(), pieces(), prop::collection::vec(("[fg]", piece), 0..3))
        .prop_map(|(reasoning, text, calls)| Generated { reasoning, text, calls })
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_request_and_its_answer_lead_the_next_request(
        question in "[a-z\né]{1,40}",
        generated in generated(),
        cuts in prop::collection::vec(any::<usize>(), 0..6),
        block_bytes in prop::sample::select(&[1, 7, 16][..]),
    ) {
        for (api, exchange) in [
            (Api::Chat, chat(&question, &generated)),
            (Api::Completions, completions(&question, &generated)),
            (Api::Messages, messages(&question, &generated)),
            (Api::Responses, responses(&question, &generated)),
        ] {
            let prompt = chain_of(api, &exchange.request.to_string(), block_bytes);
            let next_request = escaped(&exchange.next_request);
            let next = chain_of(api, &next_request, block_bytes);
            // The next prompt goes on from the answer with a turn, or with more text.
            let next_text = &sequences(api, &next_request)[0];
            let turn_marks: Vec<_> = (0..next_text.len()).filter(|&at| next_text[at] == 0xff).collect();
            let answer_end = turn_marks.iter().rev().nth(1).map_or(next_text.len() - " and then".len(), |&at| at);

            let stream = exchange.events.iter().map(|event| format!("data: {event}\n\n")).collect::<Vec<_>>().concat();
            for body in [stream, escaped(&exchange.whole)] {
                let (mut answer, mut renderer) = (prompt.branch(), AnswerRenderer::default());
                read_response(api, body.as_bytes(), &cuts, |delta| renderer.push(delta, |bytes| answer.extend(bytes)));
                let blocks = [prompt.hashes(), answer.hashes()].concat();
                prop_assert_eq!(&blocks[..], &next.hashes()[..answer_end / block_bytes], "{:?}: {}", api, body);
            }
        }
    }
}
