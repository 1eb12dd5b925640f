//! Warmlane behind a real Envoy, under faults, for long enough that a leak would show.

mod client;
mod operator;
mod pods;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures_util::future::join_all;
use tokio::time::sleep;

use self::client::{Clients, Fault};
use self::operator::Operator;
use self::pods::Pods;
use crate::process::Process;
use crate::servers::{Front, Launcher, free_address};
use crate::table;

/// More than the pods may take at once, so that some wait in the queue.
const CLIENTS: u64 = 32;
const ROWS: u32 = 15;

/// How much more memory the last third of the run may take than the middle third.
const MAX_GROWTH: f64 = 1.1;

/// The gauges of all that a request holds.
const GAUGES: [&str; 8] = [
    "llm_d_epp_request_running",
    "llm_d_epp_inflight_requests",
    "llm_d_epp_inflight_tokens",
    "llm_d_epp_flow_control_queue_size",
    "llm_d_epp_flow_control_queue_bytes",
    "llm_d_epp_flow_control_pool_saturation",
    "warmlane_buffered_bytes",
    "warmlane_open_streams",
];

pub(crate) async fn run(launcher: &Launcher<'_>, length: Duration) -> Result<()> {
    let pods = Pods::start().await?;
    let (mut operator, metrics) = (Operator::new(&pods)?, free_address()?);
    let flags = [operator.profile_flag(), format!("--metrics-port={}", metrics.port())];
    let flags = [
        &flags[0],
        &flags[1],
        "--max-body-size=1MiB",
        "--trust-front-hop",
        "--zap-log-level=error",
    ];
    // What it says of the faults would bury the tables.
    let (log, log_path) = tempfile::NamedTempFile::with_prefix("warmlane-soak-")?.keep()?;
    println!("Warmlane's log is {}", log_path.display());
    let mut warmlane =
        launcher.warmlane_with("Warmlane", Front::ExtProc, &flags, log.into()).await?;
    let envoy = launcher.envoy(&warmlane).await?;

    let (clients, end) = (Clients::new(envoy.address, &pods), Instant::now() + length);
    let (_, operated, memory) = tokio::join!(
        join_all((0..CLIENTS).map(|seed| clients.send_until(end, seed))),
        operator.change_until(end),
        watch_memory(&warmlane.process, &clients, length),
    );
    let (memory, page) = (memory?, operated.and(metrics_at_rest(metrics).await)?);

    let last_streams = join_all((0..CLIENTS / 4).map(|seed| clients.send(Fault::None, seed)));
    let stop = async {
        while sum(&client::get(metrics, "/metrics").await?, GAUGES[0]) < Some(1.0) {}
        warmlane.process.signal(rustix::process::Signal::TERM)
    };
    tokio::join!(last_streams, stop).1?;
    sleep(Duration::from_secs(3)).await;

    let faults = clients.report();
    table::start("At rest", &["Metric", "Value"]);
    let totals = [
        "llm_d_epp_request_total",
        "warmlane_requests_ended_total",
        "warmlane_profile_reloads_total",
    ];
    let mut values = BTreeMap::new();
    for name in GAUGES.into_iter().chain(totals) {
        let value = sum(&page, name).with_context(|| format!("there is no metric {name}"))?;
        table::row(&[&name, &value]);
        values.insert(name, value.to_string());
    }
    let most = |third: usize| memory.chunks(memory.len() / 3).nth(third)?.iter().max().copied();
    let growth = most(2).unwrap_or(0) as f64 / most(1).unwrap_or(1) as f64;
    println!("\nThe last third took {growth:.2} times the memory of the middle third.");

    faults?;
    ensure!(GAUGES.iter().all(|name| values[name] == "0"), "a gauge did not return to 0");
    ensure!(values[totals[0]] == values[totals[1]], "not every request has ended exactly once");
    ensure!(growth <= MAX_GROWTH, "memory is not flat");
    ensure!(warmlane.process.has_ended(), "Warmlane did not end after SIGTERM");
    Ok(())
}

/// Prints the progress, and returns the most memory seen for each row.
async fn watch_memory(
    process: &Process,
    clients: &Clients<'_>,
    length: Duration,
) -> Result<Vec<u64>> {
    const SAMPLES_IN_A_ROW: u32 = 20;
    table::start("Over time", &["Seconds", "Requests", "Lost", "Resident MiB"]);
    let (start, mut rows) = (Instant::now(), Vec::new());
    for _ in 0..ROWS {
        let mut most = 0;
        for _ in 0..SAMPLES_IN_A_ROW {
            sleep(length / ROWS / SAMPLES_IN_A_ROW).await;
            most = most.max(process.resident_bytes()?);
        }
        let (sent, lost) = clients.sent_and_lost();
        table::row(&[&start.elapsed().as_secs(), &sent, &lost, &table::mebibytes(most)]);
        rows.push(most);
    }
    Ok(rows)
}

/// The metrics once every gauge is 0, or as they are after a while.
async fn metrics_at_rest(metrics: SocketAddr) -> Result<String> {
    let deadline = Instant::now() + Duration::from_secs(30);
    loop {
        let page = client::get(metrics, "/metrics").await?;
        if GAUGES.iter().all(|name| sum(&page, name) == Some(0.0)) || Instant::now() > deadline {
            return Ok(page);
        }
        sleep(Duration::from_millis(200)).await;
    }
}

/// The sizes of all series of `name` together, so that none can cancel another.
fn sum(page: &str, name: &str) -> Option<f64> {
    let series = page
        .lines()
        .filter_map(|line| line.strip_prefix(name))
        .filter(|rest| rest.starts_with(['{', ' ']));
    series
        .filter_map(|rest| rest.rsplit(' ').next()?.parse().ok())
        .map(f64::abs)
        .reduce(|a, b| a + b)
}
