//! The engine in real time, behind vLLM's HTTP API.

#![expect(clippy::disallowed_methods, reason = "a pod has real sockets and keeps real time")]

mod answer;
mod config;
mod error;
mod faults;
pub(crate) mod headers;
mod metrics;
mod prose;
mod publisher;
mod reply;
mod request;
mod routes;
mod runner;
mod sidecar;
mod template;
mod tokens;
mod wire;

use std::future::poll_fn;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Arc, Weak};
use std::task::Poll;
use std::time::Duration;

use axum::Router;
use http::HeaderValue;
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use crate::engine::Engine;
use crate::kv_events::{Batcher, PORT_LABELS};
pub use config::{EventsConfig, PodConfig};
pub use faults::Fault;
use faults::Faults;
use publisher::Publisher;
use runner::Runner;

/// A simulated model server on a loopback port. Dropping it closes the port and its connections.
///
/// It serves `/v1/chat/completions`, `/v1/completions`, `/v1/models`, `/health` and `/metrics` as
/// vLLM does, and names itself in the header `x-sim-pod`. A token is 4 bytes of text. An answer has
/// about 150 to 250 tokens, and depends only on the seed and the prompt. Given tools, it calls the
/// first, unless `tool_choice` is `none` or the last message is a tool's result.
///
/// It tokenizes on `/tokenize`, and on the two completion paths with `/render` added. It also plays
/// llm-d's sidecar: it has the pods on loopback that the request's headers name encode and prefill, and
/// names the prefiller in `x-sim-prefiller`.
///
/// A load test can set the length, up to 65,536 tokens: the answer is then ASCII words, and stops at
/// `min_tokens`, or with `ignore_eos` at `max_tokens`.
///
/// It continues a chat's answer if asked with `continue_final_message`. `POST /sim/FAULT/SECONDS` gives it a
/// [`Fault`], and a new request with the header `x-sim-kill` has it die in mid-answer for 5 s.
///
/// A request may have up to 128 MiB, one prompt and 128 choices.
///
/// ```
/// use warmlane_sim::{PodConfig, SimPod};
///
/// # #[tokio::main]
/// # async fn main() -> std::io::Result<()> {
/// let pod = SimPod::start(PodConfig { name: "a".into(), ..PodConfig::default() }).await?;
/// println!("curl http://{}/v1/models", pod.address());
/// # Ok(())
/// # }
/// ```
#[derive(Debug)]
pub struct SimPod {
    address: SocketAddr,
    event_ports: Option<[u16; 2]>,
    /// Owned here, so that a drop frees the port without waiting for a task to be cancelled.
    _listener: Arc<Listener>,
    faults: Faults,
    _tasks: JoinSet<()>,
}

/// `None` while the pod is killed.
type Listener = Mutex<Option<TcpListener>>;

impl SimPod {
    /// Starts serving on the current runtime. A bad setting is [`io::ErrorKind::InvalidInput`].
    pub async fn start(config: PodConfig) -> io::Result<Self> {
        let invalid = |message| io::Error::new(io::ErrorKind::InvalidInput, message);
        let name = HeaderValue::from_str(&config.name)
            .map_err(|_| invalid(format!("the name {:?} cannot be a header", config.name)))?;
        let speed_up = config.speed_up;
        if !(1e-6..=1e6).contains(&speed_up) {
            let message = format!("the speed-up is {speed_up}, but must be from 1e-6 to 1e6");
            return Err(invalid(message));
        }
        let engine =
            Engine::new(config.engine.clone()).map_err(|error| invalid(error.to_string()))?;

        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, config.port)).await?;
        let (address, faults) = (listener.local_addr()?, Faults::default());
        let listener = Arc::new(Mutex::new(Some(listener)));
        let mut tasks = JoinSet::new();
        let (publisher, event_ports) = match config.kv_events {
            Some(EventsConfig { encoding, subscriber }) => {
                let batcher = Batcher::new(address, &config.model, encoding);
                Some(Publisher::start(batcher, subscriber, &mut tasks).await?).unzip()
            }
            None => (None, None),
        };
        let runner = Arc::new(Runner::new(engine, speed_up, publisher));
        let router = routes::router(config, name, runner.clone(), faults.clone());
        tasks.spawn(serve_unless_killed(
            Arc::downgrade(&listener),
            address,
            router,
            faults.clone(),
        ));
        tasks.spawn(runner.run(faults.clone()));
        Ok(Self { address, event_ports, _listener: listener, faults, _tasks: tasks })
    }

    /// Has it fail in this way for so long, unless it has a fault already.
    pub fn inject(&self, fault: Fault, duration: Duration) {
        self.faults.inject(fault, duration);
    }

    /// Ends its fault now.
    pub fn recover(&self) {
        self.faults.clear();
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The labels that tell a router where its KV events are, if it has any.
    pub fn event_labels(&self) -> impl Iterator<Item = (String, String)> + use<> {
        let ports = PORT_LABELS.into_iter().zip(self.event_ports.into_iter().flatten());
        ports.map(|(label, port)| (label.to_owned(), port.to_string()))
    }
}

async fn serve_unless_killed(
    listener: Weak<Listener>,
    address: SocketAddr,
    router: Router,
    faults: Faults,
) {
    let replace = |new| listener.upgrade().map(|it| *it.lock() = new);
    loop {
        tokio::select! {
            () = serve(&listener, &router) => {}
            () = faults.until(|fault| fault == Some(Fault::Kill)) => {}
        }
        replace(None);
        faults.until(|fault| fault != Some(Fault::Kill)).await;
        // Another socket may have taken the port meanwhile.
        let reopened = loop {
            match TcpListener::bind(address).await {
                Ok(reopened) => break reopened,
                Err(_) => tokio::time::sleep(Duration::from_millis(50)).await,
            }
        };
        replace(Some(reopened));
    }
}

/// Unlike `axum::serve`, this owns its connections, so cancelling it closes them.
async fn serve(listener: &Weak<Listener>, router: &Router) {
    let mut connections = JoinSet::new();
    loop {
        let accepted = poll_fn(|context| {
            let poll = |it: Arc<Listener>| Some(it.lock().as_ref()?.poll_accept(context));
            listener.upgrade().and_then(poll).unwrap_or(Poll::Pending)
        });
        let Ok((stream, _)) = accepted.await else {
            // Most likely the process is out of file descriptors, which takes a moment to pass.
            tokio::time::sleep(Duration::from_millis(50)).await;
            continue;
        };
        while connections.try_join_next().is_some() {}
        // Nagle's algorithm would hold tokens back. This fails only if the client is gone.
        if stream.set_nodelay(true).is_ok() {
            let service = TowerToHyperService::new(router.clone());
            connections
                .spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
        }
    }
}
