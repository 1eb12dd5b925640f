//! Clients that misbehave on purpose, and keep account of what became of each request.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use bytes::Bytes;
use fastrand::Rng;
use http::Request;
use http::header::HOST;
use http_body_util::{BodyExt, Full};
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use serde_json::json;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

use super::pods::{self, Pods};
use crate::table;

const PATH: &str = "/v1/chat/completions";

/// A request that takes longer is lost.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Fault {
    None,
    /// The client hangs up with half its body sent.
    HalfSent,
    /// It hangs up at any moment: in the queue, before the headers, or in mid-answer.
    Abandoned,
    BrokenJson,
    TooLarge,
    EngineError,
    CutStream,
    /// It was sent to a pod that was down. The pod decides this one.
    PodDown,
}

/// Each of these is chosen for one request in twenty.
const CHOSEN: [Fault; 6] = [
    Fault::HalfSent,
    Fault::Abandoned,
    Fault::BrokenJson,
    Fault::TooLarge,
    Fault::EngineError,
    Fault::CutStream,
];

pub(super) struct Clients<'a> {
    front: SocketAddr,
    pods: &'a Pods,
    sent: Cell<u64>,
    /// For each fault, how many requests had it, and what went wrong beyond it.
    results: RefCell<BTreeMap<Fault, (u64, Vec<String>)>>,
}

impl<'a> Clients<'a> {
    pub(super) fn new(front: SocketAddr, pods: &'a Pods) -> Self {
        Self { front, pods, sent: Cell::new(0), results: RefCell::default() }
    }

    pub(super) async fn send_until(&self, end: Instant, seed: u64) {
        let mut rng = Rng::with_seed(seed);
        while Instant::now() < end {
            let fault = CHOSEN.get(rng.usize(..20)).copied().unwrap_or(Fault::None);
            self.send(fault, rng.u64(..)).await;
        }
    }

    pub(super) async fn send(&self, fault: Fault, seed: u64) {
        let id = self.sent.replace(self.sent.get() + 1).to_string();
        let result = timeout(REQUEST_TIMEOUT, self.play(&id, fault, Rng::with_seed(seed))).await;
        let (fault, result) =
            if self.pods.has_dropped(&id) { (Fault::PodDown, Ok(Ok(()))) } else { (fault, result) };
        let mut results = self.results.borrow_mut();
        let (count, losses) = results.entry(fault).or_default();
        *count += 1;
        losses.extend(
            result.unwrap_or_else(|late| Err(late.into())).err().map(|error| format!("{error:#}")),
        );
    }

    pub(super) fn sent_and_lost(&self) -> (u64, usize) {
        (self.sent.get(), self.results.borrow().values().map(|(_, losses)| losses.len()).sum())
    }

    /// Prints the account, and fails if a request was lost or a fault never occurred.
    pub(super) fn report(&self) -> Result<()> {
        let results = self.results.borrow();
        table::start("Requests", &["Fault", "Requests", "Lost", "The first loss"]);
        for (fault, (count, losses)) in &*results {
            let first = losses.first().map_or("", String::as_str);
            table::row(&[&format!("{fault:?}"), count, &losses.len(), &first]);
        }
        ensure!(self.sent_and_lost().1 == 0, "a request was lost that no fault explains");
        ensure!(results.len() == CHOSEN.len() + 2, "a kind of fault never occurred");
        Ok(())
    }

    /// Sends one request, and fails unless it ends as its `fault` should make it.
    async fn play(&self, id: &str, fault: Fault, mut rng: Rng) -> Result<()> {
        // Part of each prompt is shared and part is new, so the index always has something to evict.
        let shared = format!("System prompt {}. ", rng.u8(..10)).repeat(200);
        let own = format!("{id} ").repeat(if fault == Fault::TooLarge {
            1 << 20
        } else {
            rng.usize(..4000)
        });
        let messages = json!([{"role": "user", "content": "TEXT"}]);
        let body = json!({"model": format!("model-{}", rng.u8(..3)), "stream": true, "messages": messages});
        let mut body = body.to_string().replace("TEXT", &(shared + &own));
        body.truncate(if fault == Fault::BrokenJson { 100 } else { (1 << 20) + 1 });
        if fault == Fault::HalfSent {
            let head = format!(
                "POST {PATH} HTTP/1.1\r\nhost: soak\r\ncontent-length: {}\r\n\r\n",
                2 * body.len()
            );
            let mut stream = TcpStream::connect(self.front).await?;
            stream.write_all((head + &body).as_bytes()).await?;
            sleep(Duration::from_millis(rng.u64(..50))).await;
            return Ok(());
        }

        let request = Request::post(PATH)
            .header(pods::ID_HEADER, id)
            .header(pods::FAULT_HEADER, format!("{fault:?}"))
            .header("x-llm-d-inference-fairness-id", format!("tenant-{}", rng.u8(..5)))
            .header("x-llm-d-inference-objective", if rng.bool() { "interactive" } else { "none" });
        let exchange = exchange(self.front, request.body(body.into())?);
        if fault == Fault::Abandoned {
            let _ = timeout(Duration::from_millis(rng.u64(..500)), exchange).await;
            return Ok(());
        }
        let (status, body) = match exchange.await {
            // Envoy may close the connection on a body that it has refused before that is all sent.
            Err(_) if fault == Fault::TooLarge => return Ok(()),
            exchanged => exchanged?,
        };
        let is_whole = body.as_ref().is_some_and(|body| *body == pods::events(id).concat());
        let is_right = match fault {
            Fault::BrokenJson => status == 400,
            Fault::TooLarge => status == 413,
            Fault::EngineError => status == 500 && body.as_ref().is_some_and(|body| body == id),
            Fault::CutStream => !is_whole,
            _ => status == 200 && is_whole,
        };
        ensure!(is_right, "status {status}, with {body:.200?}");
        Ok(())
    }
}

pub(super) async fn get(address: SocketAddr, path: &str) -> Result<String> {
    let (_, body) = exchange(address, Request::get(path).body(Full::default())?).await?;
    Ok(String::from_utf8(body.unwrap_or_default().into())?)
}

/// The status, and the body unless it was cut short. The connection closes when this is dropped.
async fn exchange(
    address: SocketAddr,
    mut request: Request<Full<Bytes>>,
) -> Result<(u16, Option<Bytes>)> {
    let (mut sender, connection) =
        http1::handshake(TokioIo::new(TcpStream::connect(address).await?)).await?;
    request.headers_mut().insert(HOST, "soak".parse()?);
    let response = async {
        let (head, body) = sender.send_request(request).await?.into_parts();
        Ok((
            head.status.as_u16(),
            body.collect().await.ok().map(http_body_util::Collected::to_bytes),
        ))
    };
    let drive = async {
        let _ = connection.await;
        std::future::pending().await
    };
    tokio::select! {
        response = response => response,
        never = drive => never,
    }
}
