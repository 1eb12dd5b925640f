//! Envoy's `override_host` policy walks the list of picks, and says who served.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};

use serde_json::json;
use tokio::net::TcpSocket;

use crate::support::chat::{self, DONE, FINISH, OpenStream, PATH};
use crate::support::client::{self, post};
use crate::support::envoy::Envoy;
use crate::support::front::Stack;
use crate::support::pods::MockPods;
use crate::support::warmlane::{Warmlane, profile_flag};

/// What takes the place of the shipped cluster's type and policy.
fn override_host(pods: [SocketAddr; 2]) -> String {
    const POLICIES: &str = "type.googleapis.com/envoy.extensions.load_balancing_policies";
    let policy = |name: &str, config| {
        let name = format!("envoy.load_balancing_policies.{name}");
        json!({"policies": [{"typed_extension_config": {"name": name, "typed_config": config}}]})
    };
    let key = |name| json!({"key": "envoy.lb", "path": [{"key": name}]});
    let round_robin = json!({"@type": format!("{POLICIES}.round_robin.v3.RoundRobin")});
    let override_host = json!({
        "@type": format!("{POLICIES}.override_host.v3.OverrideHost"),
        "override_host_sources": [{"metadata": key("x-gateway-destination-endpoint")}],
        "selected_host_key": key("x-gateway-destination-endpoint-served"),
        "fallback_policy": policy("round_robin", round_robin),
    });
    let hosts = pods.map(|pod| {
        json!({"endpoint": {"address": {"socket_address": {"address": pod.ip(), "port_value": pod.port()}}}})
    });
    let hosts = json!({"cluster_name": "model_servers", "endpoints": [{"lb_endpoints": hosts}]});
    let policy = policy("override_host", override_host);
    format!("type: STATIC\n      load_assignment: {hosts}\n      load_balancing_policy: {policy}")
}

#[tokio::test]
async fn a_dead_first_pick_falls_to_the_second_which_gets_the_load_and_the_prefix() {
    if Envoy::is_missing() {
        return;
    }
    // A socket that is bound but not listening refuses connections, and keeps its port.
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind((Ipv4Addr::LOCALHOST, 0).into()).unwrap();
    let (dead, mut pods) = (socket.local_addr().unwrap(), MockPods::start(1).await);
    let live = pods.addresses[0];
    let profile = profile_flag(
        "[{type: prefix-cache-scorer}, {type: round-robin-picker, parameters: {maxNumOfEndpoints: 2}}]",
        "[{pluginRef: prefix-cache-scorer}, {pluginRef: round-robin-picker}]",
    );
    let cluster = override_host([dead, live]);
    let edits = [
        (
            "type: ORIGINAL_DST\n      lb_policy: CLUSTER_PROVIDED\n      original_dst_lb_config:\n        use_http_header: true\n        http_header_name: x-gateway-destination-endpoint",
            cluster.as_str(),
        ),
        (
            "timeout: 0s",
            "timeout: 0s\n                            retry_policy: {retry_on: connect-failure}",
        ),
    ];
    let stack =
        Stack::behind_envoy(Warmlane::start(&[dead, live], &[&profile]).await, &edits).await;

    // Each pod is the first pick for one of two prompts that share nothing.
    let questions = ["a", "b"].map(|letter| letter.repeat(4000));
    let mut streams = Vec::new();
    for question in &questions {
        streams.push(OpenStream::start(&stack, &mut pods, question, "Hi").await);
    }
    let metrics = stack.warmlane.metrics().await;
    let picks = metrics.above_zero("llm_d_epp_scheduler_attempts_total", "endpoint_name");
    assert_eq!(picks, BTreeMap::from([(dead.to_string(), 1), (live.to_string(), 1)]));
    let load = metrics.above_zero("llm_d_epp_inflight_requests", "endpoint_name");
    assert_eq!(load, BTreeMap::from([(live.to_string(), 2)]));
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
