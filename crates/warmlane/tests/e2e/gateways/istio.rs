//! Istio: a real Envoy, with the filter, cluster name and `override_host` policy that Istio gives it.

use std::net::SocketAddr;

use serde_json::json;

use super::assert_routes_by_prefix;
use crate::fallback::{assert_the_live_pod_gets_the_load_and_the_prefix, dead_pod, in_turn};
use crate::support::chat;
use crate::support::client::with_headers;
use crate::support::envoy::Envoy;
use crate::support::front::Stack;
use crate::support::pods::MockPods;
use crate::support::warmlane::{LOG_USAGE, Warmlane, command, endpoints_flag};

const CONFIG: &str = include_str!("istio.yaml");

/// A `DestinationRule` with `mode: SIMPLE` and `insecureSkipVerify`, as llm-d's chart has.
const TLS: &str = "{name: envoy.transport_sockets.tls, typed_config: {\
    '@type': type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.UpstreamTlsContext, \
    common_tls_context: {alpn_protocols: [h2], tls_params: {tls_maximum_protocol_version: TLSv1_3}}}}";

async fn behind_istio(warmlane: Warmlane, pods: &[SocketAddr], transport_socket: &str) -> Stack {
    let hosts = pods.iter().map(|pod| {
        json!({"endpoint": {"address": {"socket_address": {"address": pod.ip(), "port_value": pod.port()}}}})
    });
    let hosts = json!(hosts.collect::<Vec<_>>()).to_string();
    let edits = [("PODS", hosts.as_str()), ("TRANSPORT_SOCKET", transport_socket)];
    let envoy = Envoy::with_config(CONFIG, warmlane.grpc, &edits).await;
    Stack::with_envoy(warmlane, envoy)
}

#[tokio::test]
async fn routes_in_plaintext_whatever_the_authority() {
    if Envoy::is_missing() {
        return;
    }
    let mut pods = MockPods::start(3).await;
    let warmlane = Warmlane::start(&pods.addresses, &[LOG_USAGE]).await;
    let stack = behind_istio(warmlane, &pods.addresses, "null").await;
    assert_routes_by_prefix(&stack, &mut pods).await;
}

#[tokio::test]
async fn routes_over_tls_whatever_the_server_name() {
    if Envoy::is_missing() {
        return;
    }
    let mut pods = MockPods::start(3).await;
    let warmlane = Warmlane::launch(command(&[&endpoints_flag(&pods.addresses), LOG_USAGE])).await;
    let stack = behind_istio(warmlane, &pods.addresses, TLS).await;
    assert_routes_by_prefix(&stack, &mut pods).await;

    // Many records each way, and more than Envoy keeps for a retry.
    let question = "0123456789".repeat(300_000);
    let request = with_headers(chat::request(&[&question]), &[("x-llm-d-slo-ttft-ms", "9")]);
    let _pending = stack.send(request).await;
    let call = pods.next_call().await;
    assert!(call.body == chat::body(&[&question]));
    assert_eq!(call.head.headers["x-llm-d-slo-ttft-ms"], "9", "a Gateway is trusted");
}

#[tokio::test]
async fn walks_the_list_of_picks_and_says_who_served() {
    if Envoy::is_missing() {
        return;
    }
    let ((_socket, dead), mut pods) = (dead_pod(), MockPods::start(1).await);
    let both = [dead, pods.addresses[0]];
    let stack = behind_istio(Warmlane::start(&both, &[&in_turn(2)]).await, &both, "null").await;
    assert_the_live_pod_gets_the_load_and_the_prefix(&stack, &mut pods, &[dead]).await;
}
