//! A real headless Chromium.

use std::fs;

use rustix::process::geteuid;
use serde_json::Value;

use super::process::Process;
use super::tool::Tool;

pub(crate) const CHROMIUM: Tool = Tool { program: "chromium", variable: "WARMLANE_CHROMIUM" };

const FLAGS: [&str; 11] = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--enable-logging=stderr",
    // The page's clock stands still while it waits for the network.
    "--virtual-time-budget=1000",
];

/// What a page came to once its scripts had run.
pub(crate) struct Visit {
    /// The document, among the browser's log.
    pub(crate) output: String,
    /// Every URL that the page asked for.
    pub(crate) requests: Vec<String>,
}

pub(crate) async fn visit(origin: &str, path: &str) -> Visit {
    let folder = tempfile::tempdir().unwrap();
    let net_log = folder.path().join("net.json");
    let mut command = CHROMIUM.command();
    // Chromium's sandbox does not start as root.
    command.args(FLAGS).args(geteuid().is_root().then_some("--no-sandbox"));
    command.arg(format!("--user-data-dir={}", folder.path().display()));
    command.arg(format!("--log-net-log={}", net_log.display()));
    command.arg("--dump-dom").arg(format!("{origin}{path}"));
    let mut process = Process::spawn(command);
    assert!(process.exit_status().await.success());

    let log: Value = serde_json::from_slice(&fs::read(net_log).unwrap()).unwrap();
    let events = log["events"].as_array().unwrap().iter().map(|event| &event["params"]);
    let requests = events.filter(|event| event["initiator"] == origin);
    Visit {
        output: process.lines().join("\n"),
        requests: requests.filter_map(|event| Some(event["url"].as_str()?.to_owned())).collect(),
    }
}
