//! The endpoints file is rewritten, is wrong, or is missing.

use std::fs;
use std::io::Write;
use std::path::PathBuf;

use serde_json::Value;
use tempfile::TempDir;

use crate::support::chat;
use crate::support::client::{fetch, get};
use crate::support::front::Stack;
use crate::support::pods::MockPods;
use crate::support::wait::eventually_eq;
use crate::support::warmlane::{PLAINTEXT, Warmlane, command, spawn};

const PROFILE: &str = "
apiVersion: llm-d.ai/v1
kind: EndpointPickerConfig
plugins:
  - {type: file-discovery, parameters: {path: pods.yaml, watchFile: true}}
  - {type: time-cost-scorer}
dataLayer: {discovery: {endpoints: {pluginRef: file-discovery}}}
";

const PODS: usize = 4;

struct Scene {
    stack: Stack,
    pods: MockPods,
    file: PathBuf,
    _folder: TempDir,
}

/// The entries of all `pods`, but for any that is `left_out`.
fn entries(pods: &MockPods, left_out: Option<usize>) -> String {
    let listed = pods.addresses.iter().enumerate().filter(|&(pod, _)| Some(pod) != left_out);
    let lines = listed.map(|(pod, address)| {
        format!("- name: pod-{pod}\n  address: {}\n  port: {}\n", address.ip(), address.port())
    });
    lines.collect::<Vec<_>>().concat()
}

impl Scene {
    async fn start() -> Self {
        let (folder, pods) = (tempfile::tempdir().unwrap(), MockPods::start(PODS).await);
        let file = folder.path().join("pods.yaml");
        fs::write(&file, format!("endpoints:\n{}", entries(&pods, None))).unwrap();
        let mut command = command(&[PLAINTEXT, "--config-text", PROFILE]);
        command.current_dir(&folder);
        let stack = Stack::without_envoy(Warmlane::launch(command).await);
        Self { stack, pods, file, _folder: folder }
    }

    /// The pod that answers a long chat, which is the same each time.
    async fn ask(&mut self) -> usize {
        let question = "A question of several blocks. ".repeat(400);
        chat::complete(&self.stack, &mut self.pods, chat::request(&[&question])).await
    }

    async fn status(&self) -> Value {
        fetch(self.stack.warmlane.admin, get("/api/v1/status")).await.json().await
    }

    async fn await_members(&self, count: usize) {
        eventually_eq(count, async || self.status().await["endpoints"].as_array().unwrap().len())
            .await;
    }
}

#[tokio::test]
async fn a_rewrite_in_place_refuses_no_request() {
    let mut scene = Scene::start().await;
    let home = scene.ask().await;
    let mut file = fs::File::create(&scene.file).unwrap();
    file.write_all(b"endpoints:\n").unwrap();
    scene.stack.warmlane.process.line_with("has no entries yet").await;
    assert_eq!(scene.ask().await, home);

    file.write_all(entries(&scene.pods, Some((home + 1) % PODS)).as_bytes()).unwrap();
    scene.await_members(PODS - 1).await;
    assert_eq!(scene.ask().await, home);
    let lines = scene.stack.warmlane.process.lines();
    assert!(lines.iter().filter(|line| line.contains("endpoint removed")).count() <= 1);
}

#[tokio::test]
async fn a_pod_that_is_off_the_list_for_a_moment_keeps_its_index_and_its_counts() {
    let mut scene = Scene::start().await;
    let home = scene.ask().await;
    let question = "A question of several blocks. ".repeat(400);
    let held = scene.stack.send(chat::request(&[&question])).await;
    let call = scene.pods.next_call().await;
    assert_eq!(call.pod, home);
    let figures = async |scene: &Scene| {
        let metrics = scene.stack.warmlane.metrics().await;
        ["prefix_indexer_size", "inflight_requests", "scheduler_attempts_total"]
            .map(|name| metrics.sum(&format!("llm_d_epp_{name}")))
    };
    let before = figures(&scene).await;
    assert!(before[0] > 40 && before[1..] == [1, 2], "{before:?}");

    for (left_out, members) in [(Some(home), PODS - 1), (None, PODS)] {
        fs::write(&scene.file, format!("endpoints:\n{}", entries(&scene.pods, left_out))).unwrap();
        scene.await_members(members).await;
    }
    assert_eq!(figures(&scene).await, before);
    call.answer(chat::ANSWER);
    assert_eq!(held.reply().await.text().await, chat::ANSWER);
    scene.stack.warmlane.await_in_flight(0).await;
    assert_eq!(scene.ask().await, home);
}

#[tokio::test]
async fn an_unknown_key_shows_in_the_log_the_status_and_the_metrics() {
    let mut scene = Scene::start().await;
    let labelled = |key: &str| {
        format!("endpoints:\n{}  {key}: {{drain: '1'}}\n", entries(&scene.pods, Some(0)))
    };
    let (wrong, right) = (labelled("lables"), labelled("labels"));
    let state = async |scene: &Scene| {
        let (metrics, mut status) = (scene.stack.warmlane.metrics().await, scene.status().await);
        let reloads = metrics.above_zero("warmlane_profile_reloads_total", "result");
        let error = status["pipeline"]["reload_error"].take();
        (error, metrics.sum("warmlane_profile_current"), reloads.contains_key("failure"))
    };

    fs::write(&scene.file, wrong).unwrap();
    let error = "pods.yaml:11:3: endpoints[2].lables: unknown key `lables`; did you mean `labels`?";
    assert!(scene.stack.warmlane.process.line_with(error).await.contains("ERROR"));
    eventually_eq((error.into(), 0, true), async || state(&scene).await).await;
    scene.await_members(PODS).await;
    scene.ask().await;

    fs::write(&scene.file, right).unwrap();
    eventually_eq((Value::Null, 1, true), async || state(&scene).await).await;
    scene.await_members(PODS - 1).await;
    assert_eq!(scene.status().await["endpoints"][2]["labels"]["drain"], "1");
}

#[tokio::test]
async fn check_says_of_the_file_what_start_up_says() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("profile.yaml"), PROFILE).unwrap();
    let in_folder = |arguments: &[&str]| {
        let mut command = command(arguments);
        command.current_dir(&folder);
        command
    };
    let check = |flags: &[&str]| {
        let output =
            in_folder(&["check", "--strict", "profile.yaml"]).args(flags).output().unwrap();
        let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        (output.status.success(), text)
    };
    let entry = "name: a, address: 127.0.0.1, port: 1";
    let write = |text: String| fs::write(folder.path().join("pods.yaml"), text).unwrap();

    for cause in ["cannot read pods.yaml in the working folder", "unknown key `lables`"] {
        let start_up = spawn(in_folder(&["--config-file=profile.yaml"])).line_with(cause).await;
        assert_eq!(check(&[]), (false, format!("{start_up}\n")));
        assert!(check(&["--no-discovery"]).0);
        write(format!("endpoints: [{{{entry}, lables: {{a: b}}}}]"));
    }
    write(format!("endpoints: [{{{entry}}}]"));
    let (is_valid, text) = check(&[]);
    assert!(is_valid && text.contains("Its discovery finds 1 endpoint."), "{text}");
}
