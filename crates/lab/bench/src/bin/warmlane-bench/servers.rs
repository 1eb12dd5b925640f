//! Starts the servers that are compared.

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::thread::{CpuSet, sched_getcpu, sched_setaffinity};
use tokio::net::TcpStream;

use crate::Options;
use crate::pods::Pods;
use crate::process::Process;

const ENVOY_CONFIG: &str = include_str!("../../../configs/envoy/envoy.yaml");
const START_LIMIT: Duration = Duration::from_mins(1);

/// How long a proxy may refuse requests while it finds its pods.
pub(crate) const DISCOVERY_LIMIT: Duration = Duration::from_mins(1);

/// A running server.
pub(crate) struct Server {
    pub(crate) name: String,
    pub(crate) address: SocketAddr,
    pub(crate) process: Process,
}

/// Which of Warmlane's ports takes the load.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Front {
    ExtProc,
    Http,
}

/// Starts servers on the core that the load runs on.
pub(crate) struct Launcher<'a> {
    options: &'a Options,
}

impl<'a> Launcher<'a> {
    pub(crate) fn new(options: &'a Options) -> Self {
        Self { options }
    }

    /// Confines this thread to one core, and with it every process that it starts from now on.
    ///
    /// Taking turns on a core, client and server each handle many messages for each system call. That
    /// is the echo at its cheapest, and so the hardest comparison.
    pub(crate) fn pin(&self) -> Result<()> {
        if !self.options.unpinned {
            let mut core = CpuSet::new();
            core.set(sched_getcpu());
            sched_setaffinity(None, &core)?;
        }
        Ok(())
    }

    pub(crate) async fn echo(&self) -> Result<Server> {
        let address = free_address()?;
        let mut command = Command::new(std::env::current_exe()?);
        start("echo", command.arg(format!("--echo-on={address}")), address).await
    }

    pub(crate) async fn warmlane(
        &self,
        (name, profile): (&str, &str),
        pods: impl Iterator<Item = SocketAddr>,
        front: Front,
    ) -> Result<Server> {
        let endpoints: Vec<String> = pods.map(|address| address.to_string()).collect();
        let flags = ["-v=0", "--config-text", profile, "--endpoints", &endpoints.join(",")];
        self.warmlane_with(name, front, &flags, Stdio::inherit()).await
    }

    /// A Warmlane on free loopback ports, but for any that `flags` set.
    pub(crate) async fn warmlane_with(
        &self,
        name: &str,
        front: Front,
        flags: &[&str],
        log: Stdio,
    ) -> Result<Server> {
        self.warmlane_at(free_address()?, name, front, flags, log).await
    }

    async fn warmlane_at(
        &self,
        address: SocketAddr,
        name: &str,
        front: Front,
        flags: &[&str],
        log: Stdio,
    ) -> Result<Server> {
        let mut command = Command::new(&self.options.warmlane);
        command
            .env("WARMLANE_STATE_SECRET", "the secret of the benchmark")
            .env_remove("WARMLANE_STATE_PASSWORD");
        command.args(["--bind=127.0.0.1", "--admin-addr=127.0.0.1:0", "--secure-serving=false"]);
        command.args(["--grpc-port=0", "--grpc-health-port=0", "--metrics-port=0"]);
        let port = if front == Front::Http { "http" } else { "grpc" };
        command.arg(format!("--{port}-port={}", address.port())).args(flags).stderr(log);
        start(name, &mut command, address).await
    }

    /// A Warmlane with the default profile, which shares its state if there is a `store`.
    pub(crate) async fn replica(
        &self,
        address: SocketAddr,
        pods: impl Iterator<Item = SocketAddr>,
        store: Option<&Server>,
        flags: &[&str],
    ) -> Result<Server> {
        let endpoints: Vec<String> = pods.map(|address| address.to_string()).collect();
        let mut own = vec!["-v=0".to_owned(), format!("--endpoints={}", endpoints.join(","))];
        own.extend(store.map(|store| format!("--state-url=redis://{}", store.address)));
        let flags: Vec<_> = own.iter().map(String::as_str).chain(flags.iter().copied()).collect();
        self.warmlane_at(address, "replica", Front::ExtProc, &flags, Stdio::null()).await
    }

    pub(crate) async fn valkey(&self) -> Result<Server> {
        let (address, mut command) = (free_address()?, Command::new(&self.options.valkey));
        command.args(["--bind", "127.0.0.1", "--save", "", "--port", &address.port().to_string()]);
        start("Valkey", &mut command, address).await
    }

    /// An Envoy that asks `picker`.
    pub(crate) async fn envoy(&self, picker: &Server) -> Result<Server> {
        let port = format!("port_value: {}", picker.address.port());
        self.envoy_with(&[("port_value: 9002", &port)]).await
    }

    /// An Envoy of the shipped configuration, with each of `edits` made to its text.
    pub(crate) async fn envoy_with(&self, edits: &[(&str, &str)]) -> Result<Server> {
        let address = free_address()?;
        let mut config =
            ENVOY_CONFIG.replace("port_value: 8081", &format!("port_value: {}", address.port()));
        for (old, new) in edits {
            ensure!(
                config.matches(old).count() == 1,
                "Envoy's configuration must say {old:?} once"
            );
            config = config.replace(old, new);
        }
        let mut command = Command::new(&self.options.envoy);
        command.args([
            "--concurrency",
            "1",
            "--disable-hot-restart",
            "--log-level",
            "error",
            "--config-yaml",
            &config,
        ]);
        start("Envoy", &mut command, address).await
    }

    pub(crate) async fn smg(&self, pods: &Pods) -> Result<Server> {
        let (address, metrics) = (free_address()?, free_address()?);
        let mut command = Command::new(self.options.smg.as_ref().context("this part needs --smg")?);
        command.args(["launch", "--backend=vllm", "--policy=cache_aware", "--log-level=error"]);
        command.args(["--host=127.0.0.1", "--prometheus-host=127.0.0.1"]);
        command.args([
            format!("--port={}", address.port()),
            format!("--prometheus-port={}", metrics.port()),
        ]);
        command
            .arg("--worker-urls")
            .args(pods.addresses().map(|address| format!("http://{address}")));
        start("smg", &mut command, address).await
    }
}

async fn start(name: &str, command: &mut Command, address: SocketAddr) -> Result<Server> {
    let child =
        command.stdout(Stdio::null()).spawn().with_context(|| format!("cannot start {name}"))?;
    let (mut process, start) = (Process::from(child), Instant::now());
    while TcpStream::connect(address).await.is_err() {
        ensure!(!process.has_ended() && start.elapsed() < START_LIMIT, "{name} did not start");
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    Ok(Server { name: name.to_owned(), address, process })
}

pub(crate) fn free_address() -> Result<SocketAddr> {
    Ok(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?)
}
