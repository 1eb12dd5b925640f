//! The ext_proc port.

use std::{future, io};

use axum::serve::Listener;
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use tokio::io::AsyncBufReadExt;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use tonic_health::pb::health_server::HealthServer;
use warmlane_director::Director;
use warmlane_ext_proc::{ExtProc, ExtProcSettings, StreamMetrics, incoming, transport};
use warmlane_plugin::Host;

use crate::flags::ServerFlags;
use crate::readiness::Health;
use crate::tls::{self, TlsListener};

/// What a gRPC message may hold besides a body.
const MESSAGE_OVERHEAD_BYTES: usize = 1 << 20;

pub(crate) fn ext_proc(flags: &ServerFlags, director: Director, host: &Host) -> ExtProc {
    let usual_limit = director.limits().max_body_bytes + MESSAGE_OVERHEAD_BYTES;
    let has_metrics = flags.enable_grpc_stream_metrics == Some(true);
    let settings = ExtProcSettings {
        max_message_bytes: flags.ports.grpc_max_recv_msg_size.unwrap_or(usual_limit),
        honours_subset: flags.disable_endpoint_subset_filter != Some(true),
        metrics: has_metrics.then(|| StreamMetrics::new(host.metrics())),
    };
    ExtProc::new(director, settings)
}

/// Serves until `closing`, and then until the open streams have ended.
pub(crate) async fn serve(
    listener: TcpListener,
    tls: Option<tls::Settings>,
    ext_proc: ExtProc,
    health: Option<Health>,
    closing: CancellationToken,
) -> Result<(), tonic::transport::Error> {
    let server =
        transport().add_service(ext_proc).add_optional_service(health.map(HealthServer::new));
    // The end of the connections starts the shutdown. Tonic's own signal would leave the port open,
    // and a proxy's new connections waiting on it.
    let (sockets, never) = (incoming(listener), future::pending());
    let Some(tls) = tls else {
        let greetings = sockets.map_ok(async |socket| {
            _ = socket.peek(&mut [0]).await;
            Ok(socket)
        });
        return server.serve_with_incoming_shutdown(until(closing, greetings), never).await;
    };
    let connections = stream::unfold(TlsListener::new(sockets, tls), async |mut listener| {
        Some((Ok(listener.accept().await.0), listener))
    });
    let greetings = connections.map_ok(async |mut connection| {
        _ = connection.fill_buf().await;
        Ok(connection)
    });
    server.serve_with_incoming_shutdown(until(closing, greetings), never).await
}

/// Each connection once its client has spoken, until `closing`, when the port and the silent ones are
/// dropped. The shutdown would wait for ever for a connection that never began HTTP/2.
fn until<C>(
    closing: CancellationToken,
    greetings: impl Stream<Item = io::Result<impl Future<Output = io::Result<C>>>>,
) -> impl Stream<Item = io::Result<C>> {
    let connections = greetings.try_buffer_unordered(usize::MAX);
    let open = Box::pin(connections.take_until(closing.cancelled_owned()));
    stream::unfold(open, |mut open| async { Some((open.next().await?, open)) })
}
