//! The ext_proc port.

use std::future;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{Stream, StreamExt, stream};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{sleep, timeout};
use tokio_util::either::Either;
use tokio_util::sync::CancellationToken;
use tonic_health::pb::health_server::HealthServer;
use warmlane_director::Director;
use warmlane_ext_proc::{Connection, ExtProc, ExtProcSettings, StreamMetrics, incoming, transport};
use warmlane_plugin::Host;

use crate::flags::ServerFlags;
use crate::readiness::Health;
use crate::tls::{self, ACCEPT_PAUSE, TlsStream};

/// What a gRPC message may hold besides a body.
const MESSAGE_OVERHEAD_BYTES: usize = 1 << 20;

/// Envoy has a connection for each worker, and NGINX Gateway Fabric one for each request that waits.
const USUAL_MAX_CONNECTIONS: usize = 4096;

/// The streams that a connection may have beyond `--max-streams`, so that they can be refused with a 429.
const SPARE_STREAMS: usize = 1024;

/// How long a client may take to finish its TLS handshake and begin HTTP/2.
const GREETING_LIMIT: Duration = Duration::from_secs(10);

pub(crate) struct GrpcPort {
    ext_proc: ExtProc,
    tls: Option<tls::Settings>,
    max_connections: usize,
    /// On one connection, which bounds those that hold no request yet.
    max_streams: u32,
}

impl GrpcPort {
    pub(crate) fn new(
        flags: &ServerFlags,
        tls: Option<tls::Settings>,
        director: Director,
        host: &Host,
    ) -> Self {
        let usual_limit = director.limits().max_body_bytes.saturating_add(MESSAGE_OVERHEAD_BYTES);
        let has_metrics = flags.enable_grpc_stream_metrics == Some(true);
        let settings = ExtProcSettings {
            max_message_bytes: flags.ports.grpc_max_recv_msg_size.unwrap_or(usual_limit),
            honours_subset: flags.disable_endpoint_subset_filter != Some(true),
            checks_endpoints: true,
            metrics: has_metrics.then(|| StreamMetrics::new(host.metrics())),
        };
        let max_connections = flags.grpc_max_connections.map_or(USUAL_MAX_CONNECTIONS, Into::into);
        let max_streams = director.limits().max_streams.saturating_add(SPARE_STREAMS);
        let max_streams = max_streams.try_into().unwrap_or(u32::MAX);
        Self { ext_proc: ExtProc::new(director, settings), tls, max_connections, max_streams }
    }

    /// Serves until `closing`, and then until the open streams have ended.
    pub(crate) async fn serve(
        self,
        listener: TcpListener,
        health: Option<Health>,
        closing: CancellationToken,
    ) -> Result<(), tonic::transport::Error> {
        let Self { ext_proc, tls, max_connections, max_streams } = self;
        let server = transport()
            .max_concurrent_streams(max_streams)
            .add_service(ext_proc)
            .add_optional_service(health.map(HealthServer::new));
        let greetings = sockets(listener, max_connections).map(move |(socket, place)| {
            tokio::spawn(timeout(GREETING_LIMIT, greet(socket, tls.clone(), place)))
        });
        let connections = greetings.buffer_unordered(usize::MAX).filter_map(async |greeted| {
            let greeted = greeted.ok()?.map_err(io::Error::from).flatten();
            greeted.inspect_err(|error| tracing::debug!(%error, "a proxy failed to connect")).ok()
        });
        // The end of the connections starts the shutdown. Tonic's own signal would leave the port open,
        // and a proxy's new connections waiting on it.
        let connections = until(closing, connections).map(io::Result::Ok);
        server.serve_with_incoming_shutdown(connections, future::pending()).await
    }
}

/// Accepts connections while fewer than `limit` are open. Others wait in the kernel's queue.
fn sockets(
    listener: TcpListener,
    limit: usize,
) -> impl Stream<Item = (TcpStream, OwnedSemaphorePermit)> {
    let places = Arc::new(Semaphore::new(limit.min(Semaphore::MAX_PERMITS)));
    stream::unfold((incoming(listener), places), async |(mut sockets, places)| {
        let place = places.clone().acquire_owned().await.ok()?;
        loop {
            match sockets.next().await? {
                Ok(socket) => return Some(((socket, place), (sockets, places))),
                Err(error) => {
                    tracing::warn!(%error, "cannot accept an ext_proc connection");
                    sleep(ACCEPT_PAUSE).await;
                }
            }
        }
    })
}

async fn greet(
    socket: TcpStream,
    tls: Option<tls::Settings>,
    place: OwnedSemaphorePermit,
) -> io::Result<Connection<Either<TcpStream, TlsStream>>> {
    let io = match tls.map(|settings| settings.borrow().clone()) {
        Some(config) => Either::Right(TlsStream::accept(socket, config).await?),
        None => Either::Left(socket),
    };
    Connection::greet(io, place).await
}

/// Ends `items` at `closing`, and drops it then, which closes the port.
fn until<T>(closing: CancellationToken, items: impl Stream<Item = T>) -> impl Stream<Item = T> {
    let open = Box::pin(items.take_until(closing.cancelled_owned()));
    stream::unfold(open, |mut open| async { Some((open.next().await?, open)) })
}
