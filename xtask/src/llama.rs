//! `cargo xtask llama`: the official OpenAI client, through Envoy and Warmlane, to two real
//! llama.cpp servers.
//!
//! It passes if each second turn has more tokens cached than its first turn's prompt, and no request stays
//! in flight. A question is shorter than one block of the index, so only the indexed answer can match.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, bail, ensure};

use crate::envoy::{self, EnvoyPorts};
use crate::ports::Ports;
use crate::process::log_to;
use crate::supervisor::{End, Supervisor};
use crate::tools;
use crate::workspace::{self, Build};

#[derive(clap::Args)]
pub(crate) struct Llama {
    /// Serve this GGUF chat model instead of fetching one
    #[arg(long, value_name = "FILE")]
    model: Option<PathBuf>,
    /// Check the release build of Warmlane
    #[arg(long)]
    release: bool,
}

impl Llama {
    pub(crate) fn run(self) -> Result<ExitCode> {
        if let Some(model) = &self.model {
            ensure!(model.is_file(), "--model: {} is not a file", model.display());
        }
        let envoy = tools::envoy()?;
        let llama_server = tools::llama_server()?;
        let python = tools::python()?;
        let model = self.model.map_or_else(|| tools::model(&python), Ok)?;
        let warmlane =
            workspace::build("warmlane", if self.release { Build::Release } else { Build::Quick })?;

        let logs = workspace::target()?.join("llama-logs");
        fs::create_dir_all(&logs).with_context(|| format!("cannot create {}", logs.display()))?;
        eprintln!("The servers log to {}", logs.display());

        let layout = Layout::on_free_ports()?;
        let mut supervisor = Supervisor::new()?;
        for (number, port) in (1..).zip(layout.servers) {
            let mut server = llama_command(&llama_server, &model, port);
            supervisor.start(
                "llama-server",
                log_to(&mut server, &logs.join(format!("server-{number}.log")))?,
            )?;
        }
        supervisor.start(
            "Warmlane",
            log_to(&mut layout.warmlane_command(&warmlane), &logs.join("warmlane.log"))?,
        )?;
        envoy::start(&mut supervisor, &envoy, layout.envoy)?;
        match supervisor.run("the check", &mut layout.check_command(&python))? {
            End::Exited(code) => Ok(code),
            End::Interrupted => bail!("interrupted before the check ended"),
        }
    }
}

/// The loopback port of each part.
struct Layout {
    envoy: EnvoyPorts,
    metrics: u16,
    servers: [u16; 2],
}

impl Layout {
    fn on_free_ports() -> Result<Self> {
        let mut ports = Ports::default();
        Ok(Self {
            envoy: EnvoyPorts { listener: ports.any()?, picker: ports.any()? },
            metrics: ports.any()?,
            servers: [ports.any()?, ports.any()?],
        })
    }

    fn warmlane_command(&self, program: &Path) -> Command {
        let mut command = Command::new(program);
        command
            .arg("--config-file")
            .arg(workspace::root().join("xtask/llama-profile.yaml"))
            .arg(format!(
                "--endpoints={}",
                self.servers.map(|port| format!("127.0.0.1:{port}")).join(",")
            ))
            .args([
                "--bind=127.0.0.1",
                "--grpc-health-port=0",
                "--admin-addr=off",
                &format!("--metrics-port={}", self.metrics),
            ])
            .args(self.envoy.warmlane_flags());
        command
    }

    fn check_command(&self, python: &Path) -> Command {
        let url = |port| format!("http://127.0.0.1:{port}");
        let mut command = Command::new(python);
        command
            .arg(workspace::root().join("xtask/python/two_turns.py"))
            .args([
                "--gateway",
                &url(self.envoy.listener),
                "--warmlane",
                &url(self.metrics),
                "--servers",
            ])
            .args(self.servers.map(url))
            .env("no_proxy", "127.0.0.1");
        command
    }
}

fn llama_command(program: &Path, model: &Path, port: u16) -> Command {
    let mut command = Command::new(program);
    command
        .arg("--model")
        .arg(model)
        .args(["--alias", "chat", "--host", "127.0.0.1", "--port", &port.to_string(), "--metrics"])
        .args(["--ctx-size", "2048", "--parallel", "1", "--threads", "1"]);
    command
}
