//! The chart's replicas, sharing state.

#![cfg(feature = "shared-state")]

use crate::support::chat;
use crate::support::client::send;
use crate::support::cluster::{Cluster, Namespace, Picker, PodNetwork};
use crate::support::envoy::Envoy;
use crate::support::metrics::Metrics;
use crate::support::pods::MockPods;
use crate::support::store::{SECRET, Store, VALKEY};
use crate::support::wait::eventually_eq;

async fn blocks(picker: &Picker) -> u64 {
    Metrics(picker.scrape(None).await.text().await).sum("llm_d_epp_prefix_indexer_size")
}

#[tokio::test]
async fn all_replicas_are_ready_and_a_new_one_only_once_it_knows_the_pods_and_their_caches() {
    if Cluster::is_missing() || Envoy::is_missing() || VALKEY.is_missing() {
        return;
    }
    let (namespace, store) =
        (Namespace::new(Cluster::shared().await, "sharing").await, Store::start().await);
    let mut pods = MockPods::start(1).await;
    let network = PodNetwork::new(&pods).await;
    namespace.add_pod("a", "blue", network.addresses[0]).await;
    namespace.set_pool("blue", &[network.port]).await;
    let values = format!(
        "--set=replicas=2,tls.enabled=false,metrics.auth=false,sharedState.secretName=state,sharedState.url=redis://127.0.0.1:{}",
        store.port
    );
    let mut release = namespace.install(&values).await;
    release.files["secret"] = SECRET.into();

    let first = namespace.run(&release, "first").await;
    first.await_passing("readiness").await;
    let envoy = Envoy::start(first.grpc, &[]).await;
    let pending = send(envoy.address, chat::request(&[&"Why is the sea blue?".repeat(60)])).await;
    pods.next_call().await.answer(chat::ANSWER);
    pending.reply().await.text().await;
    eventually_eq(true, async || store.ask::<u64>(&["XLEN", "warmlane:sharing/chat:changes"]) > 0)
        .await;

    let second = namespace.run(&release, "second").await;
    second.await_passing("readiness").await;
    assert_eq!((blocks(&second).await, first.passes("readiness").await), (4, true));
}
