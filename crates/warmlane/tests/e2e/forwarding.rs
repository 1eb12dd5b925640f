//! What a client sends is what the pod gets, and the other way round.

use http::{HeaderMap, Method, Request};

use crate::support::body;
use crate::support::chat::{self, ANSWER};
use crate::support::client::{get, post, with_headers};
use crate::support::ext_proc::DESTINATION;
use crate::support::front::{Front, Stack, through_both_fronts};
use crate::support::pods::MockPods;
use crate::support::wait::eventually_eq;
use crate::support::warmlane::{LOG_USAGE, Warmlane};

through_both_fronts!(
    request_bodies_arrive_unchanged,
    responses_arrive_unchanged,
    repeated_headers_survive,
    a_client_cannot_set_routing_headers,
    a_generated_request_id_reaches_pod_and_client,
);

/// One event of a chat stream, compressed with gzip.
const GZIPPED_EVENT: &[u8] = b"\
    \x1f\x8b\x08\x00\x00\x00\x00\x00\x02\x03\x4b\x49\x2c\x49\xb4\x52\xa8\x56\x4a\xce\xc8\xcf\
    \x4c\x4e\x2d\x56\xb2\x8a\xae\x56\xca\xcc\x4b\x49\xad\x50\xb2\x32\xd0\x51\x4a\x49\xcd\x29\
    \x49\x54\xb2\x02\x4a\xe7\xe7\x95\xa4\xe6\x95\x28\x59\x29\x79\x64\x2a\xd5\xd6\xc6\xd6\x72\
    \x71\x01\x00\x56\xa6\x82\x62\x3a\x00\x00\x00";

async fn request_bodies_arrive_unchanged(front: Front) {
    let mut pods = MockPods::start(1).await;
    let stack = Stack::start(front, &pods.addresses, &[LOG_USAGE]).await;
    let odd = r#" { "z":1.0e0, "seed" :9007199254740993,"stream":null,
        "messages":[{"content":"<\u00e9é\/>","role":"critic"}], "a":1e400, "model":"sim"}"#;
    let large = chat::body(&[&"0123456789abcdef".repeat((9 << 20) / 16)]);
    let cases = [
        (Method::POST, chat::PATH, odd),
        (Method::POST, chat::PATH, &large),
        (Method::POST, chat::PATH, r#"["an unknown shape"]"#),
        (Method::PUT, "/v2/unknown?b=%20&a", "{not JSON"),
        (Method::GET, "/v1/models", ""),
    ];
    for (method, path, sent) in &cases {
        let request = Request::builder().method(method).uri(*path);
        let pending = stack.send(request.body(body::whole((*sent).to_owned())).unwrap()).await;
        let call = pods.next_call().await;
        assert_eq!((&call.head.method, call.head.uri.to_string().as_str()), (method, *path));
        assert!(call.body == sent, "{} bytes became {} others", sent.len(), call.body.len());
        call.answer(ANSWER);
        assert_eq!(pending.reply().await.text().await, ANSWER);
    }
    stack.warmlane.assert_ended(&cases.map(|_| "completed")).await;
}

