//! `TCP_USER_TIMEOUT`, for a peer that vanishes while data is in flight. TCP sends no keepalive probes then,
//! and retransmissions go on for a quarter of an hour.
//!
//! Linux applies the same timeout to a peer that answers every probe but has no room in its window, so
//! it is lengthened for as long as that lasts.

use std::io::{self, Read};
use std::net::{IpAddr, SocketAddr};
use std::task::Context;
use std::time::Duration;

use socket2::{Domain, Protocol, SockRef, Socket, Type};
use tokio::net::TcpStream;
use tokio::time::{Instant, Interval, MissedTickBehavior, interval_at};

/// How long a peer may leave probes or data unacknowledged.
const USER_TIMEOUT: Duration = Duration::from_secs(30);

const CHECK_INTERVAL: Duration = Duration::from_secs(10);

pub(super) struct UserTimeout {
    checks: Interval,
    stall_timeout: Duration,
}

impl UserTimeout {
    pub(super) fn start(stream: &TcpStream, stall_timeout: Duration) -> Self {
        set(stream, USER_TIMEOUT);
        let mut checks = interval_at(Instant::now() + CHECK_INTERVAL, CHECK_INTERVAL);
        checks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        Self { checks, stall_timeout }
    }

    pub(super) fn watch(&mut self, stream: &TcpStream, context: &mut Context<'_>) {
        while self.checks.poll_tick(context).is_ready() {
            if let Ok(is_stalled) = is_stalled(stream) {
                set(stream, if is_stalled { self.stall_timeout } else { USER_TIMEOUT });
            }
        }
    }
}

fn set(stream: &TcpStream, timeout: Duration) {
    // This fails only on a connection that has died already.
    let _ = SockRef::from(stream).set_tcp_user_timeout(Some(timeout));
}

/// Whether the peer's window is closed and it answers the probes of it.
///
/// This asks as `ss` does, by `sock_diag(7)`, since no safe interface has `TCP_INFO`.
fn is_stalled(stream: &TcpStream) -> io::Result<bool> {
    const AF_NETLINK: i32 = 16;
    const NETLINK_SOCK_DIAG: i32 = 4;
    const ZERO_WINDOW_TIMER: u8 = 4;

    let protocol = Some(Protocol::from(NETLINK_SOCK_DIAG));
    let mut kernel = Socket::new(Domain::from(AF_NETLINK), Type::DGRAM.nonblocking(), protocol)?;
    kernel.send(&query(stream.local_addr()?, stream.peer_addr()?))?;
    // The kernel has answered by the time that `send` returns: an `nlmsghdr`, then an `inet_diag_msg`.
    let mut reply = [0; 20];
    kernel.read_exact(&mut reply)?;
    let [_, _, _, _, kind_0, kind_1, .., timer, unanswered_probes] = reply;
    if u16::from_ne_bytes([kind_0, kind_1]) != SOCK_DIAG_BY_FAMILY {
        return Err(io::ErrorKind::NotFound.into());
    }
    Ok(timer == ZERO_WINDOW_TIMER && unanswered_probes < 2)
}

const SOCK_DIAG_BY_FAMILY: u16 = 20;

/// An `nlmsghdr` and an `inet_diag_req_v2` for the one connection between these addresses.
fn query(local: SocketAddr, peer: SocketAddr) -> Vec<u8> {
    const LENGTH: u32 = 72;
    const NLM_F_REQUEST: u16 = 1;
    const AF_INET: u8 = 2;
    const AF_INET6: u8 = 10;
    const IPPROTO_TCP: u8 = 6;
    const ANY_STATE: [u8; 4] = [0xff; 4];
    const NO_COOKIE: [u8; 8] = [0xff; 8];

    let (family, interface) = match local {
        SocketAddr::V4(_) => (AF_INET, 0),
        SocketAddr::V6(local) => (AF_INET6, local.scope_id()),
    };
    let octets = |address: SocketAddr| match address.ip() {
        IpAddr::V4(ip) => (u128::from(ip.to_bits()) << 96).to_be_bytes(),
        IpAddr::V6(ip) => ip.octets(),
    };
    [
        &LENGTH.to_ne_bytes()[..],
        &SOCK_DIAG_BY_FAMILY.to_ne_bytes(),
        &NLM_F_REQUEST.to_ne_bytes(),
        &[0; 8],
        &[family, IPPROTO_TCP, 0, 0],
        &ANY_STATE,
        &local.port().to_be_bytes(),
        &peer.port().to_be_bytes(),
        &octets(local),
        &octets(peer),
        &interface.to_ne_bytes(),
        &NO_COOKIE,
    ]
    .concat()
}

#[cfg(test)]
mod tests {
    use tokio::io::AsyncReadExt;
    use tokio::net::TcpListener;
    use tokio::time::{sleep, timeout};

    use super::*;

    #[tokio::test]
    async fn a_peer_is_stalled_until_it_reads() {
        // The second is how a port on all interfaces sees a client of IPv4.
        for address in ["127.0.0.1:0", "[::ffff:127.0.0.1]:0"] {
            let listener = TcpListener::bind(address).await.unwrap();
            let mut peer = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
            let (stream, mut sent) = (listener.accept().await.unwrap().0, 0);
            assert!(!is_stalled(&stream).unwrap());
            let fill = async {
                while !is_stalled(&stream).unwrap() {
                    sent += stream.try_write(&vec![0; 1 << 18]).unwrap_or(0);
                    sleep(Duration::from_millis(5)).await;
                }
            };
            timeout(Duration::from_mins(1), fill).await.unwrap();
            peer.read_exact(&mut vec![0; sent]).await.unwrap();
            assert!(!is_stalled(&stream).unwrap());
        }
    }
}
