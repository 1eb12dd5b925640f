use std::io::{self, IsTerminal};
use std::panic::{self, PanicHookInfo};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use tracing_subscriber::EnvFilter;
use tracing_subscriber::filter::LevelFilter;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Format {
    Console,
    Json,
}

/// Sends the log to standard error.
pub(crate) fn start(level: LevelFilter, format: Format) {
    // Below its events the HTTP stack would log headers, and with them credentials.
    let transport = level.min(LevelFilter::INFO);
    let transports =
        ["h2", "hyper", "kube", "tonic", "tower"].map(|it| format!("{it}={transport}"));
    let default = || EnvFilter::new(format!("{level},{}", transports.join(",")));
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| default());
    let subscriber = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_target(false)
        // It would report a failed write with `eprintln!`, which panics if that fails too.
        .log_internal_errors(false)
        .with_writer(io::stderr);
    // A custom binary may have installed a subscriber of its own, which then stays.
    let _ = match format {
        Format::Console => subscriber.with_ansi(io::stderr().is_terminal()).try_init(),
        Format::Json => subscriber.json().flatten_event(true).try_init(),
    };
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
