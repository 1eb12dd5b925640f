//! Where the admin port listens.

use std::io;
use std::net::{AddrParseError, SocketAddr};
use std::str::FromStr;

use tokio::net::TcpListener;

use crate::listen::listen;

const FLAG: &str = "admin-addr";

/// The value of `--admin-addr`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum AdminAddress {
    Off,
    Exactly(SocketAddr),
    /// Any free port will do if this one is taken, so that a second instance can start.
    Preferably(SocketAddr),
}

impl Default for AdminAddress {
    fn default() -> Self {
        Self::Preferably(warmlane_admin::DEFAULT_ADDRESS)
    }
}

impl FromStr for AdminAddress {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if text == "off" {
            return Ok(Self::Off);
        }
        let address = text.parse().map(Self::Exactly);
        address.map_err(|_: AddrParseError| "expected IP:PORT, such as 127.0.0.1:9004, or off")
    }
}

impl AdminAddress {
    /// Opens the port, unless it is off, and logs the page's address.
    pub(crate) fn listen(self) -> anyhow::Result<Option<TcpListener>> {
        let listener = match self {
            Self::Off => return Ok(None),
            Self::Exactly(address) => listen(FLAG, Some(address.ip()), address.port())?,
            Self::Preferably(address) => match listen(FLAG, Some(address.ip()), address.port()) {
                Err(error) if is_taken(&error) => {
                    let listener = listen(FLAG, Some(address.ip()), 0)?;
                    let free = listener.local_addr()?;
                    tracing::warn!("{address} is taken, so `explain` needs --{FLAG} {free}");
                    listener
                }
                result => result?,
            },
        };
        tracing::info!("the status page is at http://{}/", listener.local_addr()?);
        Ok(Some(listener))
    }
}

fn is_taken(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::AddrInUse)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn only_a_preferred_address_gives_way() {
        let first = "127.0.0.1:0".parse::<AdminAddress>().unwrap().listen().unwrap().unwrap();
        let taken = first.local_addr().unwrap();
        let second = AdminAddress::Preferably(taken).listen().unwrap().unwrap();
        assert_ne!(second.local_addr().unwrap(), taken);
        let error = AdminAddress::Exactly(taken).listen().unwrap_err().to_string();
        assert_eq!(error, format!("cannot listen on port {} (--admin-addr)", taken.port()));
        assert!("off".parse::<AdminAddress>().unwrap().listen().unwrap().is_none());
    }
}
