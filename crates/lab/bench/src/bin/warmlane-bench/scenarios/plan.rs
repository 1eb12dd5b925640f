//! Records live traffic, has `warmlane plan` size a fleet for more of it, and plays that live on such a fleet.

use std::fs;
use std::net::SocketAddr;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use http::Method;
use serde_json::Value;
use warmlane_sim::{EngineConfig, PodConfig, SimPod};
use warmlane_workload::{Generator, Workload};

use super::live::client::Client;
use crate::servers::{Front, Launcher, Server, free_address};
use crate::table;

const REQUESTS: usize = 500;
const RECORDED_PODS: u64 = 6;
const RECORDED_SPEED: f64 = 10.0;

/// The plan is for this many times the recorded load.
const GROWTH: f64 = 2.0;
const GOAL_MS: f64 = 1500.0;

pub(crate) async fn run(launcher: &Launcher<'_>) -> Result<()> {
    let workload = Generator::NoReuse.generate(REQUESTS, 1);
    let file = tempfile::NamedTempFile::new()?;
    let (fleet, admin) = (Fleet::start(launcher, RECORDED_PODS).await?, |it: &Fleet| {
        format!("http://{}/api/v1/recording", it.admin)
    });
    let recording = fleet.client.open(Method::POST, &admin(&fleet)).await?;
    let traffic = async {
        fleet.play(&workload, RECORDED_SPEED).await?;
        fleet.client.open(Method::DELETE, &admin(&fleet)).await
    };
    let (text, _) = tokio::try_join!(Client::read(recording), traffic)?;
    fs::write(&file, text.0)?;
    drop(fleet);

    let mut command = Command::new(launcher.program("plan").1);
    command.args([
        "plan",
        "--json",
        &format!("--speed={GROWTH}"),
        &format!("--ttft-goal={GOAL_MS}ms"),
        "--trace",
    ]);
    let output = command.arg(file.path()).stderr(Stdio::inherit()).output()?;
    ensure!(output.status.success(), "`warmlane plan` failed");
    let plan: Value = serde_json::from_slice(&output.stdout)?;
    let (answer, check) = (&plan["profiles"][0], &plan["check"]);
    let pods =
        answer["pods"].as_u64().filter(|&pods| pods > 2).context("the plan needs under 3 pods")?;

    table::start(
        &format!(
            "`plan` for a p90 TTFT of {GOAL_MS} ms, against live pods. It learned {}",
            plan["fleet"]
        ),
        &["Load", "Pods", "Live p90 TTFT, ms", "Simulated"],
    );
    let p90 =
        |figures: &Value| format!("{:.0}", figures["ttft_ms"]["p90"].as_f64().unwrap_or(f64::NAN));
    table::row(&[&"recorded", &RECORDED_PODS, &p90(&check["recorded"]), &p90(&check["replayed"])]);
    let mut are_met = Vec::new();
    for pods in [pods, pods - 2] {
        let live =
            Fleet::start(launcher, pods).await?.play(&workload, GROWTH * RECORDED_SPEED).await?;
        let trial = answer["trials"].as_array().into_iter().flatten().find(|it| it["pods"] == pods);
        table::row(&[
            &format!("{GROWTH} times that"),
            &pods,
            &format!("{live:.0}"),
            &trial.map(p90).unwrap_or_default(),
        ]);
        are_met.push(live <= GOAL_MS);
    }
    ensure!(
        are_met == [true, false],
        "the plan's answer must meet the SLO, and two pods fewer must not"
    );
    Ok(())
}

/// Pods in real time, behind a Warmlane.
struct Fleet {
    client: Client,
    admin: SocketAddr,
    _servers: (Server, Vec<SimPod>),
}

impl Fleet {
    async fn start(launcher: &Launcher<'_>, pods: u64) -> Result<Self> {
        // Unlike the simulator's default, and unlike the learner's first guess.
        let engine = EngineConfig {
            step_ms: 12.0,
            prefill_token_ms: 0.08,
            decode_token_ms: 0.1,
            ..EngineConfig::default()
        };
        let config = PodConfig { engine, ..PodConfig::default() };
        let pods = try_join_all((0..pods).map(|_| SimPod::start(config.clone()))).await?;
        let addresses: Vec<String> = pods.iter().map(|pod| pod.address().to_string()).collect();
        let admin = free_address()?;
        let flags =
            ["-v=0", "--endpoints", &addresses.join(","), "--admin-addr", &admin.to_string()];
        let server =
            launcher.warmlane_with("warmlane", Front::Http, &flags, Stdio::inherit()).await?;
        Ok(Self { client: Client::connect(server.address).await?, admin, _servers: (server, pods) })
    }

    /// Returns the p90 TTFT in milliseconds.
    async fn play(&self, workload: &Workload, speed: f64) -> Result<f64> {
        let timings =
            try_join_all(workload.conversations().iter().map(|it| self.client.converse(it, speed)))
                .await?;
        let times = timings.iter().flatten().filter_map(|it| it.first_token);
        Ok(table::quantile(times.map(|time| time.as_secs_f64() * 1e3), 0.9))
    }
}
