use std::collections::VecDeque;
use std::io;

use axum::Router;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;
use axum::serve::Listener;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tokio::task::AbortHandle;
use warmlane_metrics::{Gauge, metrics};
use warmlane_plugin::Host;

use crate::tls::{self, TlsListener};

/// One more closes the oldest, so that idle connections cannot keep a scraper out.
const MAX_CONNECTIONS: usize = 128;

metrics! {
    /// Always 1. Its labels name the build that is running.
    INFO: Gauge = "llm_d_epp_info", ["commit", "build_ref"];
}

/// `/metrics`, with the build's version and upstream's deprecated names added to `host`'s metrics.
pub(crate) fn routes(host: Host) -> Router {
    let commit = option_env!("WARMLANE_COMMIT").unwrap_or("unknown");
    let version = concat!("warmlane-", env!("CARGO_PKG_VERSION"));
    host.metrics().series(&INFO, [commit, version]).set(1.0);
    host.metrics().add_aliases(warmlane_telemetry::metric_aliases());
    let page = move || async move {
        // A page of many series takes long enough to delay the streams of a worker thread.
        let page = tokio::task::spawn_blocking(move || host.metrics().render()).await;
        page.map(|page| ([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], page))
            .map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)
    };
    Router::new().route("/metrics", get(page))
}

/// Serves `routes` until the program ends.
pub(crate) async fn serve(
    listener: TcpListener,
    tls: Option<tls::Settings>,
    routes: Router,
) -> io::Result<()> {
    match tls {
        Some(tls) => serve_on(TlsListener::new(listener.into(), tls), routes).await,
        None => serve_on(listener, routes).await,
    }
}

async fn serve_on(mut listener: impl Listener, routes: Router) -> io::Result<()> {
    let server = auto::Builder::new(TokioExecutor::new());
    let mut open = VecDeque::<AbortHandle>::new();
    loop {
        let socket = TokioIo::new(listener.accept().await.0);
        let service = TowerToHyperService::new(routes.clone());
        let connection = server.serve_connection(socket, service).into_owned();
        open.retain(|task| !task.is_finished());
        open.push_back(tokio::spawn(connection).abort_handle());
        if open.len() > MAX_CONNECTIONS
            && let Some(oldest) = open.pop_front()
        {
            oldest.abort();
        }
    }
}
