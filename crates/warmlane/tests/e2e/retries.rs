//! A pod's failure before the first output is hidden from the client.

use std::time::Duration;

use futures_util::{StreamExt, stream};
use http::Request;
use serde_json::json;
use warmlane_sim::{Fault, PodConfig, SimPod};

use crate::sick_pods::{demoted, in_turns};
use crate::support::body::{self, Body};
use crate::support::chat::{self, DONE, FINISH, PATH, delta};
use crate::support::client::{self, get, post, with_headers};
use crate::support::front::{Front, Stack, through_both_fronts};
use crate::support::pods::{Call, MockPods};
use crate::support::wait::eventually_eq;
use crate::support::warmlane::{command, profile_flag};

through_both_fronts!(
    clients_see_nothing_of_a_pod_that_refuses_or_resets,
    a_call_that_is_not_safe_to_repeat_is_sent_once,
    when_every_pod_fails_they_get_under_a_fifth_more_and_the_client_gets_their_error,
    a_pod_that_sleeps_gets_nothing_until_it_wakes,
);

const JSON: [(&str, &str); 1] = [("content-type", "application/json")];
const EVENTS: [(&str, &str); 1] = [("content-type", "text/event-stream")];

pub(crate) fn streamed(question: &str) -> Request<Body> {
    let messages = json!([{"role": "user", "content": question}]);
    post(PATH, json!({"model": "sim", "stream": true, "messages": messages}).to_string())
}

fn good_stream() -> String {
    delta("Hi") + FINISH + DONE
}

/// Sends 120 requests, 8 at a time, to three pods of which the first does `fail`. Returns how many it got.
async fn assert_hidden(front: Front, fail: fn(Call)) -> (usize, Vec<String>) {
    let mut pods = MockPods::start(3).await;
    let stack = Stack::start(front, &pods.addresses, &[]).await;
    let ask = async |number: usize| {
        let reply = stack.fetch(streamed(&number.to_string())).await;
        assert_eq!((reply.status, reply.text().await), (200, good_stream()));
    };
    let clients = stream::iter(0..120).for_each_concurrent(8, &ask);
    let respond = |call: Call| match call.pod {
        0 => fail(call),
        _ => call.respond(200, &EVENTS, body::whole(good_stream())),
    };
    let ((), called) = pods.serve(clients, respond).await;
    stack.warmlane.await_nothing_held().await;
    (called.into_iter().filter(|&pod| pod == 0).count(), demoted(&stack).await)
}

async fn clients_see_nothing_of_a_pod_that_refuses_or_resets(front: Front) {
    let faults: [fn(Call); 3] = [
        |call| call.respond(429, &JSON, body::whole("{}")),
        |call| call.respond(503, &JSON, body::whole("{}")),
        drop,
    ];
    for fail in faults {
        let (calls, demoted) = assert_hidden(front, fail).await;
        assert!(calls < 40 && demoted.len() == 1, "{calls} calls, {demoted:?}");
    }
}

#[tokio::test]
async fn the_http_port_hides_a_failure_that_comes_after_status_200() {
    const ROLE: &str = "data: {\"choices\":[{\"delta\":{\"role\":\"assistant\"}}]}\n\n";
    let faults: [fn(Call); 4] = [
        |call| call.answer("{}"),
        |call| call.respond(200, &EVENTS, body::whole("data: {\"error\":{\"code\":500}}\n\n")),
        |call| call.respond(200, &EVENTS, body::whole(ROLE)),
        |call| {
            let feed = call.stream();
            feed.send(ROLE);
            feed.cut();
        },
    ];
    for fail in faults {
        let (calls, demoted) = assert_hidden(Front::HttpPort, fail).await;
        assert!(calls < 40 && demoted.len() == 1, "{calls} calls, {demoted:?}");
    }
}

#[tokio::test]
async fn a_pod_that_lacks_the_model_is_avoided_and_not_demoted() {
    let (calls, demoted) =
        assert_hidden(Front::HttpPort, |call| call.respond(404, &JSON, body::whole("{}"))).await;
    assert!((1..=8).contains(&calls) && demoted.is_empty(), "{calls} calls, {demoted:?}");
}

#[tokio::test]
async fn an_error_event_that_blames_the_request_reaches_the_client_and_demotes_nobody() {
    const ERROR: &str = "data: {\"error\":{\"code\":400}}\n\n";
    let mut pods = MockPods::start(2).await;
    let stack = in_turns(Front::HttpPort, &pods.addresses).await;
    for _ in 0..8 {
        let pending = stack.send(streamed("A long prompt")).await;
        pods.next_call().await.respond(200, &EVENTS, body::whole(ERROR));
        assert_eq!(pending.reply().await.text().await, ERROR);
    }
    assert_eq!(demoted(&stack).await, [""; 0]);
}

