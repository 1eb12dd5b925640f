//! What an operator relies on: probes, the access log, drains, alerts, and the page by keyboard.

use std::fs;
use std::path::Path;

use http::{Method, Request};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::observability::PROMTOOL;
use crate::support::body;
use crate::support::chat::{self, DONE, FINISH, OpenStream};
use crate::support::chromium::{CHROMIUM, Tab};
use crate::support::client::{fetch, get, post, with_headers};
use crate::support::front::{Front, Stack, through_both_fronts};
use crate::support::pods::MockPods;
use crate::support::wait::{eventually, eventually_eq};

through_both_fronts!(the_access_log_has_every_request_through_a_rotation);

#[tokio::test]
async fn readyz_gives_its_reason_while_healthz_stays_up() {
    let pods = MockPods::start(1).await;
    let stack = Stack::start(Front::HttpPort, &pods.addresses, &["--drain-timeout=1h"]).await;
    let probe = async |path| {
        let reply = fetch(stack.warmlane.metrics, get(path)).await;
        format!("{} {}", { reply.status }, reply.text().await)
    };
    assert_eq!(probe("/readyz").await, "200 ready\n");
    stack.warmlane.process.signal(Signal::TERM);
    eventually_eq("503 not ready: it is stopping\n".to_owned(), async || probe("/readyz").await)
        .await;
    assert_eq!(probe("/healthz").await, "200 alive\n");
}

