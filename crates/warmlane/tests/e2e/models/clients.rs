//! The official Python clients, on a fleet whose pods join, leave and change their model.

use std::fs;
use std::process::Stdio;

use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::Command;

use crate::api_keys::{HASH, KEY};
use crate::support::body;
use crate::support::front::{Front, Stack, through_both_fronts};
use crate::support::pods::{Call, MockPods};
use crate::support::tool::Tool;
use crate::support::wait::bounded;

/// A Python that has the packages `openai` and `anthropic`.
const PYTHON: Tool = Tool { program: "python-with-clients", variable: "WARMLANE_PYTHON" };

through_both_fronts!(both_clients_list_chat_and_embed);

async fn both_clients_list_chat_and_embed(front: Front) {
    if PYTHON.is_missing() {
        return;
    }
    let mut pods = MockPods::serving(&["large", "large", "small", "embed", "small"]).await;
    let (folder, addresses, models) =
        (tempfile::tempdir().unwrap(), pods.addresses.clone(), pods.models());
    let (list, keys) = (folder.path().join("pods.json"), folder.path().join("keys.yaml"));
    let set_pods = |members: &[usize]| {
        let entry = |&pod: &usize| json!({"name": format!("pod-{pod}"), "address": "127.0.0.1", "port": addresses[pod].port()});
        fs::write(
            &list,
            json!({"endpoints": members.iter().map(entry).collect::<Vec<_>>()}).to_string(),
        )
        .unwrap();
    };
    set_pods(&[0, 2, 3]);
    fs::write(&keys, format!("keys: [{{sha256: {HASH}, tenant: a, tokensPerMinute: 100000000}}]"))
        .unwrap();
    let profile = json!({
        "apiVersion": "llm-d.ai/v1",
        "kind": "EndpointPickerConfig",
        "plugins": [{"type": "file-discovery", "parameters": {"path": list, "watchFile": true}}, {"type": "time-cost-scorer"}],
        "dataLayer": {"discovery": {"pluginRef": "file-discovery"}},
    });
    let flags = [format!("--config-text={profile}"), format!("--api-keys={}", keys.display())];
    let stack = Stack::start(front, &[], &[&flags[0], &flags[1]]).await;

    let mut command = Command::from(PYTHON.command());
    command.args(["-c", include_str!("clients.py"), &format!("http://{}", stack.address()), KEY]);
    let mut python = command
        .env("no_proxy", "*")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .unwrap();
    let (mut input, mut output) =
        (python.stdin.take().unwrap(), BufReader::new(python.stdout.take().unwrap()).lines());
    let mut expect = async |names: &str| {
        input.write_all(format!("{names}\n").as_bytes()).await.unwrap();
        assert_eq!(
            bounded("the clients", output.next_line()).await.unwrap().as_deref(),
            Some("ok")
        );
    };
    let steps = async {
        expect("embed large small").await;
        set_pods(&[0, 1, 3]);
        expect("embed large").await;
        set_pods(&[1, 3, 4]);
        expect("embed large small").await;
        models.lock()[4] = "tiny";
        expect("embed large tiny").await;
    };
    pods.serve(steps, |call| {
        let model = models.lock()[call.pod];
        answer(call, model);
    })
    .await;
}

/// Answers with the name of the pod's own `model`.
fn answer(call: Call, model: &str) {
    let request: Value = serde_json::from_slice(&call.body).unwrap();
    let usage = json!({"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2});
    let whole = match call.head.uri.path() {
        "/v1/embeddings" => {
            json!({"data": [{"index": 0, "embedding": [0.5]}], "model": model, "usage": usage})
        }
        "/v1/messages" => {
            json!({"type": "message", "content": [{"type": "text", "text": model}], "stop_reason": "end_turn"})
        }
        _ if request["stream"] == true => {
            let token = json!({"choices": [{"index": 0, "delta": {"content": model}, "finish_reason": "stop"}]});
            let events = format!(
                "data: {token}\n\ndata: {}\n\ndata: [DONE]\n\n",
                json!({"choices": [], "usage": usage})
            );
            return call.respond(
                200,
                &[("content-type", "text/event-stream")],
                body::whole(events),
            );
        }
        _ => {
            json!({"choices": [{"index": 0, "message": {"content": model}, "finish_reason": "stop"}]})
        }
    };
    call.respond(200, &[("content-type", "application/json")], body::whole(whole.to_string()));
}
