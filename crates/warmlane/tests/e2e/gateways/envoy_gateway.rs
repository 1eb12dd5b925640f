//! Envoy Gateway: a real Envoy, with the filter and clusters that Envoy AI Gateway gives it.

use super::assert_routes_by_prefix;
use crate::support::envoy::Envoy;
use crate::support::front::Stack;
use crate::support::pods::MockPods;
use crate::support::warmlane::{LOG_USAGE, Warmlane, command, endpoints_flag};

const CONFIG: &str = include_str!("envoy_gateway.yaml");

#[tokio::test]
async fn routes_over_tls_in_both_of_its_body_modes() {
    if Envoy::is_missing() {
        return;
    }
    for mode in ["FULL_DUPLEX_STREAMED", "BUFFERED"] {
        let mut pods = MockPods::start(3).await;
        let flags = [&endpoints_flag(&pods.addresses), LOG_USAGE];
        let warmlane = Warmlane::launch(command(&flags)).await;
        let envoy = Envoy::with_config(CONFIG, warmlane.grpc, &[("BODY_MODE", mode)]).await;
        assert_routes_by_prefix(&Stack::with_envoy(warmlane, envoy), &mut pods).await;
    }
}
