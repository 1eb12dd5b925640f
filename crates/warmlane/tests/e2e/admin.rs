//! The admin port: `explain`, the routes and the page.

mod causes;
mod figures;

use std::fs;
use std::net::SocketAddr;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::chat::{self, PATH};
use crate::support::chromium::{CHROMIUM, visit};
use crate::support::client::{fetch, get, post, with_headers};
use crate::support::pods::MockPods;
use crate::support::process::Process;
use crate::support::wait::{eventually, eventually_eq};
use crate::support::warmlane::{Warmlane, command};

const SECRET: &str = "swordfish";

const ANSWER: &str = r#"{"choices":[{"index":0,"message":{"content":"swordfish"},"finish_reason":"stop"}],
    "usage":{"prompt_tokens":777,"completion_tokens":3,"prompt_tokens_details":{"cached_tokens":555}}}"#;

/// A Warmlane with three pods, of which a filter removes `spare`.
struct Scene {
    warmlane: Warmlane,
    pods: MockPods,
    folder: tempfile::TempDir,
}

impl Scene {
    async fn start() -> Self {
        let (pods, folder) = (MockPods::start(3).await, tempfile::tempdir().unwrap());
        let roles = [("spare", "off"), ("a", "on"), ("b", "on")];
        let endpoints = roles.iter().zip(&pods.addresses).map(|((name, role), address)| {
            json!({"name": name, "address": address.ip(), "port": address.port(), "labels": {"note": "<b>", "role": role}})
        });
        let (list, file) = (folder.path().join("pods.json"), folder.path().join("profile.json"));
        fs::write(&list, json!({"endpoints": endpoints.collect::<Vec<_>>()}).to_string()).unwrap();
        let selector = json!([{"key": "role", "operator": "In", "values": ["on", SECRET]}]);
        let profile = json!({
            "apiVersion": "llm-d.ai/v1alpha1",
            "kind": "EndpointPickerConfig",
            "plugins": [
                {"type": "file-discovery", "parameters": {"path": list}},
                {"type": "label-selector-filter", "parameters": {"matchExpressions": selector}},
                {"type": "prefix-cache-scorer"},
            ],
            "dataLayer": {"discovery": {"pluginRef": "file-discovery"}},
            "schedulingProfiles": [{"name": "default", "plugins": [
                {"pluginRef": "label-selector-filter"},
                {"pluginRef": "prefix-cache-scorer", "weight": 3},
            ]}],
        });
        fs::write(&file, profile.to_string()).unwrap();
        let flags = ["--max-body-size=64KiB", "--config-file", file.to_str().unwrap()];
        Self { warmlane: Warmlane::start(&[], &flags).await, pods, folder }
    }

    /// Has a long prompt answered, and returns the name of its pod.
    async fn complete(&mut self, id: &str, model: &str) -> &'static str {
        let request = with_headers(post(PATH, body(model)), &[("x-request-id", id)]);
        let serve = async {
            let call = self.pods.next_call().await;
            let pod = call.pod;
            call.answer(ANSWER);
            pod
        };
        let ask = async { fetch(self.warmlane.http, request).await.text().await };
        let (pod, _) = tokio::join!(serve, ask);
        eventually("the request to end", async || {
            self.json("/api/v1/decisions").await["decisions"][0]["end"].is_object().then_some(())
        })
        .await;
        ["default/spare", "default/a", "default/b"][pod]
    }

    async fn json(&self, route: &str) -> Value {
        fetch(self.warmlane.admin, get(route)).await.json().await
    }

    async fn explain(&self, arguments: &[&str]) -> Result<String, String> {
        explain(self.warmlane.admin, arguments).await
    }
}

fn body(model: &str) -> String {
    json!({"model": model, "messages": [{"role": "user", "content": SECRET.repeat(300)}]})
        .to_string()
}

/// What the command prints, with each run of spaces made one.
async fn explain(admin: SocketAddr, arguments: &[&str]) -> Result<String, String> {
    let mut command = command(&["explain", &format!("--admin-addr={admin}")]);
    command.args(arguments);
    let mut process = Process::spawn(command);
    let has_succeeded = process.exit_status().await.success();
    let squeeze = |line: &String| line.split_whitespace().collect::<Vec<_>>().join(" ") + "\n";
    let output = process.lines().iter().map(squeeze).collect();
    if has_succeeded { Ok(output) } else { Err(output) }
}

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in:\n{text}");
    }
}

#[tokio::test]
async fn explain_shows_the_newest_decision_with_any_id() {
    let (mut scene, id) = (Scene::start().await, "../a b&number=1#%2F+é");
    assert_has(&scene.explain(&[id]).await.unwrap_err(), &["no request has come yet"]);
    scene.complete(id, "red\u{1b}[31m").await;
    let pod = scene.complete(id, "red\u{1b}[31m").await;
    assert_has(
        &scene.explain(&[id]).await.unwrap(),
        &[
            "(the newest of 2 with this id)",
            r"Model red\u{1b}[31m (chat API)",
            "best cached 640, predicted cached 640 (tokens of 4 bytes)",
            "prompt 777, cached 555, output 3 (the engine's own tokens)",
            "filter label-selector-filter removed 1",
            "scorer prefix-cache-scorer weight 3",
            &format!("{pod} 0 640 1.000 3.000 picked"),
            "default/spare 0 0 - - removed by label-selector-filter",
        ],
    );
    assert_has(&scene.explain(&["other"]).await.unwrap_err(), &["has seen no such"]);
    let minute = &scene.json("/api/v1/status").await["last_minute"];
    assert_eq!(
        (&minute["requests"], &minute["actual_hit_rate"]),
        (&json!(2), &json!(555.0 / 777.0))
    );
}

