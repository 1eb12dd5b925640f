//! Pods come and go.

mod endpoints_file;

use std::fs;

use serde_json::{Value, json};

use crate::support::chat;
use crate::support::client::get;
use crate::support::front::{Front, Stack, through_both_fronts};
use crate::support::pods::MockPods;
use crate::support::wait::eventually_eq;

through_both_fronts!(a_watched_file_adds_and_removes_pods);

async fn a_watched_file_adds_and_removes_pods(front: Front) {
    let (folder, mut pods) = (tempfile::tempdir().unwrap(), MockPods::start(2).await);
    let (file, addresses) = (folder.path().join("pods.json"), pods.addresses.clone());
    let write_file = |members: &[usize]| {
        let entry = |&pod: &usize| {
            let address = addresses[pod];
            json!({"name": format!("pod-{pod}"), "address": address.ip(), "port": address.port()})
        };
        let endpoints: Vec<Value> = members.iter().map(entry).collect();
        fs::write(&file, json!({"endpoints": endpoints}).to_string()).unwrap();
    };
    let profile = json!({
        "apiVersion": "llm-d.ai/v1alpha1",
        "kind": "EndpointPickerConfig",
        "plugins": [
            {"type": "file-discovery", "parameters": {"path": file, "watchFile": true}},
            {"type": "active-request-scorer"},
        ],
        "dataLayer": {"discovery": {"pluginRef": "file-discovery"}},
    });
    write_file(&[]);
    let stack = Stack::start(front, &[], &[&format!("--config-text={profile}")]).await;
    // A mock pod has no metrics, so each member counts as stale.
    let set_pool = async |members: &[usize]| {
        write_file(members);
        let expected = members.iter().map(|pod| (format!("pod-{pod}"), 1)).collect();
        eventually_eq(expected, async || {
            let metrics = stack.warmlane.metrics().await;
            metrics.above_zero("warmlane_endpoint_metrics_stale", "endpoint_name")
        })
        .await;
    };
    assert_empty(&stack).await;

    set_pool(&[0]).await;
    let (held, call) = (stack.send(chat::request(&["Wait"])).await, pods.next_call().await);
    assert_eq!(call.pod, 0);

    set_pool(&[0, 1]).await;
    assert_eq!(chat::complete(&stack, &mut pods, chat::request(&["Hello"])).await, 1);

    // A request outlives its pod's place in the pool.
    set_pool(&[1]).await;
    call.answer(chat::ANSWER);
    assert_eq!(held.reply().await.text().await, chat::ANSWER);
    for _ in 0..16 {
        assert_eq!(chat::complete(&stack, &mut pods, chat::request(&["Hello"])).await, 1);
    }

    set_pool(&[]).await;
    assert_empty(&stack).await;
    eventually_eq(0, async || stack.warmlane.metrics().await.sum("llm_d_epp_request_running"))
        .await;
}

async fn assert_empty(stack: &Stack) {
    for request in [chat::request(&["Hello"]), get("/v1/models")] {
        let reply = stack.fetch(request).await;
        assert_eq!(reply.status, 503);
        assert_eq!(reply.headers["x-llm-d-request-dropped-reason"], "rejected-no-endpoints");
        assert_eq!(reply.json().await["error"]["message"], "the pool has no endpoints");
    }
}
