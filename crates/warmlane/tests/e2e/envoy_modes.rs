//! Envoy with other body modes than the one that the project ships.

use crate::support::chat::{self, ANSWER};
use crate::support::client::get;
use crate::support::envoy::Envoy;
use crate::support::front::Stack;
use crate::support::pods::MockPods;
use crate::support::warmlane::{LOG_USAGE, Warmlane};

#[tokio::test]
async fn buffered_bodies_work() {
    if Envoy::is_missing() {
        return;
    }
    let mut pods = MockPods::start(2).await;
    let stack = start(&pods, "BUFFERED").await;
    let question = "Why is the sea blue? ".repeat(5000);
    let pending = stack.send(chat::request(&[&question])).await;
    let call = pods.next_call().await;
    let first_pod = call.pod;
    assert!(call.body == chat::body(&[&question]));
    call.answer(ANSWER);
    assert_eq!(pending.reply().await.text().await, ANSWER);

    for _ in 0..16 {
        assert_eq!(chat::complete(&stack, &mut pods, chat::request(&[&question])).await, first_pod);
    }
    chat::complete(&stack, &mut pods, get("/v1/models")).await;
    stack.warmlane.assert_ended(&["completed"; 18]).await;
}

#[tokio::test]
async fn a_request_mode_that_cannot_work_is_refused_by_name() {
    if Envoy::is_missing() {
        return;
    }
    let pods = MockPods::start(1).await;
    for mode in ["STREAMED", "NONE"] {
        let stack = start(&pods, mode).await;
        let reply = stack.fetch(chat::request(&["Hello"])).await;
        assert_eq!(reply.status, 500);
        let error = reply.json().await;
        let message = error["error"]["message"].as_str().unwrap();
        // Naming the mode shows that it was recognised, rather than waited out.
        assert!(message.contains(&format!("request_body_mode is {mode};")), "{message}");
        assert!(message.contains("FULL_DUPLEX_STREAMED"), "{message}");
        stack.warmlane.process.line_with(message).await;
        stack.warmlane.assert_ended(&[]).await;
    }
    pods.assert_no_call();
}

/// An Envoy that sends both bodies in `mode`.
async fn start(pods: &MockPods, mode: &str) -> Stack {
    let request = format!("request_body_mode: {mode}");
    let response = format!("response_body_mode: {mode}");
    let edits = [
        ("request_body_mode: FULL_DUPLEX_STREAMED", request.as_str()),
        ("response_body_mode: FULL_DUPLEX_STREAMED", response.as_str()),
    ];
    Stack::behind_envoy(Warmlane::start(&pods.addresses, &[LOG_USAGE]).await, &edits).await
}
