//! Calls made the way each gateway makes them.
//!
//! For those built on Envoy, a real Envoy runs the configuration that the gateway would give it. The
//! others are played, message by message.

mod agentgateway;
mod envoy_gateway;
mod gke;
mod istio;
#[cfg(target_os = "linux")]
mod kserve;
mod nginx;

use crate::support::chat;
use crate::support::front::Stack;
use crate::support::pods::MockPods;

/// Questions that are long enough to be indexed, and share no prefix.
fn questions() -> [String; 6] {
    ["a", "b", "c", "d", "e", "f"].map(|letter| letter.repeat(20_000))
}

/// Checks that the second turn of each of several chats goes to the pod of its first.
async fn assert_routes_by_prefix(stack: &Stack, pods: &mut MockPods) {
    for question in questions() {
        let first = chat::complete(stack, pods, chat::request(&[&question])).await;
        let second = chat::complete(stack, pods, chat::request(&[&question, "Hi", "More"])).await;
        assert_eq!(second, first);
    }
    stack.warmlane.assert_ended(&["completed"; 12]).await;
}
