//! The program under test.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::process::Command;

use super::metrics::Metrics;
use super::process::Process;
use super::wait::eventually_eq;

/// The flag for the shipped profile that has `usage-logger`.
pub(crate) const LOG_USAGE: &str =
    concat!("--config-file=", env!("CARGO_MANIFEST_DIR"), "/profiles/usage-log.yaml");

pub(crate) const PLAINTEXT: &str = "--secure-serving=false";

pub(crate) const TRUST_FRONT_HOP: &str = "--trust-front-hop";

/// A Warmlane that is ready for requests.
pub(crate) struct Warmlane {
    pub(crate) process: Process,
    pub(crate) grpc: SocketAddr,
    pub(crate) health: SocketAddr,
    pub(crate) http: SocketAddr,
    pub(crate) admin: SocketAddr,
    pub(crate) metrics: SocketAddr,
}

/// The binary with `arguments`.
pub(crate) fn command(arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_warmlane"));
    command.args(arguments);
    command
}

/// Runs `command` on free loopback ports.
pub(crate) fn spawn(mut command: Command) -> Process {
    command.env_remove("RUST_LOG").args(["--bind=127.0.0.1", "--admin-addr=127.0.0.1:0"]);
    command.args(["--grpc-port=0", "--grpc-health-port=0", "--http-port=0", "--metrics-port=0"]);
    Process::spawn(command)
}

pub(crate) fn endpoints_flag(pods: &[SocketAddr]) -> String {
    let pods: Vec<_> = pods.iter().map(SocketAddr::to_string).collect();
    format!("--endpoints={}", pods.join(","))
}

/// The flag for a profile of `plugins` and one scheduling profile of `scheduling`, both YAML lists.
pub(crate) fn profile_flag(plugins: &str, scheduling: &str) -> String {
    format!(
        "--config-text={{apiVersion: llm-d.ai/v1alpha1, kind: EndpointPickerConfig, \
         plugins: {plugins}, schedulingProfiles: [{{name: default, plugins: {scheduling}}}]}}"
    )
}

impl Warmlane {
    /// Serves `pods`, or what the profile discovers if there are none, without TLS.
    pub(crate) async fn start(pods: &[SocketAddr], flags: &[&str]) -> Self {
        let mut command = command(flags);
        command.arg(PLAINTEXT).args((!pods.is_empty()).then(|| endpoints_flag(pods)));
        Self::launch(command).await
    }

    pub(crate) async fn launch(command: Command) -> Self {
        let process = spawn(command);
        process.line_with("INFO ready").await;
        Self::listening(process).await
    }

    /// Waits only for its ports to open.
    pub(crate) async fn listening(process: Process) -> Self {
        let port = async |flag: &str| {
            let line = process.line_with(&format!("listening port={flag} ")).await;
            field(&line, "address").parse().unwrap()
        };
        Self {
            grpc: port("grpc-port").await,
            health: port("grpc-health-port").await,
            http: port("http-port").await,
            admin: port("admin-addr").await,
            metrics: port("metrics-port").await,
            process,
        }
    }

    pub(crate) async fn metrics(&self) -> Metrics {
        Metrics::read(self.metrics).await
    }

    /// Waits until exactly `count` requests are in flight.
    pub(crate) async fn await_in_flight(&self, count: u64) {
        eventually_eq(count, async || self.metrics().await.sum("llm_d_epp_inflight_requests"))
            .await;
    }

    /// Waits until nothing counts against the limits on memory and on streams.
    pub(crate) async fn await_nothing_held(&self) {
        eventually_eq([0, 0], async || {
            let metrics = self.metrics().await;
            ["warmlane_buffered_bytes", "warmlane_open_streams"].map(|name| metrics.sum(name))
        })
        .await;
    }

    /// The value of `name` in each line that `usage-logger` has written.
    pub(crate) fn logged(&self, name: &str) -> Vec<String> {
        let lines = self.process.lines().into_iter().filter(|line| line.contains("request ended"));
        lines.map(|line| field(&line, name).to_owned()).collect()
    }

    /// Waits until the log and the metrics agree that these are the `outcomes` of all requests that
    /// were given a pod, and that nothing is in flight. It needs [`LOG_USAGE`].
    pub(crate) async fn assert_ended(&self, outcomes: &[&str]) {
        let expected = Ledger {
            started: outcomes.len() as u64,
            logged: tally(outcomes),
            counted: tally(outcomes),
            gauges: [0; 3],
        };
        eventually_eq(expected, async || {
            let metrics = self.metrics().await;
            Ledger {
                started: metrics.sum("llm_d_epp_request_total"),
                logged: tally(&self.logged("outcome")),
                counted: metrics.above_zero("warmlane_requests_ended_total", "outcome"),
                gauges: GAUGES.map(|name| metrics.sum(name)),
            }
        })
        .await;
    }
}

/// The gauges that count what is in flight.
pub(crate) const GAUGES: [&str; 3] =
    ["llm_d_epp_request_running", "llm_d_epp_inflight_requests", "llm_d_epp_inflight_tokens"];

#[derive(Debug, PartialEq)]
struct Ledger {
    started: u64,
    logged: BTreeMap<String, u64>,
    counted: BTreeMap<String, u64>,
    gauges: [u64; 3],
}

fn tally(outcomes: &[impl ToString]) -> BTreeMap<String, u64> {
    let mut counts = BTreeMap::new();
    for outcome in outcomes {
        *counts.entry(outcome.to_string()).or_default() += 1;
    }
    counts
}

fn field<'a>(line: &'a str, name: &str) -> &'a str {
    let value = line.split(' ').find_map(|word| word.strip_prefix(name)?.strip_prefix('='));
    value.unwrap_or_else(|| panic!("there is no {name} in {line:?}")).trim_matches('"')
}
