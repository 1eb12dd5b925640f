//! Measures Warmlane beside baselines that run in the same minute. `cargo xtask bench` builds and runs it.
//!
//! It reads `/proc`, and so needs Linux.

#![expect(clippy::disallowed_methods, reason = "a benchmark has real sockets and keeps real time")]

mod echo;
mod envoy_player;
mod http_client;
mod load;
mod micro;
mod pods;
mod process;
mod scenarios;
mod servers;
mod table;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use clap::{Parser, ValueEnum};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Measures Warmlane beside baselines, and prints Markdown tables
#[derive(Debug, Parser)]
#[command(bin_name = "cargo xtask bench")]
struct Options {
    /// Runs only these parts
    #[arg(long, value_delimiter = ',', value_name = "PART,...")]
    only: Vec<Part>,
    /// Also measures the plaintext ext_proc server at this address, on the three shapes. It is
    /// not pinned, so add --unpinned for a fair ratio
    #[arg(long, requires = "pid", value_name = "ADDR")]
    target: Option<SocketAddr>,
    /// The process of --target, whose CPU time and memory are read
    #[arg(long, requires = "target")]
    pid: Option<u32>,
    /// Also compares the HTTP listener with smg, which `cargo xtask bench` fetches if need be
    #[arg(long, value_name = "PROGRAM", num_args = 0..=1, require_equals = true, default_missing_value = "smg")]
    smg: Option<PathBuf>,
    /// How many turns each server gets. A figure is the median of its turns
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// The length of a turn, in seconds
    #[arg(long, default_value_t = 2, value_parser = clap::value_parser!(u64).range(1..=600))]
    seconds: u64,
    /// Lets the servers and the load use every core. Otherwise they share one
    #[arg(long)]
    unpinned: bool,
    /// Runs the soak for this many minutes instead, as `cargo xtask soak` does
    #[arg(long, hide = true)]
    soak: Option<u64>,
    #[arg(long, hide = true, default_value = "warmlane")]
    warmlane: PathBuf,
    #[arg(long, hide = true, default_value = "envoy")]
    envoy: PathBuf,
    #[arg(long, hide = true, default_value = "valkey-server")]
    valkey: PathBuf,
    /// Makes this process the echo server
    #[arg(long, hide = true)]
    echo_on: Option<SocketAddr>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum Part {
    /// CPU, latency and memory beside an echo server, playing Envoy over gRPC
    Shapes,
    /// The same through a real Envoy
    Envoy,
    /// CPU of three replicas that share state through a real Valkey, beside three that do not
    Sharing,
    /// The cost and the rate of scraping 100 pods
    Scraping,
    /// Memory with thousands of open streams, and under endless unique prompts
    Memory,
    /// The time of a pick, and how the director scales
    Director,
    /// What a request costs the replica that routes it and each of the others, with 5,000 pods
    LargePool,
    /// How fast one core applies KV events
    KvEvents,
    /// The request scan, the SSE decoder and the index
    Micro,
    /// The HTTP listener beside smg; it runs with --smg
    Listener,
    /// Simulated pods in real time behind a real Envoy, beside the same in virtual time; it runs only if named
    Live,
    /// The hit rate of replicas behind a real Envoy, as they are killed, restarted and lose their store; it runs only if named
    Replicas,
}

impl Options {
    fn turn(&self) -> Duration {
        Duration::from_secs(self.seconds)
    }

    fn runs(&self, part: Part) -> bool {
        match (self.only.as_slice(), part) {
            ([], Part::Listener) => self.smg.is_some(),
            ([], Part::Live | Part::Replicas) => false,
            ([], _) => self.target.is_none() || part == Part::Shapes,
            (only, _) => only.contains(&part),
        }
    }
}

fn main() -> Result<()> {
    let options = Options::parse();
    if let Some(address) = options.echo_on {
        return echo::serve(address);
    }
    println!("{}", process::describe_machine()?);
    let launcher = servers::Launcher::new(&options);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    if let Some(minutes) = options.soak {
        return runtime.block_on(scenarios::soak::run(&launcher, Duration::from_mins(minutes)));
    }
    if options.runs(Part::Director) {
        scenarios::director::run(&options)?;
    }
    if options.runs(Part::LargePool) {
        scenarios::large_pool::run(&options)?;
    }
    if options.runs(Part::KvEvents) {
        scenarios::kv_events::run(&options)?;
    }
    if options.runs(Part::Micro) {
        micro::run();
    }
    runtime.block_on(async {
        // These keep real time, which processes that wait for one core could not.
        if options.runs(Part::Live) {
            scenarios::live::run(&launcher).await?;
        }
        if options.runs(Part::Replicas) {
            scenarios::replicas::run(&launcher).await?;
        }
        launcher.pin()?;
        if options.runs(Part::Shapes) {
            scenarios::shapes::run(&options, &launcher).await?;
        }
        if options.runs(Part::Envoy) {
            scenarios::proxies::through_envoy(&options, &launcher).await?;
        }
        if options.runs(Part::Sharing) {
            scenarios::sharing::run(&options, &launcher).await?;
        }
        if options.runs(Part::Listener) {
            scenarios::proxies::beside_smg(&options, &launcher).await?;
        }
        if options.runs(Part::Scraping) {
            scenarios::scraping::run(&options, &launcher).await?;
        }
        if options.runs(Part::Memory) {
            scenarios::memory::run(&launcher).await?;
        }
        Ok(())
    })
}
