use anyhow::Result;
use warmlane_bench::{PROFILES, SHORT_METRICS_PAGE, Shape, Workload};

use crate::load::{self, Contender};
use crate::pods::Pods;
use crate::process::Process;
use crate::servers::{Front, Launcher, Server};
use crate::{Options, table};

/// Turns flow control on, with room for more requests than any shape has.
const IDLE_QUEUE: &str = "\
featureGates: [flowControl]
flowControl: {saturationDetector: {pluginRef: concurrency-detector}}
plugins:
  - type: concurrency-detector";

pub(crate) async fn run(options: &Options, launcher: &Launcher<'_>) -> Result<()> {
    table::start(
        "Playing Envoy over gRPC, with 8 pods",
        &[
            "Shape",
            "Server",
            "CPU ms a request",
            "Times the echo",
            "Request ms, p50 / p99",
            "Event ms, p50 / p99",
            "Peak MiB",
        ],
    );
    let queueing = PROFILES[0].1.replacen("plugins:", IDLE_QUEUE, 1);
    for shape in Shape::ALL {
        let pods = Pods::start(8, SHORT_METRICS_PAGE, &[]).await?;
        let mut contenders = vec![Contender::over_ext_proc(launcher.echo().await?).await?];
        for profile in PROFILES.into_iter().chain([("idle queue", queueing.as_str())]) {
            contenders.push(
                Contender::over_ext_proc(
                    launcher.warmlane(profile, pods.addresses(), Front::ExtProc).await?,
                )
                .await?,
            );
        }
        if let Some((address, id)) = options.target.zip(options.pid) {
            let target =
                Server { name: "target".to_owned(), address, process: Process::foreign(id) };
            target.process.cpu_time()?;
            contenders.push(Contender::over_ext_proc(target).await?);
        }
        let records = load::compare(options, &Workload::new(shape), &contenders).await?;
        for (Contender { server, .. }, record) in contenders.iter().zip(&records) {
            table::row(&[
                &shape.name,
                &server.name,
                &format!("{:.3}", table::median(record.cpu.iter().copied())),
                &table::ratio(&record.cpu, &records[0].cpu),
                &load::spread(&record.latencies.requests),
                &load::spread(&record.latencies.events),
                &table::mebibytes(server.process.peak_bytes()?),
            ]);
        }
    }
    Ok(())
}
