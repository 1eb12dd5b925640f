//! Objectives and rewrites come from the cluster.

use serde_json::{Value, json};

use crate::models::chat_with;
use crate::support::body;
use crate::support::chat;
use crate::support::client::{post, send, with_headers};
use crate::support::cluster::{Cluster, Namespace, OLD_GROUP};
use crate::support::envoy::{AS_A_GATEWAY, Envoy};
use crate::support::metrics::Metrics;
use crate::support::pods::MockPods;
use crate::support::wait::eventually_eq;

fn policy(group: &str, kind: &str, name: &str, pool: &str, mut spec: Value) -> Value {
    spec["poolRef"] = json!({"name": pool});
    json!({"apiVersion": format!("{group}/v1alpha2"), "kind": kind, "metadata": {"name": name}, "spec": spec})
}

fn objective(group: &str, name: &str, pool: &str, priority: i32) -> Value {
    policy(group, "InferenceObjective", name, pool, json!({"priority": priority}))
}

fn rewrite(name: &str, targets: &[(&str, u32)]) -> Value {
    let target = |(model, weight): &(_, _)| json!({"modelRewrite": model, "weight": weight});
    let targets: Vec<_> = targets.iter().map(target).collect();
    let rule =
        json!({"matches": [{"model": {"type": "Exact", "value": "sim"}}], "targets": targets});
    policy("llm-d.ai", "InferenceModelRewrite", name, "chat", json!({"rules": [rule]}))
}

/// Asks for `sim`, checks that the answer names it, and returns the model that the pod was asked for.
/// The model that a new conversation gets.
async fn served_model(envoy: &Envoy, pods: &mut MockPods, objective: &str) -> String {
    let (headers, text) =
        ([("x-llm-d-inference-objective", objective)], fastrand::u64(..).to_string());
    let pending = send(envoy.address, with_headers(chat::request(&[&text]), &headers)).await;
    let call = pods.next_call().await;
    let model = serde_json::from_slice::<Value>(&call.body).unwrap()["model"].take();
    let answer = json!({"model": model, "choices": []}).to_string();
    call.respond(200, &[("content-type", "application/json")], body::whole(answer));
    assert_eq!(pending.reply().await.json().await["model"], "sim");
    model.as_str().unwrap().to_owned()
}

#[tokio::test]
async fn objectives_set_priorities_and_a_rewrite_splits_traffic() {
    if Cluster::is_missing() || Envoy::is_missing() {
        return;
    }
    let namespace = Namespace::new(Cluster::shared().await, "policies").await;
    let mut pods = MockPods::start(1).await;
    namespace.add_pod("a", "blue", pods.addresses[0]).await;
    namespace.set_pool("blue", &[pods.addresses[0].port()]).await;
    let policies = [
        objective("llm-d.ai", "both", "chat", 7),
        objective(OLD_GROUP, "both", "chat", 1),
        objective(OLD_GROUP, "old", "chat", -3),
        objective("llm-d.ai", "foreign", "another-pool", 9),
        rewrite("broken", &[]),
        rewrite("canary", &[("stable", 4), ("next", 1)]),
    ];
    namespace.apply(&policies).await;
    let release = namespace.install("--set=tls.enabled=false,metrics.auth=false").await;
    let picker = namespace.run(&release, "picker").await;
    picker.await_passing("readiness").await;
    picker.process.line_with("skipping broken").await;
    picker.process.line_with(&format!("has no inferencemodelrewrites.{OLD_GROUP}")).await;
    let envoy = Envoy::start(picker.grpc, &[AS_A_GATEWAY]).await;

    let mut models = Vec::new();
    for objective in ["both", "old", "foreign"].repeat(100) {
        models.push(served_model(&envoy, &mut pods, objective).await);
    }
    let count = |model: &str| models.iter().filter(|&it| it == model).count();
    assert_eq!(count("stable") + count("next"), 300);
    // The mean is 60, and this is six standard deviations either way.
    assert!((18..=102).contains(&count("next")), "{} of 300", count("next"));
    let metrics = Metrics(picker.scrape(None).await.text().await);
    assert_eq!(
        Vec::from_iter(metrics.above_zero("llm_d_epp_request_total", "priority")),
        ["-3", "0", "7"].map(|priority| (priority.to_owned(), 100))
    );

    namespace.apply(&[rewrite("canary", &[("last", 1)])]).await;
    eventually_eq("last".to_owned(), async || served_model(&envoy, &mut pods, "").await).await;
    namespace.kubectl("delete inferencemodelrewrite canary").await;
    eventually_eq("sim".to_owned(), async || served_model(&envoy, &mut pods, "").await).await;
}

#[tokio::test]
async fn one_process_serves_several_pools_each_with_its_own_rules() {
    if Cluster::is_missing() || Envoy::is_missing() {
        return;
    }
    let namespace = Namespace::new(Cluster::shared().await, "pools").await;
    let mut pods = MockPods::serving(&["large", "small"]).await;
    for (pod, pool) in [(0, "chat"), (1, "second")] {
        namespace.add_pod(pool, pool, pods.addresses[pod]).await;
        namespace.set_named_pool(pool, pool, &[pods.addresses[pod].port()]).await;
    }
    let to_small = json!({"rules": [{"matches": [{"model": {"value": "sim"}}], "targets": [{"modelRewrite": "small"}]}]});
    let policies = [
        policy("llm-d.ai", "InferenceModelRewrite", "alias", "second", to_small),
        objective("llm-d.ai", "gold", "second", 7),
    ];
    namespace.apply(&policies).await;
    let release = namespace
        .install("--set=tls.enabled=false,metrics.auth=false,pool.others={second,missing}")
        .await;
    let picker = namespace.run(&release, "picker").await;
    picker.await_passing("readiness").await;
    let envoy = Envoy::start(picker.grpc, &[AS_A_GATEWAY]).await;

    for (model, pod) in [("large", 0), ("small", 1), ("sim", 1)] {
        let request = with_headers(
            post(chat::PATH, chat_with(model)),
            &[("x-llm-d-inference-objective", "gold")],
        );
        let (pending, call) = (send(envoy.address, request).await, pods.next_call().await);
        assert_eq!(call.pod, pod, "{model}");
        call.answer(chat::ANSWER);
        pending.reply().await.text().await;
    }
    let metrics = Metrics(picker.scrape(None).await.text().await);
    assert_eq!(
        metrics.above_zero("llm_d_epp_request_total", "priority"),
        [("0".into(), 1), ("7".into(), 2)].into()
    );

    namespace.kubectl("delete inferencepool chat").await;
    picker.await_endpoints(&["second-rank-0"]).await;
    assert!(picker.passes("readiness").await);
    assert_eq!(
        send(envoy.address, post(chat::PATH, chat_with("large"))).await.reply().await.status,
        503
    );
}
