use std::io::{self, IsTerminal};
use std::panic::{self, PanicHookInfo};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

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
    if std::env::var_os("RUST_BACKTRACE").is_none_or(|setting| setting == "0") {
        panic::set_hook(Box::new(log_panic));
    }
}

/// A plugin may panic on every token, and a formatted message may quote a prompt. So only some panics
/// are logged, and only a fixed message is shown.
fn log_panic(info: &PanicHookInfo<'_>) {
    static PANICS: AtomicU64 = AtomicU64::new(0);
    let count = PANICS.fetch_add(1, Relaxed) + 1;
    if count <= 8 || count.is_power_of_two() {
        let message =
            info.payload().downcast_ref().unwrap_or(&"RUST_BACKTRACE=1 shows the message");
        tracing::error!(
            location = info.location().map(ToString::to_string),
            count,
            "panic: {message}"
        );
    }
}
