//! The Endpoint Picker Protocol, message by message.

mod bodies;

use std::collections::BTreeMap;
use std::net::SocketAddr;

use tonic::transport::Channel;
use warmlane_proto::processing_request::Request;
use warmlane_proto::processing_response::Response;
use warmlane_proto::value::Kind;

use crate::support::ext_proc::{
    self, DESTINATION, Stream, body, destination, entry, header, headers, metadata, piece, subset,
};
use crate::support::pods::MockPods;
use crate::support::warmlane::{LOG_USAGE, Warmlane, profile_flag};

#[tokio::test]
async fn the_destination_is_in_the_header_and_in_the_metadata() {
    let (pods, _warmlane, channel) = start(1, &[]).await;
    let mut stream = Stream::open(&channel).await;
    stream.send_chat("Hello", None);
    let message = stream.next_message().await;

    let pod = pods.addresses[0].to_string();
    let reply = message.response.unwrap();
    assert_eq!(destination(&reply), pod);
    let balancer = Kind::StructValue(entry(DESTINATION, Kind::StringValue(pod)));
    assert_eq!(message.dynamic_metadata, Some(entry("envoy.lb", balancer)));
    let Response::RequestHeaders(reply) = reply else { panic!("{reply:?}") };
    assert!(reply.response.unwrap().clear_route_cache);
}

#[tokio::test]
async fn fallbacks_follow_the_best_pick() {
    let (pods, _warmlane, channel) = start(3, &[&with_fallbacks(2)]).await;
    let (question, best) = (long_question(), pods.addresses[1]);
    Stream::open(&channel).await.route(&question, Some(subset(&[best]))).await;
    for _ in 0..20 {
        let picks = addresses(&Stream::open(&channel).await.route(&question, None).await);
        assert!(picks == [best, pods.addresses[0]] || picks == [best, pods.addresses[2]]);
    }
}

#[tokio::test]
async fn a_subset_hint_limits_the_picks_and_their_fallbacks() {
    let (pods, _warmlane, channel) = start(4, &[&with_fallbacks(4)]).await;
    let mut allowed = vec![pods.addresses[1], pods.addresses[3]];
    let mut stream = Stream::open(&channel).await;
    let mut picks = addresses(&stream.route("Hello", Some(subset(&allowed))).await);
    allowed.sort();
    picks.sort();
    assert_eq!(picks, allowed);
}

#[tokio::test]
async fn a_subset_that_leaves_no_pod_gets_503() {
    let (_pods, _warmlane, channel) = start(1, &[]).await;
    let outsiders = MockPods::start(1).await;
    for hint in [subset(&[]), subset(&outsiders.addresses)] {
        let mut stream = Stream::open(&channel).await;
        stream.send_chat("Hello", Some(hint));
        let Response::ImmediateResponse(refusal) = stream.next().await else { panic!("routed") };
        assert_eq!(refusal.status.unwrap().code, 503);
        let reason = header(&refusal.headers.unwrap(), "x-llm-d-request-dropped-reason");
        assert_eq!(reason, "rejected-no-endpoints");
    }
}

#[tokio::test]
async fn a_chunk_comes_back_whole_when_metadata_follows_it() {
    let (pods, _warmlane, channel) = start(1, &[]).await;
    let (mut stream, hint) = (Stream::open(&channel).await, Some(subset(&pods.addresses)));
    stream.route("Hello", hint.clone()).await;
    stream.send_with(Request::ResponseHeaders(headers(&[(":status", "200")], false)), hint.clone());
    stream.next().await;
    for (chunk, is_last) in [("Hi", false), ("", false), ("!", true)] {
        stream.send_with(Request::ResponseBody(body(chunk, is_last)), hint.clone());
        let back = piece(stream.next().await);
        assert_eq!((back.body, back.end_of_stream), (chunk.into(), is_last));
    }
}