async fn responses_arrive_unchanged(front: Front) {
    let mut pods = MockPods::start(1).await;
    let stack = Stack::start(front, &pods.addresses, &[LOG_USAGE]).await;
    let json = [("content-type", "application/json")];
    let gzip = [("content-type", "text/event-stream"), ("content-encoding", "gzip")];
    let large = format!(r#"{{"data":[{{"embedding":[{}1]}}]}}"#, "0.125,".repeat(1 << 19));
    let cases: [(_, _, &[_], &[u8]); 5] = [
        (chat::PATH, 200, &gzip, GZIPPED_EVENT),
        ("/v1/embeddings", 200, &json, large.as_bytes()),
        (chat::PATH, 204, &[], b""),
        (chat::PATH, 400, &json, br#"{"error": {"message": "too long"}}"#),
        (chat::PATH, 503, &[("content-type", "text/plain")], b"loading the model\n"),
    ];
    for (path, status, headers, sent) in cases {
        let pending = stack.send(post(path, r#"{"model":"sim","stream":true}"#)).await;
        pods.next_call().await.respond(status, headers, body::whole(sent.to_vec()));
        let reply = pending.reply().await;
        assert_eq!(reply.status, status);
        for &(name, value) in headers {
            assert_eq!(values(&reply.headers, name), [value]);
        }
        assert!(reply.bytes().await.unwrap() == sent, "the {status} with {headers:?} changed");
    }
    let outcomes = ["completed", "completed", "completed", "engine_error", "engine_error"];
    stack.warmlane.assert_ended(&outcomes).await;
}

async fn repeated_headers_survive(front: Front) {
    let mut pods = MockPods::start(1).await;
    let stack = Stack::start(front, &pods.addresses, &[]).await;
    let request = with_headers(get("/v1/models"), &[("x-tag", "b"), ("x-tag", "a")]);
    let pending = stack.send(request).await;
    let call = pods.next_call().await;
    assert_eq!(values(&call.head.headers, "x-tag"), ["b", "a"]);
    call.respond(200, &[("set-cookie", "b=1"), ("set-cookie", "a=2")], body::whole("{}"));
    assert_eq!(values(&pending.reply().await.headers, "set-cookie"), ["b=1", "a=2"]);
}

async fn a_client_cannot_set_routing_headers(front: Front) {
    let mut pods = MockPods::start(2).await;
    let (member, outsider) = (pods.addresses[0], pods.addresses[1].to_string());
    let stack = Stack::start(front, &[member], &[]).await;
    let names = [
        DESTINATION,
        "x-gateway-destination-endpoint-subset",
        "x-gateway-destination-endpoint-served",
        "x-prefiller-host-port",
        "x-encoder-hosts-ports",
        "x-data-parallel-host-port",
        "x-kv-cache-source-host-port",
        "x-llm-d-prefiller-host-port",
        "x-llm-d-encoder-hosts-ports",
        "x-llm-d-kv-cache-source-host-port",
    ];
    let twice_each = names.map(|name| (name, outsider.as_str())).repeat(2);
    for request in [chat::request(&["Hello"]), get("/v1/models"), post("/unknown", "?")] {
        let _pending = stack.send(with_headers(request, &twice_each)).await;
        let call = pods.next_call().await;
        assert_eq!(call.pod, 0);
        assert_eq!(values(&call.head.headers, DESTINATION), [member.to_string()]);
        for name in &names[1..] {
            assert!(!call.head.headers.contains_key(*name), "{name} reached the pod");
        }
    }
}

async fn a_generated_request_id_reaches_pod_and_client(front: Front) {
    let mut pods = MockPods::start(1).await;
    let stack = match front {
        Front::HttpPort => Stack::start(front, &pods.addresses, &[LOG_USAGE]).await,
        // Envoy would make an id of its own first.
        Front::Envoy => {
            let prefix = "stat_prefix: inference";
            let setting = format!("{prefix}\n                generate_request_id: false");
            let warmlane = Warmlane::start(&pods.addresses, &[LOG_USAGE]).await;
            Stack::behind_envoy(warmlane, &[(prefix, &setting)]).await
        }
    };
    let pending = stack.send(chat::request(&["Hello"])).await;
    let call = pods.next_call().await;
    let id = values(&call.head.headers, "x-request-id").concat();
    assert_eq!(id.split('-').map(str::len).collect::<Vec<_>>(), [8, 4, 4, 4, 12]);
    call.answer(ANSWER);
    assert_eq!(values(&pending.reply().await.headers, "x-request-id"), [&id]);
    eventually_eq(vec![id], async || stack.warmlane.logged("request_id")).await;

    let _pending = stack.send(with_headers(get("/"), &[("x-request-id", "mine")])).await;
    assert_eq!(values(&pods.next_call().await.head.headers, "x-request-id"), ["mine"]);
}

fn values<'a>(headers: &'a HeaderMap, name: &str) -> Vec<&'a str> {
    headers.get_all(name).iter().map(|value| value.to_str().unwrap()).collect()
}
