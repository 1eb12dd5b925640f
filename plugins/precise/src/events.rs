//! Receives the engines' KV events over ZeroMQ, and applies them to the precise index.

mod connection;
mod metrics;
mod publisher;
mod rank;
mod replay;

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::RwLock;
use tokio::sync::Semaphore;
use warmlane_kv_events::{Batch, Caches};
use warmlane_plugin::{Bytes, Error, Host};

pub(crate) use self::metrics::Metrics;
use self::publisher::Name;
pub(crate) use self::publisher::{Ports, Publisher, rank_in_pod};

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

    /// The publisher that a `topic` of the form `kv@NAME@MODEL` names.
    fn named_by(&self, topic: &[u8], rank: Option<u64>) -> Option<Arc<Publisher>> {
        let name = str::from_utf8(topic).ok()?.split('@').nth(1)?;
        let names = self.names.read();
        let mut ranks = [None, rank.or(Some(0))].into_iter();
        ranks.find_map(|rank| names.get(&(name.to_owned(), rank)).cloned())
    }

    fn apply(&self, publisher: &Publisher, sequence: u64, batch: &Batch<'_>) {
        let stats = self.caches.write().apply(publisher.key, sequence, batch);
        self.metrics.count(&stats);
    }
}

/// The sequence number and the batch: the last two frames of a live or a replayed message.
fn decode(frames: &[Bytes]) -> Result<(u64, Batch<'_>), Error> {
    let [.., sequence, payload] = frames else {
        return Err("expected a topic, a number and a batch".into());
    };
    let sequence = sequence[..].try_into().map_err(|_| "expected a sequence number of 8 bytes")?;
    Ok((u64::from_be_bytes(sequence), Batch::decode(payload)?))
}
