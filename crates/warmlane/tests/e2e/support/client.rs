//! An HTTP/1.1 client with one connection for each request, so that dropping a request hangs up.

use std::net::SocketAddr;
use std::pin::Pin;

use bytes::Bytes;
use http::header::{CONTENT_TYPE, HOST};
use http::{HeaderMap, HeaderValue, Request, Response};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use serde_json::Value;
use tokio::net::TcpStream;
use tokio::task::JoinSet;

use super::body::{self, Body};
use super::wait::bounded;

pub(crate) fn get(path: &str) -> Request<Body> {
    Request::get(path).body(body::whole("")).unwrap()
}

pub(crate) fn post(path: &str, json: impl Into<Bytes>) -> Request<Body> {
    Request::post(path).header(CONTENT_TYPE, "application/json").body(body::whole(json)).unwrap()
}

/// `request` with `headers` appended.
pub(crate) fn with_headers(
    mut request: Request<Body>,
    headers: &[(&'static str, &str)],
) -> Request<Body> {
    for &(name, value) in headers {
        request.headers_mut().append(name, HeaderValue::from_bytes(value.as_bytes()).unwrap());
    }
    request
}

/// Starts sending `request`.
pub(crate) async fn send(address: SocketAddr, mut request: Request<Body>) -> Pending {
    let stream = bounded("a connection", TcpStream::connect(address)).await.unwrap();
    stream.set_nodelay(true).unwrap();
    let (mut sender, driver) = http1::handshake(TokioIo::new(stream)).await.unwrap();
    let mut connection = JoinSet::new();
    connection.spawn(driver);
    request.headers_mut().entry(HOST).or_insert(HeaderValue::from_static("localhost"));
    Pending { response: Box::pin(sender.send_request(request)), connection }
}

/// Sends `request` and waits for the response's headers.
pub(crate) async fn fetch(address: SocketAddr, request: Request<Body>) -> Reply {
    send(address, request).await.reply().await
}

/// A request that is on its way.
pub(crate) struct Pending {
    response: Pin<Box<dyn Future<Output = hyper::Result<Response<Incoming>>>>>,
    connection: JoinSet<hyper::Result<()>>,
}

impl Pending {
    pub(crate) async fn reply(self) -> Reply {
        let (head, body) = bounded("a response", self.response).await.unwrap().into_parts();
        let (status, headers) = (head.status.as_u16(), head.headers);
        Reply { status, headers, body, _connection: self.connection }
    }
}

/// A response whose body may still be arriving.
pub(crate) struct Reply {
    pub(crate) status: u16,
    pub(crate) headers: HeaderMap,
    body: Incoming,
    _connection: JoinSet<hyper::Result<()>>,
}

impl Reply {
    /// Reads on until what it has read ends with `ending`.
    pub(crate) async fn read_through(&mut self, ending: &str) -> String {
        let mut read = Vec::new();
        while !read.ends_with(ending.as_bytes()) {
            let frame = bounded(ending, self.body.frame()).await;
            let frame = frame.unwrap_or_else(|| panic!("the body ended before {ending:?}"));
            read.extend(frame.unwrap().into_data().unwrap());
        }
        String::from_utf8(read).unwrap()
    }

    /// The rest of the body, or an error if it is cut short.
    pub(crate) async fn bytes(self) -> hyper::Result<Bytes> {
        Ok(bounded("the end of a body", self.body.collect()).await?.to_bytes())
    }

    pub(crate) async fn text(self) -> String {
        String::from_utf8(self.bytes().await.unwrap().into()).unwrap()
    }

    pub(crate) async fn json(self) -> Value {
        assert_eq!(self.headers[CONTENT_TYPE], "application/json");
        serde_json::from_str(&self.text().await).unwrap()
    }
}
