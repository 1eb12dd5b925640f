use std::io::{self, IsTerminal};

use tracing_subscriber::EnvFilter;
use tracing_subscriber::filter::LevelFilter;

/// Upstream's verbosity for warnings only, and for events too.
pub(crate) const WARNINGS: u8 = 0;
pub(crate) const INFO: u8 = 2;

/// Sends the log to standard error.
pub(crate) fn start(verbosity: u8) {
    let level = match verbosity {
        ..INFO => LevelFilter::WARN,
        INFO..4 => LevelFilter::INFO,
        4 => LevelFilter::DEBUG,
        _ => LevelFilter::TRACE,
    };
    // Below its events the HTTP stack would log headers, and with them credentials.
    let transport = level.min(LevelFilter::INFO);
    let default =
        || EnvFilter::new(format!("{level},h2={transport},hyper={transport},tonic={transport}"));
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| default());
    let subscriber = tracing_subscriber::fmt().with_env_filter(filter).with_target(false);
    // A custom binary may have installed a subscriber of its own, which then stays.
    let _ = subscriber.with_writer(io::stderr).with_ansi(io::stderr().is_terminal()).try_init();
}
