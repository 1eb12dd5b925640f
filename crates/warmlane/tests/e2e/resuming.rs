//! With `--resume-streams`, a stream goes on at another pod.

use serde_json::{Value, json};
use warmlane_sim::{PodConfig, SimPod};

use crate::retries::streamed;
use crate::support::body::Feed;
use crate::support::chat::{DONE, FINISH, PATH, delta};
use crate::support::client::{self, Reply, post, with_headers};
use crate::support::front::{Front, Stack};
use crate::support::pods::MockPods;
use crate::support::warmlane::profile_flag;

const RESUME: &str = "--resume-streams";

fn events(stream: &str) -> Vec<Value> {
    let data = stream.split_terminator("\n\n").map(|it| it.strip_prefix("data: ").unwrap());
    data.filter(|it| *it != "[DONE]").map(|it| serde_json::from_str(it).unwrap()).collect()
}

fn text(stream: &str) -> String {
    events(stream).iter().filter_map(|it| it["choices"][0]["delta"]["content"].as_str()).collect()
}

/// Returns once the client has read `first`, and the pod has sent half of another event.
async fn begin(
    stack: &Stack,
    pods: &mut MockPods,
    body: Value,
    first: &str,
) -> (usize, Feed, Reply) {
    let pending = stack.send(post(PATH, body.to_string())).await;
    let call = pods.next_call().await;
    let (pod, feed) = (call.pod, call.stream());
    feed.send(format!("{first}data: {{\"choi"));
    let mut reply = pending.reply().await;
    assert_eq!(reply.read_through(first).await, first);
    (pod, feed, reply)
}

fn chat() -> Value {
    let messages = json!([{"role": "user", "content": "Count"}]);
    json!({"model": "sim", "stream": true, "max_tokens": 10, "messages": messages})
}

#[tokio::test]
async fn a_stream_goes_on_after_a_cut_an_early_end_an_error_or_a_stall() {
    let faults: [fn(Feed) -> Option<Feed>; 4] = [
        |feed| {
            feed.cut();
            None
        },
        |feed| {
            feed.end();
            None
        },
        |feed| {
            feed.send("ces\":[],\"error\":{\"code\":500}}\n\n");
            Some(feed)
        },
        Some,
    ];
    let health = "[{type: progress-health-policy, parameters: {stallLimit: 2s}}]";
    for fail in faults {
        let mut pods = MockPods::start(2).await;
        let stack =
            Stack::start(Front::HttpPort, &pods.addresses, &[RESUME, &profile_flag(health, "[]")])
                .await;
        let (first, feed, reply) = begin(&stack, &mut pods, chat(), &delta("One two ")).await;
        assert_eq!(
            stack.warmlane.metrics().await.sum("warmlane_buffered_bytes"),
            chat().to_string().len() as u64
        );
        let _open = fail(feed);

        let tokenize = pods.next_call().await;
        assert_eq!(tokenize.head.uri, "/tokenize");
        tokenize.answer(r#"{"tokens":[1,2]}"#);
        let call = pods.next_call().await;
        let asked: Value = serde_json::from_slice(&call.body).unwrap();
        assert_ne!(call.pod, first);
        assert_eq!(
            [&asked["messages"][1]["content"], &asked["max_tokens"]],
            [&json!("One two"), &json!(8)]
        );
        let feed = call.stream();
        feed.send(delta(" three") + FINISH + DONE);
        feed.end();

        let rest = reply.text().await;
        assert!(text(&rest) == "three" && rest.ends_with(DONE), "{rest}");
        stack.warmlane.await_nothing_held().await;
        let metrics = stack.warmlane.metrics().await;
        assert_eq!(
            metrics.above_zero("warmlane_requests_ended_total", "outcome"),
            [("completed".into(), 1)].into()
        );
        assert_eq!(
            metrics.above_zero("warmlane_failed_attempts_total", "next"),
            [("resume".into(), 1)].into()
        );
    }
}

#[tokio::test]
async fn a_stream_that_cannot_go_on_ends_with_an_error_event() {
    let call =
        "data: {\"choices\":[{\"delta\":{\"tool_calls\":[{\"function\":{\"name\":\"f\"}}]}}]}\n\n";
    for (pod_count, field, value, first, cause) in [
        (2, "n", json!(2), delta("One"), "several choices"),
        (2, "response_format", json!({"type": "json_object"}), delta("{"), "structured output"),
        (2, "user", json!("a"), call.to_owned(), "a tool call"),
        (1, "user", json!("a"), delta("One"), "cannot go on"),
    ] {
        let (mut pods, mut body) = (MockPods::start(pod_count).await, chat());
        let stack = Stack::start(Front::HttpPort, &pods.addresses, &[RESUME]).await;
        body[field] = value;
        let (_, feed, reply) = begin(&stack, &mut pods, body, &first).await;
        feed.cut();
        let [error] = &events(&reply.text().await)[..] else { panic!("there should be one event") };
        assert!(error["error"]["message"].as_str().unwrap().contains(cause), "{error}");
        pods.assert_no_call();
        stack.warmlane.await_nothing_held().await;
        let ended =
            stack.warmlane.metrics().await.above_zero("warmlane_requests_ended_total", "outcome");
        assert_eq!(ended, [("engine_error".into(), 1)].into());
    }
}

#[tokio::test]
async fn an_engine_that_refuses_to_continue_gives_an_error_event() {
    let mut pods = MockPods::start(2).await;
    let stack = Stack::start(Front::HttpPort, &pods.addresses, &[RESUME]).await;
    let (_, feed, reply) = begin(&stack, &mut pods, chat(), &delta("One")).await;
    feed.cut();
    let refuse =
        |call: crate::support::pods::Call| call.respond(400, &[], crate::support::body::whole(""));
    let (rest, _) = pods.serve(reply.text(), refuse).await;
    assert!(events(&rest)[0]["error"]["message"].as_str().unwrap().contains("400"), "{rest}");
}

#[tokio::test]
async fn a_killed_pods_answer_reads_as_one() {
    let mut pods = Vec::new();
    for name in ["a", "b"] {
        pods.push(
            SimPod::start(PodConfig { name: name.into(), ..PodConfig::default() }).await.unwrap(),
        );
    }
    let addresses: Vec<_> = pods.iter().map(SimPod::address).collect();
    let stack = Stack::start(Front::HttpPort, &addresses, &[RESUME]).await;
    let whole = client::fetch(addresses[0], streamed("Hello")).await.text().await;
    let resumed =
        stack.fetch(with_headers(streamed("Hello"), &[("x-sim-kill", "1")])).await.text().await;
    assert_eq!(text(&resumed), text(&whole));
    let events = events(&resumed);
    assert!(events.iter().all(|event| event["id"] == events[0]["id"]));
    assert_eq!(stack.warmlane.metrics().await.sum("warmlane_failed_attempts_total"), 1);
}
