//! GKE's Inference Gateway. Its source is closed, so this follows the protocol and its users' reports.

use std::collections::BTreeMap;

use prost::Message;
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;
use warmlane_proto::processing_request::Request;
use warmlane_proto::value::Kind;

use crate::support::chat;
use crate::support::ext_proc::{self, DESTINATION, Stream, headers, piece, served, subset};
use crate::support::pods::MockPods;
use crate::support::warmlane::Warmlane;

/// The load balancer answers 500 to a larger reply.
const MAX_REPLY_BYTES: usize = 128_000;

#[tokio::test]
async fn routes_a_large_prompt_within_its_subset_and_follows_who_served() {
    let pods = MockPods::start(3).await;
    let warmlane = Warmlane::start(&pods.addresses, &[]).await;
    let mut health = HealthClient::new(ext_proc::connect(warmlane.health).await);
    let status = health.check(HealthCheckRequest::default()).await.unwrap().into_inner().status();
    assert_eq!(status, ServingStatus::Serving);

    let (question, allowed, other) = ("a".repeat(500_000), pods.addresses[1], pods.addresses[2]);
    let mut stream = Stream::open(&ext_proc::connect(warmlane.grpc).await).await;
    stream.send_chat(&question, Some(subset(&[allowed])));
    let metadata = stream.next_message().await.dynamic_metadata.unwrap().fields;
    let pick = ext_proc::entry(DESTINATION, Kind::StringValue(allowed.to_string()));
    assert_eq!(metadata.keys().collect::<Vec<_>>(), ["envoy.lb"]);
    assert_eq!(metadata["envoy.lb"].kind, Some(Kind::StructValue(pick)));

    let mut forwarded = Vec::new();
    loop {
        let reply = stream.next_message().await;
        assert!(reply.encoded_len() < MAX_REPLY_BYTES);
        let piece = piece(reply.response.unwrap());
        forwarded.extend(piece.body);
        if piece.end_of_stream {
            break;
        }
    }
    assert!(forwarded == chat::body(&[&question]).as_bytes());

    let response = Request::ResponseHeaders(headers(&[(":status", "200")], false));
    stream.send_with(response, Some(served(other)));
    stream.next().await;
    let load = warmlane.metrics().await.above_zero("llm_d_epp_inflight_requests", "endpoint_name");
    assert_eq!(load, BTreeMap::from([(other.to_string(), 1)]));
}
