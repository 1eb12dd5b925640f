//! Whole HTTP requests, from a client through a proxy to a pod.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use warmlane_bench::{PROFILES, SHORT_METRICS_PAGE, Shape, Workload};

use crate::http_client::HttpClient;
use crate::load::{self, Client, Contender, Latencies};
use crate::pods::Pods;
use crate::servers::{DISCOVERY_LIMIT, Front, Launcher, Server};
use crate::{Options, table};

pub(crate) async fn through_envoy(options: &Options, launcher: &Launcher<'_>) -> Result<()> {
    start_table("Behind a real Envoy, with 8 pods (the picker's CPU alone)", "Times the echo");
    for workload in Shape::ALL.map(Workload::new) {
        let pods = Pods::start(8, SHORT_METRICS_PAGE, workload.events()).await?;
        let (mut contenders, mut envoys) = (Vec::new(), Vec::new());
        for picker in [
            launcher.echo().await?,
            launcher.warmlane(PROFILES[0], pods.addresses(), Front::ExtProc).await?,
        ] {
            let envoy = launcher.envoy(&picker).await?;
            contenders.push(Contender {
                client: ready_client(&envoy, &pods, &workload).await?,
                server: picker,
            });
            envoys.push(envoy);
        }
        compare(options, &workload, &contenders).await?;
    }
    Ok(())
}

pub(crate) async fn beside_smg(options: &Options, launcher: &Launcher<'_>) -> Result<()> {
    start_table("The HTTP listener beside smg with cache_aware, with 8 pods", "Times smg");
    for workload in Shape::ALL.map(Workload::new) {
        let pods = Pods::start(8, SHORT_METRICS_PAGE, workload.events()).await?;
        let mut contenders = Vec::new();
        for server in [
            launcher.smg(&pods).await?,
            launcher.warmlane(PROFILES[0], pods.addresses(), Front::Http).await?,
        ] {
            contenders
                .push(Contender { client: ready_client(&server, &pods, &workload).await?, server });
        }
        compare(options, &workload, &contenders).await?;
    }
    Ok(())
}

fn start_table(title: &str, ratio: &str) {
    table::start(
        title,
        &["Shape", "Server", "CPU ms a request", ratio, "Ms to the headers, p50 / p99", "Peak MiB"],
    );
}

/// A client of `proxy`, once a request has come through it.
async fn ready_client(proxy: &Server, pods: &Pods, workload: &Workload) -> Result<Client> {
    let client =
        HttpClient::new(proxy.address, pods.addresses().next().context("there are no pods")?);
    let start = Instant::now();
    while let Err(error) = client.play(workload, &mut Latencies::default()).await {
        if start.elapsed() > DISCOVERY_LIMIT {
            return Err(error.context(format!("{} does not route", proxy.name)));
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    Ok(Client::Http(Box::new(client)))
}

/// Prints a row for each contender, the first of which is the baseline.
async fn compare(options: &Options, workload: &Workload, contenders: &[Contender]) -> Result<()> {
    let records = load::compare(options, workload, contenders).await?;
    for (Contender { server, .. }, record) in contenders.iter().zip(&records) {
        table::row(&[
            &workload.shape().name,
            &server.name,
            &format!("{:.3}", table::median(record.cpu.iter().copied())),
            &table::ratio(&record.cpu, &records[0].cpu),
            &load::spread(&record.latencies.requests),
            &table::mebibytes(server.process.peak_bytes()?),
        ]);
    }
    Ok(())
}
