//! The ext_proc port.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use futures_util::stream::{self, FuturesUnordered, StreamExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};
use tokio_util::either::Either;
use tokio_util::sync::CancellationToken;
use tonic::service::Routes;
use tonic::transport::Server;
use tonic_health::pb::health_server::HealthServer;
use warmlane_director::Director;
use warmlane_ext_proc::{
    Batching, Connection, ExtProc, ExtProcSettings, StreamMetrics, incoming, transport,
};
use warmlane_plugin::Host;
use warmlane_tls::{HANDSHAKE_TIMEOUT, TlsStream};
use warmlane_workers::Workers;

use crate::flags::ServerFlags;
use crate::readiness::Health;
use crate::tls::{self, ACCEPT_PAUSE};

/// What a gRPC message may hold besides a body.
const MESSAGE_OVERHEAD_BYTES: usize = 1 << 20;

/// Envoy has a connection for each worker, and NGINX Gateway Fabric one for each request that waits.
const DEFAULT_MAX_CONNECTIONS: usize = 4096;

/// The streams that a connection may have beyond `--max-streams`, so that they can be refused with a 429.
const SPARE_STREAMS: usize = 1024;

pub(crate) struct GrpcPort {
    /// For callers on other machines, and on this one. They differ in whether they are given the pods' key.
    services: [ExtProc; 2],
    tls: Option<tls::Settings>,
    max_connections: usize,
    /// The limit for one connection. It also bounds the streams that have not yet sent a request.
    max_streams: u32,
}

impl GrpcPort {
    pub(crate) fn new(
        flags: &ServerFlags,
        tls: Option<tls::Settings>,
        director: &Director,
        host: &Host,
    ) -> Self {
        let default_limit = director.limits().max_body_bytes.saturating_add(MESSAGE_OVERHEAD_BYTES);
        let has_metrics = flags.enable_grpc_stream_metrics == Some(true);
        let settings = ExtProcSettings {
            max_message_bytes: flags.ports.grpc_max_recv_msg_size.unwrap_or(default_limit),
            honours_subset: flags.disable_endpoint_subset_filter != Some(true),
            checks_endpoints: true,
            reveals_pod_key: false,
            metrics: has_metrics.then(|| StreamMetrics::new(host.metrics())),
        };
        let max_connections =
            flags.grpc_max_connections.map_or(DEFAULT_MAX_CONNECTIONS, Into::into);
        let max_streams = director.limits().max_streams.saturating_add(SPARE_STREAMS);
        let max_streams = max_streams.try_into().unwrap_or(u32::MAX);
        let services = [false, true].map(|is_local| {
            let reveals_pod_key = flags.models.reveal_pod_key.unwrap_or(is_local);
            ExtProc::new(director.clone(), ExtProcSettings { reveals_pod_key, ..settings.clone() })
        });
        Self { services, tls, max_connections, max_streams }
    }

    /// Serves until `closing`, and then until the open streams have ended.
    pub(crate) async fn serve(
        self,
        listener: TcpListener,
        workers: Workers,
        health: Option<Health>,
        closing: CancellationToken,
    ) {
        let Self { services, tls, max_connections, max_streams } = self;
        let others = health.map(|it| Routes::new(HealthServer::new(it))).unwrap_or_default();
        let services = services.map(|ext_proc| ext_proc.before(others.clone()));
        let (mut sockets, mut connections) = (incoming(listener), FuturesUnordered::new());
        loop {
            // At the limit, new connections wait in the kernel's queue.
            let socket = tokio::select! {
                () = closing.cancelled() => break,
                Some(_) = connections.next() => continue,
                Some(socket) = sockets.next(), if connections.len() < max_connections => socket,
            };
            match socket {
                Ok(socket) => {
                    let is_local = socket.peer_addr().is_ok_and(|it| is_localhost(it.ip()));
                    let service = services[usize::from(is_local)].clone();
                    let server = (transport().max_concurrent_streams(max_streams), service);
                    let (tls, done) = (tls.clone(), closing.child_token());
                    connections.push(workers.serve(socket, async |socket| {
                        if let Err(error) = serve_connection(socket, tls, server, done).await {
                            tracing::debug!(%error, "a proxy failed to connect");
                        }
                    }));
                }
                Err(error) => {
                    tracing::warn!(%error, "cannot accept an ext_proc connection");
                    sleep(ACCEPT_PAUSE).await;
                }
            }
        }
        // The port closes first, so that a proxy's new connections are refused and do not wait.
        drop(sockets);
        while connections.next().await.is_some() {}
    }
}

/// Other loopback addresses do not count: an Istio sidecar passes on every caller from 127.0.0.6.
fn is_localhost(address: IpAddr) -> bool {
    address.to_canonical() == Ipv4Addr::LOCALHOST || address == Ipv6Addr::LOCALHOST
}

/// Runs a tonic server for this one connection, so that its tasks are on the current worker.
///
/// The port cancels `done` to close the connection gracefully, and the connection does when it has closed.
async fn serve_connection(
    socket: TcpStream,
    tls: Option<tls::Settings>,
    (server, service): (Server, ExtProc),
    done: CancellationToken,
) -> anyhow::Result<()> {
    let handshake = timeout(HANDSHAKE_TIMEOUT, async {
        let socket = Batching::new(socket);
        let io = match tls {
            Some(settings) => Either::Right(TlsStream::accept(socket, settings).await?),
            None => Either::Left(socket),
        };
        Connection::accept(io, done.clone().drop_guard()).await
    });
    let Some(connection) = done.run_until_cancelled(handshake).await else { return Ok(()) };
    // Tonic would shut down at the end of its connections.
    let connections = stream::iter([io::Result::Ok(connection??)]).chain(stream::pending());
    Ok(server.serve_with_incoming_shutdown(service, connections, done.cancelled()).await?)
}