async fn lines(file: &Path, count: usize) -> Vec<Value> {
    let read = async || {
        Some(fs::read_to_string(file).ok()?).filter(|it| it.matches('\n').count() == count)
    };
    let text = eventually("the access log's lines", read).await;
    assert!(!text.contains("secret"), "{text}");
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

async fn the_access_log_has_every_request_through_a_rotation(front: Front) {
    let (folder, mut pods) = (tempfile::tempdir().unwrap(), MockPods::start(3).await);
    let file = folder.path().join("access.log");
    let stack =
        Stack::start(front, &pods.addresses, &[&format!("--access-log={}", file.display())]).await;
    let request = post("/v1/chat/completions?key=secret", chat::body(&["A secret"]));
    let pending = stack.send(with_headers(request, &[("x-request-id", "a\"b")])).await;
    pods.next_call().await.respond(503, &[], body::whole(""));
    let usage = json!({"prompt_tokens": 9, "completion_tokens": 2, "prompt_tokens_details": {"cached_tokens": 4}});
    let (call, usage) = (pods.next_call().await, json!({"choices": [], "usage": usage}));
    let endpoint = format!("default/{}", pods.addresses[call.pod]);
    let events = format!("{}{FINISH}data: {usage}\n\n{DONE}", chat::delta("A secret too"));
    call.respond(200, &[("content-type", "text/event-stream")], body::whole(events));
    pending.reply().await.text().await;

    let mut line = lines(&file, 1).await.remove(0);
    let [time, ttft, duration] = ["time", "ttft_ms", "duration_ms"].map(|it| line[it].take());
    assert!(
        time.as_str().unwrap().ends_with('Z')
            && ttft.as_f64().unwrap() <= duration.as_f64().unwrap()
    );
    let expected = json!({
        "request_id": "a\"b", "path": chat::PATH, "tenant": "default-flow", "priority": 0, "model": "sim",
        "target_model": "sim", "endpoint": endpoint, "status": 200, "outcome": "completed", "error": null,
        "attempts": 2, "queue_ms": 0.0, "input_tokens": 9, "cached_tokens": 4, "output_tokens": 2,
        "time": null, "ttft_ms": null, "duration_ms": null,
    });
    assert_eq!(line, expected);

    fs::rename(&file, folder.path().join("access.log.1")).unwrap();
    assert_eq!(stack.fetch(post(chat::PATH, "{secret")).await.status, 400);
    let line = lines(&file, 1).await.remove(0);
    let refusal = ["status", "outcome", "attempts", "endpoint"].map(|it| line[it].clone());
    assert_eq!(json!(refusal), json!([400, "rejected", 0, null]));
}

#[tokio::test]
#[cfg(target_os = "linux")]
async fn a_full_disk_costs_counted_lines_and_no_request() {
    let mut pods = MockPods::start(1).await;
    let stack = Stack::start(Front::HttpPort, &pods.addresses, &["--access-log=/dev/full"]).await;
    for _ in 0..3 {
        chat::complete(&stack, &mut pods, chat::request(&["Hello"])).await;
    }
    let dropped =
        async || stack.warmlane.metrics().await.sum("warmlane_access_log_lines_dropped_total");
    eventually_eq(3, dropped).await;
}

#[tokio::test]
async fn a_drained_pod_finishes_its_work_and_gets_no_more() {
    let mut pods = MockPods::start(2).await;
    let stack = Stack::start(Front::HttpPort, &pods.addresses, &[]).await;
    let addresses = pods.addresses.clone();
    let drain = async |method: Method, pod: usize| {
        let request = Request::builder()
            .method(method)
            .uri(format!("/api/v1/drain?endpoint={}", addresses[pod]));
        let state =
            fetch(stack.warmlane.admin, request.body(body::whole("")).unwrap()).await.json().await;
        [&state["is_draining"], &state["is_empty"]].map(|it| it.as_bool().unwrap())
    };
    assert_eq!(drain(Method::PUT, 1).await, [true, true]);
    let mut stream = OpenStream::start(&stack, &mut pods, "Hello", "Hi").await;
    assert_eq!(drain(Method::PUT, 0).await, [true, false]);
    assert_eq!(stack.fetch(chat::request(&["Hello"])).await.status, 503);

    assert_eq!(drain(Method::DELETE, 1).await, [false, true]);
    stream.relay(FINISH).await;
    stream.end().await;
    eventually_eq([true, true], async || drain(Method::GET, 0).await).await;
    for _ in 0..4 {
        assert_eq!(chat::complete(&stack, &mut pods, chat::request(&["Hello"])).await, 1);
    }
    assert_eq!(fetch(stack.warmlane.admin, get("/api/v1/drain?endpoint=none")).await.status, 404);
}

#[test]
fn the_shipped_queries_pass_promtool_and_name_real_metrics() {
    if PROMTOOL.is_missing() {
        return;
    }
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let file = root.join("configs/prometheus/alerts.yaml");
    let dashboard: Value =
        serde_json::from_slice(&fs::read(root.join("configs/grafana/warmlane.json")).unwrap())
            .unwrap();
    let targets =
        dashboard["panels"].as_array().unwrap().iter().filter_map(|it| it["targets"].as_array());
    let rule = |(number, target): (usize, &Value)| json!({"record": format!("query{number}"), "expr": target["expr"].as_str().unwrap().replace("$__rate_interval", "1m")});
    let (queries, rules) = (
        tempfile::NamedTempFile::new().unwrap(),
        targets.flatten().enumerate().map(rule).collect::<Vec<_>>(),
    );
    fs::write(&queries, json!({"groups": [{"name": "dashboard", "rules": rules}]}).to_string())
        .unwrap();
    let output = PROMTOOL
        .command()
        .args(["check", "rules", "--lint-fatal"])
        .args([&file, queries.path()])
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");

    let [rules, reference] =
        [file, root.join("docs/metrics.md")].map(|it| fs::read_to_string(it).unwrap());
    let others = ["grafana/warmlane.json", "autoscaling/keda.yaml", "autoscaling/hpa.yaml"];
    let rules = rules
        + &others.map(|it| fs::read_to_string(root.join("configs").join(it)).unwrap()).concat();
    let words = rules.split(|it: char| !it.is_ascii_alphanumeric() && it != '_');
    let names: Vec<_> =
        words.filter(|it| it.starts_with("warmlane_") || it.starts_with("llm_d_")).collect();
    assert!(names.len() >= 10);
    for name in names {
        let is_listed = |name: &str| reference.contains(&format!("`{name}`"));
        let series = ["_bucket", "_sum", "_count"].iter().find_map(|it| name.strip_suffix(it));
        assert!(is_listed(name) || series.is_some_and(is_listed), "{name}");
    }
}

#[tokio::test]
async fn the_page_can_be_walked_by_keyboard_under_traffic_on_a_narrow_screen() {
    const FOCUS: &str = "(it => it.id || it.textContent)(document.activeElement)";
    if CHROMIUM.is_missing() {
        return;
    }
    let mut pods = MockPods::serving(&["sim"]).await;
    let stack = Stack::start(Front::HttpPort, &pods.addresses, &[]).await;
    chat::complete(
        &stack,
        &mut pods,
        with_headers(chat::request(&["Hello"]), &[("x-request-id", "first")]),
    )
    .await;
    let mut tab = Tab::open(&format!("http://{}/", stack.warmlane.admin)).await;
    tab.set_width(390).await;
    tab.text_with("completed").await;
    let shows_load = "document.querySelector('#pods td .meter').getBoundingClientRect().right < 390 \
        && document.documentElement.scrollWidth <= 390";
    assert_eq!(tab.evaluate(shows_load).await, true);

    let (mut stops, mut streams) = (Vec::new(), Vec::new());
    for _ in 0..14 {
        tab.press("Tab", 9).await;
        let stop = tab.evaluate(FOCUS).await;
        if stop == "Health" {
            let scrolled = tab.evaluate("document.getElementById('pods').scrollLeft = 20; document.getElementById('pods').scrollLeft").await;
            streams.push(OpenStream::start(&stack, &mut pods, "More", "Hi").await);
            let in_flight = "document.querySelector('#pods td .meter').textContent";
            eventually_eq(json!("1"), async || tab.evaluate(in_flight).await).await;
            assert_eq!(tab.evaluate(FOCUS).await, stop);
            assert_eq!(tab.evaluate("document.getElementById('pods').scrollLeft").await, scrolled);
        }
        stops.push(stop);
    }
    let columns = ["Pod", "In flight", "Running", "Waiting", "KV cache in use", "Health"];
    assert_eq!(
        json!(stops),
        json!(
            [
                &["models", "pod-filter", "pods"][..],
                &columns,
                &["pipeline", "slowest", "first", "look-up", "decisions"]
            ]
            .concat()
        )
    );

    tab.press("Tab", 9).await;
    let link = tab.evaluate(FOCUS).await;
    tab.press("Enter", 13).await;
    tab.text_with("Best available cache").await;
    tab.press("Escape", 27).await;
    eventually_eq(link, async || tab.evaluate(FOCUS).await).await;
}
