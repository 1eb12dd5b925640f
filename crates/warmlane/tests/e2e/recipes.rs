//! Each profile in `docs/recipes.md` does what that page says.

use std::collections::BTreeSet;
use std::fs;
use std::net::SocketAddr;

use serde_json::json;
use tempfile::NamedTempFile;

use crate::support::chat::{self, ANSWER};
use crate::support::client::with_headers;
use crate::support::front::{Front, Stack};
use crate::support::pods::MockPods;
use crate::support::warmlane::{TRUST_FRONT_HOP, command};

const PAGE: &str = include_str!("../recipes.md");

/// Pod 0 has no zone, 1 is in `a`, and 2 and 3 in `b`. The odd ones are spot pods. Pod 3 is large, and the canary.
struct Scene {
    stack: Stack,
    pods: MockPods,
    _list: NamedTempFile,
}

fn recipes() -> Vec<&'static str> {
    PAGE.split("```yaml\n").skip(1).map(|rest| rest.split("```").next().unwrap()).collect()
}

impl Scene {
    /// The pods at the `dead` addresses are in the zone `c`.
    async fn start(recipe: usize, dead: &[SocketAddr]) -> Self {
        let (pods, list) = (MockPods::start(4).await, NamedTempFile::new().unwrap());
        let endpoint = |(pod, address): (usize, &SocketAddr)| {
            let mut labels = json!({"zone": (["a", "b"].get(pod / 2).unwrap_or(&"c")), "capacity": (["reserved", "spot"][pod % 2])});
            if pod == 0 {
                labels.as_object_mut().unwrap().remove("zone");
            }
            if pod == 3 {
                (labels["size"], labels["track"]) = ("large".into(), "canary".into());
            }
            json!({"name": format!("pod-{pod}"), "address": address.ip(), "port": address.port(), "labels": labels})
        };
        let endpoints: Vec<_> =
            pods.addresses.iter().chain(dead).enumerate().map(endpoint).collect();
        fs::write(&list, json!({"endpoints": endpoints}).to_string()).unwrap();
        let discovery = json!({"type": "file-discovery", "parameters": {"path": list.path()}});
        let profile = format!(
            "--config-text={}  - {discovery}\ndataLayer: {{discovery: {{pluginRef: file-discovery}}}}",
            recipes()[recipe]
        );
        Self {
            stack: Stack::start(Front::HttpPort, &[], &[&profile, TRUST_FRONT_HOP]).await,
            pods,
            _list: list,
        }
    }

    async fn pod_of(&mut self, turns: &[&str], headers: &[(&'static str, &str)]) -> usize {
        chat::complete(&self.stack, &mut self.pods, with_headers(chat::request(turns), headers))
            .await
    }

    /// Where some requests go that are all in flight at once.
    async fn pods_of(&mut self, text: &str, headers: &[(&'static str, &str)]) -> Vec<usize> {
        let mut open = Vec::new();
        for number in 0..12 {
            let request = with_headers(chat::request(&[&format!("{number} {text}")]), headers);
            let pending = self.stack.send(request).await;
            open.push((pending, self.pods.next_call().await));
        }
        let pods: BTreeSet<usize> = open.iter().map(|it| it.1.pod).collect();
        for (pending, call) in open {
            call.answer(ANSWER);
            assert_eq!(pending.reply().await.text().await, ANSWER);
        }
        pods.into_iter().collect()
    }
}

#[test]
fn each_is_under_ten_lines_and_can_be_checked_and_simulated() {
    assert_eq!(recipes().len(), 4);
    for recipe in recipes() {
        let file = NamedTempFile::new().unwrap();
        fs::write(&file, recipe).unwrap();
        let simulate = [
            "simulate",
            "--workload=hot-prefix",
            "--conversations=2",
            "--fleet=/dev/stdin",
            "--profile",
        ];
        let fleet = NamedTempFile::new().unwrap();
        fs::write(&fleet, "labels: [{size: large}]").unwrap();
        for arguments in [&["check", "--strict"][..], &simulate] {
            let output = command(arguments)
                .arg(file.path())
                .stdin(fleet.reopen().unwrap())
                .output()
                .unwrap();
            assert!(recipe.lines().count() < 10 && output.status.success(), "{recipe}{output:?}");
        }
    }
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, recipes()[0].replace("endpoint.labels.zone ==", "endpoint.label.zone =="))
        .unwrap();
    let error =
        String::from_utf8(command(&["check"]).arg(file.path()).output().unwrap().stderr).unwrap();
    assert!(error.contains(":7:") && error.contains("did you mean `endpoint.labels`"), "{error}");
}

#[tokio::test]
async fn the_zone_is_preferred_until_it_is_down_and_the_tenant_stays_off_spot_pods() {
    let sockets = [(); 4].map(|()| tokio::net::TcpSocket::new_v4().unwrap());
    let dead = sockets
        .each_ref()
        .map(|it| it.bind(([127, 0, 0, 1], 0).into()).and_then(|()| it.local_addr()).unwrap());
    let (mut scene, bank) =
        (Scene::start(0, &dead).await, ("x-llm-d-inference-fairness-id", "bank"));
    assert_eq!(scene.pods_of("Hello", &[("x-zone", "b")]).await, [2, 3]);
    assert_eq!(scene.pods_of("Hello", &[("x-zone", "b"), bank]).await, [2]);
    assert_eq!(scene.pods_of("Hello", &[("x-zone", "c"), bank]).await, [0, 2]);
}

#[tokio::test]
async fn a_caller_without_a_zone_does_not_prefer_a_pod_without_one() {
    assert_eq!(Scene::start(0, &[]).await.pods_of("Hello", &[]).await, [0, 1, 2, 3]);
}

#[tokio::test]
async fn a_twentieth_of_the_conversations_stay_on_the_canary() {
    let (mut scene, mut on_canary) = (Scene::start(1, &[]).await, 0);
    for number in 0..200 {
        let question = format!("Question {number}");
        let is_on_canary = scene.pod_of(&[&question], &[]).await == 3;
        assert_eq!(scene.pod_of(&[&question, "Hi", "Go on"], &[]).await == 3, is_on_canary);
        on_canary += usize::from(is_on_canary);
    }
    assert!((4..=17).contains(&on_canary), "{on_canary}");
}

#[tokio::test]
async fn long_prompts_go_to_the_large_pod() {
    let mut scene = Scene::start(2, &[]).await;
    assert_eq!(scene.pods_of("Hello", &[]).await, [0, 1, 2, 3]);
    for letter in ["a", "b", "c", "d", "e", "f"] {
        assert_eq!(scene.pod_of(&[&letter.repeat(33_000)], &[]).await, 3);
    }
}

#[tokio::test]
async fn idle_spot_pods_come_first() {
    assert_eq!(Scene::start(3, &[]).await.pods_of("Hello", &[]).await, [1, 3]);
}
