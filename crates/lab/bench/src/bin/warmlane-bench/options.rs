use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Parser, ValueEnum};

/// Measures Warmlane beside baselines, and prints Markdown tables
#[derive(Debug, Parser)]
#[command(bin_name = "cargo xtask bench")]
pub(crate) struct Options {
    /// Runs only these parts
    #[arg(long, value_delimiter = ',', value_name = "PART,...")]
    pub(crate) only: Vec<Part>,
    /// Also measures this other Warmlane binary, in the parts shapes, more-shapes, watched, envoy, listener, scraping and memory
    #[arg(long, value_name = "PROGRAM")]
    pub(crate) baseline: Option<PathBuf>,
    /// Also measures the plaintext ext_proc server at this address, in the part shapes. It is
    /// not pinned, so add --unpinned for a fair ratio
    #[arg(long, requires = "pid", value_name = "ADDR")]
    pub(crate) target: Option<SocketAddr>,
    /// The process of --target, whose CPU time and memory are read
    #[arg(long, requires = "target")]
    pub(crate) pid: Option<u32>,
    /// Also compares the HTTP listener with smg, which `cargo xtask bench` fetches if need be
    #[arg(long, value_name = "PROGRAM", num_args = 0..=1, require_equals = true, default_missing_value = "smg")]
    pub(crate) smg: Option<PathBuf>,
    /// The same for vllm-project's router
    #[arg(long, value_name = "PROGRAM", num_args = 0..=1, require_equals = true, default_missing_value = "vllm-router")]
    pub(crate) vllm_router: Option<PathBuf>,
    /// How many turns each server gets. A figure is the median of its turns
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..))]
    pub(crate) rounds: u16,
    /// The length of a turn, in seconds. Many short turns suit a machine whose speed drifts
    #[arg(long, default_value = "2", value_parser = parse_seconds)]
    seconds: Duration,
    /// Lets the servers and the load use every core. Otherwise the servers get one, and the load another
    #[arg(long)]
    pub(crate) unpinned: bool,
    /// Runs the soak for this many minutes instead, as `cargo xtask soak` does
    #[arg(long, hide = true)]
    pub(crate) soak: Option<u64>,
    #[arg(long, hide = true, default_value = "warmlane")]
    pub(crate) warmlane: PathBuf,
    #[arg(long, hide = true, default_value = "envoy")]
    pub(crate) envoy: PathBuf,
    #[arg(long, hide = true, default_value = "valkey-server")]
    pub(crate) valkey: PathBuf,
    /// Makes this process the echo server, or with --relay-to the relay
    #[arg(long, hide = true)]
    pub(crate) floor_on: Option<SocketAddr>,
    #[arg(long, hide = true)]
    pub(crate) relay_to: Option<SocketAddr>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(crate) enum Part {
    /// CPU, latency and memory beside an echo server, playing Envoy over gRPC
    Shapes,
    /// The same for conversations that grow, several models, requests that wait, and metadata with each event
    MoreShapes,
    /// Ten times the prompt, the streams or the pods
    Tenfold,
    /// Two workers beside one
    Threads,
    /// The default profile beside upstream's, and beside one with an idle queue
    Profiles,
    /// The access log on and the status page open, beside neither
    Watched,
    /// The shapes through a real Envoy
    Envoy,
    /// CPU of three replicas that share state through a real Valkey, beside three that do not
    Sharing,
    /// The time of a release from a long queue
    Queue,
    /// The cost and the rate of scraping 100 pods
    Scraping,
    /// Memory with thousands of open streams, and under endless unique prompts
    Memory,
    /// The time of a pick, and how the director scales
    Director,
    /// What the filters of the recipes cost for each endpoint
    Recipes,
    /// What a request costs the replica that routes it and each of the others, with 5,000 pods
    LargePool,
    /// How fast one core applies KV events
    KvEvents,
    /// The request scan, the SSE decoder and the index
    Micro,
    /// The shapes through the HTTP listener, beside a TCP relay
    Listener,
    /// Simulated pods in real time behind a real Envoy, beside the same in virtual time; it runs only if named
    Live,
    /// The answer of `warmlane plan` for a recording, played on that many simulated pods in real time; it runs only if named
    Plan,
    /// The hit rate of replicas behind a real Envoy, as they are killed, restarted and lose their store; it runs only if named
    Replicas,
}

impl Options {
    pub(crate) fn turn(&self) -> Duration {
        self.seconds
    }

    pub(crate) fn runs(&self, part: Part) -> bool {
        match (self.only.as_slice(), part) {
            ([], Part::Live | Part::Plan | Part::Replicas) => false,
            ([], _) => self.target.is_none() || part == Part::Shapes,
            (only, _) => only.contains(&part),
        }
    }
}

fn parse_seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().filter(|it| (0.01..=600.0).contains(it));
    seconds.map(Duration::from_secs_f64).ok_or("expected a number from 0.01 to 600")
}
