//! Warmlane against a real API server, with the arguments and the service account of a chart.

mod access;
mod leading;
mod policies;
mod pool;

use crate::support::cluster::{Cluster, Namespace};

#[tokio::test]
async fn the_chart_passes_a_server_side_dry_run() {
    if Cluster::is_missing() {
        return;
    }
    let namespace = Namespace::new(Cluster::shared().await, "dry-run").await;
    let everything = "--values=ci/everything-values.yaml";
    let with_crds =
        format!("{everything} --set=pool.mode=create,metrics.serviceMonitor.enabled=true");
    for (flags, kind) in
        [("", "deployment"), (everything, "service"), (&with_crds, "inferencepool")]
    {
        let manifests = namespace.render(flags).await;
        let dry_run = "create --dry-run=server --validate=strict --warnings-as-errors --filename=-";
        let created = namespace.kubectl_with(dry_run, &manifests).await;
        assert!(created.lines().any(|line| line.starts_with(kind)), "{created}");
    }
}
