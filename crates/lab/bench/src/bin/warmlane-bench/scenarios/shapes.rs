//! CPU, latency and memory under each shape of load, by each way that a request can come.

use std::net::SocketAddr;
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::Result;
use warmlane_bench::{FULL_METRICS_PAGE, PROFILES, SHORT_METRICS_PAGE, Shape, Workload};

use super::live;
use crate::envoy_player::EnvoyPlayer;
use crate::http_client::HttpClient;
use crate::latencies::Latencies;
use crate::load::{self, Client, Load, Target};
use crate::options::Options;
use crate::pods::Pods;
use crate::process::Process;
use crate::servers::{DISCOVERY_TIMEOUT, Front, Launcher, Server, endpoints_flag, free_address};

const PODS: usize = 8;
const PAGE_INTERVAL: Duration = Duration::from_millis(1500);

/// Turns flow control on, with room for more requests than any shape has.
const IDLE_QUEUE: &str = "\
featureGates: [flowControl]
flowControl: {saturationDetector: {pluginRef: concurrency-detector}}
plugins:
  - type: concurrency-detector";

pub(crate) async fn direct(options: &Options, launcher: &Launcher<'_>) -> Result<()> {
    load::start_table("Playing Envoy over gRPC");
    for load in Load::all() {
        let (pods, mut targets) = (Pods::start(PODS, SHORT_METRICS_PAGE, &[]).await?, Vec::new());
        let foreign = options.target.zip(options.pid).map(|(address, id)| Server {
            name: "target".to_owned(),
            address,
            process: Process::foreign(id),
        });
        let warmlanes = warmlanes(launcher, &pods, Front::ExtProc).await?;
        for server in [launcher.echo().await?].into_iter().chain(foreign).chain(warmlanes) {
            targets.push(Target::over_ext_proc(server).await?);
        }
        load::compare(options, &load, &targets).await?;
    }
    Ok(())
}

pub(crate) async fn more(options: &Options, launcher: &Launcher<'_>) -> Result<()> {
    load::start_table("More shapes, playing Envoy over gRPC");
    let growing = Shape { name: "growing", prompt_bytes: 400_000, turns: Some(50), ..Shape::CHAT };
    for (shape, page, has_subset) in [
        (growing, SHORT_METRICS_PAGE, false),
        (Shape { name: "models", models: 4, ..Shape::CHAT }, SHORT_METRICS_PAGE, false),
        (Shape { name: "waiting", ..Shape::CHAT }, FULL_METRICS_PAGE, false),
        (Shape { name: "metadata", ..Shape::CHAT }, SHORT_METRICS_PAGE, true),
    ] {
        let (pods, mut targets) = (Pods::serving(shape.models, PODS, page, &[]).await?, Vec::new());
        let warmlanes = warmlanes(launcher, &pods, Front::ExtProc).await?;
        for server in [launcher.echo().await?].into_iter().chain(warmlanes) {
            let player = EnvoyPlayer::connect(server.address).await?;
            let player = if has_subset { player.with_subset(pods.addresses()) } else { player };
            targets.push(Target { server, client: Client::ExtProc(player) });
        }
        load::compare(options, &Load::of(shape), &targets).await?;
    }
    Ok(())
}

pub(crate) async fn profiles(options: &Options, launcher: &Launcher<'_>) -> Result<()> {
    load::start_table("Other profiles, playing Envoy over gRPC");
    let queueing = PROFILES[0].1.replacen("plugins:", IDLE_QUEUE, 1);
    for load in Load::all() {
        let (pods, mut targets) = (Pods::start(PODS, SHORT_METRICS_PAGE, &[]).await?, Vec::new());
        for (name, profile) in [PROFILES[1], ("idle queue", &queueing), PROFILES[0]] {
            let program = launcher.program(name);
            let server = launcher.warmlane(program, profile, pods.addresses(), Front::ExtProc);
            targets.push(Target::over_ext_proc(server.await?).await?);
        }
        load::compare(options, &load, &targets).await?;
    }
    Ok(())
}

