//! Requests and answers of shapes that no list names.

mod labels;

use http::Request;
use serde_json::{Value, json};

use crate::support::body::Body;
use crate::support::chat::{self, ANSWER, PATH};
use crate::support::client::{post, with_headers};
use crate::support::front::{Front, Stack, through_both_fronts};
use crate::support::pods::MockPods;

through_both_fronts!(a_clients_priority_in_the_body_reaches_no_pod);

async fn start(flags: &[&str]) -> (Stack, MockPods) {
    let pods = MockPods::start(1).await;
    (Stack::start(Front::HttpPort, &pods.addresses, flags).await, pods)
}

/// Has `request` served, and returns the share of its prompt that was predicted to be cached.
async fn matched_share(stack: &Stack, pods: &mut MockPods, request: Request<Body>) -> f64 {
    let counts = async || {
        let parts =
            stack.warmlane.metrics().await.above_zero("warmlane_prompt_tokens_total", "part");
        ["predicted", "all"].map(|part| parts.get(part).copied().unwrap_or(0) as f64)
    };
    let before = counts().await;
    chat::complete(stack, pods, request).await;
    stack.warmlane.await_in_flight(0).await;
    let after = counts().await;
    (after[0] - before[0]) / (after[1] - before[1])
}

#[tokio::test]
async fn an_agents_round_matches_nearly_all_of_the_one_before() {
    let (stack, mut pods) = start(&[]).await;
    let (mut items, mut share) = (vec![json!({"role": "user", "content": "Mend it."})], 0.0);
    for round in 1..=5 {
        let (input, output) =
            (format!("patch {round} ").repeat(500), format!("log {round} ").repeat(200));
        items.push(
            json!({"type": "custom_tool_call", "call_id": "c", "name": "apply", "input": input}),
        );
        items.push(json!({"type": "custom_tool_call_output", "call_id": "c", "output": output}));
        let body = json!({"model": "sim", "input": items}).to_string();
        share = matched_share(&stack, &mut pods, post("/v1/responses", body)).await;
    }
    // Round four is four fifths of round five.
    assert!((0.78..0.81).contains(&share), "{share}");
}

#[tokio::test]
async fn a_billing_line_that_changes_does_not_spoil_the_match() {
    let (stack, mut pods) = start(&[]).await;
    for (number, expected) in [(1, 0.0..0.01), (2, 0.95..1.01)] {
        let text = |text: String| json!({"type": "text", "text": text});
        let parts =
            [text(format!("x-anthropic-billing-header: n={number};")), text("Rule. ".repeat(2000))];
        let messages =
            json!([{"role": "system", "content": parts}, {"role": "user", "content": "Hi"}]);
        let body = json!({"model": "sim", "messages": messages}).to_string();
        let share = matched_share(&stack, &mut pods, post(PATH, body)).await;
        assert!(expected.contains(&share), "{number}: {share}");
    }
}

#[tokio::test]
async fn a_chat_on_an_unknown_path_is_matched_unless_it_is_passed_through() {
    let passing = "--config-text={apiVersion: llm-d.ai/v1alpha1, kind: EndpointPickerConfig, \
                   plugins: [{type: prefix-cache-scorer}], requestHandler: {parsers: \
                   [{pluginRef: openai-parser}, {pluginRef: passthrough-parser}]}}";
    for (flags, path, is_matched) in [
        (&[][..], "/invocations", true),
        (&[], "/v1/messages/count_tokens", false),
        (&[passing], "/invocations", false),
    ] {
        let (stack, mut pods) = start(flags).await;
        let request = || post(path, chat::body(&[&"Long. ".repeat(2000)]));
        matched_share(&stack, &mut pods, request()).await;
        let share = matched_share(&stack, &mut pods, request()).await;
        assert_eq!(share > 0.95, is_matched, "{path} {flags:?}: {share}");
    }
}