#[tokio::test]
async fn a_dry_run_books_and_indexes_nothing() {
    let mut scene = Scene::start().await;
    let file = scene.folder.path().join("body.json");
    fs::write(&file, body("m")).unwrap();
    let arguments = ["--body", file.to_str().unwrap(), "-H", "x-request-id: dry", "--json"];
    for _ in 0..2 {
        let dry: Value = serde_json::from_str(&scene.explain(&arguments).await.unwrap()).unwrap();
        assert_eq!([&dry["request_id"], &dry["api"]], ["dry", "chat"]);
        assert_eq!(dry["estimated_tokens"]["best_cached"], 0);
    }
    scene.pods.assert_no_call();
    assert_eq!(scene.json("/api/v1/decisions").await["made"], 0);
    let metrics = scene.warmlane.metrics().await;
    assert_eq!(metrics.sum("llm_d_epp_inflight_requests"), 0);

    let pod = scene.complete("real", "m").await;
    let text = scene.explain(&arguments[..2]).await.unwrap();
    assert_has(&text, &["a dry run", &format!("Picked {pod}"), "predicted cached 640"]);
    let pasted = ["-H", "Host: llm.example", "-H", "origin: null", "-H", "content-length: 5"];
    assert_eq!(scene.explain(&[&arguments[..2], &pasted].concat()).await, Ok(text));
    fs::write(&file, chat::body(&[&"x".repeat(64 << 10)])).unwrap();
    assert_has(&scene.explain(&arguments).await.unwrap_err(), &["--max-body-size"]);
}

#[tokio::test]
async fn a_request_past_a_limit_is_explained_too() {
    let scene = Scene::start().await;
    let request = post(PATH, chat::body(&[&"x".repeat(64 << 10)]));
    let request = with_headers(request, &[("x-request-id", "large")]);
    assert_eq!(fetch(scene.warmlane.http, request).await.status, 413);
    assert_has(&scene.explain(&["large"]).await.unwrap(), &["Refused 413", "--max-body-size"]);
}

#[tokio::test]
async fn no_route_shows_a_prompt_an_answer_or_a_parameter() {
    let mut scene = Scene::start().await;
    scene.complete("one", "m").await;
    let file = scene.folder.path().join("profile.json");
    let broken = fs::read_to_string(&file).unwrap().replace("\"In\"", &format!("{SECRET:?}"));
    fs::write(&file, broken).unwrap();
    scene.warmlane.process.signal(Signal::HUP);
    eventually_eq(true, async || {
        let status = scene.json("/api/v1/status").await;
        status["pipeline"]["reload_error"].as_str().is_some_and(|it| it.contains("operator"))
    })
    .await;

    let reads = ["/", "/api/v1/status", "/api/v1/decisions", "/api/v1/decision?id=one"].map(get);
    let bodies = [body("m"), format!("{{{SECRET}")];
    let dry_runs = bodies.map(|body| post(&format!("/api/v1/dry-run{PATH}"), body));
    for request in reads.into_iter().chain(dry_runs) {
        let reply = fetch(scene.warmlane.admin, request).await;
        assert_eq!(reply.status, 200);
        let text = reply.text().await;
        assert!(!text.contains(SECRET), "{text}");
    }
}

#[tokio::test]
async fn other_sites_are_refused() {
    let scene = Scene::start().await;
    let rebound = with_headers(get("/api/v1/status"), &[("host", "site.example")]);
    let form = with_headers(post("/api/v1/dry-run/v1/completions", "{}"), &[("origin", "null")]);
    for request in [rebound, form] {
        assert_eq!(fetch(scene.warmlane.admin, request).await.status, 403);
    }
}

#[tokio::test]
async fn explain_says_when_nothing_listens() {
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let error = explain(socket.local_addr().unwrap(), &["one"]).await.unwrap_err();
    assert_has(&error, &["Is Warmlane running?", "--admin-addr"]);
}

#[tokio::test]
async fn the_page_keeps_names_as_text_and_stays_on_its_origin() {
    if CHROMIUM.is_missing() {
        return;
    }
    let mut scene = Scene::start().await;
    let model = format!("<img src=http://{}/>", scene.pods.addresses[0]);
    let pod = scene.complete("\"><script>alert(1)</script>", &model).await;
    let origin = format!("http://{}", scene.warmlane.admin);
    let link = "/#id=%22%3E%3Cscript%3Ealert%281%29%3C%2Fscript%3E&number=1";
    let page = visit(&origin, link).await;

    let model_as_text = format!(">&lt;img src=http://{}/&gt;</bdi>", scene.pods.addresses[0]);
    let id_as_text = ">\"&gt;&lt;script&gt;alert(1)&lt;/script&gt;</bdi>";
    // Each is in both lists and in the open decision.
    assert_eq!([&*model_as_text, id_as_text].map(|it| page.output.matches(it).count()), [3, 3]);
    assert_has(
        &page.output,
        &[
            ">live<",
            "note=&lt;b&gt; · role=on</bdi>",
            ">implied<",
            "<circle class=\"warm\"",
            &format!("href=\"{}\"", link[1..].replace('&', "&amp;")),
            "open=\"\"",
            &format!("<strong>{pod}</strong>"),
            "removed by label-selector-filter",
            "of 777 engine tokens",
        ],
    );
    // A script's error would be logged, and so would anything that the page's policy blocked.
    assert!(!page.output.contains(":CONSOLE"), "{}", page.output);
    assert!(page.requests.contains(&format!("{origin}/api/v1/status")), "{:?}", page.requests);
    assert!(page.requests.iter().all(|url| url.starts_with(&format!("{origin}/"))));
    scene.pods.assert_no_call();
}
