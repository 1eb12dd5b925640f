//! From a slow request's line in the access log, the page and `explain` give what really made it slow.

use std::fs;
use std::net::SocketAddr;
use std::time::Duration;

use http::Request;
use serde_json::{Value, json};
use tempfile::NamedTempFile;
use warmlane_sim::{PodConfig, SimPod};

use super::{assert_has, explain};
use crate::flow_control::await_queue;
use crate::support::body::{self, Body};
use crate::support::chat::{self, FINISH, OpenStream};
use crate::support::chromium::{CHROMIUM, Tab};
use crate::support::client::{fetch, get, post, with_headers};
use crate::support::front::{Front, Stack};
use crate::support::pods::MockPods;
use crate::support::wait::{eventually, eventually_eq};

/// A text of about so many `tokens`, which shares nothing with that of another `seed`.
fn text(seed: u64, tokens: usize) -> String {
    let mut rng = fastrand::Rng::with_seed(seed);
    (0..4 * tokens).map(|_| rng.lowercase()).collect()
}

fn completion(prompt: &str) -> Request<Body> {
    let usage = json!({"include_usage": true});
    let body = json!({"model": "sim", "prompt": prompt, "max_tokens": 10, "min_tokens": 10, "stream": true, "stream_options": usage});
    post("/v1/completions", body.to_string())
}

async fn set_draining(stack: &Stack, pod: SocketAddr, is_draining: bool) {
    let request = Request::builder().method(if is_draining { "PUT" } else { "DELETE" });
    let request = request.uri(format!("/api/v1/drain?endpoint={pod}")).body(body::whole(""));
    assert_eq!(fetch(stack.warmlane.admin, request.unwrap()).await.status, 200);
}

#[tokio::test]
async fn the_page_names_a_queue_a_cold_cache_a_slow_pod_and_a_retry() {
    if CHROMIUM.is_missing() {
        return;
    }
    let sound = SimPod::start(PodConfig::default()).await.unwrap();
    let slow = SimPod::start(PodConfig { speed_up: 0.04, ..PodConfig::default() }).await.unwrap();
    let (mut failing, log) = (MockPods::serving(&["sim"]).await, NamedTempFile::new().unwrap());
    let pods @ [sound_pod, slow_pod, failing_pod] =
        [sound.address(), slow.address(), failing.addresses[0]];
    let stack =
        Stack::start(Front::HttpPort, &pods, &[&format!("--access-log={}", log.path().display())])
            .await;
    let only = async |wanted| {
        for pod in pods {
            set_draining(&stack, pod, pod != wanted).await;
        }
    };
    let complete =
        async |seed, tokens| _ = stack.fetch(completion(&text(seed, tokens))).await.text().await;

    only(sound_pod).await;
    for seed in 0..10 {
        complete(seed, [100, 4000][usize::from(seed % 2 == 1)]).await;
    }
    let behind_it = async {
        stack.warmlane.await_in_flight(1).await;
        complete(11, 101).await;
    };
    tokio::join!(complete(10, 50_000), behind_it);

    only(failing_pod).await;
    let fail_late = async {
        let call = failing.next_call().await;
        only(sound_pod).await;
        // This is the fault that is planted.
        tokio::time::sleep(Duration::from_millis(1500)).await;
        call.respond(503, &[], body::whole(""));
    };
    tokio::join!(complete(12, 102), fail_late);
    only(slow_pod).await;
    complete(13, 103).await;

    let read = async || {
        Some(fs::read_to_string(&log).unwrap()).filter(|it| it.matches('\n').count() == 14)
    };
    let lines = eventually("the access log's lines", read).await;
    let lines: Vec<Value> = lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let mut tab = Tab::open(&format!("http://{}/", stack.warmlane.admin)).await;
    let page = tab.text_with("A cold cache").await;
    assert_has(&page, &["failing it failed a request ", "(503), and has served none since"]);
    for (tokens, cause, detail) in [
        (101, "A queue: it waited", "Warmlane's queue".to_owned()),
        (50_000, "A cold cache: about", "Not cached 50,000 tokens: new text".to_owned()),
        (103, "A slow pod: ", format!("{slow_pod} took")),
        (102, "A retry: ", format!("until default/{failing_pod} failed (503)")),
    ] {
        let id = lines.iter().find(|it| it["input_tokens"] == tokens).unwrap()["request_id"]
            .as_str()
            .unwrap();
        tab.evaluate(&format!(
            "(it => {{ it.value = {id:?}; it.focus() }})(document.getElementById('look-up'))"
        ))
        .await;
        tab.press("Enter", 13).await;
        let shown = async || {
            let text =
                tab.evaluate("document.querySelector('dialog[open] #detail')?.innerText").await;
            let text = text.as_str()?.split_whitespace().collect::<Vec<_>>().join(" ");
            text.contains(id).then_some(text)
        };
        let shown = eventually("the request's explanation", shown).await;
        assert!(shown.starts_with(cause), "{cause:?} does not begin:\n{shown}");
        assert_has(&shown, &[&detail, "engine's queue and prefill ", "decoding ", "in seconds"]);
        assert_has(
            &explain(stack.warmlane.admin, &[id]).await.unwrap(),
            &[&format!("Cause {cause}"), "recomputation"],
        );
        tab.press("Escape", 27).await;
        eventually_eq(json!(""), async || tab.evaluate("location.hash").await).await;
    }
}

