//! Warmlane against a real API server, with the arguments and the service account of a chart.

mod access;
mod leading;
mod policies;
mod pool;
mod sharing;

use std::fs;
use std::net::Ipv4Addr;

use serde_json::json;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::TcpListener;

use crate::support::cluster::{Cluster, Namespace};
use crate::support::wait::bounded;
use crate::support::warmlane::{command, spawn};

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

#[tokio::test]
async fn the_drain_outlasts_every_connection_to_the_sidecar() {
    if Cluster::is_missing() {
        return;
    }
    let namespace = Namespace::new(Cluster::shared().await, "sidecar").await;
    let manifests = namespace.render("--set=envoy.enabled=true").await;
    let seconds = |name: &str| -> u32 {
        let (_, rest) = manifests.split_once(name).expect(name);
        rest.split_once('s').unwrap().0.parse().unwrap()
    };
    let lifetime = seconds("max_connection_duration: ") + seconds("drain_timeout: ");
    assert!(seconds("--drain-timeout=") >= lifetime + 5);
}

#[tokio::test]
async fn a_kubeconfigs_server_is_reached_through_the_environments_proxy() {
    let listen = async || TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
    let (proxy, server) = (listen().await, listen().await);
    let address = server.local_addr().unwrap();
    let cluster = json!({"server": format!("https://{address}"), "insecure-skip-tls-verify": true});
    let config = json!({
        "clusters": [{"name": "test", "cluster": cluster}],
        "contexts": [{"name": "test", "context": {"cluster": "test"}}],
        "current-context": "test",
    });
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, config.to_string()).unwrap();
    let mut command = command(&["--pool-name=chat"]);
    command.env("KUBECONFIG", file.path()).env_remove("NO_PROXY").env_remove("no_proxy");
    command.env("HTTPS_PROXY", format!("http://{}", proxy.local_addr().unwrap()));
    let _process = spawn(command);

    let (socket, _) = bounded("a call to the proxy", proxy.accept()).await.unwrap();
    let line = bounded("its first line", BufReader::new(socket).lines().next_line()).await;
    assert_eq!(line.unwrap().unwrap(), format!("CONNECT {address} HTTP/1.1"));
}
