//! Plugins by which a client's headers decide the endpoint: sessions, and upstream's conformance pair.

use warmlane_proto::processing_request::Request;
use warmlane_proto::processing_response::Response;
use warmlane_proto::value::Kind;

use crate::support::chat;
use crate::support::client::with_headers;
use crate::support::ext_proc::{self, Stream};
use crate::support::front::{Front, Stack, through_both_fronts};
use crate::support::pods::MockPods;
use crate::support::warmlane::{Warmlane, profile_flag};

through_both_fronts!(a_token_brings_a_session_back, a_cookie_brings_a_session_back);

/// Without affinity, its picker would take the pods in turn.
async fn session_stack(front: Front, pods: &MockPods, plugins: &str) -> Stack {
    let plugins = format!("[{plugins}, type: round-robin-picker]");
    let profile = profile_flag(&plugins, "[pluginRef: session-affinity-filter]");
    Stack::start(front, &pods.addresses, &[&profile]).await
}

async fn a_token_brings_a_session_back(front: Front) {
    let mut pods = MockPods::start(3).await;
    let stack = session_stack(front, &pods, "type: session-affinity-filter").await;
    let pending = stack.send(chat::request(&["Hello"])).await;
    let call = pods.next_call().await;
    let first = call.pod;
    call.answer(chat::ANSWER);
    let reply = pending.reply().await;
    let token = [("x-session-token", reply.headers["x-session-token"].to_str().unwrap())];
    for _ in 0..3 {
        let request = with_headers(chat::request(&["Again"]), &token);
        assert_eq!(chat::complete(&stack, &mut pods, request).await, first);
    }
}

async fn a_cookie_brings_a_session_back(front: Front) {
    let mut pods = MockPods::start(3).await;
    let plugins = "{type: session-affinity-filter, parameters: {strategy: session_id, \
                   sessionIdConfig: {sources: [attribute: SessionIDDataKey]}}}, \
                   {type: session-id-producer, parameters: {cookieName: chat}}";
    let stack = session_stack(front, &pods, plugins).await;
    let mut served = Vec::new();
    for cookie in ["chat=a", "chat=b", "chat=b", "chat=a", "chat=a"] {
        let request = with_headers(chat::request(&["Hello"]), &[("cookie", cookie)]);
        served.push(chat::complete(&stack, &mut pods, request).await);
    }
    let (a, b) = (served[0], served[1]);
    assert_ne!(a, b);
    assert_eq!(served, [a, b, b, a, a]);
}

#[tokio::test]
async fn the_conformance_profile_obeys_the_client_and_reports_who_served() {
    let pods = MockPods::start(3).await;
    let profile = profile_flag(
        "[type: header-based-testing-filter, type: destination-endpoint-served-verifier]",
        "[pluginRef: header-based-testing-filter]",
    );
    let warmlane = Warmlane::start(&pods.addresses, &[&profile]).await;
    let channel = ext_proc::connect(warmlane.grpc).await;
    for pod in pods.addresses.iter().map(ToString::to_string) {
        let mut stream = Stream::open(&channel).await;
        let headers = [(":path", chat::PATH), ("test-epp-endpoint-selection", &pod)];
        stream.send(Request::RequestHeaders(ext_proc::headers(&headers, false)));
        stream.send(Request::RequestBody(ext_proc::body(chat::body(&["Hello"]), true)));
        assert_eq!(ext_proc::destination(&stream.next().await), pod);
        while !ext_proc::piece(stream.next().await).end_of_stream {}

        let served = Kind::StringValue(pod.clone());
        stream.send_with(
            Request::ResponseHeaders(ext_proc::headers(&[(":status", "200")], false)),
            Some(ext_proc::metadata("envoy.lb", "x-gateway-destination-endpoint-served", served)),
        );
        let Response::ResponseHeaders(reply) = stream.next().await else { panic!("not headers") };
        let edits = reply.response.unwrap().header_mutation.unwrap();
        assert_eq!(ext_proc::header(&edits, "x-conformance-test-served-endpoint"), pod);
    }
}

#[tokio::test]
async fn a_session_stays_with_the_fallback_that_served_it() {
    let pods = MockPods::start(3).await;
    for profile_name in ["''", "default"] {
        let plugins = format!(
            "[{{type: session-affinity-filter, \
               parameters: {{strategy: session_id, profileName: {profile_name}}}}}, \
              {{type: round-robin-picker, parameters: {{maxNumOfEndpoints: 2}}}}]"
        );
        let profile = profile_flag(
            &plugins,
            "[pluginRef: session-affinity-filter, pluginRef: round-robin-picker]",
        );
        let warmlane = Warmlane::start(&pods.addresses, &[&profile]).await;
        let channel = ext_proc::connect(warmlane.grpc).await;
        let route = async || {
            let mut stream = Stream::open(&channel).await;
            let headers = [(":path", chat::PATH), ("x-session-id", "a")];
            stream.send(Request::RequestHeaders(ext_proc::headers(&headers, false)));
            stream.send(Request::RequestBody(ext_proc::body(chat::body(&["Hello"]), true)));
            let picks = ext_proc::destination(&stream.next().await);
            while !ext_proc::piece(stream.next().await).end_of_stream {}
            (stream, picks)
        };
        let (mut stream, picks) = route().await;
        let (_, fallback) = picks.split_once(',').unwrap();
        let served = Kind::StringValue(fallback.to_owned());
        stream.send_with(
            Request::ResponseHeaders(ext_proc::headers(&[(":status", "200")], false)),
            Some(ext_proc::metadata("envoy.lb", "x-gateway-destination-endpoint-served", served)),
        );
        stream.next().await;
        assert_eq!(route().await.1, fallback);
    }
}
