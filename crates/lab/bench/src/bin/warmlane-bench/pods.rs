//! Model servers that cost next to nothing: they replay one answer and one metrics page.

use std::convert::Infallible;
use std::iter;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use bytes::{Buf, Bytes};
use futures_util::{StreamExt, stream};
use http::header::CONTENT_TYPE;
use http::{Request, Response, StatusCode};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use serde_json::json;
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use warmlane_bench::model_name;

/// Long enough that each event is a write, a packet and a read of its own, as a real engine's is.
pub(crate) const EVENT_GAP: Duration = Duration::from_millis(1);

/// Four bytes of a request stand for one of so many tokens.
const VOCABULARY: u32 = 100_003;

/// Pods on loopback, which stop when this is dropped.
pub(crate) struct Pods {
    pods: Vec<Arc<Pod>>,
    _tasks: JoinSet<()>,
}

struct Pod {
    address: SocketAddr,
    metrics_page: &'static str,
    events: Vec<Bytes>,
    model_list: Bytes,
    scrapes: Mutex<Vec<Instant>>,
}

impl Pods {
    pub(crate) async fn start(
        count: usize,
        metrics_page: &'static str,
        events: &[Bytes],
    ) -> Result<Self> {
        Self::serving(1, count, metrics_page, events).await
    }

    /// Pods that serve so many `models` in turn.
    pub(crate) async fn serving(
        models: u16,
        count: usize,
        metrics_page: &'static str,
        events: &[Bytes],
    ) -> Result<Self> {
        let (mut pods, mut tasks) = (Vec::new(), JoinSet::new());
        for model in (0..models).cycle().take(count) {
            let model = json!({"id": model_name(model), "object": "model", "owned_by": "vllm"});
            let model_list = json!({"object": "list", "data": [model]}).to_string().into();
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
            let (address, events) = (listener.local_addr()?, events.to_vec());
            let pod = Arc::new(Pod {
                address,
                metrics_page,
                events,
                model_list,
                scrapes: Mutex::default(),
            });
            tasks.spawn(serve(listener, pod.clone()));
            pods.push(pod);
        }
        Ok(Self { pods, _tasks: tasks })
    }

    pub(crate) fn addresses(&self) -> impl Iterator<Item = SocketAddr> {
        self.pods.iter().map(|pod| pod.address)
    }

    pub(crate) fn first(&self) -> Result<SocketAddr> {
        self.addresses().next().context("there are no pods")
    }

    /// When each pod was scraped since the last call.
    pub(crate) fn take_scrapes(&self) -> Vec<Vec<Instant>> {
        self.pods.iter().map(|pod| std::mem::take(&mut *pod.scrapes.lock())).collect()
    }
}

async fn serve(listener: TcpListener, pod: Arc<Pod>) {
    let mut connections = JoinSet::new();
    while let Ok((stream, _)) = listener.accept().await {
        while connections.try_join_next().is_some() {}
        let pod = pod.clone();
        let _ = stream.set_nodelay(true);
        let service = service_fn(move |request| respond(pod.clone(), request));
        connections.spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
    }
}

async fn respond(
    pod: Arc<Pod>,
    request: Request<Incoming>,
) -> Result<Response<UnsyncBoxBody<Bytes, Infallible>>> {
    let (head, body) = request.into_parts();
    let mut body = body.collect().await?.aggregate();
    let text = |text: &'static str| Full::from(text).boxed_unsync();
    let response = Response::builder();
    Ok(match head.uri.path() {
        "/metrics" => {
            pod.scrapes.lock().push(Instant::now());
            response.body(text(pod.metrics_page))
        }
        "/health" => response.body(text("")),
        "/v1/models" => response
            .header(CONTENT_TYPE, "application/json")
            .body(Full::new(pod.model_list.clone()).boxed_unsync()),
        // vllm-router asks for the tokens of each prompt.
        "/v1/chat/completions/render" => {
            let tokens = iter::from_fn(|| Some(body.try_get_u32().ok()? % VOCABULARY));
            let tokens = format!(r#"{{"token_ids":{:?}}}"#, tokens.collect::<Vec<_>>());
            response
                .header(CONTENT_TYPE, "application/json")
                .body(Full::from(tokens).boxed_unsync())
        }
        "/v1/chat/completions" => {
            let events = stream::iter(pod.events.clone()).then(|event| async {
                tokio::time::sleep(EVENT_GAP).await;
                Ok(Frame::data(event))
            });
            response
                .header(CONTENT_TYPE, "text/event-stream")
                .body(StreamBody::new(events).boxed_unsync())
        }
        _ => response.status(StatusCode::NOT_FOUND).body(text("")),
    }?)
}
