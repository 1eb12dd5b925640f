//! The HTTP and TCP settings that bound what a connection holds, and notice when its peer is gone.

use std::time::Duration;

use hyper_util::rt::{TokioExecutor, TokioTimer};
use hyper_util::server::conn::auto;
use socket2::{SockRef, TcpKeepalive};
use tokio::net::TcpStream;

/// How long a connection is silent before its peer is asked whether it is alive, and between such probes.
pub(crate) const KEEPALIVE: Duration = Duration::from_secs(15);

/// How long a peer may leave probes or data unacknowledged. TCP's keepalive rests while data is in
/// flight, and its retransmissions go on for a quarter of an hour.
#[cfg(target_os = "linux")]
pub(crate) const SILENCE_LIMIT: Duration = Duration::from_secs(30);

/// How long a connection may take to bring a request's headers.
pub(crate) const HEADERS_LIMIT: Duration = Duration::from_secs(30);

/// The size of each buffer of a connection, and so the limit on a message's headers.
pub(crate) const BUFFER_BYTES: usize = 64 << 10;

/// What an HTTP/2 client may have sent and unread.
const WINDOW_BYTES: u32 = 1 << 20;

pub(crate) fn server() -> auto::Builder<TokioExecutor> {
    let mut builder = auto::Builder::new(TokioExecutor::new());
    builder
        .http1()
        .timer(TokioTimer::new())
        .header_read_timeout(HEADERS_LIMIT)
        .max_buf_size(BUFFER_BYTES);
    builder
        .http2()
        .timer(TokioTimer::new())
        .keep_alive_interval(KEEPALIVE)
        .keep_alive_timeout(KEEPALIVE)
        .initial_connection_window_size(WINDOW_BYTES)
        .max_header_list_size(u32::try_from(BUFFER_BYTES).unwrap_or(u32::MAX))
        .max_send_buf_size(BUFFER_BYTES);
    builder
}

/// Sets up a client's connection. The options fail only on one that has died already.
pub(crate) fn configure(stream: &TcpStream) {
    let socket = SockRef::from(stream);
    let _ = stream.set_nodelay(true);
    let _ = socket
        .set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE).with_interval(KEEPALIVE));
    #[cfg(target_os = "linux")]
    let _ = socket.set_tcp_user_timeout(Some(SILENCE_LIMIT));
}
