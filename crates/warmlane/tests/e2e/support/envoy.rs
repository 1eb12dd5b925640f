//! A real Envoy, as a rule with the configuration that the project ships.

use std::fs;
use std::net::SocketAddr;

use super::client::{self, get};
use super::process::Process;
use super::tool::Tool;
use super::wait::eventually;

const ENVOY: Tool = Tool { program: "envoy", variable: "WARMLANE_ENVOY" };

const CONFIG: &str = include_str!("../../envoy.yaml");

/// The edit that has Envoy vouch for its requests, as a Gateway does.
pub(crate) const AS_A_GATEWAY: (&str, &str) = ("x-warmlane-untrusted-clients", "x-unrelated");

/// The admin port is the only way to learn which port the listener was given.
const ADMIN: &str = "\nadmin: {address: {socket_address: {address: 127.0.0.1, port_value: 0}}}\n";

pub(crate) struct Envoy {
    pub(crate) address: SocketAddr,
    _process: Process,
}

impl Envoy {
    /// Starts one that asks the Warmlane at `picker`. Each of `edits` replaces text that the
    /// configuration has exactly once.
    pub(crate) async fn start(picker: SocketAddr, edits: &[(&str, &str)]) -> Self {
        Self::with_config(CONFIG, picker, edits).await
    }

    /// As [`Envoy::start`], from another `config` with the same two ports and listener name.
    pub(crate) async fn with_config(
        config: &str,
        picker: SocketAddr,
        edits: &[(&str, &str)],
    ) -> Self {
        let picker_port = format!("port_value: {}", picker.port());
        let ports = [("port_value: 8081", "port_value: 0"), ("port_value: 9002", &picker_port)];
        let config = ports.iter().chain(edits).fold(config.to_owned(), |config, (old, new)| {
            assert_eq!(config.matches(old).count(), 1, "{old:?} in Envoy's configuration");
            config.replace(old, new)
        });
        let admin_file = tempfile::NamedTempFile::new().unwrap();
        let mut command = ENVOY.command();
        command.args(["--concurrency", "1", "--disable-hot-restart", "--log-level", "warn"]);
        command.arg("--admin-address-path").arg(admin_file.path());
        command.arg("--config-yaml").arg(config + ADMIN);
        let process = Process::spawn(command);

        let address = eventually("Envoy to listen", async || {
            assert!(!process.has_ended(), "Envoy did not start");
            let admin = fs::read_to_string(admin_file.path()).ok()?.parse().ok()?;
            // A listener has its port before Envoy has checked the picker's health and begins to accept.
            (client::fetch(admin, get("/ready")).await.status == 200).then_some(())?;
            let listeners = client::fetch(admin, get("/listeners")).await.text().await;
            listeners.trim().strip_prefix("inference::")?.parse().ok()
        });
        Self { address: address.await, _process: process }
    }

    /// Whether the calling test must be skipped for lack of an Envoy. In CI it fails instead.
    pub(crate) fn is_missing() -> bool {
        ENVOY.is_missing()
    }
}
