//! A model server that shows a given page, and answers every chat at once.

use std::net::{Ipv4Addr, SocketAddr};

use axum::Router;
use axum::routing::{get, post};
use bytes::Bytes;
use tokio::net::TcpListener;
use tokio::sync::watch;

use crate::support::chat::{self, ANSWER, PATH};
use crate::support::client::fetch;
use crate::support::warmlane::Warmlane;

pub(super) struct Engine {
    pub(super) address: SocketAddr,
    page: watch::Sender<String>,
}

impl Engine {
    pub(super) async fn start(page: &str) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
        let (address, (page, shown)) =
            (listener.local_addr().unwrap(), watch::channel(page.to_owned()));
        let answer = move |_: Bytes| async move {
            (
                [("content-type", "application/json".to_owned()), ("x-pod", address.to_string())],
                ANSWER,
            )
        };
        let metrics = move || std::future::ready(shown.borrow().clone());
        let routes = Router::new().route("/metrics", get(metrics)).route(PATH, post(answer));
        tokio::spawn(axum::serve(listener, routes).into_future());
        Self { address, page }
    }

    pub(super) fn show(&self, page: &str) {
        self.page.send_replace(page.to_owned());
    }
}

/// Serves `routes` until the test ends.
pub(super) async fn serve(routes: Router) -> SocketAddr {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(axum::serve(listener, routes).into_future());
    address
}

/// The engine that answers `question` through the proxy.
pub(super) async fn served_by(warmlane: &Warmlane, question: &str) -> SocketAddr {
    let reply = fetch(warmlane.http, chat::request(&[question])).await;
    assert_eq!(reply.status, 200);
    let pod = reply.headers["x-pod"].to_str().unwrap().parse().unwrap();
    assert_eq!(reply.text().await, ANSWER);
    pod
}
