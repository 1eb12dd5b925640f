//! `cargo xtask vllm`: the precise index against one real vLLM on the CPU.
//!
//! It passes if every turn's predicted cached tokens equal those that vLLM reports, and vLLM has evicted.
//! It needs 5 GB of memory.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, bail};

use crate::ports::Ports;
use crate::process::log_to;
use crate::supervisor::{End, Supervisor};
use crate::tools;
use crate::workspace::{self, Build};

#[derive(clap::Args)]
pub(crate) struct Python {
    /// A Python that has vLLM, instead of fetching one
    #[arg(long, value_name = "PROGRAM")]
    python: Option<PathBuf>,
}

impl Python {
    /// The Python that was given, or else a fetched one.
    pub(crate) fn find(self) -> Result<PathBuf> {
        self.python.map_or_else(tools::vllm, Ok)
    }
}

#[derive(clap::Args)]
pub(crate) struct Vllm {
    #[command(flatten)]
    python: Python,
    /// Leave vLLM's render endpoints off, so that tokens come from /tokenize
    #[arg(long)]
    no_render: bool,
}

impl Vllm {
    pub(crate) fn run(self) -> Result<ExitCode> {
        let python = self.python.find()?;
        let model = tools::model_folder(&python)?;
        let warmlane = workspace::build("warmlane", Build::Quick)?;
        let logs = workspace::target()?.join("vllm-logs");
        fs::create_dir_all(&logs).with_context(|| format!("cannot create {}", logs.display()))?;
        eprintln!("The servers log to {}", logs.display());

        let layout = Layout::on_free_ports()?;
        let mut vllm = layout.vllm_command(&python, &model);
        vllm.args((!self.no_render).then_some("--enable-scale-out"));
        let mut supervisor = Supervisor::new()?;
        supervisor.start(
            "Warmlane",
            log_to(&mut layout.warmlane_command(&warmlane), &logs.join("warmlane.log"))?,
        )?;
        supervisor.start("vLLM", log_to(&mut vllm, &logs.join("vllm.log"))?)?;
        match supervisor.run("the check", &mut layout.check_command(&python))? {
            End::Exited(code) => Ok(code),
            End::Interrupted => bail!("interrupted before the check ended"),
        }
    }
}

/// The loopback port of each part.
struct Layout {
    vllm: u16,
    events: u16,
    replay: u16,
    http: u16,
    metrics: u16,
}

impl Layout {
    fn on_free_ports() -> Result<Self> {
        let mut ports = Ports::default();
        Ok(Self {
            vllm: ports.any()?,
            events: ports.any()?,
            replay: ports.any()?,
            http: ports.any()?,
            metrics: ports.any()?,
        })
    }

    /// vLLM connects to an address that has no `*`, which keeps its events on loopback.
    fn warmlane_command(&self, program: &Path) -> Command {
        let Self { vllm, events, replay, http, metrics } = self;
        let profile = format!(
            "apiVersion: llm-d.ai/v1alpha1
kind: EndpointPickerConfig
plugins:
  - {{type: token-producer, parameters: {{alwaysTokenize: true}}}}
  - type: precise-prefix-cache-producer
    parameters:
      kvEventsConfig:
        zmqEndpoint: tcp://127.0.0.1:{events}
        podDiscoveryConfig: {{replaySocketPort: {replay}}}
  - {{type: prefix-cache-scorer, parameters: {{prefixMatchInfoProducerName: precise-prefix-cache-producer}}}}"
        );
        let mut command = Command::new(program);
        command
            .args(["--config-text", &profile, &format!("--endpoints=127.0.0.1:{vllm}")])
            .args([format!("--http-port={http}"), format!("--metrics-port={metrics}")])
            .args([
                "--bind=127.0.0.1",
                "--grpc-port=0",
                "--grpc-health-port=0",
                "--admin-addr=off",
            ]);
        command
    }

    /// Its cache has room for about two of the chats, so that it has to evict.
    fn vllm_command(&self, python: &Path, model: &Path) -> Command {
        let Self { vllm, events, replay, .. } = self;
        let publishing = format!(
            r#"{{"enable_kv_cache_events": true, "publisher": "zmq", "endpoint": "tcp://127.0.0.1:{events}",
                "replay_endpoint": "tcp://127.0.0.1:{replay}", "topic": "kv@127.0.0.1:{vllm}@chat"}}"#
        );
        let mut command = Command::new(python);
        command
            .args([
                "-m",
                "vllm.entrypoints.openai.api_server",
                "--served-model-name=chat",
                "--model",
            ])
            .arg(model)
            .args([
                "--host=127.0.0.1",
                &format!("--port={vllm}"),
                "--dtype=float32",
                "--enforce-eager",
            ])
            .args(["--max-model-len=512", "--block-size=32", "--num-gpu-blocks-override=20"])
            .args(["--enable-prefix-caching", "--enable-prompt-tokens-details"])
            .args(["--kv-events-config", &publishing])
            .envs([
                ("VLLM_NO_USAGE_STATS", "1"),
                ("DO_NOT_TRACK", "1"),
                ("HF_HUB_OFFLINE", "1"),
                ("VLLM_HOST_IP", "127.0.0.1"),
                ("GLOO_SOCKET_IFNAME", "lo"),
                ("VLLM_CPU_KVCACHE_SPACE", "1"),
                ("VLLM_CPU_OMP_THREADS_BIND", "nobind"),
                ("OMP_NUM_THREADS", "1"),
            ]);
        command
    }

    fn check_command(&self, python: &Path) -> Command {
        let url = |port| format!("http://127.0.0.1:{port}");
        let mut command = Command::new(python);
        command
            .arg(workspace::root().join("xtask/python/three_turns.py"))
            .args([
                "--gateway",
                &url(self.http),
                "--warmlane",
                &url(self.metrics),
                "--server",
                &url(self.vllm),
            ])
            .env("no_proxy", "127.0.0.1");
        command
    }
}
