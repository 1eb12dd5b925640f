//! The pool follows the cluster, and outlasts its API server.

use std::collections::BTreeSet;

use rustix::process::Signal;
use serde_json::json;

use crate::support::chat::{self, ANSWER};
use crate::support::client::{fetch, send};
use crate::support::cluster::{Cluster, Namespace, OLD_GROUP, PodNetwork};
use crate::support::envoy::Envoy;
use crate::support::pods::MockPods;
use crate::support::wait::eventually_eq;

/// Values for the chart with which Envoy can connect, and open requests are spread evenly.
const SPREADING: &str = "--set=tls.enabled=false,profile.apiVersion=llm-d.ai/v1alpha1,\
    profile.kind=EndpointPickerConfig,profile.plugins[0].type=active-request-scorer";

/// The pods that get any of six requests, which are all open at once.
async fn serving(envoy: &Envoy, pods: &mut MockPods) -> Vec<usize> {
    let mut open = Vec::new();
    for _ in 0..6 {
        open.push((send(envoy.address, chat::request(&["Hello"])).await, pods.next_call().await));
    }
    let mut serving = BTreeSet::new();
    for (pending, call) in open {
        serving.insert(call.pod);
        call.answer(ANSWER);
        assert_eq!(pending.reply().await.text().await, ANSWER);
    }
    Vec::from_iter(serving)
}

#[tokio::test]
async fn traffic_follows_the_pods_and_the_pool() {
    if Cluster::is_missing() || Envoy::is_missing() {
        return;
    }
    let namespace = Namespace::new(Cluster::shared().await, "pool").await;
    let mut pods = MockPods::start(3).await;
    let network = PodNetwork::new(&pods).await;
    let picker = namespace.run(&namespace.install(SPREADING).await, "picker").await;
    picker.process.line_with("found no InferencePool pool/chat").await;
    assert!(picker.passes("liveness").await && !picker.passes("readiness").await);

    namespace.add_pod("a", "blue", network.addresses[0]).await;
    namespace.add_pod("c", "green", network.addresses[2]).await;
    namespace.set_pool("blue", &[network.port]).await;
    picker.await_passing("readiness").await;
    let envoy = Envoy::start(picker.grpc, &[]).await;
    assert_eq!(serving(&envoy, &mut pods).await, [0]);
    let mut expect = async |names: &[&str], positions: &[usize]| {
        picker.await_endpoints(names).await;
        assert_eq!(serving(&envoy, &mut pods).await, positions);
    };

    namespace.add_pod("b", "blue", network.addresses[1]).await;
    expect(&["a-rank-0", "b-rank-0"], &[0, 1]).await;
    namespace.set_ready("a", "False").await;
    expect(&["b-rank-0"], &[1]).await;
    namespace.set_ready("a", "True").await;
    namespace.kubectl("delete pod b --wait=false").await;
    expect(&["a-rank-0"], &[0]).await;

    namespace.set_pool("green", &[network.port]).await;
    expect(&["c-rank-0"], &[2]).await;
    namespace.kubectl("label pod a app=green --overwrite").await;
    expect(&["a-rank-0", "c-rank-0"], &[0, 2]).await;
    namespace.kubectl("label pod a app-").await;
    expect(&["c-rank-0"], &[2]).await;

    let second = MockPods::start(3).await;
    let second = PodNetwork::new(&second).await;
    namespace.set_pool("green", &[second.port, network.port]).await;
    picker.await_endpoints(&["c-rank-0", "c-rank-1"]).await;
    namespace.kubectl(&format!("annotate pod c llm-d.ai/active-ports={}", network.port)).await;
    expect(&["c-rank-1"], &[2]).await;

    namespace.kubectl("delete inferencepools.inference.networking.k8s.io chat").await;
    picker.await_endpoints(&[]).await;
    eventually_eq(false, async || picker.passes("readiness").await).await;
    assert_eq!(fetch(envoy.address, chat::request(&["Hello"])).await.status, 503);
    namespace.set_pool("green", &[network.port]).await;
    picker.await_passing("readiness").await;
    assert_eq!(serving(&envoy, &mut pods).await, [2]);
    picker.await_endpoints(&["c-rank-0"]).await;
}

#[tokio::test]
async fn the_old_group_prefers_its_own_pool_to_a_v1_pool() {
    if Cluster::is_missing() {
        return;
    }
    let namespace = Namespace::new(Cluster::shared().await, "old-pool").await;
    let pods = MockPods::start(2).await;
    let network = PodNetwork::new(&pods).await;
    namespace.add_pod("a", "blue", network.addresses[0]).await;
    namespace.add_pod("b", "green", network.addresses[1]).await;
    namespace.set_pool("blue", &[network.port]).await;
    let mut release = namespace.install("").await;
    release.arguments.push(format!("--pool-group={OLD_GROUP}"));
    // The chart does not grant the old group's pools.
    namespace.run(&release, "first").await.await_endpoints(&["a-rank-0"]).await;

    namespace
        .kubectl(&format!(
            "create role old --verb=list,watch --resource=inferencepools.{OLD_GROUP}"
        ))
        .await;
    namespace
        .kubectl("create rolebinding old --role=old --serviceaccount=old-pool:chat-warmlane")
        .await;
    let pool = json!({
        "apiVersion": format!("{OLD_GROUP}/v1alpha2"),
        "kind": "InferencePool",
        "metadata": {"name": "chat"},
        "spec": {"selector": {"app": "green"}, "targetPortNumber": network.port},
    });
    namespace.apply(&[pool]).await;
    namespace.run(&release, "second").await.await_endpoints(&["b-rank-0"]).await;
}

#[tokio::test]
async fn the_leader_routes_through_a_restart_of_the_api_server() {
    if Cluster::is_missing() || Envoy::is_missing() {
        return;
    }
    let namespace = Namespace::new(Cluster::start().await, "outage").await;
    let mut pods = MockPods::start(3).await;
    let network = PodNetwork::new(&pods).await;
    namespace.add_pod("a", "blue", network.addresses[0]).await;
    namespace.add_pod("b", "blue", network.addresses[1]).await;
    namespace.set_pool("blue", &[network.port]).await;
    let release = namespace.install(&format!("{SPREADING},leaderElection=true")).await;
    let picker = namespace.run(&release, "picker").await;
    picker.await_passing("readiness").await;
    let envoy = Envoy::start(picker.grpc, &[]).await;

    namespace.cluster.kill_api_server().await;
    picker.process.line_with("keeping what is known of pods").await;
    picker.process.line_with("keeping this replica's role").await;
    assert!(picker.passes("readiness").await);
    assert_eq!(serving(&envoy, &mut pods).await, [0, 1]);
    assert_eq!(picker.scrape(Some("a-token")).await.status, 503);

    // Stopped, it hears of these changes from no watch.
    picker.process.signal(Signal::STOP);
    namespace.cluster.start_api_server().await;
    namespace.kubectl("delete pod a --force").await;
    namespace.add_pod("c", "blue", network.addresses[2]).await;
    picker.process.signal(Signal::CONT);
    picker.await_endpoints(&["b-rank-0", "c-rank-0"]).await;
    assert_eq!(serving(&envoy, &mut pods).await, [1, 2]);
    picker.process.line_with("the lease is within reach again").await;
    assert!(picker.passes("readiness").await);
    assert_eq!(picker.times_logged("keeping what is known of pods"), 1);
    namespace.set_ready("b", "False").await;
    picker.await_endpoints(&["c-rank-0"]).await;
}
