//! Each figure says what it covers, and the page says when it is out of date.

use rustix::process::Signal;
use serde_json::{Value, json};

use super::{ANSWER, assert_has, explain};
use crate::flow_control::{self, await_queue};
use crate::support::body;
use crate::support::chat::{self, FINISH, OpenStream};
use crate::support::chromium::{CHROMIUM, Tab};
use crate::support::client::{fetch, get, with_headers};
use crate::support::front::{Front, Stack};
use crate::support::pods::MockPods;
use crate::support::wait::eventually_eq;
use crate::support::warmlane::profile_flag;

async fn start(flags: &[&str]) -> (Stack, MockPods) {
    let pods = MockPods::start(1).await;
    (Stack::start(Front::HttpPort, &pods.addresses, flags).await, pods)
}

async fn api(stack: &Stack, route: &str) -> Value {
    fetch(stack.warmlane.admin, get(&format!("/api/v1/{route}"))).await.json().await
}

async fn open_page(stack: &Stack) -> Option<Tab> {
    if CHROMIUM.is_missing() {
        return None;
    }
    Some(Tab::open(&format!("http://{}/", stack.warmlane.admin)).await)
}

/// The figures of the last minute, once the latest request has ended.
async fn last_minute(stack: &Stack) -> Value {
    eventually_eq(json!("ended"), async || {
        api(stack, "decisions").await["decisions"][0]["state"].take()
    })
    .await;
    stack.warmlane.await_nothing_held().await;
    api(stack, "status").await["last_minute"].take()
}

/// A question of its own for each `number`, all of one length.
fn question(number: usize) -> String {
    format!("{number:03} ").repeat(200)
}

/// Has a request answered whole, with 555 of 777 tokens cached.
async fn complete_with_usage(stack: &Stack, pods: &mut MockPods, number: usize) {
    let pending = stack.send(chat::request(&[&question(number)])).await;
    pods.next_call().await.answer(ANSWER);
    assert_eq!(pending.reply().await.text().await, ANSWER);
}

async fn stream_without_usage(stack: &Stack, pods: &mut MockPods, number: usize) {
    let mut stream = OpenStream::start(stack, pods, &question(number), "Hi").await;
    stream.relay(FINISH).await;
    stream.end().await;
}

#[tokio::test]
async fn the_hit_rate_covers_answers_without_usage() {
    let (stack, mut pods) = start(&[]).await;
    for number in 0..9 {
        complete_with_usage(&stack, &mut pods, number).await;
    }
    for number in 9..109 {
        stream_without_usage(&stack, &mut pods, number).await;
    }
    let minute = last_minute(&stack).await;
    let (actual, reported) = (555.0 / 777.0, 9.0 / 109.0);
    for (name, expected) in
        [("hit_rate", actual * reported), ("actual_hit_rate", actual), ("reported_share", reported)]
    {
        assert!((minute[name].as_f64().unwrap() - expected).abs() < 1e-9, "{name} in {minute}");
    }
    let Some(mut page) = open_page(&stack).await else { return };
    page.text_with("last minute 6% engines report on 8% of tokens, the rest is predicted").await;
}

#[tokio::test]
async fn without_an_index_nothing_is_predicted() {
    let profile = profile_flag("[{type: round-robin-picker}]", "[{pluginRef: round-robin-picker}]");
    let (stack, mut pods) = start(&[&profile]).await;
    complete_with_usage(&stack, &mut pods, 0).await;
    assert!(last_minute(&stack).await["hit_rate"].as_f64().unwrap() > 0.7);
    stream_without_usage(&stack, &mut pods, 0).await;
    let minute = last_minute(&stack).await;
    assert!(minute["hit_rate"].is_null() && minute["predicted_hit_rate"].is_null(), "{minute}");

    let id = api(&stack, "decisions").await["decisions"][0]["request_id"].take();
    let text = explain(stack.warmlane.admin, &[id.as_str().unwrap()]).await.unwrap();
    assert_has(&text, &["best cached -, predicted cached -"]);
}

