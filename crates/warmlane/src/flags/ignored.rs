//! Upstream's flags and variables that are accepted, with a warning, and have no effect.

use std::env;

use clap::{Arg, ArgMatches, Args, Command, FromArgMatches};

use super::go_syntax::BOOLEAN;

/// Each flag's name, the name of its value, and why it has no effect.
const FLAGS: [(&str, &str, &str); 9] = [
    ("allow-experimental-plugins", BOOLEAN, "every plugin may be used"),
    ("enable-pprof", BOOLEAN, "pprof is Go's profiler"),
    ("fairness-id-metric-label-limit", "COUNT", "the limit on labels is fixed"),
    (
        "grpc-max-send-msg-size",
        "SIZE",
        "no limit is set, and a streamed body goes back in pieces of 62 kB",
    ),
    ("ha-renew-deadline", "DURATION", "a leader stays leader until it sees another holder"),
    (
        "plugin-state-staleness-threshold",
        "DURATION",
        "a request's state lasts exactly as long as the request",
    ),
    ("refresh-prometheus-metrics-interval", "DURATION", "the pool's gauges are always current"),
    ("zap-stacktrace-level", "LEVEL", "the log has no stack traces"),
    ("zap-time-encoding", "FORMAT", "times are always in RFC 3339"),
];

const VARIABLES: [&str; 7] = [
    "ENABLE_EXPERIMENTAL_DATALAYER_V2",
    "ENABLE_EXPERIMENTAL_FLOW_CONTROL_LAYER",
    "PREDICTION_SERVER_URL",
    "SD_KV_CACHE_UTIL_THRESHOLD",
    "SD_METRICS_STALENESS_THRESHOLD",
    "SD_QUEUE_DEPTH_THRESHOLD",
    "TRAINING_SERVER_URL",
];

/// The ignored flags that were given, each with its reason.
#[derive(Clone, Debug)]
pub(crate) struct IgnoredFlags(Vec<(&'static str, &'static str)>);

impl IgnoredFlags {
    pub(crate) fn warn(&self) {
        for (name, reason) in &self.0 {
            tracing::warn!("--{name} has no effect: {reason}");
        }
        for name in VARIABLES.into_iter().filter(|name| env::var_os(name).is_some()) {
            tracing::warn!("the environment variable {name} has no effect");
        }
    }
}

impl Args for IgnoredFlags {
    fn augment_args(command: Command) -> Command {
        command.args(FLAGS.map(|(name, value, reason)| {
            let help = format!("Has no effect: {reason}");
            Arg::new(name).long(name).value_name(value).help(help).hide(true)
        }))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for IgnoredFlags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let given = FLAGS.into_iter().filter(|(name, ..)| matches.contains_id(name));
        Ok(Self(given.map(|(name, _, reason)| (name, reason)).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        *self = Self::from_arg_matches(matches)?;
        Ok(())
    }
}
