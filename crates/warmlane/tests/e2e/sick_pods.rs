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
    a_request_that_fails_everywhere_demotes_nobody,
    a_stored_response_is_followed_to_its_pod,
);

/// A stack that would send each pod the same number of requests.
pub(crate) async fn in_turns(front: Front, pods: &[SocketAddr]) -> Stack {
    let profile = profile_flag("[{type: round-robin-picker}]", "[{pluginRef: round-robin-picker}]");
    Stack::start(front, pods, &[&profile]).await
}

/// Has each pod that gets a request answer with its entry of `statuses`. Returns those pods, and the
/// status that the client got.
async fn ask(stack: &Stack, pods: &mut MockPods, statuses: [u16; 2]) -> (Vec<usize>, u16) {
    let (reply, tried) = (pods.serve(stack.fetch(chat::request(&["Hello"])), |call| {
        let status = statuses[call.pod];
        call.respond(status, &[("content-type", "application/json")], body::whole(ANSWER));
    }))
    .await;
    let status = reply.status;
    assert_eq!((status, reply.text().await), (statuses[*tried.last().unwrap()], ANSWER.to_owned()));
    (tried, status)
}

pub(crate) async fn demoted(stack: &Stack) -> Vec<String> {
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
        let (tried, status) = ask(&stack, &mut pods, [500, 200]).await;
        failures += usize::from(tried[0] == 0);
        assert_eq!(status, 200);
    }
    assert_eq!((failures, demoted(&stack).await), (3, vec![pods.addresses[0].to_string()]));

    let probe = async {
        while ask(&stack, &mut pods, [200, 200]).await.0 != [0] {
            sleep(Duration::from_millis(100)).await;
        }
    };
    bounded("a probe", probe).await;
    eventually_eq(Vec::new(), async || demoted(&stack).await).await;
    let next = [ask(&stack, &mut pods, [200; 2]).await, ask(&stack, &mut pods, [200; 2]).await];
    assert_eq!(BTreeSet::from(next.map(|(tried, _)| tried[0])), [0, 1].into());
}

async fn a_request_that_fails_everywhere_demotes_nobody(front: Front) {
    let mut pods = MockPods::start(2).await;
    let stack = in_turns(front, &pods.addresses).await;
    for statuses in [[400, 429], [500, 503], [501, 501]] {
        for _ in 0..16 {
            ask(&stack, &mut pods, statuses).await;
        }
        assert_eq!(demoted(&stack).await, [""; 0], "{statuses:?}");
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
