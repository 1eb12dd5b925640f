//! A running `warmlane demo`, for checks to send requests to.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::json;
use tempfile::TempDir;

use crate::ports::Ports;
use crate::supervisor::Supervisor;

/// The length of each answer.
pub(crate) const ANSWER_TOKENS: usize = 64;

const TIMEOUT: Duration = Duration::from_secs(30);

/// The demo, in an empty folder and on free loopback ports. Dropping it ends it.
pub(crate) struct Demo {
    supervisor: Supervisor,
    http_port: u16,
    metrics_port: u16,
    _folder: TempDir,
}

impl Demo {
    /// Starts the demo of `program`, and waits until it serves.
    pub(crate) fn start(program: &Path, profile: Option<&Path>) -> Result<Self> {
        let (http_port, metrics_port) = {
            let mut ports = Ports::default();
            (ports.any()?, ports.any()?)
        };
        let folder = tempfile::tempdir()?;
        let mut command = Command::new(program);
        command.current_dir(&folder).stdout(Stdio::null()).args(["demo", "-v=0"]);
        command
            .args([format!("--http-port={http_port}"), format!("--metrics-port={metrics_port}")]);
        if let Some(profile) = profile {
            command.arg("--profile").arg(profile);
        }
        let mut supervisor = Supervisor::new()?;
        supervisor.start("the demo", &mut command)?;
        supervisor.wait_until(|| get(http_port, "/v1/models").is_ok())?;
        Ok(Self { supervisor, http_port, metrics_port, _folder: folder })
    }

    /// Streams `count` chats at once for the tenant `check`, and returns the pod that served each.
    pub(crate) fn chat(&self, count: usize) -> Result<Vec<String>> {
        let start = |number| {
            let body = json!({
                "model": "sim",
                "messages": [{"role": "user", "content": format!("Question {number}")}],
                "max_tokens": ANSWER_TOKENS,
                "stream": true,
                "stream_options": {"include_usage": true},
            });
            send(self.http_port, "POST /v1/chat/completions", &body.to_string())
        };
        let finish = |stream| {
            let response = receive(stream)?;
            ensure!(response.contains("data: [DONE]"), "an answer was cut short");
            let pod = response.lines().find_map(|line| line.strip_prefix("x-sim-pod: "));
            Ok(pod.context("an answer names no pod")?.to_owned())
        };
        let streams = (0..count).map(start).collect::<Result<Vec<_>>>()?;
        streams.into_iter().map(finish).collect()
    }

    pub(crate) fn metrics(&self) -> Result<String> {
        get(self.metrics_port, "/metrics")
    }

    /// Waits until the counter `name` with all these `labels` has a value that `is_expected`.
    pub(crate) fn expect_counter(
        &mut self,
        name: &str,
        labels: &[&str],
        is_expected: impl Fn(usize) -> bool,
    ) -> Result<()> {
        let port = self.metrics_port;
        let value = || {
            let page = get(port, "/metrics").ok()?;
            let mut series = page.lines().filter(|line| line.starts_with(name));
            let line = series.find(|line| labels.iter().all(|label| line.contains(label)))?;
            line.rsplit(' ').next()?.parse().ok()
        };
        self.supervisor
            .wait_until(|| value().is_some_and(&is_expected))
            .with_context(|| format!("{name} with {} is {:?}", labels.join(","), value()))
    }
}

fn get(port: u16, path: &str) -> Result<String> {
    receive(send(port, &format!("GET {path}"), "")?)
}

fn send(port: u16, method_and_path: &str, body: &str) -> Result<TcpStream> {
    let mut stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
    stream.set_read_timeout(Some(TIMEOUT))?;
    let request = format!(
        "{method_and_path} HTTP/1.1\r\nhost: localhost\r\nconnection: close\r\nx-tenant: check\r\n\
         content-type: application/json\r\ncontent-length: {}\r\n\r\n{body}",
        body.len()
    );
    stream.write_all(request.as_bytes())?;
    Ok(stream)
}

/// The whole response as it came, head and all. Any status but 200 is an error.
fn receive(mut stream: TcpStream) -> Result<String> {
    let mut response = String::new();
    stream.read_to_string(&mut response).context("cannot read the demo's response")?;
    ensure!(response.starts_with("HTTP/1.1 200"), "the demo answered: {response}");
    Ok(response)
}
