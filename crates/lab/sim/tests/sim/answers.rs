//! What a pod says, and what it then has cached.

use serde_json::{Value, json};
use warmlane_sim::PodConfig;

use crate::client::{CHAT, COMPLETIONS, fast, start, streamed, whole};

fn question() -> Value {
    json!({"model": "sim", "messages": [{"role": "user", "content": "Why is the sky blue?"}]})
}

fn question_with(field: &str, value: Value) -> Value {
    let mut request = question();
    request[field] = value;
    request
}

fn tools() -> Value {
    json!([{"type": "function", "function": {"name": "search"}}, {"function": {"name": "other"}}])
}

/// `request`, followed by the first choice of `response` and then by `next`.
fn follow_up(request: &Value, response: &Value, next: Value) -> Value {
    let mut request = request.clone();
    let messages = request["messages"].as_array_mut().unwrap();
    messages.extend([response["choices"][0]["message"].clone(), next]);
    request
}

fn cached_tokens(response: &Value) -> u64 {
    response["usage"]["prompt_tokens_details"]["cached_tokens"].as_u64().unwrap()
}

/// All of `first` must be cached but its last block, and the tokens that were only partly filled.
fn assert_reused(first: &Value, second: &Value) {
    let (total, cached) = (first["usage"]["total_tokens"].as_u64().unwrap(), cached_tokens(second));
    assert!((total - 20..total).contains(&cached), "{cached} of {total} tokens were cached");
}

fn joined(events: &[Value], choice: usize, pointer: &str) -> String {
    let choices = events.iter().map(|event| &event["choices"][0]);
    let choices = choices.filter(|candidate| candidate["index"] == choice);
    choices.filter_map(|choice| choice.pointer(pointer)?.as_str()).collect()
}

#[tokio::test]
async fn only_the_pod_that_gave_an_answer_has_it_cached() {
    let (one, other) = (start(fast()).await, start(PodConfig { seed: 1, ..fast() }).await);
    let first = whole(&one, CHAT, &question()).await;
    assert_eq!(cached_tokens(&first), 0);
    assert_ne!(first["choices"], whole(&other, CHAT, &question()).await["choices"]);

    let next = follow_up(&question(), &first, json!({"role": "user", "content": "Go on."}));
    assert_reused(&first, &whole(&one, CHAT, &next).await);
    assert_eq!(cached_tokens(&whole(&other, CHAT, &next).await), 0);
}

#[tokio::test]
async fn a_completion_that_is_sent_back_is_cached_under_its_salt() {
    let pod = start(fast()).await;
    let request = json!({"prompt": "Once upon a time"});
    let first = whole(&pod, COMPLETIONS, &request).await;
    let answer = first["choices"][0]["text"].as_str().unwrap();
    assert_eq!(joined(&streamed(&pod, COMPLETIONS, &request).await, 0, "/text"), answer);

    let prompt = format!("Once upon a time{answer} And then");
    assert_reused(&first, &whole(&pod, COMPLETIONS, &json!({"prompt": [prompt]})).await);
    let salted = json!({"prompt": prompt, "cache_salt": "x"});
    assert_eq!(cached_tokens(&whole(&pod, COMPLETIONS, &salted).await), 0);
}

#[tokio::test]
async fn a_prompt_may_be_token_ids() {
    let response = whole(&start(fast()).await, COMPLETIONS, &json!({"prompt": [5, 6, 7]})).await;
    assert_eq!(response["usage"]["prompt_tokens"], 3);
}

#[tokio::test]
async fn a_tool_is_called_and_its_result_is_answered_in_words() {
    let pod = start(fast()).await;
    let request = question_with("tools", tools());
    let first = whole(&pod, CHAT, &request).await;
    let call = &first["choices"][0]["message"]["tool_calls"][0];
    let arguments = call["function"]["arguments"].as_str().unwrap();
    assert!(serde_json::from_str::<Value>(arguments).unwrap().is_object());

    let events = streamed(&pod, CHAT, &request).await;
    assert_eq!(joined(&events, 0, "/delta/tool_calls/0/id"), call["id"]);
    assert_eq!(joined(&events, 0, "/delta/tool_calls/0/function/name"), "search");
    assert_eq!(joined(&events, 0, "/delta/tool_calls/0/function/arguments"), arguments);
    assert_eq!(joined(&events, 0, "/finish_reason"), "tool_calls");

    let result = json!({"role": "tool", "tool_call_id": call["id"], "content": "Scattering."});
    let second = whole(&pod, CHAT, &follow_up(&request, &first, result)).await;
    assert_reused(&first, &second);
    assert_eq!(second["choices"][0]["finish_reason"], "stop");
}

#[tokio::test]
async fn tool_choice_can_forbid_or_force_a_call() {
    let pod = start(fast()).await;
    for (choice, calls) in [(json!("none"), false), (tools()[0].clone(), true)] {
        let mut request = question_with("tools", tools());
        request["tool_choice"] = choice;
        let choice = &whole(&pod, CHAT, &request).await["choices"][0];
        assert_eq!(choice["message"]["tool_calls"].is_array(), calls);
        assert_eq!(choice["finish_reason"], "stop");
    }
}

#[tokio::test]
async fn choices_differ_and_stream_as_they_are_given_whole() {
    let pod = start(fast()).await;
    let request = question_with("n", json!(2));
    let choices = &whole(&pod, CHAT, &request).await["choices"];
    assert_ne!(choices[0]["message"], choices[1]["message"]);

    let events = streamed(&pod, CHAT, &request).await;
    for choice in 0..2 {
        assert_eq!(joined(&events[..2], choice, "/delta/role"), "assistant");
        assert_eq!(
            joined(&events, choice, "/delta/content"),
            choices[choice]["message"]["content"]
        );
        assert_eq!(joined(&events, choice, "/finish_reason"), "stop");
    }
    assert!(events.iter().all(|event| event.get("usage").is_none()));
}

#[tokio::test]
async fn a_capped_answer_ends_with_its_last_text_and_then_usage() {
    let pod = start(PodConfig { report_cached_tokens: false, ..fast() }).await;
    for cap in ["max_tokens", "max_completion_tokens"] {
        let mut request = question_with(cap, json!(3));
        request["stream_options"] = json!({"include_usage": true});
        let events = streamed(&pod, CHAT, &request).await;
        let [_role, _, _, last, usage] = &events[..] else { panic!("{events:?}") };
        assert_eq!(last["choices"][0]["finish_reason"], "length");
        assert!(last["choices"][0]["delta"]["content"].is_string());
        let counts = json!({"prompt_tokens": 13, "completion_tokens": 3, "total_tokens": 16});
        assert_eq!(usage["usage"], counts);
    }
}
