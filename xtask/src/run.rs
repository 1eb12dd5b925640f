//! `cargo xtask run`: Warmlane on real pods or simulated ones, with or without Envoy.

mod plan;

use std::env;
use std::hash::{BuildHasher, RandomState};
use std::net::{Ipv4Addr, TcpStream};
use std::path::PathBuf;
use std::process::{Command, ExitCode, Stdio};

use anyhow::Result;

use self::plan::{Job, Plan};
use crate::custom_binary::{self, Features};
use crate::envoy::{self, EnvoyPorts};
use crate::ports::Ports;
use crate::supervisor::{End, Supervisor};
use crate::workspace::Build;
use crate::{process, tools};

pub(crate) const USAGE: &str = "\
cargo xtask run [--plugin PATH]... [--release] [--profile FILE] [--endpoints LIST] [--envoy | --replicas N] [FLAGS]...
       cargo xtask run [--plugin PATH]... [--release] COMMAND [ARGS]...";

/// Written out because clap cannot pick known options from among unknown ones.
pub(crate) const OPTIONS: &str = "      --profile FILE    The profile to route by
      --endpoints LIST  The pods, as host:port,host:port
      --envoy           Put a real Envoy in front
      --replicas N      Run the demo on N replicas that share state through a real Valkey
      --plugin PATH     Link the plugin crate in this folder; repeat it for more
      --release         Use the tuned build, as for real load. It takes minutes longer to make
      --debug           Build for a debugger

A COMMAND is one of Warmlane's, such as check, plugins, simulate or explain.
With neither --endpoints nor discovery in the profile, this runs a demo on simulated pods.";

#[derive(clap::Args)]
pub(crate) struct Run {
    /// Flags for Warmlane, which `cargo xtask run -- --help` lists
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    flags: Vec<String>,
}

impl Run {
    pub(crate) fn run(self) -> Result<ExitCode> {
        let plan = Plan::new(self.flags)?;
        if plan.envoy {
            return run_behind_envoy(&plan);
        }
        if plan.needs_store {
            return run_with_store(&plan);
        }
        process::hand_over(Command::new(build(&plan)?).args(plan.arguments()))
    }
}

fn build(plan: &Plan) -> Result<PathBuf> {
    let exports_traces =
        env::vars_os().any(|(name, _)| name.as_encoded_bytes().starts_with(b"OTEL_"));
    let features = if exports_traces { Features::Default } else { plan.features };
    let program = custom_binary::build(&plan.plugins, plan.build, features)?;
    if plan.job == Job::Server && plan.build != Build::Release {
        eprintln!("This build is for trying things out. For real load, add --release.");
    }
    Ok(program)
}

fn run_behind_envoy(plan: &Plan) -> Result<ExitCode> {
    // A missing tool should not wait for the build to be reported.
    let envoy = tools::envoy()?;
    let warmlane = build(plan)?;
    let ports = choose_ports(plan)?;

    let mut supervisor = Supervisor::new()?;
    envoy::start(&mut supervisor, &envoy, ports)?;
    eprintln!("Envoy listens on http://127.0.0.1:{}", ports.listener);
    run_supervised(supervisor, Command::new(warmlane).args(plan.arguments_behind(ports)))
}

fn run_with_store(plan: &Plan) -> Result<ExitCode> {
    let valkey = tools::valkey()?;
    let warmlane = build(plan)?;
    let (port, folder) = (Ports::default().any()?, tempfile::tempdir()?);

    let mut supervisor = Supervisor::new()?;
    let mut store = Command::new(valkey);
    store.args(["--bind", "127.0.0.1", "--port", &port.to_string(), "--save", ""]);
    supervisor.start("Valkey", store.current_dir(&folder).stdout(Stdio::null()))?;
    supervisor.wait_until(|| TcpStream::connect((Ipv4Addr::LOCALHOST, port)).is_ok())?;
    eprintln!("The replicas' store listens on redis://127.0.0.1:{port}");

    // The store is this run's alone, and the standard hasher has random keys.
    let secret = [0, 1].map(|part| format!("{:016x}", RandomState::new().hash_one(part))).concat();
    let mut warmlane = Command::new(warmlane);
    warmlane.args(plan.arguments()).arg(format!("--state-url=redis://127.0.0.1:{port}"));
    run_supervised(
        supervisor,
        warmlane.env("WARMLANE_STATE_SECRET", secret).env_remove("WARMLANE_STATE_PASSWORD"),
    )
}

fn run_supervised(supervisor: Supervisor, warmlane: &mut Command) -> Result<ExitCode> {
    match supervisor.run("Warmlane", warmlane)? {
        End::Exited(code) => Ok(code),
        End::Interrupted => Ok(ExitCode::SUCCESS),
    }
}

fn choose_ports(plan: &Plan) -> Result<EnvoyPorts> {
    let mut ports = Ports::default();
    let picker = match plan.grpc_port {
        Some(port) => ports.exactly(port)?,
        None => ports.preferably(EnvoyPorts::DEFAULT.picker)?,
    };
    Ok(EnvoyPorts { listener: ports.preferably(EnvoyPorts::DEFAULT.listener)?, picker })
}