#[tokio::test]
async fn prefill_ends_and_the_clock_stops_at_the_first_output() {
    let event = |json: Value| format!("data: {json}\n\n");
    let created = event(json!({"type": "response.created", "response": {"status": "in_progress"}}));
    let text = event(json!({"type": "response.output_text.delta", "delta": "Hi"}));
    let usage = json!({"input_tokens": 7, "output_tokens": 2});
    let end =
        json!({"type": "response.completed", "response": {"status": "completed", "usage": usage}});
    for path in ["/v1/responses", "/v3/answers"] {
        let (stack, mut pods) = start(&[]).await;
        let sum = async |name| stack.warmlane.metrics().await.sum(name);
        let body = json!({"model": "sim", "stream": true, "input": "Long. ".repeat(2000)});
        let pending = stack.send(post(path, body.to_string())).await;
        let pod = pods.next_call().await.stream();
        let mut stream = chat::OpenStream { pod, client: pending.reply().await };
        stream.relay(&created).await;
        stream.relay(": keep-alive\n\n").await;
        let booked = sum("llm_d_epp_inflight_tokens").await;
        stream.relay(&text).await;
        assert!(booked - sum("llm_d_epp_inflight_tokens").await >= 3000, "{path}");
        stream.relay(": keep-alive\n\n").await;
        stream.relay(&text).await;
        stream.relay(&event(end.clone())).await;
        stream.end().await;
        stack.warmlane.await_in_flight(0).await;
        assert_eq!(sum("llm_d_epp_request_ttft_seconds_count").await, 1, "{path}");
        assert_eq!(sum("llm_d_epp_request_streaming_itl_seconds_count").await, 1, "{path}");
        assert_eq!(sum("llm_d_epp_request_input_tokens_sum").await, 7, "{path}");
    }
}

async fn a_clients_priority_in_the_body_reaches_no_pod(front: Front) {
    const SENT: &str =
        r#"{"priority": -9, "model": "sim", "pri\u006frity": -9, "routed_dp_rank": 1}"#;
    const KEPT: &str = r#"{"model": "sim"}"#;
    let mut pods = MockPods::start(1).await;
    let stack = Stack::start(front, &pods.addresses, &[]).await;
    let wide: Vec<u8> = SENT.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for request in [
        post(PATH, SENT),
        post("/v1/rerank", SENT),
        post(PATH, wide),
        with_headers(post(PATH, SENT), &[("content-encoding", "gzip")]),
    ] {
        let pending = stack.send(request).await;
        let call = pods.next_call().await;
        assert_eq!(call.body, KEPT);
        call.answer(ANSWER);
        assert_eq!(pending.reply().await.text().await, ANSWER);
    }

    let deep = format!(r#"{{"a":{}{},"priority":-9}}"#, "[".repeat(300), "]".repeat(300));
    let reply = stack.fetch(post("/generate", deep)).await;
    assert_eq!(reply.status, 400);
    assert!(reply.text().await.contains("cannot be checked for a priority: nesting deeper"));

    let trusting = Stack::start(front, &pods.addresses, &["--trust-front-hop"]).await;
    let _pending = trusting.send(post(PATH, SENT)).await;
    assert_eq!(pods.next_call().await.body, SENT);
}

#[tokio::test]
async fn a_request_that_can_never_fit_gets_413() {
    let (stack, pods) = start(&["--max-buffered-size=320000"]).await;
    // Each token id of two bytes takes four in the prompt.
    let ids = format!(r#"{{"prompt":[{}1]}}"#, "1,".repeat(60_000));
    let reply = stack.fetch(post("/v1/completions", ids)).await;
    assert_eq!((reply.status, reply.headers.get("retry-after")), (413, None));
    assert!(reply.text().await.contains("limit of 320000 bytes (--max-buffered-size)"));
    pods.assert_no_call();
    stack.warmlane.await_nothing_held().await;
}

#[tokio::test]
async fn a_chat_of_very_many_messages_is_booked_at_its_size() {
    for count in [65_536, 65_537] {
        let (stack, mut pods) = start(&[]).await;
        let messages = vec![r#"{"role":"user","content":"twenty bytes of text"}"#; count].join(",");
        let _pending = stack.send(post(PATH, format!(r#"{{"messages":[{messages}]}}"#))).await;
        let _call = pods.next_call().await;
        let booked = stack.warmlane.metrics().await.sum("llm_d_epp_inflight_tokens");
        assert!((400_000..900_000).contains(&booked), "{count}: {booked}");
    }
}
