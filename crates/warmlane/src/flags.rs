//! The command line. Flags that upstream has keep its names, defaults and syntax.

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;

use clap::builder::BoolishValueParser;
use clap::{Arg, ArgAction, Args, Parser, Subcommand};
use warmlane_plugin::{EndpointSpec, GoDuration};

use crate::admin_port::AdminAddress;
use crate::quantity::parse_bytes;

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

#[derive(Debug, Subcommand)]
pub(crate) enum Command {
    /// Serves a few simulated pods on loopback, and plays a short chat through them
    Demo(Box<DemoFlags>),
    /// Checks a profile, with no cluster or network, and prints all that it would run
    Check(warmlane_lab::Check),
    /// Lists the plugin types that this binary has, or describes one
    Plugins(warmlane_lab::Plugins),
    /// Prints a JSON Schema of profiles, for an editor
    Schema(warmlane_lab::Schema),
    /// Shows why a running Warmlane picked a pod, or where it would send a body
    Explain(warmlane_admin::Explain),
    /// Replays a workload through profiles on simulated pods, and compares them
    Simulate(warmlane_lab::Simulate),
    /// Searches a profile's weights and parameters on simulated pods, and writes the better profile
    Tune(warmlane_lab::Tune),
    /// Compares a profile with the published rules on a fixed suite of workloads
    Compare(warmlane_lab::Compare),
}

#[derive(Debug, Args)]
pub(crate) struct DemoFlags {
    /// How many pods to simulate
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u16).range(1..=256))]
    pub(crate) pods: u16,
    /// Plays the chat through the proxy at this address instead of the HTTP listener
    #[arg(long, value_name = "IP:PORT")]
    pub(crate) via: Option<SocketAddr>,
    #[command(flatten)]
    pub(crate) server: ServerFlags,
}

#[derive(Debug, Args)]
#[command(mut_args(go_boolean))]
pub(crate) struct ServerFlags {
    /// The profile: an `EndpointPickerConfig` in YAML or JSON. It is reloaded when it changes, and on SIGHUP [default: the built-in one]
    #[arg(long, visible_alias = "profile", value_name = "FILE", conflicts_with = "config_text")]
    pub(crate) config_file: Option<PathBuf>,
    /// The profile itself, instead of a file
    #[arg(long, value_name = "YAML", allow_hyphen_values = true)]
    pub(crate) config_text: Option<String>,
    /// The model servers, in place of the profile's discovery
    #[arg(long, value_name = "HOST:PORT,...", value_delimiter = ',', value_parser = parse_endpoint)]
    pub(crate) endpoints: Vec<EndpointSpec>,
    /// The pool's name in metrics
    #[arg(long, value_name = "NAME", default_value = "epp")]
    pub(crate) pool_name: String,
    /// Records the traffic to this new file, as hashes, lengths and times that `simulate` can replay
    #[arg(long, value_name = "FILE")]
    pub(crate) record_trace: Option<PathBuf>,

    /// The address that every port but the admin port listens on [default: all interfaces]
    #[arg(long, value_name = "IP")]
    pub(crate) bind: Option<IpAddr>,
    /// The port of the ext_proc service. For any port, 0 takes a free one [default: 9002]
    #[arg(long, value_name = "PORT")]
    pub(crate) grpc_port: Option<u16>,
    /// The port of the gRPC health service [default: 9003]
    #[arg(long, value_name = "PORT")]
    pub(crate) grpc_health_port: Option<u16>,
    /// The port of /metrics [default: 9090]
    #[arg(long, value_name = "PORT")]
    pub(crate) metrics_port: Option<u16>,
    /// Also proxies HTTP on this port, for use without Envoy
    #[arg(long, value_name = "PORT")]
    pub(crate) http_port: Option<u16>,
    /// The address of the status page and `explain`; off also keeps no decisions [default: 127.0.0.1:9004]
    #[arg(long, value_name = "IP:PORT|off")]
    pub(crate) admin_addr: Option<AdminAddress>,
    /// Whether the gRPC port uses TLS [default: true]
    #[arg(long, value_name = BOOLEAN)]
    pub(crate) secure_serving: Option<bool>,
    /// A folder with tls.crt and tls.key [default: a self-signed certificate]
    #[arg(long, value_name = "FOLDER")]
    pub(crate) cert_path: Option<PathBuf>,
    /// Also serves gRPC health on the gRPC port
    #[arg(long, value_name = BOOLEAN)]
    pub(crate) health_checking: Option<bool>,
    /// Ignores the proxy's subset hint
    #[arg(long, value_name = BOOLEAN)]
    pub(crate) disable_endpoint_subset_filter: Option<bool>,

