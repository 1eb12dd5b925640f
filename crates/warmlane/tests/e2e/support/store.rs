//! A real Valkey, and replicas that use it.

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::process::Command;

use redis::FromRedisValue;
use tempfile::TempDir;

use super::process::Process;
use super::tool::Tool;
use super::wait::eventually;
use super::warmlane::{PLAINTEXT, Warmlane, command, endpoints_flag};

pub(crate) const VALKEY: Tool = Tool { program: "valkey-server", variable: "WARMLANE_VALKEY" };
pub(crate) const SECRET: &str = "the secret of these tests";

pub(crate) struct Store {
    pub(crate) process: Process,
    pub(crate) port: u16,
    _folder: TempDir,
}

impl Store {
    pub(crate) async fn start() -> Self {
        Self::start_with("--port", &[]).await
    }

    /// One that listens on a free port, which is the value of `port_flag`.
    pub(crate) async fn start_with(port_flag: &str, flags: &[&str]) -> Self {
        // It cannot be told to take any port, and another test may take this one first.
        eventually("Valkey to find a free port", async || {
            let free = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap().local_addr().unwrap();
            Self::try_on(free.port(), port_flag, flags).await
        })
        .await
    }

    /// An empty one on the same port.
    pub(crate) async fn restart(self) -> Self {
        let port = self.port;
        drop(self);
        eventually("Valkey to get its port back", async || Self::try_on(port, "--port", &[]).await)
            .await
    }

    async fn try_on(port: u16, port_flag: &str, flags: &[&str]) -> Option<Self> {
        let (mut command, folder) = (VALKEY.command(), tempfile::tempdir().unwrap());
        command.args(["--bind", "127.0.0.1", "--save", "", port_flag, &port.to_string()]);
        command.args(flags).current_dir(&folder);
        let process = Process::spawn(command);
        let is_ready = eventually("Valkey to start", async || {
            let is_ready = process.lines().iter().any(|line| line.contains("Ready to accept"));
            (is_ready || process.has_ended()).then_some(is_ready)
        });
        is_ready.await.then_some(Self { process, port, _folder: folder })
    }

    /// Runs the command of these `words`.
    pub(crate) fn ask<T: FromRedisValue>(&self, words: &[&str]) -> T {
        let mut connection = redis::Client::open(("127.0.0.1", self.port)).unwrap();
        redis::cmd(words[0]).arg(&words[1..]).query(&mut connection).unwrap()
    }

    pub(crate) fn replica_command(&self, pods: &[SocketAddr], flags: &[&str]) -> Command {
        let url = format!("--state-url=redis://127.0.0.1:{}", self.port);
        let mut command = command(&[PLAINTEXT, &endpoints_flag(pods), &url]);
        command.args(flags).env("WARMLANE_STATE_SECRET", SECRET);
        command.env_remove("WARMLANE_STATE_PASSWORD").env_remove("NAMESPACE");
        command
    }

    pub(crate) async fn replica(&self, pods: &[SocketAddr], flags: &[&str]) -> Warmlane {
        Warmlane::launch(self.replica_command(pods, flags)).await
    }
}
