//! Free loopback ports for other programs to listen on.

use std::net::{Ipv4Addr, TcpListener};

use anyhow::{Context, Result};

/// Hands out ports that differ from each other.
/// Drop it before starting the programs that are to use them.
#[derive(Default)]
pub(crate) struct Ports {
    held: Vec<TcpListener>,
}

impl Ports {
    /// Any free port.
    pub(crate) fn any(&mut self) -> Result<u16> {
        self.exactly(0)
    }

    /// `port` if it is free, or else any that is.
    pub(crate) fn preferably(&mut self, port: u16) -> Result<u16> {
        self.exactly(port).or_else(|_| self.any())
    }

    /// `port`, which must be free. Port 0 stands for any.
    pub(crate) fn exactly(&mut self, port: u16) -> Result<u16> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port))
            .with_context(|| format!("cannot listen on 127.0.0.1:{port}"))?;
        let port = listener.local_addr()?.port();
        self.held.push(listener);
        Ok(port)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_taken_port_is_replaced_or_refused() {
        let mut ports = Ports::default();
        let taken = ports.any().unwrap();
        assert_ne!(ports.preferably(taken).unwrap(), taken);
        assert_eq!(
            ports.exactly(taken).unwrap_err().to_string(),
            format!("cannot listen on 127.0.0.1:{taken}")
        );
    }
}
