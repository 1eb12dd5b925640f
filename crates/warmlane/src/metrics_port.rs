use std::io;

use axum::Router;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;
use tokio::net::TcpListener;
use warmlane_plugin::Host;

use crate::tls::{self, TlsListener};

pub(crate) fn routes(host: Host) -> Router {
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
        Some(tls) => axum::serve(TlsListener::new(listener.into(), tls), routes).await,
        None => axum::serve(listener, routes).await,
    }
}
