//! A real headless Chromium.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use rustix::process::geteuid;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStdin, ChildStdout};

use super::process::Process;
use super::tool::Tool;
use super::wait::{bounded, eventually};

pub(crate) const CHROMIUM: Tool = Tool { program: "chromium", variable: "WARMLANE_CHROMIUM" };

const FLAGS: [&str; 10] = [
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
    add_flags(&mut command, folder.path());
    // The page's clock stands still while it waits for the network.
    command.arg("--virtual-time-budget=1000");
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

fn add_flags(command: &mut Command, folder: &Path) {
    // Chromium's sandbox does not start as root.
    command.args(FLAGS).args(geteuid().is_root().then_some("--no-sandbox"));
    command.arg(format!("--user-data-dir={}", folder.display()));
}

/// A page that stays open, and is read over Chromium's debugging protocol.
pub(crate) struct Tab {
    calls: ChildStdin,
    replies: BufReader<ChildStdout>,
    session: Option<Value>,
    _browser: Child,
    _folder: TempDir,
}

impl Tab {
    pub(crate) async fn open(url: &str) -> Self {
        let (folder, mut command) = (tempfile::tempdir().unwrap(), Command::new("sh"));
        // The protocol is on descriptors 3 and 4, which a `Command` cannot set.
        command.args(["-c", r#"exec "$0" "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1"#]);
        command.arg(CHROMIUM.command().get_program()).arg("--remote-debugging-pipe");
        add_flags(&mut command, folder.path());
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut browser =
            tokio::process::Command::from(command).kill_on_drop(true).spawn().unwrap();
        let (calls, replies) = (browser.stdin.take().unwrap(), browser.stdout.take().unwrap());
        let replies = BufReader::new(replies);
        let mut tab = Self { calls, replies, session: None, _browser: browser, _folder: folder };
        let target = tab.call("Target.createTarget", json!({"url": url})).await["targetId"].take();
        let target = json!({"targetId": target, "flatten": true});
        tab.session = Some(tab.call("Target.attachToTarget", target).await["sessionId"].take());
        tab
    }

    /// The value of `script` in the page.
    pub(crate) async fn evaluate(&mut self, script: &str) -> Value {
        self.call("Runtime.evaluate", json!({"expression": script})).await["result"]["value"].take()
    }

    /// Presses the `key` of this `code`, such as 9 for Tab.
    pub(crate) async fn press(&mut self, key: &str, code: u8) {
        for kind in ["keyDown", "keyUp"] {
            let text = if key == "Enter" { "\r" } else { "" };
            let event =
                json!({"type": kind, "key": key, "windowsVirtualKeyCode": code, "text": text});
            self.call("Input.dispatchKeyEvent", event).await;
        }
    }

    pub(crate) async fn set_width(&mut self, width: u16) {
        let size = json!({"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": false});
        self.call("Emulation.setDeviceMetricsOverride", size).await;
    }

    /// Waits until the page shows `wanted`, and returns all its text, with each run of spaces made one.
    pub(crate) async fn text_with(&mut self, wanted: &str) -> String {
        eventually(&format!("the page to show {wanted:?}"), async || {
            let text = self.evaluate("document.body.innerText").await;
            let text = text.as_str()?.split_whitespace().collect::<Vec<_>>().join(" ");
            text.contains(wanted).then_some(text)
        })
        .await
    }

    async fn call(&mut self, method: &str, parameters: Value) -> Value {
        let mut call = json!({"id": 1, "method": method});
        call["params"] = parameters;
        if let Some(session) = &self.session {
            call["sessionId"] = session.clone();
        }
        self.calls.write_all(format!("{call}\0").as_bytes()).await.unwrap();
        loop {
            let mut message = Vec::new();
            bounded("Chromium's reply", self.replies.read_until(0, &mut message)).await.unwrap();
            assert_eq!(message.pop(), Some(0), "Chromium has ended");
            let mut message: Value = serde_json::from_slice(&message).unwrap();
            // Events have no id.
            if message["id"] == 1 {
                return message["result"].take();
            }
        }
    }
}
