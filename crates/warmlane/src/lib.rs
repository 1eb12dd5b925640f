//! An Endpoint Picker for LLM serving that routes by cached prefix and by load.
//!
//! This library is the whole program. A binary with plugins of its own links their crates and calls
//! [`main`]:
//!
//! ```no_run
//! # use warmlane as my_plugins;
//! use my_plugins as _;
//!
//! fn main() -> std::process::ExitCode {
//!     warmlane::main()
//! }
//! ```

#![expect(clippy::disallowed_methods, reason = "this crate wires the program to the real world")]
#![cfg_attr(not(feature = "lab"), expect(dead_code, reason = "only the demo reads some fields"))]

mod admin_port;
#[cfg(feature = "mimalloc")]
mod allocator;
#[cfg(feature = "lab")]
mod demo;
mod discovery;
mod flags;
mod grpc;
#[cfg_attr(not(feature = "kubernetes"), path = "kubernetes/absent.rs")]
mod kubernetes;
mod listen;
mod logging;
mod memory;
mod metrics_port;
mod pod_key;
mod profile;
mod readiness;
mod reload;
mod routing;
mod server;
#[cfg_attr(not(feature = "shared-state"), path = "sharing/absent.rs")]
mod sharing;
mod signals;
mod tls;
#[cfg(any(test, not(feature = "lab")))]
mod without_lab;
#[cfg(not(feature = "otlp"))]
mod without_otlp;

use std::env;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Context;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tracing::level_filters::LevelFilter;
#[cfg(feature = "lab")]
use warmlane_lab as lab;
#[cfg(feature = "kv-events")]
use warmlane_precise as _;
// A plugin crate registers itself, but only if something links it.
use {
    warmlane_baselines as _, warmlane_caches as _, warmlane_compat as _, warmlane_cost as _,
    warmlane_discovery as _, warmlane_expressions as _, warmlane_failures as _, warmlane_flow as _,
    warmlane_keys as _, warmlane_labels as _, warmlane_latency as _, warmlane_load as _,
    warmlane_logging as _, warmlane_parsers as _, warmlane_pickers as _, warmlane_prefix as _,
    warmlane_profiles as _, warmlane_scraping as _, warmlane_sessions as _,
};

use crate::flags::{Cli, Command};
use crate::server::Server;
use crate::signals::Signals;
#[cfg(not(feature = "lab"))]
use crate::without_lab as lab;

/// How long the exit waits for a thread that is stuck, as in reading a pipe or looking up a name.
const BLOCKED_THREAD_LIMIT: Duration = Duration::from_secs(3);

/// Runs Warmlane on the process's arguments, with every plugin that is linked in.
pub fn main() -> ExitCode {
    let cli = Cli::read(env::args_os()).unwrap_or_else(|error| error.exit());
    let logs_json = cli.server.log.format() == logging::Format::Json;
    match run(cli) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if logs_json => {
            tracing::error!("{error:#}");
            ExitCode::FAILURE
        }
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(cli: Cli) -> anyhow::Result<()> {
    match cli.command {
        None => serve(async |mut signals| {
            let log = &cli.server.log;
            logging::start(log.level().unwrap_or(LevelFilter::INFO), log.format());
            let Some(server) = signals.unless_stopped(Server::start(cli.server)).await else {
                return Ok(());
            };
            server?.run(signals).await
        }),
        #[cfg(not(feature = "lab"))]
        Some(Command::Demo(_)) => Err(lab::error()),
        #[cfg(feature = "lab")]
        Some(Command::Demo(flags)) => serve(async |signals| demo::run(*flags, signals).await),
        Some(Command::Check(command)) => offline(|| command.run()),
        Some(Command::Plugins(command)) => command.run(),
        Some(Command::Schema(command)) => command.run(),
        Some(Command::Explain(command)) => command.run(),
        Some(Command::Simulate(command)) => offline(|| command.run()),
        Some(Command::Plan(command)) => offline(|| command.run()),
        Some(Command::Tune(command)) => offline(|| command.run()),
        Some(Command::Compare(command)) => offline(|| command.run()),
    }
}

fn serve(command: impl AsyncFnOnce(Signals) -> anyhow::Result<()>) -> anyhow::Result<()> {
    allow_all_open_files();
    let runtime = tokio::runtime::Runtime::new().context("cannot start the runtime")?;
    #[cfg(feature = "mimalloc")]
    runtime.spawn(allocator::return_freed_memory());
    let result = runtime.block_on(async { command(Signals::listen()?).await });
    // This drops every task, which ends the requests that are still in flight.
    runtime.shutdown_timeout(BLOCKED_THREAD_LIMIT);
    result
}

/// Runs a command that needs neither the runtime nor a handler for signals.
fn offline(command: impl FnOnce() -> anyhow::Result<()>) -> anyhow::Result<()> {
    logging::start(LevelFilter::WARN, logging::Format::Console);
    command()
}

/// Each stream through the HTTP listener takes two sockets, and the usual soft limit is 1024.
fn allow_all_open_files() {
    let limit = getrlimit(Resource::Nofile);
    // Where this is not allowed, the soft limit stays.
    let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
}