#[tokio::test]
async fn the_subset_hint_can_be_ignored() {
    let (pods, _warmlane, channel) = start(1, &["--disable-endpoint-subset-filter"]).await;
    let pick = Stream::open(&channel).await.route("Hello", Some(subset(&[]))).await;
    assert_eq!(addresses(&pick), pods.addresses);
}

#[tokio::test]
async fn the_pod_that_served_gets_the_load_and_the_prefix() {
    let (_pods, warmlane, channel) = start(2, &[&with_fallbacks(2)]).await;
    let load = async || {
        warmlane.metrics().await.above_zero("llm_d_epp_inflight_requests", "endpoint_name")
    };
    let question = long_question();
    let mut stream = Stream::open(&channel).await;
    let picks = addresses(&stream.route(&question, None).await);
    let [first, fallback] = picks[..] else { panic!("{picks:?}") };
    assert_eq!(load().await, BTreeMap::from([(first.to_string(), 1)]));

    let served = Kind::StringValue(fallback.to_string());
    stream.send_with(
        Request::ResponseHeaders(headers(&[(":status", "200")], false)),
        Some(metadata("envoy.lb", "x-gateway-destination-endpoint-served", served)),
    );
    stream.next().await;
    assert_eq!(load().await, BTreeMap::from([(fallback.to_string(), 1)]));
    for _ in 0..20 {
        let picks = Stream::open(&channel).await.route(&format!("{question}?"), None).await;
        assert_eq!(addresses(&picks), [fallback, first]);
    }
}

#[tokio::test]
async fn a_header_is_read_from_either_of_its_fields() {
    let (_pods, warmlane, channel) = start(1, &[LOG_USAGE]).await;
    for id in ["raw_value", "value"] {
        let mut message = headers(&[(":path", "/v1/models"), ("x-request-id", id)], true);
        if id == "value" {
            for field in &mut message.headers.as_mut().unwrap().headers {
                field.value = std::mem::take(&mut field.raw_value);
            }
        }
        let mut stream = Stream::open(&channel).await;
        stream.send(Request::RequestHeaders(message));
        stream.next().await;
        stream.send(Request::ResponseHeaders(headers(&[(":status", "204")], true)));
        stream.next().await;
    }
    warmlane.assert_ended(&["completed"; 2]).await;
    assert_eq!(warmlane.logged("request_id"), ["raw_value", "value"]);
}

#[tokio::test]
async fn a_reply_of_the_proxys_own_passes_through() {
    let (_pods, warmlane, channel) = start(1, &[LOG_USAGE]).await;
    let mut stream = Stream::open(&channel).await;
    stream.send(Request::ResponseHeaders(headers(&[(":status", "401")], false)));
    assert!(matches!(stream.next().await, Response::ResponseHeaders(_)));
    stream.send(Request::ResponseBody(body("no token", true)));
    let piece = piece(stream.next().await);
    assert_eq!((piece.body, piece.end_of_stream), ("no token".into(), true));
    warmlane.assert_ended(&[]).await;
}

async fn start(pod_count: usize, flags: &[&str]) -> (MockPods, Warmlane, Channel) {
    let pods = MockPods::start(pod_count).await;
    let warmlane = Warmlane::start(&pods.addresses, flags).await;
    let channel = ext_proc::connect(warmlane.grpc).await;
    (pods, warmlane, channel)
}

/// The flag for a profile that picks up to `count` pods, by their prefix alone.
fn with_fallbacks(count: usize) -> String {
    profile_flag(
        &format!(
            "[{{type: prefix-cache-scorer}}, \
              {{type: max-score-picker, parameters: {{maxNumOfEndpoints: {count}}}}}]"
        ),
        "[{pluginRef: prefix-cache-scorer}, {pluginRef: max-score-picker}]",
    )
}

/// A question of several blocks.
fn long_question() -> String {
    "Why is the sea blue? ".repeat(50)
}

fn addresses(destination: &str) -> Vec<SocketAddr> {
    destination.split(',').map(|address| address.parse().unwrap()).collect()
}
