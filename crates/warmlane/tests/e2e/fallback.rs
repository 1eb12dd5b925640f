//! Envoy takes a request past pods that refuse it, and past a replica that is down.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};

use serde_json::json;
use tokio::net::TcpSocket;

use crate::support::chat::{self, DONE, FINISH, OpenStream, PATH};
use crate::support::client::{self, post};
use crate::support::envoy::Envoy;
use crate::support::front::{Front, Stack};
use crate::support::pods::MockPods;
use crate::support::warmlane::{Warmlane, profile_flag};

#[tokio::test]
async fn the_shipped_file_tries_two_more_pods_however_many_the_picker_lists() {
    if Envoy::is_missing() {
        return;
    }
    for listed in [1, 2] {
        let (sockets, mut pods) = ([dead_pod(), dead_pod()], MockPods::start(1).await);
        let all = [sockets[0].1, sockets[1].1, pods.addresses[0]];
        let stack = Stack::start(Front::Envoy, &all, &[&in_turn(listed)]).await;
        assert_the_live_pod_gets_the_load_and_the_prefix(&stack, &mut pods, &all[..2]).await;
    }
}

#[tokio::test]
async fn a_large_prompt_gets_past_a_dead_pod_which_is_soon_demoted() {
    if Envoy::is_missing() {
        return;
    }
    let ((_socket, dead), mut pods) = (dead_pod(), MockPods::start(1).await);
    let stack = Stack::start(Front::Envoy, &[dead, pods.addresses[0]], &[&in_turn(1)]).await;
    for letter in ["a", "b", "c", "d", "e", "f"] {
        chat::complete(&stack, &mut pods, chat::request(&[&letter.repeat(2_000_000)])).await;
    }
    let metrics = stack.warmlane.metrics().await;
    let demoted = metrics.above_zero("warmlane_endpoint_demoted", "endpoint_name");
    assert_eq!(demoted, BTreeMap::from([(dead.to_string(), 1)]));
}

#[tokio::test]
async fn a_large_prompt_gets_past_a_dead_replica() {
    if Envoy::is_missing() {
        return;
    }
    let ((_socket, dead), mut pods) = (dead_pod(), MockPods::start(1).await);
    let address = json!({"socket_address": {"address": dead.ip(), "port_value": dead.port()}});
    let replicas = format!("- lb_endpoints:\n              - endpoint: {{address: {address}}}");
    let warmlane = Warmlane::start(&pods.addresses, &[]).await;
    let stack = Stack::behind_envoy(warmlane, &[("- lb_endpoints:", &replicas)]).await;
    for _ in 0..4 {
        chat::complete(&stack, &mut pods, chat::request(&[&"a".repeat(400_000)])).await;
    }
}

/// A socket that is bound but not listening refuses connections, and keeps its port.
pub(crate) fn dead_pod() -> (TcpSocket, SocketAddr) {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind((Ipv4Addr::LOCALHOST, 0).into()).unwrap();
    let address = socket.local_addr().unwrap();
    (socket, address)
}

/// The flag for a profile that takes the pods in turn, and lists so many of them.
pub(crate) fn in_turn(listed: usize) -> String {
    let picker =
        format!("{{type: round-robin-picker, parameters: {{maxNumOfEndpoints: {listed}}}}}");
    profile_flag(
        &format!("[{{type: prefix-cache-scorer}}, {picker}]"),
        "[{pluginRef: prefix-cache-scorer}, {pluginRef: round-robin-picker}]",
    )
}

/// Makes each of the `dead` pods, and the one of `pods`, the first pick of a prompt of its own.
pub(crate) async fn assert_the_live_pod_gets_the_load_and_the_prefix(
    stack: &Stack,
    pods: &mut MockPods,
    dead: &[SocketAddr],
) {
    let live = pods.addresses[0];
    let questions: Vec<_> = (0..=dead.len()).map(|digit| digit.to_string().repeat(4000)).collect();
    let mut streams = Vec::new();
    for question in &questions {
        streams.push(OpenStream::start(stack, pods, question, "Hi").await);
    }
    let metrics = stack.warmlane.metrics().await;
    let picks = metrics.above_zero("llm_d_epp_scheduler_attempts_total", "endpoint_name");
    assert_eq!(picks, dead.iter().chain([&live]).map(|pod| (pod.to_string(), 1)).collect());
    let load = metrics.above_zero("llm_d_epp_inflight_requests", "endpoint_name");
    assert_eq!(load, BTreeMap::from([(live.to_string(), questions.len() as u64)]));
    for mut stream in streams {
        stream.relay(&[FINISH, DONE].concat()).await;
        stream.end().await;
    }

    for question in &questions {
        let request = post(&format!("/api/v1/dry-run{PATH}"), chat::body(&[question]));
        let decision = client::fetch(stack.warmlane.admin, request).await.json().await;
        let candidates = decision["profiles"][0]["candidates"].as_array().unwrap();
        let holders = candidates.iter().filter(|pod| pod["estimated_cached_tokens"] != 0);
        assert_eq!(holders.map(|pod| &pod["address"]).collect::<Vec<_>>(), [&json!(live)]);
    }
}
