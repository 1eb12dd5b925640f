//! Starts the servers that are compared.

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use tokio::net::TcpStream;

use crate::options::Options;
use crate::pods::Pods;
use crate::process::Process;

const ENVOY_CONFIG: &str = include_str!("../../../configs/envoy/envoy.yaml");
const START_TIMEOUT: Duration = Duration::from_mins(1);

/// How long a proxy may refuse requests while it finds its pods.
pub(crate) const DISCOVERY_TIMEOUT: Duration = Duration::from_mins(1);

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

/// Starts the servers, and what they need around them.
pub(crate) struct Launcher<'a> {
    options: &'a Options,
    /// The core of the servers that are measured, once they are pinned.
    server_core: Option<CpuSet>,
}

impl<'a> Launcher<'a> {
    pub(crate) fn new(options: &'a Options) -> Self {
        Self { options, server_core: None }
    }

    /// From now on the measured servers get one core. This thread, Envoy and Valkey get another.
    pub(crate) fn pin(&mut self) -> Result<()> {
        if !self.options.unpinned {
            let allowed = sched_getaffinity(None)?;
            let cores = || (0..CpuSet::MAX_CPU).filter(|&core| allowed.is_set(core));
            let (mut load, mut server) = (CpuSet::new(), CpuSet::new());
            load.set(cores().next().context("there is no core")?);
            server.set(cores().nth(1).context("with only one core, add --unpinned")?);
            sched_setaffinity(None, &load)?;
            self.server_core = Some(server);
        }
        Ok(())
    }

    /// The name and the path of each Warmlane binary to compare. The one under test is last.
    pub(crate) fn programs(&self) -> impl Iterator<Item = (&str, &Path)> {
        let baseline = self.options.baseline.as_deref().map(|path| ("baseline", path));
        baseline.into_iter().chain([self.program("warmlane")])
    }

