//! Several models behind one address.

mod clients;

use std::fs;

use serde_json::{Value, json};

use crate::support::chat;
use crate::support::client::{fetch, get, post, with_headers};
use crate::support::front::{Front, Stack, through_both_fronts};
use crate::support::pods::MockPods;
use crate::support::wait::eventually_eq;

through_both_fronts!(each_api_is_told_of_an_unknown_model_in_its_own_format);

pub(crate) fn chat_with(model: &str) -> String {
    json!({"model": model, "messages": [{"role": "user", "content": "Hello"}]}).to_string()
}

async fn each_api_is_told_of_an_unknown_model_in_its_own_format(front: Front) {
    let mut pods = MockPods::serving(&["large", "small"]).await;
    let stack = Stack::start(front, &pods.addresses, &[]).await;
    for (path, kind) in [(chat::PATH, Value::Null), ("/v1/messages", json!("error"))] {
        let reply = stack.fetch(post(path, chat_with("<typo>"))).await;
        assert_eq!(reply.status, 404);
        let body = reply.json().await;
        assert_eq!((&body["type"], &body["error"]["type"]), (&kind, &json!("not_found_error")));
        assert!(body["error"]["message"].as_str().unwrap().contains("`<typo>`"), "{body}");
    }
    pods.assert_no_call();

    let request = with_headers(post(chat::PATH, chat_with("small")), &[("x-request-id", "r")]);
    assert_eq!(chat::complete(&stack, &mut pods, request).await, 1);
    let admin = async |path| fetch(stack.warmlane.admin, get(path)).await.json().await;
    assert_eq!(admin("/api/v1/decision?id=r").await["served_model"], "small");
    let status = admin("/api/v1/status").await;
    let mut models: Vec<_> = status["models"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| format!("{} {}", it["name"], it["endpoints"]))
        .collect();
    models.sort();
    assert_eq!(models, [r#""large" 1"#, r#""small" 1"#]);
    stack.warmlane.await_nothing_held().await;
}

#[tokio::test]
async fn a_models_own_profile_is_reloaded_and_a_broken_one_changes_nothing() {
    let (folder, pods) =
        (tempfile::tempdir().unwrap(), MockPods::serving(&["large", "small"]).await);
    let file = folder.path().join("small.yaml");
    let write = |plugin: &str| {
        let text = format!(
            "{{apiVersion: llm-d.ai/v1, kind: EndpointPickerConfig, plugins: [{{type: {plugin}}}]}}"
        );
        fs::write(&file, text).unwrap();
    };
    write("queue-scorer");
    let flag = format!("--model-profile=small={}", file.display());
    let stack = Stack::start(Front::HttpPort, &pods.addresses, &[&flag]).await;
    let scorers = async || {
        let status = fetch(stack.warmlane.admin, get("/api/v1/status")).await.json().await;
        [0, 1].map(|model| status["models"][model]["scorers"][0].as_str().unwrap().to_owned())
    };
    assert_eq!(scorers().await, ["time-cost-scorer", "queue-scorer"]);

    write("api-key-authenticator");
    stack.warmlane.process.line_with("only the main profile may have an authenticator").await;
    assert_eq!(scorers().await, ["time-cost-scorer", "queue-scorer"]);
    write("active-request-scorer");
    eventually_eq(["time-cost-scorer", "active-request-scorer"].map(str::to_owned), scorers).await;
}
