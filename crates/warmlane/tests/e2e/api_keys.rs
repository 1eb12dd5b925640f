//! Clients with API keys.

use std::fs;
use std::path::PathBuf;

use http::Request;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::models::chat_with;
use crate::support::body::{self, Body};
use crate::support::chat;
use crate::support::client::{fetch, get, post, with_headers};
use crate::support::envoy::Envoy;
use crate::support::front::{Front, Stack, through_both_fronts};
use crate::support::pods::MockPods;
use crate::support::wait::eventually_eq;
use crate::support::warmlane::{PLAINTEXT, Warmlane, command, endpoints_flag, spawn};

pub(crate) const KEY: &str = "a-key-for-tests";
pub(crate) const HASH: &str = "9820c1b539cc6f62af43c98efcc40f2901b5e523720cf9983810bdfd3f87eb56";

through_both_fronts!(
    a_key_sets_tenant_priority_and_models_and_goes_no_further,
    a_stream_is_charged_the_usage_that_its_client_did_not_ask_for,
);

/// A file with [`KEY`], and the flag for it.
pub(crate) struct Keys {
    folder: TempDir,
    pub(crate) flag: String,
}

impl Keys {
    pub(crate) fn new(fields: &str) -> Self {
        let mut keys = Self { folder: tempfile::tempdir().unwrap(), flag: String::new() };
        keys.flag = format!("--api-keys={}", keys.path().display());
        keys.write(fields);
        keys
    }

    fn path(&self) -> PathBuf {
        self.folder.path().join("keys.yaml")
    }

    fn write(&self, fields: &str) {
        let text = format!("keys:\n  - sha256: {HASH}\n    tenant: blue\n    {fields}\n");
        fs::write(self.path(), text).unwrap();
    }
}

pub(crate) fn keyed(request: Request<Body>) -> Request<Body> {
    with_headers(request, &[("authorization", &format!("Bearer {KEY}")), ("x-api-key", KEY)])
}

