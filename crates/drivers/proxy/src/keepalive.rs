//! Has the kernel end a connection whose peer has vanished, but not one whose peer is slow to read.

use std::task::Context;
use std::time::Duration;

use socket2::{SockRef, TcpKeepalive};
use tokio::net::TcpStream;

/// How long a connection is silent before its peer is asked whether it is alive, and between such probes.
const PROBE_INTERVAL: Duration = Duration::from_secs(15);

/// Watches one connection.
pub(crate) struct Keepalive {
    #[cfg(target_os = "linux")]
    user_timeout: user_timeout::UserTimeout,
}

#[cfg(target_os = "linux")]
mod user_timeout;

#[cfg_attr(not(target_os = "linux"), expect(unused_variables, reason = "only Linux needs them"))]
impl Keepalive {
    /// A peer that is alive may read nothing for `stall_timeout`.
    pub(crate) fn start(stream: &TcpStream, stall_timeout: Duration) -> Self {
        let probes = TcpKeepalive::new().with_time(PROBE_INTERVAL).with_interval(PROBE_INTERVAL);
        // This fails only on a connection that has died already.
        let _ = SockRef::from(stream).set_tcp_keepalive(&probes);
        Self {
            #[cfg(target_os = "linux")]
            user_timeout: user_timeout::UserTimeout::start(stream, stall_timeout),
        }
    }

    /// Call it whenever the connection has to wait.
    pub(crate) fn watch(&mut self, stream: &TcpStream, context: &mut Context<'_>) {
        #[cfg(target_os = "linux")]
        self.user_timeout.watch(stream, context);
    }
}
