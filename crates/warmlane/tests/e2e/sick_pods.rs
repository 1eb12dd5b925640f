//! Requests go round a pod that fails them, and to the pod that holds their state.

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use serde_json::json;
use tokio::net::TcpSocket;
use tokio::time::sleep;

use crate::support::body;
use crate::support::chat::{self, ANSWER};
use crate::support::client::{get, post};
use crate::support::front::{Front, Stack, through_both_fronts};
use crate::support::pods::MockPods;
use crate::support::wait::{bounded, eventually_eq};
use crate::support::warmlane::profile_flag;

through_both_fronts!(
    a_pod_that_answers_500_is_demoted_probed_and_restored,
    a_4xx_demotes_nobody_and_a_failing_pool_is_still_tried,
    a_stored_response_is_followed_to_its_pod,
);

/// A stack that would send each pod the same number of requests.
async fn in_turns(front: Front, pods: &[SocketAddr]) -> Stack {
    let profile = profile_flag("[{type: round-robin-picker}]", "[{pluginRef: round-robin-picker}]");
    Stack::start(front, pods, &[&profile]).await
}

/// Has the pod that gets a request answer with its entry of `statuses`, and returns that pod.
async fn ask(stack: &Stack, pods: &mut MockPods, statuses: [u16; 2]) -> usize {
    let pending = stack.send(chat::request(&["Hello"])).await;
    let call = pods.next_call().await;
    let pod = call.pod;
    call.respond(statuses[pod], &[("content-type", "application/json")], body::whole(ANSWER));
    let reply = pending.reply().await;
    assert_eq!((reply.status, reply.text().await), (statuses[pod], ANSWER.to_owned()));
    pod
}

async fn demoted(stack: &Stack) -> Vec<String> {
    let metrics = stack.warmlane.metrics().await;
    metrics.above_zero("warmlane_endpoint_demoted", "endpoint_name").into_keys().collect()
}

/// A socket that is bound but not listening refuses connections, and keeps its port.
fn refusing() -> (TcpSocket, SocketAddr) {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind((Ipv4Addr::LOCALHOST, 0).into()).unwrap();
    let address = socket.local_addr().unwrap();
    (socket, address)
}

async fn a_pod_that_answers_500_is_demoted_probed_and_restored(front: Front) {
    let mut pods = MockPods::start(2).await;
    let stack = in_turns(front, &pods.addresses).await;
    let mut failures = 0;
    for _ in 0..16 {
        failures += usize::from(ask(&stack, &mut pods, [500, 200]).await == 0);
    }
    assert_eq!((failures, demoted(&stack).await), (3, vec![pods.addresses[0].to_string()]));

    let probe = async {
        while ask(&stack, &mut pods, [200, 200]).await != 0 {
            sleep(Duration::from_millis(100)).await;
        }
    };
    bounded("a probe", probe).await;
    eventually_eq(Vec::new(), async || demoted(&stack).await).await;
    let next = [ask(&stack, &mut pods, [200; 2]).await, ask(&stack, &mut pods, [200; 2]).await];
    assert_eq!(BTreeSet::from(next), [0, 1].into());
}

async fn a_4xx_demotes_nobody_and_a_failing_pool_is_still_tried(front: Front) {
    let mut pods = MockPods::start(2).await;
    let stack = in_turns(front, &pods.addresses).await;
    for (statuses, expected) in [([400, 429], 0), ([500, 503], 1)] {
        for _ in 0..16 {
            ask(&stack, &mut pods, statuses).await;
        }
        assert_eq!(demoted(&stack).await.len(), expected, "{statuses:?}");
    }
}

#[tokio::test]
async fn the_http_port_fails_over_from_a_refused_connection() {
    let ((_socket, dead), mut pods) = (refusing(), MockPods::start(1).await);
    let stack = in_turns(Front::HttpPort, &[dead, pods.addresses[0]]).await;
    for _ in 0..8 {
        let pending = stack.send(chat::request(&["Hello"])).await;
        let call = pods.next_call().await;
        assert_eq!(call.body, chat::body(&["Hello"]));
        let load = stack
            .warmlane
            .metrics()
            .await
            .above_zero("llm_d_epp_inflight_requests", "endpoint_name");
        assert_eq!(load, [(pods.addresses[0].to_string(), 1)].into());
        call.answer(ANSWER);
        assert_eq!(pending.reply().await.text().await, ANSWER);
    }
    assert_eq!(demoted(&stack).await, [dead.to_string()]);
}

#[tokio::test]
async fn the_http_port_never_sends_a_request_twice() {
    let mut pods = MockPods::start(2).await;
    let stack = in_turns(Front::HttpPort, &pods.addresses).await;
    let pending = stack.send(chat::request(&["Hello"])).await;
    drop(pods.next_call().await);
    assert_eq!(pending.reply().await.status, 502);
    pods.assert_no_call();
}

#[tokio::test]
async fn the_http_port_answers_502_when_no_pod_can_be_reached() {
    let dead = [refusing(), refusing()];
    let stack = in_turns(Front::HttpPort, &[dead[0].1, dead[1].1]).await;
    assert_eq!(stack.fetch(chat::request(&["Hello"])).await.status, 502);
    stack.warmlane.await_in_flight(0).await;
}

async fn a_stored_response_is_followed_to_its_pod(front: Front) {
    const PATH: &str = "/v1/responses";
    let mut pods = MockPods::start(3).await;
    let stack = in_turns(front, &pods.addresses).await;
    let response =
        |id, status| json!({"id": id, "object": "response", "status": status, "output": []});
    let event = |kind, status| {
        let data = json!({"type": kind, "response": response("resp_streamed", status)});
        format!("event: {kind}\ndata: {data}\n\n")
    };
    let events =
        event("response.created", "in_progress") + &event("response.completed", "completed");
    for (id, content_type, answer) in [
        ("resp_whole", "application/json", response("resp_whole", "completed").to_string()),
        ("resp_streamed", "text/event-stream", events),
    ] {
        let pending = stack.send(post(PATH, r#"{"model":"sim","input":"Hello"}"#)).await;
        let call = pods.next_call().await;
        let home = call.pod;
        call.respond(200, &[("content-type", content_type)], body::whole(answer.clone()));
        assert_eq!(pending.reply().await.text().await, answer);

        let next = json!({"model": "sim", "input": "And?", "previous_response_id": id}).to_string();
        for _ in 0..3 {
            for request in [post(PATH, next.clone()), get(&format!("{PATH}/{id}"))] {
                assert_eq!(chat::complete(&stack, &mut pods, request).await, home, "{id}");
            }
        }
    }
}
