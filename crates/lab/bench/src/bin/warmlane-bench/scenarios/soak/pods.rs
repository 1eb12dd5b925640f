//! Model servers that fail when a request says so, or when they are switched off.

use std::collections::BTreeSet;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::header::CONTENT_TYPE;
use http::{Request, Response};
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
use warmlane_bench::SHORT_METRICS_PAGE;

pub(super) const ID_HEADER: &str = "x-soak-id";
pub(super) const FAULT_HEADER: &str = "x-soak-fault";

const COUNT: usize = 8;
const EVENT_GAP: Duration = Duration::from_millis(40);

pub(super) struct Pods {
    pub(super) addresses: Vec<SocketAddr>,
    state: Arc<Mutex<State>>,
    _tasks: JoinSet<()>,
}

#[derive(Default)]
struct State {
    down: Option<usize>,
    /// The requests that a pod has hung up on while it was down.
    dropped: BTreeSet<String>,
}

impl Pods {
    pub(super) async fn start() -> Result<Self> {
        let (mut addresses, state, mut tasks) = (Vec::new(), Arc::default(), JoinSet::new());
        for pod in 0..COUNT {
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
            addresses.push(listener.local_addr()?);
            tasks.spawn(serve(listener, pod, Arc::clone(&state)));
        }
        Ok(Self { addresses, state, _tasks: tasks })
    }

    /// Has that pod, and no other, hang up on every request and scrape.
    pub(super) fn set_down(&self, pod: Option<usize>) {
        self.state.lock().down = pod;
    }

    pub(super) fn has_dropped(&self, id: &str) -> bool {
        self.state.lock().dropped.remove(id)
    }
}

/// The answer to the request `id`, which is like no other's.
pub(super) fn events(id: &str) -> Vec<String> {
    let event = |finish_reason: Option<&str>| {
        let choice = json!({"delta": {"content": format!("Answer {id}. ").repeat(4)}, "finish_reason": finish_reason});
        format!("data: {}\n\n", json!({"choices": [choice]}))
    };
    [vec![event(None); 8], vec![event(Some("stop")) + "data: [DONE]\n\n"]].concat()
}

async fn serve(listener: TcpListener, pod: usize, state: Arc<Mutex<State>>) {
    let mut connections = JoinSet::new();
    while let Ok((stream, _)) = listener.accept().await {
        while connections.try_join_next().is_some() {}
        let state = state.clone();
        let service = service_fn(move |request| respond(request, pod, state.clone()));
        connections.spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
    }
}

async fn respond(
    request: Request<Incoming>,
    pod: usize,
    state: Arc<Mutex<State>>,
) -> Result<Response<UnsyncBoxBody<Bytes, io::Error>>> {
    let (head, body) = request.into_parts();
    body.collect().await?;
    let header = |name| head.headers.get(name).and_then(|value| value.to_str().ok());
    let id = header(ID_HEADER).map(str::to_owned);
    if state.lock().down == Some(pod) {
        state.lock().dropped.extend(id);
        bail!("the pod is down");
    }
    let text = |text: String| Full::from(text).map_err(io::Error::other).boxed_unsync();
    let Some(id) = id else { return Ok(Response::new(text(SHORT_METRICS_PAGE.to_owned()))) };
    let mut frames: Vec<_> =
        events(&id).into_iter().map(|event| Ok(Frame::data(event.into()))).collect();
    match header(FAULT_HEADER) {
        Some("EngineError") => return Ok(Response::builder().status(500).body(text(id))?),
        Some("CutStream") => frames[3] = Err(io::ErrorKind::ConnectionAborted.into()),
        _ => {}
    }
    let paced = stream::iter(frames).then(|frame| async {
        tokio::time::sleep(EVENT_GAP).await;
        frame
    });
    Ok(Response::builder()
        .header(CONTENT_TYPE, "text/event-stream")
        .body(StreamBody::new(paced).boxed_unsync())?)
}
