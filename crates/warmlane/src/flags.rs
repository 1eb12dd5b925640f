//! The command line. Flags that upstream has keep its names, defaults and syntax.

mod go_syntax;
mod ignored;
mod limits;
mod logging;
mod models;
mod pool;
mod ports;
mod quantity;
mod scraping;
mod state;
#[cfg(test)]
mod tests;
mod tls;

use std::ffi::OsString;
use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::{Args, CommandFactory, Parser, Subcommand};
use warmlane_config::FeatureGate;

use self::go_syntax::BOOLEAN;
use self::ignored::IgnoredFlags;
use self::limits::LimitFlags;
pub(crate) use self::logging::LogFlags;
pub(crate) use self::models::ModelFlags;
pub(crate) use self::pool::PoolFlags;
pub(crate) use self::ports::PortFlags;
pub(crate) use self::scraping::ScrapeFlags;
pub(crate) use self::tls::{TlsFlags, TlsVersion};

/// Picks the model server for each LLM request, by cached prefix and by load.
#[derive(Debug, Parser)]
#[command(
    name = "warmlane",
    version,
    args_conflicts_with_subcommands = true,
    args_override_self = true
)]
pub(crate) struct Cli {
    #[command(subcommand)]
    pub(crate) command: Option<Command>,
    #[command(flatten)]
    pub(crate) server: ServerFlags,
}

impl Cli {
    /// Reads a command line, whose first word is the program's name.
    pub(crate) fn read(words: impl IntoIterator<Item = OsString>) -> Result<Self, clap::Error> {
        Self::try_parse_from(go_syntax::normalize(words, &Self::command()))
    }
}

#[derive(Debug, Subcommand)]
pub(crate) enum Command {
    /// Serves a few simulated pods on loopback, and plays a short chat through them
    Demo(Box<DemoFlags>),
    /// Checks a profile, with no cluster or network, and prints all that it would run
    Check(warmlane_inspect::Check),
    /// Lists the plugin types that this binary has, or describes one
    Plugins(warmlane_inspect::Plugins),
    /// Prints a JSON Schema of profiles, for an editor
    Schema(warmlane_inspect::Schema),
    /// Shows why a running Warmlane picked a pod, or where it would send a body
    Explain(warmlane_admin::Explain),
    /// Replays a workload through profiles on simulated pods, and compares them
    Simulate(crate::lab::Simulate),
    /// Finds the least number of pods that meets an SLO, for a recording or a workload
    Plan(crate::lab::Plan),
    /// Searches a profile's weights and parameters on simulated pods, and writes the better profile
    Tune(crate::lab::Tune),
    /// Compares a profile with the published rules on a fixed suite of workloads
    Compare(crate::lab::Compare),
}

#[derive(Debug, Args)]
pub(crate) struct DemoFlags {
    /// How many pods serve the model `sim`. One more serves `sim-small`
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u16).range(1..=256))]
    pub(crate) pods: u16,
    /// How many of them have the role `prefill`. The others then have the role `decode`
    #[arg(long, default_value_t = 0, value_name = "PODS")]
    pub(crate) prefill_pods: u16,
    /// How many replicas to run; each turn of the chat goes to the next. They share state if --state-url is given
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..=16), conflicts_with = "record_trace")]
    pub(crate) replicas: u16,
    /// Plays the chat through the proxy at this address instead of the HTTP port
    #[arg(long, value_name = "IP:PORT")]
    pub(crate) via: Option<SocketAddr>,
    #[command(flatten)]
    pub(crate) server: ServerFlags,
}

#[derive(Clone, Debug, Args)]
#[command(mut_args(go_syntax::boolean))]
pub(crate) struct ServerFlags {
    /// The profile: an `EndpointPickerConfig` in YAML or JSON. It is reloaded when it changes, and on SIGHUP [default: the built-in one]
    #[arg(long, visible_alias = "profile", value_name = "FILE", conflicts_with = "config_text")]
    pub(crate) config_file: Option<PathBuf>,
    /// The profile itself, instead of a file
    #[arg(long, value_name = "YAML", allow_hyphen_values = true)]
    pub(crate) config_text: Option<String>,
    /// `NAME` or `NAME=BOOL`, which overrides the profile's `featureGates`. `flowControl` turns the queue on
    #[arg(long, value_name = "GATE,...", value_delimiter = ',')]
    pub(crate) feature_gates: Vec<FeatureGate>,
    /// Records the traffic to this new or empty file, as hashes, lengths and times that `simulate` can replay
    #[arg(long, value_name = "FILE")]
    pub(crate) record_trace: Option<PathBuf>,
    /// Appends a line of JSON for each request to this file, or with - to standard output. It has no prompt or answer
    #[arg(long, value_name = "FILE", allow_hyphen_values = true)]
    pub(crate) access_log: Option<PathBuf>,
    /// Believes a request's objective, fairness id, latency goals, model rewrite and engine priority, even on the HTTP port and behind the shipped Envoy file. Set it only if a hop in front sets or removes them
    #[arg(long, value_name = BOOLEAN)]
    pub(crate) trust_front_hop: Option<bool>,
    /// On the HTTP port, continues a stream at another pod if its own fails. It keeps each request's body in memory until its answer ends
    #[arg(long, value_name = BOOLEAN)]
    pub(crate) resume_streams: Option<bool>,
    /// Ignores the proxy's subset hint
    #[arg(long, value_name = BOOLEAN)]
    pub(crate) disable_endpoint_subset_filter: Option<bool>,
    /// Tells the proxy each candidate's score, in dynamic metadata
    #[arg(long, value_name = BOOLEAN)]
    pub(crate) emit_endpoint_scores: Option<bool>,
    /// How many connections the ext_proc port takes at once; more wait to be accepted [default: 4096]
    #[arg(long, value_name = "COUNT")]
    pub(crate) grpc_max_connections: Option<NonZeroUsize>,
    /// Exports metrics of the ext_proc streams
    #[arg(long, value_name = BOOLEAN)]
    pub(crate) enable_grpc_stream_metrics: Option<bool>,
    /// Whether to export traces, if the `OTEL_` variables say where to [default: true]
    #[arg(long, value_name = BOOLEAN)]
    pub(crate) tracing: Option<bool>,

    #[command(flatten, next_help_heading = "Endpoints")]
    pub(crate) pool: PoolFlags,
    #[command(flatten, next_help_heading = "Models and keys")]
    pub(crate) models: ModelFlags,
    #[command(flatten, next_help_heading = "Limits")]
    pub(crate) limits: LimitFlags,
    #[command(flatten, next_help_heading = "Shared state")]
    pub(crate) state: state::StateFlags,
    #[command(flatten, next_help_heading = "Scraping")]
    pub(crate) scraping: ScrapeFlags,
    #[command(flatten, next_help_heading = "Ports")]
    pub(crate) ports: PortFlags,
    #[command(flatten, next_help_heading = "TLS")]
    pub(crate) tls: TlsFlags,
    #[command(flatten, next_help_heading = "Logging")]
    pub(crate) log: LogFlags,
    #[command(flatten)]
    pub(crate) ignored: IgnoredFlags,
}
