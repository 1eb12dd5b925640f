//! The pod's two ZeroMQ sockets for KV events.

use std::collections::VecDeque;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::broadcast::{self, error::RecvError};
use tokio::task::JoinSet;
use warmlane_zmtp::{Connection, SocketType};

use crate::engine::CacheEvent;
use crate::kv_events::Batcher;

/// How many batches are kept for a replay, and for a slow subscriber.
const KEPT_BATCHES: usize = 4096;
/// ZeroMQ's default high-water mark, at which many engines cut a replay short.
const HIGH_WATER_MARK: usize = 1000;
const RETRY_INTERVAL: Duration = Duration::from_millis(100);

pub(super) struct Publisher {
    history: Mutex<(Batcher, VecDeque<Vec<Bytes>>)>,
    live: broadcast::Sender<Vec<Bytes>>,
}

impl Publisher {
    /// Opens the sockets, which `tasks` then serve. Returns the ports that publish and that replay.
    pub(super) async fn start(
        batcher: Batcher,
        subscriber: Option<SocketAddr>,
        tasks: &mut JoinSet<()>,
    ) -> io::Result<(Arc<Self>, [u16; 2])> {
        let history = Mutex::new((batcher, VecDeque::new()));
        let publisher = Arc::new(Self { history, live: broadcast::Sender::new(KEPT_BATCHES) });
        let bind = || TcpListener::bind((Ipv4Addr::LOCALHOST, 0));
        let (live, replay) = (bind().await?, bind().await?);
        let ports = [live.local_addr()?.port(), replay.local_addr()?.port()];
        tasks.spawn(publisher.clone().accept(live, Self::feed));
        tasks.spawn(publisher.clone().accept(replay, Self::replay));
        if let Some(address) = subscriber {
            tasks.spawn(publisher.clone().dial(address));
        }
        Ok((publisher, ports))
    }

    pub(super) fn publish(&self, events: &[CacheEvent]) {
        let (batcher, kept) = &mut *self.history.lock();
        let message = batcher.message(unix_time(), events);
        if kept.len() == KEPT_BATCHES {
            kept.pop_front();
        }
        kept.push_back(message.clone());
        // As in ZeroMQ, a message without a subscriber is dropped.
        _ = self.live.send(message);
    }

    async fn accept<F>(self: Arc<Self>, listener: TcpListener, serve: fn(Arc<Self>, TcpStream) -> F)
    where
        F: Future<Output = io::Result<()>> + Send + 'static,
    {
        let mut connections = JoinSet::new();
        loop {
            match listener.accept().await {
                Ok((stream, _)) => _ = connections.spawn(serve(self.clone(), stream)),
                Err(_) => tokio::time::sleep(RETRY_INTERVAL).await,
            }
            while connections.try_join_next().is_some() {}
        }
    }

    async fn dial(self: Arc<Self>, address: SocketAddr) {
        loop {
            if let Ok(stream) = TcpStream::connect(address).await {
                _ = self.clone().feed(stream).await;
            }
            tokio::time::sleep(RETRY_INTERVAL).await;
        }
    }

    async fn feed(self: Arc<Self>, stream: TcpStream) -> io::Result<()> {
        let mut messages = self.live.subscribe();
        stream.set_nodelay(true)?;
        let mut connection = Connection::open(stream, SocketType::Pub).await?;
        let subscription = connection.receive().await?.concat();
        let topic = subscription.get(1..).unwrap_or_default();
        loop {
            match messages.recv().await {
                Ok(message) if message[0].starts_with(topic) => connection.send(&message).await?,
                Ok(_) | Err(RecvError::Lagged(_)) => {}
                Err(RecvError::Closed) => return Ok(()),
            }
        }
    }

    async fn replay(self: Arc<Self>, stream: TcpStream) -> io::Result<()> {
        let mut connection = Connection::open(stream, SocketType::Router).await?;
        loop {
            let start = connection.receive().await?.pop().unwrap_or_default();
            // Big-endian numbers of one width sort as their bytes do.
            let wanted = |message: &&Vec<Bytes>| message[1] >= start;
            let missed: Vec<_> = self.history.lock().1.iter().filter(wanted).cloned().collect();
            let end = vec![Bytes::new(), Bytes::from_static(&[0xff; 8]), Bytes::new()];
            for message in missed.into_iter().chain([end]).take(HIGH_WATER_MARK) {
                connection.send(&[vec![Bytes::new()], message].concat()).await?;
            }
        }
    }
}

pub(super) fn unix_time() -> Duration {
    SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default()
}