    /// A larger request body gets 413
    #[arg(long, value_name = "SIZE", default_value = "64MiB", value_parser = parse_bytes)]
    pub(crate) max_body_size: usize,
    /// The largest gRPC message to accept [default: 1MiB more than --max-body-size]
    #[arg(long, value_name = "SIZE", value_parser = parse_bytes)]
    pub(crate) grpc_max_recv_msg_size: Option<usize>,
    /// The time between scrapes of a busy endpoint; at least 50ms
    #[arg(long, value_name = "DURATION", default_value = "50ms")]
    pub(crate) refresh_metrics_interval: GoDuration,
    /// How long scrapes may fail before an endpoint's metrics count as unknown
    #[arg(long, value_name = "DURATION", default_value = "2s")]
    pub(crate) metrics_staleness_threshold: GoDuration,
    /// How long requests in flight may go on after SIGTERM
    #[arg(long, value_name = "DURATION", default_value = "30s")]
    pub(crate) drain_timeout: GoDuration,

    /// Only false has effect: /metrics is served without authentication
    #[arg(long, value_name = BOOLEAN)]
    pub(crate) metrics_endpoint_auth: Option<bool>,
    /// Only false has effect: no traces are exported
    #[arg(long, value_name = BOOLEAN)]
    pub(crate) tracing: Option<bool>,
    /// How much to log: 0 for warnings, 2 for events, 4 for each refusal. `RUST_LOG` overrides it [default: 2]
    #[arg(short = 'v', long = "v", value_name = "LEVEL")]
    pub(crate) verbosity: Option<u8>,
}

const BOOLEAN: &str = "BOOL";

/// Gives a boolean flag Go's syntax: `--name` is true, and a value needs `=`.
fn go_boolean(flag: Arg) -> Arg {
    if flag.get_value_names().is_none_or(|names| names != [BOOLEAN]) {
        return flag;
    }
    let flag = flag
        .action(ArgAction::Set)
        .value_parser(BoolishValueParser::new())
        .hide_possible_values(true);
    flag.num_args(0..=1).require_equals(true).default_missing_value("true")
}

fn parse_endpoint(text: &str) -> Result<EndpointSpec, warmlane_plugin::AddressError> {
    text.trim().parse()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str) -> Result<ServerFlags, clap::Error> {
        Cli::try_parse_from(["warmlane"].into_iter().chain(line.split(' '))).map(|cli| cli.server)
    }

    #[test]
    fn booleans_have_gos_syntax() {
        let flags =
            parse("--secure-serving=F --tracing --health-checking=1 --grpc-port 1 --grpc-port=2")
                .unwrap();
        assert_eq!(
            [flags.secure_serving, flags.tracing, flags.health_checking],
            [Some(false), Some(true), Some(true)]
        );
        assert_eq!(flags.grpc_port, Some(2));
        assert!(parse("--secure-serving false").is_err());
    }

    #[test]
    fn endpoints_are_a_list_and_a_bad_one_is_named() {
        assert_eq!(parse("--endpoints a:1,[::1]:2 --endpoints b:3").unwrap().endpoints.len(), 3);
        assert!(
            parse("--endpoints a:1,b").unwrap_err().to_string().contains("\"b\" is not host:port")
        );
    }

    #[test]
    fn a_profile_has_one_source() {
        assert!(parse("--config-file a --config-text b").is_err());
    }
}