async fn a_call_that_is_not_safe_to_repeat_is_sent_once(front: Front) {
    let mut pods = MockPods::start(2).await;
    let stack = in_turns(front, &pods.addresses).await;
    let faults: [fn(Call); 2] = [|call| call.respond(503, &JSON, body::whole("{}")), drop];
    for (path, body) in
        [("/v1/load_lora_adapter", "{}"), ("/v1/responses", r#"{"background":true}"#)]
    {
        for fail in faults {
            let (reply, called) = pods.serve(stack.fetch(post(path, body)), fail).await;
            assert!(reply.status >= 502 && called.len() == 1, "{path}: {called:?}");
        }
    }
}

async fn when_every_pod_fails_they_get_under_a_fifth_more_and_the_client_gets_their_error(
    front: Front,
) {
    let mut pods = MockPods::start(8).await;
    let stack = Stack::start(front, &pods.addresses, &[]).await;
    let ask = async |number: usize| {
        let reply = stack.fetch(streamed(&number.to_string())).await;
        assert_eq!((reply.status, &*reply.text().await), (503, "the pod's own"));
    };
    let clients = stream::iter(0..300).for_each_concurrent(8, &ask);
    let ((), called) =
        pods.serve(clients, |call| call.respond(503, &[], body::whole("the pod's own"))).await;
    assert!((301..=360).contains(&called.len()), "{}", called.len());
}

#[tokio::test]
async fn a_pods_own_error_is_preferred_to_a_later_failure_to_connect() {
    let ((_socket, dead), mut pods) = (crate::fallback::dead_pod(), MockPods::start(1).await);
    let stack = in_turns(Front::HttpPort, &[pods.addresses[0], dead]).await;
    for question in ["a", "b", "c"] {
        let refuse = |call: Call| call.respond(429, &[], body::whole("later"));
        let (reply, _) = pods.serve(stack.fetch(streamed(question)), refuse).await;
        assert_eq!((reply.status, &*reply.text().await), (429, "later"));
    }
    stack.warmlane.await_in_flight(0).await;
}

#[tokio::test]
async fn a_stalled_attempt_is_cut_and_explained() {
    let mut pods = MockPods::start(2).await;
    let health = "{type: progress-health-policy, parameters: {stallLimit: 2s}}";
    let profile = profile_flag(
        &format!("[{health}, type: round-robin-picker]"),
        "[pluginRef: round-robin-picker]",
    );
    let stack = Stack::start(Front::HttpPort, &pods.addresses, &[&profile]).await;
    let pending = stack.send(with_headers(streamed("Hello"), &[("x-request-id", "slow")])).await;
    let first = pods.next_call().await;
    let (hung, feed) = (pods.addresses[first.pod].to_string(), first.stream());
    pods.next_call().await.respond(200, &EVENTS, body::whole(good_stream()));
    assert_eq!(pending.reply().await.text().await, good_stream());
    feed.abandoned().await;

    let metrics = stack.warmlane.metrics().await;
    assert_eq!(
        metrics.above_zero("warmlane_failed_attempts_total", "failure"),
        [("stalled".into(), 1)].into()
    );
    let decision =
        client::fetch(stack.warmlane.admin, get("/api/v1/decision?id=slow")).await.json().await;
    assert_eq!(decision["failed_attempts"][0]["endpoint"], format!("default/{hung}"));
    let admin = format!("--admin-addr={}", stack.warmlane.admin);
    let text =
        String::from_utf8(command(&["explain", &admin, "slow"]).output().unwrap().stdout).unwrap();
    assert!(text.contains(&format!("{hung}: stalled after")), "{text}");
}

async fn a_pod_that_sleeps_gets_nothing_until_it_wakes(front: Front) {
    let (sleeper, mut pods) =
        (SimPod::start(PodConfig::default()).await.unwrap(), MockPods::start(1).await);
    sleeper.inject(Fault::Sleep, Duration::from_hours(1));
    let stack = in_turns(front, &[sleeper.address(), pods.addresses[0]]).await;
    let asleep = async || stack.warmlane.metrics().await.sum("warmlane_endpoint_asleep");
    eventually_eq(1, &asleep).await;
    for _ in 0..4 {
        chat::complete(&stack, &mut pods, chat::request(&["Hello"])).await;
    }
    assert_eq!(stack.warmlane.metrics().await.sum("warmlane_failed_attempts_total"), 0);

    sleeper.recover();
    eventually_eq(0, &asleep).await;
    let both = async {
        [stack.fetch(streamed("a")).await.status, stack.fetch(streamed("b")).await.status]
    };
    let (statuses, called) = pods.serve(both, |call| call.answer(chat::ANSWER)).await;
    assert_eq!((statuses, called.len()), ([200; 2], 1));
}
