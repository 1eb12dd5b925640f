//! Replicas behind a real Envoy: their hit rate, and what it costs to lose one, restart all, or lose the store.

mod traffic;

use std::cell::Cell;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use futures_util::future::try_join_all;
use rustix::process::Signal;
use serde_json::json;
use tokio::time::sleep;
use warmlane_sim::{PodConfig, SimPod};

use self::traffic::{TURNS, Traffic, USERS, Window};
use super::live::client::Client;
use crate::servers::{Launcher, Server, free_address};
use crate::table;

const PODS: usize = 8;
const WARM_UP: Duration = Duration::from_secs(10);
const WINDOW: Duration = Duration::from_secs(30);
/// Shorter than a chat, so that a replica that started cold would show.
const AFTER_RESTART: Duration = Duration::from_secs(5);
const LONGEST_STALE_LOAD: Duration = Duration::from_secs(10);

struct Deployment<'a> {
    launcher: &'a Launcher<'a>,
    pods: &'a [SimPod],
    store: Option<Server>,
    replicas: Vec<Replica>,
}

struct Replica {
    server: Server,
    metrics: SocketAddr,
}

pub(crate) async fn run(launcher: &Launcher<'_>) -> Result<()> {
    table::start(
        &format!(
            "Replicas behind a real Envoy: {USERS} users in chats of {TURNS} turns, {PODS} simulated pods"
        ),
        &["Replicas", "Requests", "Failed", "Hit rate", "Mean TTFT ms"],
    );
    let steady = async |name, _: &mut Deployment<'_>, traffic: &Traffic<'_>| {
        watch(name, traffic, pause(WINDOW)).await
    };
    let single =
        deploy(launcher, 1, false, async |it, traffic| steady("One", it, traffic).await).await?;
    deploy(launcher, 3, false, async |it, traffic| {
        steady("Three that do not share", it, traffic).await
    })
    .await?;
    deploy(launcher, 3, true, async |deployment, traffic| {
        let shared = steady("Three that share", deployment, traffic).await?;
        let (killing, (open, stale_for)) = traffic.watch(deployment.kill_one(&traffic.client)).await?;
        print_row("... while one is killed", killing);
        deployment.start_again(0).await?;
        sleep(WARM_UP).await;

        let rolling = watch("... while each is restarted in turn", traffic, deployment.roll()).await?;
        let after = watch("... in the 5 s after that", traffic, pause(AFTER_RESTART)).await?;
        let outage = watch("... while the store is stopped for 30 s", traffic, deployment.stop_store()).await?;
        sleep(AFTER_RESTART).await;
        let back = watch("... from 5 s after it is back", traffic, pause(WARM_UP)).await?;
        println!("\nThe killed replica had {open} open streams, and its load counted for {stale_for:.1?} more.");

        ensure!((single.hit_rate - shared.hit_rate) <= 0.02, "sharing loses over 2 points of hit rate");
        ensure!(killing.failures <= open && stale_for <= LONGEST_STALE_LOAD, "a killed replica cost too much");
        ensure!(shared.hit_rate - after.hit_rate <= 0.05, "a rolling restart loses over 5 points of hit rate");
        ensure!([shared, rolling, after, outage, back].iter().all(|it| it.failures == 0), "requests failed");
        Ok(())
    })
    .await
}

