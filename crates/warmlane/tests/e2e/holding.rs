//! With the default profile, a request waits in Warmlane while its engine is busy with prefill.

use serde_json::json;

use crate::flow_control::await_queue;
use crate::support::chat::{self, ANSWER};
use crate::support::client::Pending;
use crate::support::envoy::Envoy;
use crate::support::front::{Front, Stack, through_both_fronts};
use crate::support::pods::{Call, MockPods};
use crate::support::warmlane::Warmlane;

through_both_fronts!(a_held_request_goes_when_the_engine_is_free_unless_its_client_has_left);

/// Sends a prompt whose prefill would take minutes.
async fn occupy(stack: &Stack, pods: &mut MockPods) -> (Pending, Call) {
    (stack.send(chat::request(&[&"word ".repeat(600_000)])).await, pods.next_call().await)
}

async fn a_held_request_goes_when_the_engine_is_free_unless_its_client_has_left(front: Front) {
    let mut pods = MockPods::start(1).await;
    let stack = Stack::start(front, &pods.addresses, &[]).await;
    let (running, call) = occupy(&stack, &mut pods).await;
    let leaving = stack.send(chat::request(&["leaving"])).await;
    let staying = stack.send(chat::request(&["staying"])).await;
    await_queue(&stack, 2).await;
    drop(leaving);
    await_queue(&stack, 1).await;
    pods.assert_no_call();

    call.answer(ANSWER);
    let call = pods.next_call().await;
    assert_eq!(call.body, chat::body(&["staying"]));
    call.answer(ANSWER);
    for pending in [running, staying] {
        assert_eq!(pending.reply().await.text().await, ANSWER);
    }
    pods.assert_no_call();
}

#[tokio::test]
async fn a_hold_outlasts_envoys_message_timeout_and_a_buffered_request_is_not_held() {
    if Envoy::is_missing() {
        return;
    }
    let profile = json!({
        "apiVersion": "llm-d.ai/v1alpha1",
        "kind": "EndpointPickerConfig",
        "plugins": [{"type": "time-cost-scorer", "parameters": {"maxHold": "1s"}}],
    });
    for (edit, held) in [
        (("message_timeout: 60s", "message_timeout: 0.2s"), 1),
        (("request_body_mode: FULL_DUPLEX_STREAMED", "request_body_mode: BUFFERED"), 0),
    ] {
        let mut pods = MockPods::start(1).await;
        let warmlane =
            Warmlane::start(&pods.addresses, &[&format!("--config-text={profile}")]).await;
        let stack = Stack::behind_envoy(warmlane, &[edit]).await;
        let _running = occupy(&stack, &mut pods).await;
        chat::complete(&stack, &mut pods, chat::request(&["next"])).await;
        assert_eq!(
            stack.warmlane.metrics().await.sum("llm_d_epp_flow_control_requests_total"),
            held,
            "{edit:?}"
        );
    }
}
