//! One client's connection, from its first byte until it is closed.

use std::convert::Infallible;
use std::io::{self, IoSlice};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::io::AsyncWrite;
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio::time::timeout;
use tokio_util::either::Either;
use warmlane_tls::{HANDSHAKE_TIMEOUT, TlsStream};

use crate::activity::{Activity, Busy, Unsent};
use crate::header_limit::Explaining;
use crate::proxy::Proxy;
use crate::socket::{Socket, Writer};
use crate::transport::{self, Server};
use crate::tunnel::Tunnel;

/// How long a client may read nothing of its answer. It holds a stream and a pod all that time.
const STALL_TIMEOUT: Duration = Duration::from_mins(1);

/// How long a connection must have been idle to be closed for a new one, when the port is full.
const FULL_IDLE_TIMEOUT: Duration = Duration::from_secs(1);

/// How long a connection that is to close waits for a request that may be on its way.
const CLOSING_IDLE_TIMEOUT: Duration = Duration::from_millis(250);

/// The silence that ends a WebSocket once the port has closed. It has no last request to wait for.
const CLOSING_TUNNEL_IDLE_TIMEOUT: Duration = Duration::from_secs(5);

/// The kernel would otherwise hold megabytes for each client that has stopped reading.
#[cfg(target_os = "linux")]
const MAX_UNSENT_BYTES: u32 = 128 << 10;

/// The state of the port, which each of its connections watches.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum PortState {
    Open,
    /// A new connection is waiting for another to close.
    Full,
    Closed,
}

/// Serves the requests on `stream` until the client closes it, it is idle for too long, or the port closes.
pub(crate) async fn serve(
    stream: TcpStream,
    tls: Option<warmlane_tls::Settings>,
    server: Arc<Server>,
    proxy: Arc<Proxy>,
    mut port: watch::Receiver<PortState>,
) {
    // This fails only on a connection that has died already.
    #[cfg(target_os = "linux")]
    let _ = socket2::SockRef::from(&stream).set_tcp_notsent_lowat(MAX_UNSENT_BYTES);
    let (activity, idle_timeout) = (Activity::new(), transport::idle_timeout(proxy.limits()));
    let writer = ClientWriter { activity: activity.clone(), blocked: None };
    let socket = Socket::new(stream, writer, idle_timeout.min(STALL_TIMEOUT));
    let stream = match tls {
        Some(settings) => tokio::select! {
            result = timeout(HANDSHAKE_TIMEOUT, Box::pin(TlsStream::accept(socket, settings))) => {
                match result.map_err(io::Error::from).flatten() {
                    Ok(stream) => Either::Right(Box::new(stream)),
                    Err(error) => return tracing::debug!(%error, "a TLS handshake failed"),
                }
            }
            () = must_close(&mut port, &activity) => return,
        },
        None => Either::Left(socket),
    };
    let socket = TokioIo::new(Explaining { stream, activity: activity.clone() });
    let upgraded = Arc::new(Mutex::new(None::<Tunnel>));
    let service = service_fn({
        let (activity, upgraded) = (activity.clone(), upgraded.clone());
        move |request| {
            let (busy, proxy, upgraded) = (activity.begin(), proxy.clone(), upgraded.clone());
            async move {
                let (response, tunnel) = proxy.handle(request).await;
                if tunnel.is_some() {
                    *upgraded.lock() = tunnel;
                }
                Ok::<_, Infallible>(response.map(|body| Unsent::new(body, busy)))
            }
        }
    });
    {
        let mut connection = pin!(server.serve_connection_with_upgrades(socket, service));
        let is_open = tokio::select! {
            biased;
            _ = &mut connection => false,
            () = must_close(&mut port, &activity) => true,
            () = activity.idle_for(idle_timeout) => true,
        };
        if is_open {
            connection.as_mut().graceful_shutdown();
            // By itself that would wait for the rest of half a request, and for the reply to a ping.
            tokio::select! {
                biased;
                _ = connection => {}
                () = activity.idle_for(CLOSING_IDLE_TIMEOUT) => {}
            }
        }
    }

    let Some(tunnel) = upgraded.lock().take() else { return };
    let closing = async {
        _ = port.wait_for(|&state| state == PortState::Closed).await;
        activity.idle_for(CLOSING_TUNNEL_IDLE_TIMEOUT).await;
    };
    tokio::select! {
        () = tunnel.run(&activity) => {}
        () = activity.idle_for(idle_timeout) => {}
        () = closing => {}
    }
}

async fn must_close(port: &mut watch::Receiver<PortState>, activity: &Activity) {
    _ = port
        .wait_for(|&state| match state {
            PortState::Open => false,
            PortState::Full => activity.idle_time() >= FULL_IDLE_TIMEOUT,
            PortState::Closed => true,
        })
        .await;
}

/// Keeps the connection busy while a write waits.
struct ClientWriter {
    activity: Activity,
    blocked: Option<Busy>,
}

impl Writer for ClientWriter {
    fn poll_write(
        &mut self,
        stream: Pin<&mut TcpStream>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let written = stream.poll_write_vectored(context, slices);
        self.blocked = written.is_pending().then(|| self.activity.begin());
        written
    }
}