/// Starts `count` replicas on new pods, and lets `script` act on them under traffic.
async fn deploy<T>(
    launcher: &Launcher<'_>,
    count: usize,
    shares: bool,
    script: impl AsyncFnOnce(&mut Deployment<'_>, &Traffic<'_>) -> Result<T>,
) -> Result<T> {
    let pods = try_join_all((0..PODS).map(|_| SimPod::start(PodConfig::default()))).await?;
    let store = if shares { Some(launcher.valkey().await?) } else { None };
    let mut deployment = Deployment { launcher, pods: &pods, store, replicas: Vec::new() };
    for _ in 0..count {
        deployment.replicas.push(deployment.start(free_address()?).await?);
    }
    let ports: Vec<_> = deployment.replicas.iter().map(|it| it.server.address.port()).collect();
    let mut endpoints = vec!["- lb_endpoints:".to_owned()];
    endpoints.extend(ports[1..].iter().map(|port| {
        json!({"endpoint": {"address": {"socket_address": {"address": "127.0.0.1", "port_value": port}}}}).to_string()
    }));
    let edits = [
        ("port_value: 9002", &*format!("port_value: {}", ports[0])),
        ("- lb_endpoints:", &endpoints.join("\n              - ")),
        // As docs/scaling.md advises.
        ("tcp_health_check", "grpc_health_check"),
    ];
    let envoy = launcher.envoy_with(&edits).await?;
    let traffic = Traffic {
        client: Client::connect(envoy.address).await?,
        pods: &pods,
        failures: Cell::new(0),
    };
    let acting = async {
        sleep(WARM_UP).await;
        script(&mut deployment, &traffic).await
    };
    tokio::select! {
        result = acting => result,
        () = traffic.flow() => bail!("the traffic has ended"),
    }
}

impl Deployment<'_> {
    async fn start(&self, address: SocketAddr) -> Result<Replica> {
        let metrics = free_address()?;
        let flags = [
            "--health-checking",
            "--drain-timeout=2s",
            &format!("--metrics-port={}", metrics.port()),
        ];
        let pods = self.pods.iter().map(SimPod::address);
        let server = self.launcher.replica(address, pods, self.store.as_ref(), &flags).await?;
        Ok(Replica { server, metrics })
    }

    /// Starts a new process in place of one that is ending, and gives Envoy time to find it.
    async fn start_again(&mut self, position: usize) -> Result<()> {
        while !self.replicas[position].server.process.has_ended() {
            sleep(Duration::from_millis(20)).await;
        }
        self.replicas[position] = self.start(self.replicas[position].server.address).await?;
        pause(Duration::from_secs(2)).await
    }

    /// Returns the streams that it had open, and how long the others went on counting it.
    async fn kill_one(&self, client: &Client) -> Result<(usize, Duration)> {
        let gauge = async |replica: &Replica, name: &str| {
            let page = client.get(replica.metrics, "/metrics").await?;
            let line = page.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' '));
            anyhow::Ok(line.unwrap_or_default().trim_end_matches(".0").parse::<usize>()?)
        };
        let open = gauge(&self.replicas[0], "warmlane_open_streams").await?;
        self.replicas[0].server.process.signal(Signal::KILL)?;
        let killed = Instant::now();
        for survivor in &self.replicas[1..] {
            while gauge(survivor, "warmlane_state_peers").await? > 1 && killed.elapsed() < WINDOW {
                sleep(Duration::from_millis(100)).await;
            }
        }
        Ok((open, killed.elapsed()))
    }

    async fn roll(&mut self) -> Result<()> {
        for position in 0..self.replicas.len() {
            self.replicas[position].server.process.signal(Signal::TERM)?;
            self.start_again(position).await?;
        }
        Ok(())
    }

    async fn stop_store(&self) -> Result<()> {
        let signal = |signal| self.store.iter().try_for_each(|store| store.process.signal(signal));
        signal(Signal::STOP)?;
        sleep(WINDOW).await;
        signal(Signal::CONT)
    }
}

async fn watch(
    name: &str,
    traffic: &Traffic<'_>,
    meanwhile: impl Future<Output = Result<()>>,
) -> Result<Window> {
    let (window, ()) = traffic.watch(meanwhile).await?;
    print_row(name, window);
    Ok(window)
}

async fn pause(length: Duration) -> Result<()> {
    sleep(length).await;
    Ok(())
}

fn print_row(name: &str, Window { requests, failures, hit_rate, mean_ttft_ms }: Window) {
    table::row(&[
        &name,
        &requests,
        &failures,
        &format!("{hit_rate:.3}"),
        &format!("{mean_ttft_ms:.0}"),
    ]);
}
