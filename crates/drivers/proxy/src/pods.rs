//! Connections to the pods.
//!
//! The pool is our own because the caller must know, before it sends, whether a connection was used before.

use std::collections::HashMap;
use std::convert::Infallible;
use std::io::{self, ErrorKind, IoSlice};
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::client::conn::http1::SendRequest;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::io::AsyncWrite;
use tokio::net::TcpStream;
use tokio::task::AbortHandle;
use tokio::time::{sleep, timeout};

use crate::socket::{self, Socket, Writer};
use crate::transport;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// Under the five seconds after which vLLM, SGLang and llama.cpp close an idle connection.
const IDLE_TIMEOUT: Duration = Duration::from_secs(4);

const SWEEP_INTERVAL: Duration = Duration::from_millis(500);

/// The idle connections of each worker to each pod, with the latest last. Clones share them.
///
/// A worker uses only those that it opened, or every event would have to wake another thread.
#[derive(Clone)]
pub(crate) struct Pods {
    idle: Arc<Mutex<IdleByWorkerAndPod>>,
    stall_timeout: Duration,
}

type IdleByWorkerAndPod = HashMap<(ThreadId, SocketAddr), Vec<Idle>>;

struct Idle {
    connection: Connection,
    since: Instant,
}

/// Dropping it closes it, which is how a pod learns that a client has left.
pub(crate) struct Connection {
    address: SocketAddr,
    sender: SendRequest<Full<Bytes>>,
    task: AbortHandle,
}

impl Pods {
    /// A pod that is alive may read nothing of a request for `stall_timeout`.
    pub(crate) fn new(stall_timeout: Duration) -> Self {
        Self { idle: Arc::default(), stall_timeout }
    }

    pub(crate) async fn connect(&self, address: SocketAddr) -> io::Result<Connection> {
        let late = |_| io::Error::other(format!("no connection within {CONNECT_TIMEOUT:?}"));
        let stream =
            timeout(CONNECT_TIMEOUT, TcpStream::connect(address)).await.map_err(late)??;
        let socket = TokioIo::new(Socket::new(stream, PodWriter, self.stall_timeout));
        let (sender, driver) =
            transport::client().handshake(socket).await.map_err(io::Error::other)?;
        let task = tokio::spawn(driver.with_upgrades()).abort_handle();
        Ok(Connection { address, sender, task })
    }

    /// The connection to `address` that was last in use. The pod may be about to close it.
    pub(crate) fn take_idle(&self, address: SocketAddr) -> Option<Connection> {
        let mut pods = self.idle.lock();
        let idle = pods.get_mut(&(thread::current().id(), address))?;
        let index = idle.iter().rposition(|it| it.connection.sender.is_ready())?;
        Some(idle.remove(index).connection)
    }

    /// Keeps a connection whose response has been read to its end.
    pub(crate) fn keep(&self, connection: Connection) {
        let key = (thread::current().id(), connection.address);
        self.idle.lock().entry(key).or_default().push(Idle { connection, since: Instant::now() });
    }

    /// Closes connections before they have been idle for too long.
    pub(crate) async fn close_expired(&self) -> Infallible {
        loop {
            sleep(SWEEP_INTERVAL).await;
            let next_sweep = Instant::now() + SWEEP_INTERVAL;
            self.idle.lock().retain(|_, idle| {
                idle.retain(|it| {
                    next_sweep < it.since + IDLE_TIMEOUT && !it.connection.sender.is_closed()
                });
                !idle.is_empty()
            });
        }
    }
}

impl Connection {
    pub(crate) fn address(&self) -> SocketAddr {
        self.address
    }

    pub(crate) fn send(
        &mut self,
        request: Request<Full<Bytes>>,
    ) -> impl Future<Output = hyper::Result<Response<Incoming>>> + use<> {
        self.sender.send_request(request)
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// Discards the rest of a request once the pod has hung up. A pod may refuse a request without reading
/// its body, and the failed write would hide that answer. If there is none, the read fails.
struct PodWriter;

impl Writer for PodWriter {
    fn poll_write(
        &mut self,
        stream: Pin<&mut TcpStream>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let written = ready!(stream.poll_write_vectored(context, slices));
        Poll::Ready(match written.as_ref().map_err(io::Error::kind) {
            Err(ErrorKind::BrokenPipe | ErrorKind::ConnectionReset) => {
                Ok(socket::total_length(slices))
            }
            _ => written,
        })
    }
}
