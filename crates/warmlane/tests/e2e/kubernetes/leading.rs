//! Only the holder of the lease is ready.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::cluster::{Cluster, Namespace};
use crate::support::pods::MockPods;

const LEASE: &str = "epp-leading-chat.llm-d.ai";

/// The lease as client-go writes it, on a machine whose clock is years behind.
fn foreign_lease(holder: &str) -> Value {
    json!({
        "apiVersion": "coordination.k8s.io/v1",
        "kind": "Lease",
        "metadata": {"name": LEASE},
        "spec": {
            "holderIdentity": holder,
            "leaseDurationSeconds": 3600,
            "renewTime": "2001-01-01T00:00:00.000000Z",
            "leaseTransitions": 0,
        },
    })
}

#[tokio::test]
async fn readiness_moves_with_the_lease() {
    if Cluster::is_missing() {
        return;
    }
    let namespace = Namespace::new(Cluster::shared().await, "leading").await;
    let pods = MockPods::start(1).await;
    namespace.add_pod("a", "blue", pods.addresses[0]).await;
    namespace.set_pool("blue", &[pods.addresses[0].port()]).await;
    namespace.apply(&[foreign_lease("upstream_1")]).await;
    let release = namespace.install("--set=replicas=2,leaderElection=true").await;
    let standby = async |pod| {
        let picker = namespace.run(&release, pod).await;
        picker.await_endpoints(&["a-rank-0"]).await;
        assert!(picker.passes("liveness").await && !picker.passes("readiness").await);
        picker
    };
    let assert_holder = async |pod: &str, transitions: u32| {
        let record = &namespace.get(&format!("lease {LEASE}")).await["spec"];
        assert!(record["holderIdentity"].as_str().unwrap().starts_with(pod), "{record}");
        assert_eq!(record["leaseTransitions"], transitions);
    };

    let first = standby("first").await;
    assert_holder("upstream_", 0).await;
    namespace.apply(&[foreign_lease("")]).await;
    first.await_passing("readiness").await;

    let second = standby("second").await;
    assert_holder("first_", 1).await;
    first.process.signal(Signal::KILL);
    assert!(!second.passes("readiness").await);
    second.await_passing("readiness").await;
    assert_holder("second_", 2).await;

    let third = standby("third").await;
    second.process.signal(Signal::TERM);
    second.process.line_with("released the lease").await;
    third.await_passing("readiness").await;
    assert_holder("third_", 3).await;
}
