//! Envoy in front of Warmlane, as `configs/envoy/` has it.

use std::net::{Ipv4Addr, TcpStream};
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::supervisor::Supervisor;
use crate::workspace;

const CONFIG: &str = "configs/envoy/envoy.yaml";

/// The two ports in Envoy's configuration.
#[derive(Clone, Copy)]
pub(crate) struct EnvoyPorts {
    /// Where clients call Envoy.
    pub(crate) listener: u16,
    /// Where Envoy calls Warmlane.
    pub(crate) picker: u16,
}

impl EnvoyPorts {
    /// The ports as the file has them.
    pub(crate) const DEFAULT: Self = Self { listener: 8081, picker: 9002 };

    /// The flags that let Envoy reach Warmlane.
    pub(crate) fn warmlane_flags(self) -> [String; 2] {
        ["--secure-serving=false".to_owned(), format!("--grpc-port={}", self.picker)]
    }
}

/// Starts the Envoy at `program` and waits until it listens.
pub(crate) fn start(supervisor: &mut Supervisor, program: &Path, ports: EnvoyPorts) -> Result<()> {
    let mut envoy = Command::new(program);
    // Without hot restart and a file of its own, Envoy leaves nothing behind and does not clash
    // with another.
    envoy.args(["--log-level", "error", "--disable-hot-restart", "--config-yaml", &config(ports)?]);
    supervisor.start("Envoy", &mut envoy)?;
    supervisor
        .wait_until(|| TcpStream::connect((Ipv4Addr::LOCALHOST, ports.listener)).is_ok())
        .context("cannot start Envoy")
}

fn config(ports: EnvoyPorts) -> Result<String> {
    let mut config = workspace::read(CONFIG)?;
    for (old, new) in
        [(EnvoyPorts::DEFAULT.listener, ports.listener), (EnvoyPorts::DEFAULT.picker, ports.picker)]
    {
        let setting = format!("port_value: {old}");
        ensure!(
            config.matches(&setting).count() == 1,
            "{CONFIG} must say `{setting}` exactly once"
        );
        config = config.replace(&setting, &format!("port_value: {new}"));
    }
    Ok(config)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_ports_are_replaced() {
        let config = config(EnvoyPorts { listener: 40001, picker: 8081 }).unwrap();
        let ports: Vec<_> =
            config.lines().filter_map(|line| line.trim().strip_prefix("port_value: ")).collect();
        assert_eq!(ports, ["40001", "8081"]);
    }
}
