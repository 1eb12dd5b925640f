use std::io;

use axum::Router;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;
use tokio::net::TcpListener;
use warmlane_plugin::Host;

/// Serves `/metrics` until the program ends.
pub(crate) async fn serve(listener: TcpListener, host: Host) -> io::Result<()> {
    let page = move || async move {
        // A page of many series takes long enough to delay the streams of a worker thread.
        let page = tokio::task::spawn_blocking(move || host.metrics().render()).await;
        page.map(|page| ([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], page))
            .map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)
    };
    axum::serve(listener, Router::new().route("/metrics", get(page))).await
}
