//! The profile changes while requests are served.

use std::cell::Cell;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;

use rustix::process::Signal;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::chat::{self, DONE, FINISH, OpenStream};
use crate::support::front::{Front, Stack, through_both_fronts};
use crate::support::pods::MockPods;
use crate::support::wait::eventually_eq;

through_both_fronts!(a_thousand_reloads_lose_no_request_and_no_count);

/// A profile's file, laid out as Kubernetes mounts a ConfigMap.
struct ConfigMap {
    folder: TempDir,
    versions: Cell<usize>,
}

impl ConfigMap {
    fn new(plugins: &Value) -> Self {
        let map = Self { folder: tempfile::tempdir().unwrap(), versions: Cell::new(0) };
        map.swap(plugins);
        symlink("..data/profile.yaml", map.file()).unwrap();
        map
    }

    fn file(&self) -> PathBuf {
        self.folder.path().join("profile.yaml")
    }

    fn flag(&self) -> String {
        format!("--config-file={}", self.file().display())
    }

    fn swap(&self, plugins: &Value) {
        let (root, version) = (self.folder.path(), self.versions.replace(self.versions.get() + 1));
        let data = root.join(format!("..{version}"));
        fs::create_dir(&data).unwrap();
        fs::write(data.join("profile.yaml"), profile(plugins).to_string()).unwrap();
        symlink(data, root.join("..next")).unwrap();
        fs::rename(root.join("..next"), root.join("..data")).unwrap();
    }
}

fn profile(plugins: &Value) -> Value {
    json!({"apiVersion": "llm-d.ai/v1alpha1", "kind": "EndpointPickerConfig", "plugins": plugins})
}

async fn reloads(stack: &Stack, result: &str) -> u64 {
    let counts =
        stack.warmlane.metrics().await.above_zero("warmlane_profile_reloads_total", "result");
    counts.get(result).copied().unwrap_or(0)
}

async fn a_thousand_reloads_lose_no_request_and_no_count(front: Front) {
    const RELOADS: usize = 1000;
    let profiles = ["time-cost-scorer", "prefix-cache-scorer"]
        .map(|scorer| json!([{"type": scorer}, {"type": "usage-logger"}]));
    let (map, mut pods) = (ConfigMap::new(&profiles[0]), MockPods::start(4).await);
    let stack = Stack::start(front, &pods.addresses, &[&map.flag()]).await;
    let question = "A question of several blocks. ".repeat(200);
    let home = chat::complete(&stack, &mut pods, chat::request(&[&question])).await;
    let mut oldest = OpenStream::start(&stack, &mut pods, "Hello", "Hi").await;

    // Each stream spans a reload, and whole requests race with it.
    let (mut requests, mut lines_read, mut reloaded) = (2, 0, 0);
    for round in 1..=RELOADS {
        let mut stream = OpenStream::start(&stack, &mut pods, "Hello", "Hi").await;
        map.swap(&profiles[round % 2]);
        stack.warmlane.process.signal(Signal::HUP);
        let mut has_reloaded = || {
            let lines = stack.warmlane.process.lines_from(lines_read);
            lines_read += lines.len();
            reloaded += lines.iter().filter(|line| line.ends_with("profile reloaded")).count();
            reloaded >= round
        };
        for attempt in 0.. {
            assert!(attempt < 10_000, "reload {round} never came");
            chat::complete(&stack, &mut pods, chat::request(&["Hello"])).await;
            requests += 1;
            if has_reloaded() {
                break;
            }
        }
        stream.relay(&[FINISH, DONE].concat()).await;
        stream.end().await;
        requests += 1;
    }

    stack.warmlane.await_in_flight(1).await;
    oldest.relay(&[FINISH, DONE].concat()).await;
    oldest.end().await;
    stack.warmlane.assert_ended(&vec!["completed"; requests]).await;
    assert_eq!(reloads(&stack, "failure").await, 0);
    for _ in 0..16 {
        assert_eq!(chat::complete(&stack, &mut pods, chat::request(&[&question])).await, home);
    }
}

#[tokio::test]
async fn a_change_takes_effect_and_a_bad_file_does_not() {
    let refuse_all =
        json!([{"type": "label-selector-filter", "parameters": {"matchLabels": {"a": "b"}}}]);
    let (map, mut pods) = (ConfigMap::new(&refuse_all), MockPods::start(1).await);
    let stack = Stack::start(Front::HttpPort, &pods.addresses, &[&map.flag()]).await;
    let is_current = async || stack.warmlane.metrics().await.sum("warmlane_profile_current");
    assert_eq!(stack.fetch(chat::request(&["Hello"])).await.status, 429);

    let misspelt = profile(&json!([{"type": "queue-scorrer"}])).to_string();
    for (failures, text) in (1..).zip([misspelt.as_str(), "", "plugins: ["]) {
        fs::write(map.file(), text).unwrap();
        eventually_eq(true, async || reloads(&stack, "failure").await >= failures).await;
        assert_eq!(stack.fetch(chat::request(&["Hello"])).await.status, 429);
        assert_eq!(is_current().await, 0);
    }
    stack.warmlane.process.line_with("did you mean `queue-scorer`?").await;

    map.swap(&json!([{"type": "queue-scorer"}]));
    eventually_eq(1, is_current).await;
    chat::complete(&stack, &mut pods, chat::request(&["Hello"])).await;
}

#[tokio::test]
async fn a_reload_follows_the_new_discovery_unless_that_fails() {
    let (folder, mut pods) = (tempfile::tempdir().unwrap(), MockPods::start(2).await);
    let file = folder.path().join("profile.json");
    for (pod, address) in pods.addresses.iter().enumerate() {
        let entry = json!({"name": "pod", "address": address.ip(), "port": address.port()});
        fs::write(folder.path().join(pod.to_string()), json!({"endpoints": [entry]}).to_string())
            .unwrap();
    }
    let discover = |list: &str| {
        let parameters = json!({"path": folder.path().join(list)});
        let mut profile = profile(&json!([{"type": "file-discovery", "parameters": parameters}]));
        profile["dataLayer"] = json!({"discovery": {"pluginRef": "file-discovery"}});
        fs::write(&file, profile.to_string()).unwrap();
    };
    discover("0");
    let stack =
        Stack::start(Front::HttpPort, &[], &[&format!("--profile={}", file.display())]).await;

    // The second list comes late, as when two ConfigMaps are updated out of order.
    discover("late");
    eventually_eq(true, async || reloads(&stack, "failure").await > 0).await;
    assert_eq!(chat::complete(&stack, &mut pods, chat::request(&["Hello"])).await, 0);
    fs::rename(folder.path().join("1"), folder.path().join("late")).unwrap();
    eventually_eq(1, async || reloads(&stack, "success").await).await;
    assert_eq!(chat::complete(&stack, &mut pods, chat::request(&["Hello"])).await, 1);
}
