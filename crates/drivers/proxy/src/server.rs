use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Semaphore, watch};
use tokio::time::{sleep, timeout};
use warmlane_director::Director;

use crate::client::{self, Notice};
use crate::pods::Pods;
use crate::proxy::Proxy;
use crate::transport;

/// The pause after a failed accept, which is most often a lack of file descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// The connections allowed beyond one for each open request: those that are idle, or being refused.
const SPARE_CONNECTIONS: usize = 1024;

/// How often idle connections are asked to make room while a new one waits.
const CROWDED_INTERVAL: Duration = Duration::from_millis(250);

/// Proxies the requests that come to `listener` until `shutdown`, then waits for those in flight.
pub async fn serve(listener: TcpListener, director: Director, shutdown: impl Future<Output = ()>) {
    let pods = Pods::new(transport::idle_limit(director.limits()));
    let proxy = Arc::new(Proxy::new(director, pods.clone()));
    let notices = watch::Sender::new(Notice::None);
    tokio::select! {
        never = admit(listener, proxy, &notices) => match never {},
        never = pods.sweep() => match never {},
        () = shutdown => {}
    }
    notices.send_replace(Notice::Closed);
    tokio::select! {
        never = pods.sweep() => match never {},
        () = notices.closed() => {}
    }
}

/// Serves each connection once there is a place for it.
async fn admit(
    listener: TcpListener,
    proxy: Arc<Proxy>,
    notices: &watch::Sender<Notice>,
) -> Infallible {
    let max_connections = proxy.limits().max_streams.saturating_add(SPARE_CONNECTIONS);
    let places = Arc::new(Semaphore::new(max_connections.min(Semaphore::MAX_PERMITS)));
    let server = Arc::new(transport::server());
    loop {
        let stream = accept(&listener, notices).await;
        let place = loop {
            match timeout(CROWDED_INTERVAL, places.clone().acquire_owned()).await {
                Ok(place) => break place,
                Err(_) => _ = notices.send_replace(Notice::Crowded),
            }
        };
        let (server, proxy, notices) = (server.clone(), proxy.clone(), notices.subscribe());
        tokio::spawn(async move {
            client::serve(stream, server, proxy, notices).await;
            drop(place);
        });
    }
}

async fn accept(listener: &TcpListener, notices: &watch::Sender<Notice>) -> TcpStream {
    loop {
        match listener.accept().await {
            Ok((stream, _)) => return stream,
            Err(error) => {
                tracing::warn!(%error, "cannot accept an HTTP connection");
                notices.send_replace(Notice::Crowded);
                sleep(ACCEPT_PAUSE).await;
            }
        }
    }
}
