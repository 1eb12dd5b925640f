//! The HTTP/2 and TCP settings that suit a proxy's few, busy connections.

use std::time::Duration;

use tokio::net::TcpListener;
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;

/// A peer that is silent for this long is pinged, and is dead if it stays silent for as long again.
/// That ends its streams, and so its requests.
const KEEPALIVE: Duration = Duration::from_secs(15);

/// What one stream may have sent and unread, which is room for a prompt of 125,000 tokens at once.
const STREAM_WINDOW_BYTES: u32 = 512 << 10;

/// Far more than one stream's, so that streams held up by slow clients do not stall the others. It is
/// also the most that a connection holds unread, outside the memory budget.
const CONNECTION_WINDOW_BYTES: u32 = 64 << 20;

/// A message that comes in one frame is read without a copy.
const MAX_FRAME_BYTES: u32 = 256 << 10;

/// A plaintext server for an [`ExtProc`](crate::ExtProc).
pub fn transport() -> Server {
    Server::builder()
        .initial_stream_window_size(STREAM_WINDOW_BYTES)
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
        .max_frame_size(MAX_FRAME_BYTES)
        .http2_keepalive_interval(Some(KEEPALIVE))
        .http2_keepalive_timeout(Some(KEEPALIVE))
        // One connection carries every request of an Envoy worker. A burst of clients that leave
        // must not look like an attack and close it.
        .http2_max_pending_accept_reset_streams(Some(1 << 16))
        .http2_max_local_error_reset_streams(None)
}

/// The connections that come to `listener`.
pub fn incoming(listener: TcpListener) -> TcpIncoming {
    TcpIncoming::from(listener).with_nodelay(Some(true)).with_keepalive(Some(KEEPALIVE))
}