    /// The binary under test, to be called `name`.
    pub(crate) fn program<'b>(&'b self, name: &'b str) -> (&'b str, &'b Path) {
        (name, &self.options.warmlane)
    }

    pub(crate) async fn echo(&self) -> Result<Server> {
        self.floor("echo", &[]).await
    }

    pub(crate) async fn relay(&self, pod: SocketAddr) -> Result<Server> {
        self.floor("relay", &[&format!("--relay-to={pod}")]).await
    }

    async fn floor(&self, name: &str, flags: &[&str]) -> Result<Server> {
        let (address, mut command) = (free_address()?, Command::new(std::env::current_exe()?));
        command.arg(format!("--floor-on={address}")).args(flags);
        start(name, &mut command, address, self.server_core).await
    }

    pub(crate) async fn warmlane(
        &self,
        program: (&str, &Path),
        profile: &str,
        pods: impl Iterator<Item = SocketAddr>,
        front: Front,
    ) -> Result<Server> {
        let flags = ["-v=0", "--config-text", profile, &endpoints_flag(pods)];
        self.warmlane_at(free_address()?, program, front, &flags, Stdio::inherit()).await
    }

    /// A Warmlane on free loopback ports, but for any that `flags` set.
    pub(crate) async fn warmlane_with(
        &self,
        name: &str,
        front: Front,
        flags: &[&str],
        log: Stdio,
    ) -> Result<Server> {
        self.warmlane_at(free_address()?, self.program(name), front, flags, log).await
    }

    /// A Warmlane with the default profile, and so many workers.
    pub(crate) async fn on_threads(
        &self,
        name: &str,
        threads: usize,
        pods: impl Iterator<Item = SocketAddr>,
    ) -> Result<Server> {
        let address = free_address()?;
        let mut command = warmlane_command(&self.options.warmlane, Front::ExtProc, address);
        command.env("TOKIO_WORKER_THREADS", threads.to_string());
        start(name, command.args(["-v=0", &endpoints_flag(pods)]), address, self.server_core).await
    }

    async fn warmlane_at(
        &self,
        address: SocketAddr,
        (name, program): (&str, &Path),
        front: Front,
        flags: &[&str],
        log: Stdio,
    ) -> Result<Server> {
        let mut command = warmlane_command(program, front, address);
        start(name, command.args(flags).stderr(log), address, self.server_core).await
    }

    /// A Warmlane with the default profile, which shares its state if there is a `store`.
    pub(crate) async fn replica(
        &self,
        address: SocketAddr,
        pods: impl Iterator<Item = SocketAddr>,
        store: Option<&Server>,
        flags: &[&str],
    ) -> Result<Server> {
        let mut own = vec!["-v=0".to_owned(), endpoints_flag(pods)];
        own.extend(store.map(|store| format!("--state-url=redis://{}", store.address)));
        let flags: Vec<_> = own.iter().map(String::as_str).chain(flags.iter().copied()).collect();
        self.warmlane_at(address, self.program("replica"), Front::ExtProc, &flags, Stdio::null())
            .await
    }

    pub(crate) async fn valkey(&self) -> Result<Server> {
        let (address, mut command) = (free_address()?, Command::new(&self.options.valkey));
        command.args(["--bind", "127.0.0.1", "--save", "", "--port", &address.port().to_string()]);
        start("Valkey", &mut command, address, None).await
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
        start("Envoy", &mut command, address, None).await
    }

    /// The other routers that the options name. One is a fork of the other, so they take the same flags.
    /// They route by cached prefix, and are spared all other work that can be turned off.
    pub(crate) async fn rivals(&self, pods: &Pods) -> Result<Vec<Server>> {
        let mut servers = Vec::new();
        for (name, program, first_words) in [
            ("smg", &self.options.smg, &["launch", "--backend=vllm"][..]),
            ("vllm-router", &self.options.vllm_router, &[]),
        ] {
            let Some(mut command) = program.as_ref().map(Command::new) else { continue };
            let (address, metrics) = (free_address()?, free_address()?);
            command.args(first_words).args(["--policy=cache_aware", "--log-level=error"]);
            command.args(["--disable-retries", "--disable-circuit-breaker"]);
            command.args(["--host=127.0.0.1", "--prometheus-host=127.0.0.1"]);
            command.arg(format!("--port={}", address.port()));
            command.arg(format!("--prometheus-port={}", metrics.port()));
            command.arg("--worker-urls").args(pods.addresses().map(|it| format!("http://{it}")));
            servers.push(start(name, &mut command, address, self.server_core).await?);
        }
        Ok(servers)
    }
}

fn warmlane_command(program: &Path, front: Front, address: SocketAddr) -> Command {
    let mut command = Command::new(program);
    command
        .env("WARMLANE_STATE_SECRET", "the secret of the benchmark")
        .env_remove("WARMLANE_STATE_PASSWORD");
    command.args(["--bind=127.0.0.1", "--admin-addr=127.0.0.1:0", "--secure-serving=false"]);
    command.args(["--grpc-port=0", "--grpc-health-port=0", "--metrics-port=0"]);
    let port = if front == Front::Http { "http" } else { "grpc" };
    command.arg(format!("--{port}-port={}", address.port()));
    command
}

pub(crate) fn endpoints_flag(pods: impl Iterator<Item = SocketAddr>) -> String {
    let endpoints: Vec<String> = pods.map(|address| address.to_string()).collect();
    format!("--endpoints={}", endpoints.join(","))
}

async fn start(
    name: &str,
    command: &mut Command,
    address: SocketAddr,
    core: Option<CpuSet>,
) -> Result<Server> {
    // A child inherits the cores of the thread that starts it.
    let own = sched_getaffinity(None)?;
    sched_setaffinity(None, &core.unwrap_or(own))?;
    let child =
        command.stdout(Stdio::null()).spawn().with_context(|| format!("cannot start {name}"))?;
    sched_setaffinity(None, &own)?;
    let (mut process, start) = (Process::from(child), Instant::now());
    while TcpStream::connect(address).await.is_err() {
        ensure!(!process.has_ended() && start.elapsed() < START_TIMEOUT, "{name} did not start");
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    Ok(Server { name: name.to_owned(), address, process })
}

pub(crate) fn free_address() -> Result<SocketAddr> {
    Ok(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?)
}
