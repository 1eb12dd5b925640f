use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use anyhow::Context;
use tokio::net::{TcpListener, TcpSocket};

/// Room for a burst of connections. The kernel may allow less.
const BACKLOG: u32 = 4096;

/// Opens the port that `flag` sets, on `address` or else on every interface, and logs where.
pub(crate) fn listen(
    flag: &str,
    address: Option<IpAddr>,
    port: u16,
) -> anyhow::Result<TcpListener> {
    let listener = match address {
        Some(address) => bind((address, port).into()),
        // The IPv6 wildcard takes IPv4 too, but not every machine has IPv6.
        None => bind((Ipv6Addr::UNSPECIFIED, port).into())
            .or_else(|_| bind((Ipv4Addr::UNSPECIFIED, port).into())),
    };
    let listener = listener.with_context(|| format!("cannot listen on port {port} (--{flag})"))?;
    tracing::info!(port = %flag, address = %listener.local_addr()?, "listening");
    Ok(listener)
}

fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}
