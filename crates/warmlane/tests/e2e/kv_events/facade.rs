//! A simulated pod, behind the HTTP habits of one real engine.

use std::net::{Ipv4Addr, SocketAddr};

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

use crate::support::body::{self, Body};
use crate::support::chat::PATH;
use crate::support::client::{get, post};

#[derive(Clone, Copy)]
pub(super) enum Habits {
    /// It has no render endpoints, and `/tokenize` will not stream.
    Sglang,
    /// Its render endpoints are off, and its template tells the model of a forced tool call, which
    /// `/tokenize` knows nothing of.
    VllmWithoutScaleOut,
    /// It is this rank of a data-parallel group.
    VllmRank(u16),
}

pub(super) struct Facade {
    pub(super) address: SocketAddr,
    _server: JoinSet<()>,
}

impl Facade {
    pub(super) async fn before(pod: SocketAddr, habits: Habits) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
        let (address, mut server) = (listener.local_addr().unwrap(), JoinSet::new());
        server.spawn(async move {
            let mut connections = JoinSet::new();
            loop {
                let stream = TokioIo::new(listener.accept().await.unwrap().0);
                let service = service_fn(move |request| handle(request, pod, habits));
                connections.spawn(http1::Builder::new().serve_connection(stream, service));
            }
        });
        Self { address, _server: server }
    }
}

async fn handle(
    request: Request<Incoming>,
    pod: SocketAddr,
    habits: Habits,
) -> anyhow::Result<Response<Body>> {
    let (head, body) = request.into_parts();
    let path = head.uri.path();
    let respond = |status: u16, text: String| {
        anyhow::Ok(Response::builder().status(status).body(body::whole(text))?)
    };
    if path == "/metrics" {
        let page = String::from_utf8(forward(pod, get(path)).await?.into_body().into())?;
        let rank = if let Habits::VllmRank(rank) = habits { rank } else { 0 };
        return respond(200, page.replace("engine=\"0\"", &format!("engine=\"{rank}\"")));
    }
    let mut fields: Value = serde_json::from_slice(&body.collect().await?.to_bytes())?;
    match habits {
        Habits::Sglang if path.ends_with("/render") => {
            return respond(404, json!({"detail": "Not Found"}).to_string());
        }
        Habits::Sglang if path == "/tokenize" && fields["stream"] == true => {
            return respond(501, json!({"object": "error", "code": 501}).to_string());
        }
        Habits::VllmWithoutScaleOut if path.ends_with("/render") => {
            return respond(403, String::new());
        }
        Habits::VllmWithoutScaleOut if path == PATH && fields["tool_choice"] == "required" => {
            let order = json!({"role": "system", "content": "You must call a tool."});
            fields["messages"].as_array_mut().unwrap().insert(0, order);
        }
        _ => {}
    }
    Ok(forward(pod, post(path, fields.to_string())).await?.map(body::whole))
}

async fn forward(pod: SocketAddr, request: Request<Body>) -> anyhow::Result<Response<Bytes>> {
    let stream = TokioIo::new(TcpStream::connect(pod).await?);
    let (mut sender, driver) = hyper::client::conn::http1::handshake(stream).await?;
    let mut connection = JoinSet::new();
    connection.spawn(driver);
    let (mut head, body) = sender.send_request(request).await?.into_parts();
    head.headers.remove("content-length");
    head.headers.remove("transfer-encoding");
    Ok(Response::from_parts(head, body.collect().await?.to_bytes()))
}
