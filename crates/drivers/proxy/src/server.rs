use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Semaphore, watch};
use tokio::time::{sleep, timeout};
use warmlane_director::Director;
use warmlane_workers::Workers;

use crate::client::{self, PortState};
use crate::pods::Pods;
use crate::proxy::Proxy;
use crate::transport;

/// The pause after a failed accept, which is most often a lack of file descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// The connections allowed beyond one for each open request: those that are idle, or being refused.
const SPARE_CONNECTIONS: usize = 1024;

/// How often idle connections are told to close while a new one waits for the limit.
const FULL_INTERVAL: Duration = Duration::from_millis(250);

/// Proxies the requests that come to `listener` until `shutdown`, then waits for those in flight.
pub async fn serve(
    listener: TcpListener,
    tls: Option<warmlane_tls::Settings>,
    director: Director,
    workers: Workers,
    shutdown: impl Future<Output = ()>,
) {
    let pods = Pods::new(transport::idle_timeout(director.limits()));
    let proxy = Arc::new(Proxy::new(director, pods.clone()));
    let port = watch::Sender::new(PortState::Open);
    tokio::select! {
        never = accept_all(listener, tls, proxy, &workers, &port) => match never {},
        never = pods.close_expired() => match never {},
        () = shutdown => {}
    }
    port.send_replace(PortState::Closed);
    tokio::select! {
        never = pods.close_expired() => match never {},
        () = port.closed() => {}
    }
}

/// Gives each connection to a worker, once the limit on connections allows.
async fn accept_all(
    listener: TcpListener,
    tls: Option<warmlane_tls::Settings>,
    proxy: Arc<Proxy>,
    workers: &Workers,
    port: &watch::Sender<PortState>,
) -> Infallible {
    let max_connections = proxy.limits().max_streams.saturating_add(SPARE_CONNECTIONS);
    let permits = Arc::new(Semaphore::new(max_connections.min(Semaphore::MAX_PERMITS)));
    let server = Arc::new(transport::server());
    loop {
        let stream = accept(&listener, port).await;
        let permit = loop {
            match timeout(FULL_INTERVAL, permits.clone().acquire_owned()).await {
                Ok(permit) => break permit,
                Err(_) => _ = port.send_replace(PortState::Full),
            }
        };
        let (tls, server, proxy, port) =
            (tls.clone(), server.clone(), proxy.clone(), port.subscribe());
        workers.serve(stream, async |stream| {
            client::serve(stream, tls, server, proxy, port).await;
            drop(permit);
        });
    }
}

async fn accept(listener: &TcpListener, port: &watch::Sender<PortState>) -> TcpStream {
    loop {
        match listener.accept().await {
            Ok((stream, _)) => return stream,
            Err(error) => {
                tracing::warn!(%error, "cannot accept an HTTP connection");
                port.send_replace(PortState::Full);
                sleep(ACCEPT_PAUSE).await;
            }
        }
    }
}