pub(crate) async fn watched(options: &Options, launcher: &Launcher<'_>) -> Result<()> {
    load::start_table("With the access log on and the status page open, playing Envoy over gRPC");
    for load in Load::all() {
        let (pods, mut targets) = (Pods::start(PODS, SHORT_METRICS_PAGE, &[]).await?, Vec::new());
        let (log, admin) = (tempfile::NamedTempFile::new()?, free_address()?);
        let flags = [
            "-v=0",
            &endpoints_flag(pods.addresses()),
            &format!("--admin-addr={admin}"),
            &format!("--access-log={}", log.path().display()),
        ];
        let watched =
            launcher.warmlane_with("watched", Front::ExtProc, &flags, Stdio::inherit()).await?;
        for server in warmlanes(launcher, &pods, Front::ExtProc).await?.into_iter().chain([watched])
        {
            targets.push(Target::over_ext_proc(server).await?);
        }
        tokio::select! {
            result = load::compare(options, &load, &targets) => result?,
            result = poll_as_the_page_does(admin) => result?,
        }
    }
    Ok(())
}

async fn poll_as_the_page_does(admin: SocketAddr) -> Result<()> {
    let client = live::client::Client::new(admin);
    loop {
        for route in ["status", "decisions", "slowest"] {
            client.get(admin, &format!("/api/v1/{route}")).await?;
        }
        tokio::time::sleep(PAGE_INTERVAL).await;
    }
}

pub(crate) async fn through_envoy(options: &Options, launcher: &Launcher<'_>) -> Result<()> {
    load::start_table("Behind a real Envoy (the picker's CPU and memory alone)");
    for load in Load::all() {
        let pods = Pods::start(PODS, SHORT_METRICS_PAGE, load.workload.events()).await?;
        let (mut targets, mut envoys) = (Vec::new(), Vec::new());
        let warmlanes = warmlanes(launcher, &pods, Front::ExtProc).await?;
        for server in [launcher.echo().await?].into_iter().chain(warmlanes) {
            let envoy = launcher.envoy(&server).await?;
            let client = ready_client(&envoy, &pods, &load.workload).await?;
            targets.push(Target { server, client });
            envoys.push(envoy);
        }
        load::compare(options, &load, &targets).await?;
    }
    Ok(())
}

pub(crate) async fn through_listener(options: &Options, launcher: &Launcher<'_>) -> Result<()> {
    load::start_table("Through the HTTP listener");
    for load in Load::all() {
        let pods = Pods::start(PODS, SHORT_METRICS_PAGE, load.workload.events()).await?;
        let (mut servers, mut targets) = (vec![launcher.relay(pods.first()?).await?], Vec::new());
        servers.extend(launcher.rivals(&pods).await?);
        servers.extend(warmlanes(launcher, &pods, Front::Http).await?);
        for server in servers {
            let client = ready_client(&server, &pods, &load.workload).await?;
            targets.push(Target { server, client });
        }
        load::compare(options, &load, &targets).await?;
    }
    Ok(())
}

/// Each Warmlane binary, with the default profile.
async fn warmlanes(launcher: &Launcher<'_>, pods: &Pods, front: Front) -> Result<Vec<Server>> {
    let mut servers = Vec::new();
    for program in launcher.programs() {
        servers.push(launcher.warmlane(program, PROFILES[0].1, pods.addresses(), front).await?);
    }
    Ok(servers)
}

/// A client of `proxy`, once a request has come through it.
async fn ready_client(proxy: &Server, pods: &Pods, workload: &Workload) -> Result<Client> {
    let client = HttpClient::new(proxy.address, pods.first()?);
    let (start, mut unused) = (Instant::now(), Latencies::default());
    while let Err(error) =
        client.play(workload.next_request(), workload.events(), &mut unused).await
    {
        if start.elapsed() > DISCOVERY_TIMEOUT {
            return Err(error.context(format!("{} does not route", proxy.name)));
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    Ok(Client::Http(Box::new(client)))
}