async fn a_key_sets_tenant_priority_and_models_and_goes_no_further(front: Front) {
    let (keys, mut pods) = (
        Keys::new("objective: gold\n    models: [large]"),
        MockPods::serving(&["large", "small"]).await,
    );
    let pod_key = keys.folder.path().join("pod-key");
    fs::write(&pod_key, "for-pods\r\n").unwrap();
    let profile = "--config-text={apiVersion: llm-d.ai/v1, kind: EndpointPickerConfig, plugins: [], \
        objectives: [{name: gold, priority: 7}, {name: platinum, priority: 9}]}";
    let flags = [&keys.flag, profile, &format!("--pod-key-file={}", pod_key.display()), "-v=5"];
    let stack = Stack::start(front, &pods.addresses, &flags).await;

    let chat = |model| post(chat::PATH, chat_with(model));
    let reply = stack.fetch(chat("large")).await;
    assert_eq!(
        (reply.status, &reply.headers["www-authenticate"]),
        (401, &"Bearer".parse().unwrap())
    );
    let websocket =
        with_headers(get("/v1/realtime"), &[("connection", "upgrade"), ("upgrade", "websocket")]);
    for request in [chat("small"), chat("typo"), chat(""), post("/sleep", ""), websocket] {
        assert_eq!(stack.fetch(keyed(request)).await.status, 403);
    }
    let list = stack.fetch(keyed(get("/v1/models"))).await.json().await;
    assert_eq!(
        (list["data"].as_array().unwrap().len(), &list["data"][0]["id"]),
        (1, &json!("large"))
    );
    pods.assert_no_call();

    let claims =
        [("x-llm-d-inference-objective", "platinum"), ("x-llm-d-inference-fairness-id", "red")];
    for (request, authorization) in [
        (keyed(with_headers(chat("large"), &claims)), Some("Bearer for-pods")),
        (keyed(get("/health")), None),
    ] {
        let (pending, call) = (stack.send(request).await, pods.next_call().await);
        assert_eq!(
            call.head.headers.get("authorization").map(|it| it.to_str().unwrap()),
            authorization
        );
        assert!(call.head.headers.values().all(|it| !it.to_str().unwrap().contains(KEY)));
        call.answer(chat::ANSWER);
        assert_eq!(pending.reply().await.status, 200);
    }

    let metrics = stack.warmlane.metrics().await;
    assert!(metrics.0.contains(r#"fairness_id="blue",priority="7""#), "{}", metrics.0);
    let decisions = fetch(stack.warmlane.admin, get("/api/v1/decisions")).await.text().await;
    for text in [metrics.0, decisions, stack.warmlane.process.lines().concat()] {
        assert!(![KEY, "for-pods", "platinum\""].iter().any(|it| text.contains(it)), "{text}");
    }
}

async fn a_stream_is_charged_the_usage_that_its_client_did_not_ask_for(front: Front) {
    let (keys, mut pods) = (Keys::new("tokensPerMinute: 1000"), MockPods::start(1).await);
    let stack = Stack::start(front, &pods.addresses, &[&keys.flag]).await;
    let request = || keyed(post(chat::PATH, r#"{"stream":true,"max_tokens":9,"messages":[]}"#));

    let (pending, call) = (stack.send(request()).await, pods.next_call().await);
    let sent: Value = serde_json::from_slice(&call.body).unwrap();
    assert_eq!(sent["stream_options"]["include_usage"], true);
    let usage = json!({"choices": [], "usage": {"prompt_tokens": 995, "completion_tokens": 5}});
    let (answer, end) = (chat::delta("Hi") + chat::FINISH, chat::DONE);
    let events = format!("{answer}data: {usage}\n\n{end}");
    call.respond(200, &[("content-type", "text/event-stream")], body::whole(events));
    assert_eq!(pending.reply().await.text().await, answer + end);

    stack.warmlane.await_nothing_held().await;
    let reply = stack.fetch(request()).await;
    assert_eq!(reply.status, 429);
    let wait: u64 = reply.headers["retry-after"].to_str().unwrap().parse().unwrap();
    assert!((2..=61).contains(&wait), "{wait}");
}

#[tokio::test]
async fn a_broken_file_is_refused_with_its_line_and_the_old_keys_stay() {
    let (keys, pods) = (Keys::new("models: [large]"), MockPods::serving(&["large", "small"]).await);
    let warmlane = Warmlane::start(&pods.addresses, &[&keys.flag]).await;
    let first_model = async || {
        fetch(warmlane.http, keyed(get("/v1/models"))).await.json().await["first_id"].take()
    };
    let error = async || {
        fetch(warmlane.admin, get("/api/v1/status")).await.json().await["pipeline"]["reload_error"]
            .take()
    };

    keys.write("tokensPerMinute: lots");
    let line = warmlane.process.line_with("the API keys were not reloaded").await;
    assert!(line.contains("keys.yaml:4:22: expected a whole number"), "{line}");
    assert_eq!(first_model().await, "large");
    assert!(error().await.as_str().unwrap().contains("keys.yaml:4:22"));

    let mut refused = spawn(command(&[&keys.flag, "--endpoints", &pods.addresses[0].to_string()]));
    refused.line_with("keys.yaml:4:22").await;
    assert!(!refused.exit_status().await.success());

    keys.write("models: [small]");
    eventually_eq(json!("small"), first_model).await;
    eventually_eq(Value::Null, error).await;
}

#[tokio::test]
async fn a_resumed_stream_shows_no_pod_the_clients_key() {
    let (keys, mut pods) = (Keys::new(""), MockPods::start(2).await);
    let stack =
        Stack::start(Front::HttpPort, &pods.addresses, &[&keys.flag, "--resume-streams"]).await;
    let request = r#"{"model":"a","stream":true,"max_tokens":9,"messages":[{"role":"user","content":"Hello"}]}"#;
    let pending = stack.send(keyed(post(chat::PATH, request))).await;
    let feed = pods.next_call().await.stream();
    feed.send(chat::delta("Hi"));
    let mut reply = pending.reply().await;
    reply.read_through("\n\n").await;
    feed.cut();
    for path in ["/tokenize", chat::PATH] {
        let call = pods.next_call().await;
        assert_eq!(call.head.uri, path);
        assert!(call.head.headers.values().all(|it| !it.to_str().unwrap().contains(KEY)), "{path}");
        call.answer(r#"{"count":1}"#);
    }
}

#[tokio::test]
async fn a_proxy_may_be_kept_from_the_pods_key() {
    if Envoy::is_missing() {
        return;
    }
    let (keys, mut pods) = (Keys::new(""), MockPods::start(1).await);
    let mut command = command(&[
        &keys.flag,
        "--reveal-pod-key=false",
        PLAINTEXT,
        &endpoints_flag(&pods.addresses),
    ]);
    command.env("WARMLANE_POD_KEY", "for-pods");
    let stack = Stack::behind_envoy(Warmlane::launch(command).await, &[]).await;
    let (_pending, call) =
        (stack.send(keyed(chat::request(&["Hello"]))).await, pods.next_call().await);
    assert_eq!(call.head.headers.get("authorization"), None);
    stack.warmlane.process.line_with("--reveal-pod-key").await;
}
