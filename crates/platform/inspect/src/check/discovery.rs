//! Runs a profile's discovery as start-up would, up to its first report.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use tokio::sync::mpsc;
use warmlane_plugin::EndpointSink;
use warmlane_plugin::runtime::catch_panic;

const TIMEOUT: Duration = Duration::from_secs(10);

/// The number of entries in the first report for the valid profile `text`.
pub(super) fn count_endpoints(name: &str, text: &[u8]) -> Result<usize> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(first_report(name, text));
    // The file may be a pipe, which would keep a thread reading for ever.
    runtime.shutdown_background();
    result
}

async fn first_report(name: &str, text: &[u8]) -> Result<usize> {
    let host = warmlane_system::host();
    let pipeline = warmlane_config::load(name, text, &host)?.pipeline;
    let discovery = pipeline.data_layer.discovery.context("the profile has no discovery")?;
    let (sender, mut reports) = mpsc::unbounded_channel();
    let sink = EndpointSink::new(move |endpoints| _ = sender.send(endpoints.len()));
    let run = catch_panic(async { discovery.plugin.run(sink).await });
    let report = async {
        tokio::select! {
            Some(count) = reports.recv() => Ok(count),
            Err(error) = run => Err(anyhow!(error)),
            else => Err(anyhow!("it ended without a report")),
        }
    };
    host.timeout(TIMEOUT, report).await?
}
