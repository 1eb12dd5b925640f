use std::convert::Infallible;
use std::pin::pin;
use std::time::Duration;

use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use hyper_util::server::graceful::GracefulShutdown;
use socket2::{SockRef, TcpKeepalive};
use tokio::net::TcpListener;
use warmlane_director::Director;

use crate::proxy::{KEEPALIVE, Proxy};

/// The pause after a failed accept, which is most often a lack of file descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// Proxies the requests that come to `listener` until `shutdown`, then waits for those in flight.
pub async fn serve(listener: TcpListener, director: Director, shutdown: impl Future<Output = ()>) {
    let proxy = Proxy::new(director);
    let mut builder = auto::Builder::new(TokioExecutor::new());
    // With a timer, a client that never finishes its headers is dropped after 30 seconds.
    builder.http1().timer(TokioTimer::new());
    let connections = GracefulShutdown::new();
    let mut shutdown = pin!(shutdown);
    loop {
        let accepted = tokio::select! {
            accepted = listener.accept() => accepted,
            () = &mut shutdown => break,
        };
        let stream = match accepted {
            Ok((stream, _)) => stream,
            Err(error) => {
                tracing::warn!(%error, "cannot accept an HTTP connection");
                tokio::time::sleep(ACCEPT_PAUSE).await;
                continue;
            }
        };
        // These fail only on a connection that has died already.
        let _ = stream.set_nodelay(true);
        let _ = SockRef::from(&stream)
            .set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE).with_interval(KEEPALIVE));

        let proxy = proxy.clone();
        let service = service_fn(move |request| {
            let proxy = proxy.clone();
            async move { Ok::<_, Infallible>(proxy.handle(request).await) }
        });
        tokio::spawn(
            connections.watch(builder.serve_connection(TokioIo::new(stream), service).into_owned()),
        );
    }
    drop(listener);
    connections.shutdown().await;
}