#[tokio::test]
async fn a_miss_is_of_new_evicted_or_changed_text_or_of_another_pods() {
    let mut pods = MockPods::start(2).await;
    let producer = json!({"type": "approx-prefix-cache-producer", "parameters": {"lruCapacityPerServer": 128}});
    let profile = json!({
        "apiVersion": "llm-d.ai/v1alpha1",
        "kind": "EndpointPickerConfig",
        "plugins": [producer, {"type": "prefix-cache-scorer"}],
    });
    let stack =
        Stack::start(Front::HttpPort, &pods.addresses, &[&format!("--config-text={profile}")])
            .await;
    let addresses = pods.addresses.clone();
    let mut main_cause = async |prompt: &str| {
        chat::complete(&stack, &mut pods, chat::request(&[prompt])).await;
        let mut decisions =
            fetch(stack.warmlane.admin, get("/api/v1/decisions")).await.json().await;
        let misses = decisions["decisions"][0]["cache_misses"].take();
        let tokens = |it: &&Value| it["estimated_tokens"].as_u64().filter(|&tokens| tokens > 4000);
        misses
            .as_array()
            .unwrap()
            .iter()
            .find(|it| tokens(it).is_some())
            .map(|it| it["cause"].as_str().unwrap().to_owned())
    };
    set_draining(&stack, addresses[1], true).await;
    let [first, second, third] = [1, 2, 3].map(|seed| text(seed, 6000));
    for (prompt, cause) in [
        (&first, Some("new_text")),
        (&first, None),
        (&format!("It is 9:59. {second}"), Some("new_text")),
        (&format!("It is 10:00. {second}"), Some("changed_start")),
        (&third, Some("new_text")),
        (&first, Some("evicted")),
    ] {
        assert_eq!(main_cause(prompt).await.as_deref(), cause, "{}", &prompt[..20]);
    }
}

#[tokio::test]
async fn a_busy_holder_is_named() {
    let mut pods = MockPods::start(2).await;
    let mut profile = crate::flow_control::profile(json!({}));
    profile["plugins"].as_array_mut().unwrap().push(json!({"type": "prefix-cache-scorer"}));
    profile["schedulingProfiles"][0]["plugins"] = json!([{"pluginRef": "prefix-cache-scorer"}]);
    let stack =
        Stack::start(Front::HttpPort, &pods.addresses, &[&format!("--config-text={profile}")])
            .await;
    let question = text(1, 1000);
    let pending = stack.send(chat::request(&[&question])).await;
    let call = pods.next_call().await;
    let (holder, _running) =
        (pods.addresses[call.pod], OpenStream::open(pending, call, "Hi").await);
    let with_id = |id| with_headers(chat::request(&[&question]), &[("x-request-id", id)]);
    let (_second, _call) = (stack.send(with_id("second")).await, pods.next_call().await);
    let _third = stack.send(with_id("third")).await;
    await_queue(&stack, 1).await;
    let explained = async |id| explain(stack.warmlane.admin, &[id]).await.unwrap();
    let elsewhere = format!(
        "960 tokens: on another pod: default/{holder} had them, with 1 in flight against 0 here"
    );
    assert_has(&explained("second").await, &[&elsewhere]);
    assert_has(
        &explained("third").await,
        &["is number 1 of 1. It waits for room under flow control's limit."],
    );
}

#[tokio::test]
async fn a_running_request_and_a_slow_one_outlast_the_latest() {
    let mut pods = MockPods::start(40).await;
    let stack = Stack::start(Front::HttpPort, &pods.addresses, &[]).await;
    let pending =
        stack.send(with_headers(chat::request(&["Hello"]), &[("x-request-id", "old")])).await;
    let mut stream = OpenStream::open(pending, pods.next_call().await, "Hi").await;
    for _ in 0..1000 {
        assert_eq!(stack.fetch(post(chat::PATH, "{")).await.status, 400);
    }
    let old =
        async || fetch(stack.warmlane.admin, get("/api/v1/decision?id=old")).await.json().await;
    let running = old().await;
    assert!(
        running["state"] == "in_flight" && running["time"]["decoding_ms"].is_number(),
        "{running}"
    );
    stream.relay(FINISH).await;
    stream.end().await;
    eventually_eq(json!("ended"), async || old().await["state"].take()).await;
    let slowest = fetch(stack.warmlane.admin, get("/api/v1/slowest")).await.json().await;
    assert_eq!(
        [&slowest["decisions"][0]["picked"], &old().await["profiles"]],
        [&running["picked"], &json!([])]
    );
}
