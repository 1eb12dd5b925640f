//! The HTTP settings that bound what a connection holds.

use std::time::Duration;

use hyper::client::conn::http1;
use hyper_util::rt::TokioExecutor;
use hyper_util::server::conn::auto;
use warmlane_director::Limits;

/// The size of each buffer of a connection, and so the limit on a message's headers.
pub(crate) const BUFFER_BYTES: usize = 64 << 10;

/// How many headers a message of HTTP/1 may have.
pub(crate) const MAX_HEADERS: usize = 1000;

/// What an HTTP/2 client may have sent and unread.
const WINDOW_BYTES: u32 = 1 << 20;

/// How many requests an HTTP/2 connection may have open.
const MAX_HTTP2_STREAMS: u16 = 200;

/// About the longest timeout that a socket takes.
const LONGEST_TIMEOUT: Duration = Duration::from_hours(24 * 24);

pub(crate) type Server = auto::Builder<TokioExecutor>;

/// It has no timers of its own. Hyper's limit on the time for headers also runs between requests, and
/// an HTTP/2 client that reads only during its calls would not answer a ping.
pub(crate) fn server() -> Server {
    let mut builder = auto::Builder::new(TokioExecutor::new());
    builder.http1().header_read_timeout(None).max_buf_size(BUFFER_BYTES).max_headers(MAX_HEADERS);
    builder
        .http2()
        .max_concurrent_streams(u32::from(MAX_HTTP2_STREAMS))
        // A balancer's clients that leave together must not look like an attack, and cut off the others.
        .max_pending_accept_reset_streams(usize::from(MAX_HTTP2_STREAMS))
        .initial_connection_window_size(WINDOW_BYTES)
        .max_header_list_size(u32::try_from(BUFFER_BYTES).unwrap_or(u32::MAX))
        .max_send_buf_size(BUFFER_BYTES);
    builder
}

pub(crate) fn client() -> http1::Builder {
    let mut builder = http1::Builder::new();
    builder.max_buf_size(BUFFER_BYTES).max_headers(MAX_HEADERS);
    builder
}

/// How long a connection may carry nothing.
pub(crate) fn idle_timeout(limits: &Limits) -> Duration {
    match limits.http_idle_timeout {
        Duration::ZERO => LONGEST_TIMEOUT,
        timeout => timeout.min(LONGEST_TIMEOUT),
    }
}
