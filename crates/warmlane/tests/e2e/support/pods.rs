//! Model servers that do only what the test tells them to.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use bytes::Bytes;
use http::request::Parts;
use http::{Request, Response, StatusCode};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use serde_json::json;
use tokio::net::TcpListener;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;

use super::body::{self, Body, Feed};
use super::wait::bounded;

/// Pods that hand each request to the test. They have no metrics, and list no model until they are given one.
pub(crate) struct MockPods {
    pub(crate) addresses: Vec<SocketAddr>,
    models: Models,
    calls: mpsc::UnboundedReceiver<Call>,
    _servers: JoinSet<()>,
}

/// The model of each pod, or nothing.
type Models = Arc<Mutex<Vec<&'static str>>>;

impl MockPods {
    /// A pod for each of the `models`.
    pub(crate) async fn serving(models: &[&'static str]) -> Self {
        let pods = Self::start(models.len()).await;
        *pods.models.lock() = models.to_vec();
        pods
    }

    pub(crate) fn models(&self) -> Models {
        self.models.clone()
    }

    pub(crate) async fn start(count: usize) -> Self {
        let (sender, calls) = mpsc::unbounded_channel();
        let (mut addresses, mut servers) = (Vec::new(), JoinSet::new());
        let models = Arc::new(Mutex::new(vec![""; count]));
        for pod in 0..count {
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
            addresses.push(listener.local_addr().unwrap());
            servers.spawn(serve(listener, pod, models.clone(), sender.clone()));
        }
        Self { addresses, models, calls, _servers: servers }
    }

    /// The next request that any of them has received whole.
    pub(crate) async fn next_call(&mut self) -> Call {
        bounded("a request to reach a pod", self.calls.recv()).await.unwrap()
    }

    /// Gives each request to `respond` until `client` is done. Returns its output, and the pods called.
    pub(crate) async fn serve<T>(
        &mut self,
        client: impl Future<Output = T>,
        mut respond: impl FnMut(Call),
    ) -> (T, Vec<usize>) {
        let (mut client, mut called) = (std::pin::pin!(client), Vec::new());
        loop {
            tokio::select! {
                output = &mut client => return (output, called),
                call = self.next_call() => {
                    called.push(call.pod);
                    respond(call);
                }
            }
        }
    }

    pub(crate) fn assert_no_call(&self) {
        assert!(self.calls.is_empty(), "a request reached a pod");
    }
}

/// A request that a pod is holding.
pub(crate) struct Call {
    /// The pod's position in [`MockPods::addresses`].
    pub(crate) pod: usize,
    pub(crate) head: Parts,
    pub(crate) body: Bytes,
    response: oneshot::Sender<Response<Body>>,
}

impl Call {
    pub(crate) fn respond(self, status: u16, headers: &[(&str, &str)], body: Body) {
        let mut response = Response::builder().status(status);
        for &(name, value) in headers {
            response = response.header(name, value);
        }
        self.response.send(response.body(body).unwrap()).expect("the request was abandoned");
    }

    /// Responds with 200 and the whole of `json`.
    pub(crate) fn answer(self, json: &'static str) {
        self.respond(200, &[("content-type", "application/json")], body::whole(json));
    }

    /// Responds with 200 and opens a stream of events.
    pub(crate) fn stream(self) -> Feed {
        let (feed, body) = body::streamed();
        self.respond(200, &[("content-type", "text/event-stream")], body);
        feed
    }

    /// Waits until the caller has hung up.
    pub(crate) async fn abandoned(mut self) {
        bounded("the pod's caller to hang up", self.response.closed()).await;
    }
}

async fn serve(
    listener: TcpListener,
    pod: usize,
    models: Models,
    calls: mpsc::UnboundedSender<Call>,
) {
    let mut connections = JoinSet::new();
    loop {
        let (stream, _) = listener.accept().await.unwrap();
        // This fails only if the caller has hung up already.
        let _ = stream.set_nodelay(true);
        let (models, calls) = (models.clone(), calls.clone());
        let service =
            service_fn(move |request| handle(request, pod, models.lock()[pod], calls.clone()));
        connections.spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
    }
}

async fn handle(
    request: Request<Incoming>,
    pod: usize,
    model: &str,
    calls: mpsc::UnboundedSender<Call>,
) -> anyhow::Result<Response<Body>> {
    let (head, body) = request.into_parts();
    // Warmlane gives an id to each request that it forwards.
    let is_inquiry = head.uri == "/v1/models" && !head.headers.contains_key("x-request-id");
    if is_inquiry && !model.is_empty() {
        return Ok(Response::new(body::whole(json!({"data": [{"id": model}]}).to_string())));
    }
    if is_inquiry || head.uri == "/metrics" {
        return Ok(Response::builder().status(StatusCode::NOT_FOUND).body(body::whole(""))?);
    }
    let (response, responded) = oneshot::channel();
    calls.send(Call { pod, head, body: body.collect().await?.to_bytes(), response })?;
    Ok(responded.await?)
}
