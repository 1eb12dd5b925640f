use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use axum::serve::Listener;
use futures_util::StreamExt;
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tonic::transport::server::TcpIncoming;
use warmlane_tls::{HANDSHAKE_TIMEOUT, Settings, TlsStream};

/// The pause after a failed accept, which is most often a lack of file descriptors.
pub(crate) const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

type Connection = (TlsStream<TcpStream>, SocketAddr);

/// Yields connections as their handshakes end, so that a slow one holds up no other.
pub(crate) struct TlsListener {
    incoming: TcpIncoming,
    settings: Settings,
    handshakes: JoinSet<io::Result<Connection>>,
}

impl TlsListener {
    pub(crate) fn new(incoming: TcpIncoming, settings: Settings) -> Self {
        Self { incoming, settings, handshakes: JoinSet::new() }
    }

    fn start_handshake(&mut self, socket: TcpStream) {
        let settings = self.settings.clone();
        self.handshakes.spawn(async move {
            let peer = socket.peer_addr()?;
            Ok((timeout(HANDSHAKE_TIMEOUT, TlsStream::accept(socket, settings)).await??, peer))
        });
    }
}

impl Listener for TlsListener {
    type Io = TlsStream<TcpStream>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> Connection {
        loop {
            tokio::select! {
                Some(socket) = self.incoming.next() => match socket {
                    Ok(socket) => self.start_handshake(socket),
                    Err(error) => {
                        tracing::warn!(%error, "cannot accept a TLS connection");
                        sleep(ACCEPT_PAUSE).await;
                    }
                },
                Some(ended) = self.handshakes.join_next() => match ended.map_err(io::Error::other).flatten() {
                    Ok(connection) => return connection,
                    Err(error) => tracing::debug!(%error, "a TLS handshake failed"),
                },
            }
        }
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.incoming.local_addr()
    }
}
