//! Keeps the caches current from the engines' ZeroMQ sockets.

mod link;
mod metrics;
mod publisher;
mod rank;
mod replay;

use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt};
use parking_lot::RwLock;
use tokio::sync::Semaphore;
use warmlane_kv_events::{Batch, Caches};
use warmlane_plugin::runtime::Messages;
use warmlane_plugin::{Bytes, Error, Host, tracing};

use self::link::Link;
pub(crate) use self::metrics::Metrics;
use self::publisher::Name;
pub(crate) use self::publisher::{Ports, Publisher, rank_in_pod};

/// The pause before another attempt to connect or to listen. It doubles up to the longest.
const FIRST_RETRY: Duration = Duration::from_millis(100);
const LONGEST_RETRY: Duration = Duration::from_secs(5);

const MAX_ACCEPTED_CONNECTIONS: usize = 8192;

const MAX_REPLAYS: usize = 8;

pub(crate) struct Events {
    pub(crate) caches: RwLock<Caches>,
    /// The publishers, by each name that a topic may give them.
    names: RwLock<BTreeMap<Name, Arc<Publisher>>>,
    topic: String,
    replays: Semaphore,
    host: Host,
    metrics: Metrics,
}

impl Events {
    pub(crate) fn new(caches: Caches, topic: String, host: Host, metrics: Metrics) -> Self {
        let (names, replays) = (RwLock::default(), Semaphore::new(MAX_REPLAYS));
        Self { caches: RwLock::new(caches), names, topic, replays, host, metrics }
    }

    pub(crate) fn add(&self, publisher: &Arc<Publisher>) {
        self.caches.write().add(publisher.key);
        self.names.write().extend(publisher.names().map(|name| (name, publisher.clone())));
    }

    pub(crate) fn remove(&self, publisher: &Publisher) {
        let mut names = self.names.write();
        for name in publisher.names() {
            if names.get(&name).is_some_and(|named| named.key == publisher.key) {
                names.remove(&name);
            }
        }
        self.caches.write().remove(publisher.key);
    }

    /// Subscribes to one engine, again and again.
    pub(crate) async fn follow(self: Arc<Self>, publisher: Arc<Publisher>) {
        let Some(address) = publisher.events else { return };
        let (mut pause, mut has_warned) = (FIRST_RETRY, false);
        loop {
            let error = match self.subscribe(&publisher, address).await {
                Ok((messages, publisher)) => {
                    let start = self.host.now();
                    let error = self.read(messages, Some(&publisher)).await;
                    self.metrics.reconnections.increment();
                    if self.host.now() - start > LONGEST_RETRY {
                        (pause, has_warned) = (FIRST_RETRY, false);
                    }
                    error
                }
                Err(error) => error.into(),
            };
            self.metrics.socket_errors.increment();
            if !std::mem::replace(&mut has_warned, true) {
                let endpoint = &publisher.id;
                tracing::warn!(%endpoint, %address, %error, "no KV events; using the approximate index for this endpoint");
            }
            self.host.sleep(pause).await;
            pause = LONGEST_RETRY.min(2 * pause);
        }
    }

    /// Connects to the port of the engine's rank in its whole group, or else to `address`, which is that
    /// of its rank in its pod. The second is right where each pod's first port is set to make it so.
    async fn subscribe(
        &self,
        publisher: &Arc<Publisher>,
        address: SocketAddr,
    ) -> io::Result<(Messages, Arc<Publisher>)> {
        let rank = rank::in_group(&self.host, publisher.address).await;
        if let Some(moved) = rank.and_then(|rank| publisher.at_later_rank(rank))
            && let Some(address) = moved.events
            && let Ok(messages) = self.host.zmq().subscribe(address, &self.topic).await
        {
            return Ok((messages, Arc::new(moved)));
        }
        Ok((self.host.zmq().subscribe(address, &self.topic).await?, publisher.clone()))
    }

    /// Takes the events of every engine that connects to `address`.
    pub(crate) async fn listen(self: Arc<Self>, address: SocketAddr) {
        let read = async |messages| {
            let error = self.read(messages, None).await;
            self.metrics.socket_errors.increment();
            tracing::debug!(%error, "a publisher of KV events has gone");
        };
        loop {
            match self.host.zmq().listen(address, &self.topic).await {
                Ok(peers) => peers.for_each_concurrent(MAX_ACCEPTED_CONNECTIONS, read).await,
                Err(error) => {
                    self.metrics.socket_errors.increment();
                    tracing::error!(%address, %error, "cannot listen for KV events; using the approximate index");
                }
            }
            self.host.sleep(LONGEST_RETRY).await;
        }
    }

    /// Reads one connection to its end, and returns why it ended. Unless it is known to be that of one
    /// `publisher`, each message's topic says whose it is.
    async fn read(&self, mut messages: Messages, publisher: Option<&Arc<Publisher>>) -> Error {
        let mut link = Link::new(self);
        if let Some(publisher) = publisher {
            let start = self.caches.read().replay_start(publisher.key);
            link.catch_up(publisher, start).await;
        }
        loop {
            match messages.try_next().await {
                Ok(Some(frames)) => link.receive(&frames, publisher).await,
                Ok(None) => return "the connection has ended".into(),
                Err(error) => return error.into(),
            }
        }
    }

    /// The publisher that a `topic` of the form `kv@NAME@MODEL` names.
    fn named_by(&self, topic: &[u8], rank: Option<u64>) -> Option<Arc<Publisher>> {
        let name = str::from_utf8(topic).ok()?.split('@').nth(1)?;
        let names = self.names.read();
        let mut ranks = [None, rank.or(Some(0))].into_iter();
        ranks.find_map(|rank| names.get(&(name.to_owned(), rank)).cloned())
    }

    fn apply(&self, publisher: &Publisher, sequence: u64, batch: &Batch<'_>) {
        let tally = self.caches.write().apply(publisher.key, sequence, batch);
        self.metrics.count(&tally);
    }
}

/// The sequence number and the batch, which end a live message and a replayed one alike.
fn decode(frames: &[Bytes]) -> Result<(u64, Batch<'_>), Error> {
    let [.., sequence, payload] = frames else {
        return Err("expected a topic, a number and a batch".into());
    };
    let sequence = sequence[..].try_into().map_err(|_| "expected a sequence number of 8 bytes")?;
    Ok((u64::from_be_bytes(sequence), Batch::decode(payload)?))
}
