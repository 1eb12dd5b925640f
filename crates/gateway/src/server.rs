use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use hyper_util::server::graceful::GracefulShutdown;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use warmlane_director::Director;

use crate::proxy::Proxy;
use crate::transport::{self, HEADERS_LIMIT};

/// The pause after a failed accept, which is most often a lack of file descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// The connections allowed beyond one for each open request: those that are idle, or being refused.
const SPARE_CONNECTIONS: usize = 1024;

/// Proxies the requests that come to `listener` until `shutdown`, then waits for those in flight.
pub async fn serve(listener: TcpListener, director: Director, shutdown: impl Future<Output = ()>) {
    let max_connections = director.limits().max_streams.saturating_add(SPARE_CONNECTIONS);
    let places = Arc::new(Semaphore::new(max_connections.min(Semaphore::MAX_PERMITS)));
    let (proxy, server) = (Proxy::new(director), transport::server());
    let connections = GracefulShutdown::new();
    let mut shutdown = pin!(shutdown);
    loop {
        let next = async { (places.clone().acquire_owned().await, accept(&listener).await) };
        let (place, stream) = tokio::select! {
            next = next => next,
            () = &mut shutdown => break,
        };
        let (proxy, is_used) = (proxy.clone(), Arc::new(AtomicBool::new(false)));
        let service = service_fn({
            let is_used = is_used.clone();
            move |request| {
                is_used.store(true, Relaxed);
                let proxy = proxy.clone();
                async move { Ok::<_, Infallible>(proxy.handle(request).await) }
            }
        });
        let connection =
            connections.watch(server.serve_connection(TokioIo::new(stream), service).into_owned());
        tokio::spawn(async move {
            let (_place, mut connection) = (place, pin!(connection));
            // The server's own limit starts only once it knows that the client speaks HTTP/1.
            if timeout(HEADERS_LIMIT, &mut connection).await.is_err() && is_used.load(Relaxed) {
                let _ = connection.await;
            }
        });
    }
    drop(listener);
    connections.shutdown().await;
}

async fn accept(listener: &TcpListener) -> TcpStream {
    loop {
        match listener.accept().await {
            Ok((stream, _)) => {
                transport::configure(&stream);
                return stream;
            }
            Err(error) => {
                tracing::warn!(%error, "cannot accept an HTTP connection");
                sleep(ACCEPT_PAUSE).await;
            }
        }
    }
}