#[tokio::test]
async fn failures_are_counted_and_are_no_hits() {
    let mut pods = MockPods::start(3).await;
    let stack = Stack::start(Front::HttpPort, &pods.addresses, &[]).await;
    for _ in 0..4 {
        let fail = |call: crate::support::pods::Call| call.respond(500, &[], body::whole("{}"));
        let (reply, _) = pods.serve(stack.fetch(chat::request(&[&question(0)])), fail).await;
        assert_eq!(reply.text().await, "{}");
    }
    stack.warmlane.await_in_flight(0).await;
    let minute = last_minute(&stack).await;
    assert!(
        minute["failed"] == 4 && minute["requests"] == 4 && minute["hit_rate"].is_null(),
        "{minute}"
    );
}

#[tokio::test]
async fn the_page_says_when_the_router_hangs() {
    let (stack, _pods) = start(&[]).await;
    let Some(mut page) = open_page(&stack).await else { return };
    page.text_with(" live ").await;
    stack.warmlane.process.signal(Signal::STOP);
    let text = page.text_with("Warmlane is not answering. It was last seen at ").await;
    assert!(!text.contains(" live "), "{text}");
    stack.warmlane.process.signal(Signal::CONT);
    let text = page.text_with(" live ").await;
    assert!(!text.contains("not answering"), "{text}");
}

#[tokio::test]
async fn waiting_requests_are_counted_and_found() {
    let (stack, mut pods) = start(&[&format!(
        "--config-text={}",
        flow_control::profile(json!({"defaultRequestTTL": "0s"}))
    )])
    .await;
    let _running = stack.send(chat::request(&["first"])).await;
    let call = pods.next_call().await;
    let mut waiting = Vec::new();
    for number in 1..=34 {
        let id = format!("waiter-{number}");
        waiting
            .push(stack.send(with_headers(chat::request(&[&id]), &[("x-request-id", &id)])).await);
        await_queue(&stack, number).await;
    }
    let queued = async || api(&stack, "status").await["queue"]["requests"].take();
    let explained = async |id: &str| explain(stack.warmlane.admin, &[id]).await.unwrap();
    eventually_eq(json!(34), &queued).await;
    assert_has(&explained("waiter-1").await, &["Waited ", "still waiting in Warmlane's queue"]);
    let mut page = open_page(&stack).await;
    if let Some(page) = &mut page {
        page.text_with("In Warmlane's queue 34 the oldest for ").await;
        page.evaluate("location.hash = 'id=waiter-1'").await;
        page.text_with("Outcome waiting in Warmlane's queue").await;
    }

    drop(waiting.pop());
    call.answer(ANSWER);
    let _released = pods.next_call().await;
    eventually_eq(json!(32), &queued).await;
    assert_has(&explained("waiter-1").await, &["Waited ", "Picked ", "still in flight"]);
    assert_has(&explained("waiter-34").await, &["Waited ", "the client left before it had a pod"]);
    if let Some(page) = &mut page {
        page.text_with("Outcome in flight").await;
    }
}

#[tokio::test]
async fn each_model_has_its_own_figures_among_a_thousand_pods() {
    let mut models = vec!["large"; 999];
    models.push("sim");
    let mut pods = MockPods::serving(&models).await;
    let stack =
        Stack::start(Front::HttpPort, &pods.addresses, &["--refresh-metrics-interval=1h"]).await;
    let _running = OpenStream::start(&stack, &mut pods, "Hello", "Hi").await;
    let figures = async |model: &str| {
        let minute = api(&stack, &format!("status?model={model}")).await["last_minute"].take();
        json!([
            minute["requests"],
            minute["in_flight"],
            minute["pods"],
            minute["pods_needed"].as_f64() > Some(0.0)
        ])
    };
    eventually_eq(json!([1, 1, 1, true]), async || figures("sim").await).await;
    assert_eq!(figures("large").await, json!([0, 0, 999, false]));
    let metrics = stack.warmlane.metrics().await.0;
    assert_has(
        &metrics,
        &[r#"warmlane_pods_needed{name="epp",model_name="large"} 0"#, r#"model_name="sim"} 0.0"#],
    );

    let Some(mut page) = open_page(&stack).await else { return };
    page.text_with("Pods 100 of 1,000").await;
    page.evaluate("(it => { it.value = 'sim'; it.dispatchEvent(new Event('change', {bubbles: true})) })(model)").await;
    let text = page.text_with(" Pods 1 ").await;
    assert!(
        text.contains(&pods.addresses[999].to_string()) && !text.contains("of 1,000"),
        "{text}"
    );
}
