//! Connects to the engines or accepts their connections, and reads their messages.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::{StreamExt, TryStreamExt};
use warmlane_plugin::runtime::Messages;
use warmlane_plugin::{Bytes, EndpointKey, Error, tracing};

use super::{Events, Publisher, decode, rank};

/// The pause before another attempt to connect or to listen. It doubles up to the longest.
const FIRST_RETRY: Duration = Duration::from_millis(100);
const LONGEST_RETRY: Duration = Duration::from_secs(5);

const MAX_ACCEPTED_CONNECTIONS: usize = 8192;

const REPLAY_TIMEOUT: Duration = Duration::from_mins(2);
const PAUSE_AFTER_FAILED_REPLAY: Duration = Duration::from_secs(30);

impl Events {
    /// Stays subscribed to one engine, reconnecting with back-off.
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

    /// vLLM offsets its port by its rank in the whole data-parallel group, so that port is tried
    /// first. `address` is offset by the rank within the pod, for pods whose base port compensates.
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

    /// Accepts connections from engines on `address`, and reads their events.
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
                    tracing::error!(%address, %error, "cannot listen for KV events, and each model needs a port of its own; using the approximate index");
                }
            }
            self.host.sleep(LONGEST_RETRY).await;
        }
    }

    /// Reads one connection to its end, and returns why it ended. Without a `publisher`, each
    /// message's topic identifies its sender.
    async fn read(&self, mut messages: Messages, publisher: Option<&Arc<Publisher>>) -> Error {
        let mut connection = Connection::new(self);
        if let Some(publisher) = publisher {
            let start = self.caches.read().replay_start(publisher.key);
            connection.catch_up(publisher, start).await;
        }
        loop {
            match messages.try_next().await {
                Ok(Some(frames)) => connection.receive(&frames, publisher).await,
                Ok(None) => return "the connection has ended".into(),
                Err(error) => return error.into(),
            }
        }
    }
}

/// One open connection. Dropping it marks its publishers as disconnected.
struct Connection<'a> {
    events: &'a Events,
    publishers: BTreeSet<EndpointKey>,
    no_replay_before: Instant,
    has_warned: bool,
}

impl<'a> Connection<'a> {
    fn new(events: &'a Events) -> Self {
        events.metrics.subscribers.add(1.0);
        Self {
            events,
            publishers: BTreeSet::new(),
            no_replay_before: events.host.now(),
            has_warned: false,
        }
    }

    async fn receive(&mut self, frames: &[Bytes], known: Option<&Arc<Publisher>>) {
        let events = self.events;
        events.metrics.messages.increment();
        let (sequence, batch) = match decode(frames) {
            Ok(decoded) => decoded,
            Err(error) => return self.skip("unreadable", &error),
        };
        let named = || events.named_by(frames.first()?, batch.rank());
        let Some(publisher) = known.cloned().or_else(named) else {
            return self
                .skip("unknown_endpoint", &"its topic is not kv@IP:PORT@MODEL of an endpoint");
        };
        if let Some(first_error) = batch.first_error() {
            self.warn(&first_error);
        }
        self.publishers.insert(publisher.key);
        let gap = events.caches.read().gap_before(publisher.key, sequence, &batch);
        if let Some(start) = gap {
            self.catch_up(&publisher, start).await;
        }
        events.apply(&publisher, sequence, &batch);
    }

    /// Asks for the batches from `start` on, if `publisher` replays them.
    async fn catch_up(&mut self, publisher: &Publisher, start: u64) {
        self.publishers.insert(publisher.key);
        let Events { caches, host, replays, metrics, .. } = self.events;
        let Some(address) = publisher.replay.filter(|_| host.now() >= self.no_replay_before) else {
            return;
        };
        caches.write().set_replaying(publisher.key, true);
        let _turn = replays.acquire().await;
        let replay = self.events.replay(publisher, address, start);
        let result =
            host.timeout(REPLAY_TIMEOUT, replay).await.unwrap_or_else(|late| Err(late.into()));
        caches.write().set_replaying(publisher.key, false);
        metrics.replays.with([if result.is_ok() { "ok" } else { "failed" }]).increment();
        if let Err(error) = result {
            tracing::warn!(endpoint = %publisher.id, %address, %error, "cannot replay KV events");
            self.no_replay_before = host.now() + PAUSE_AFTER_FAILED_REPLAY;
        }
    }

    fn skip(&mut self, reason: &str, cause: &dyn Display) {
        self.events.metrics.skipped.with([reason]).increment();
        self.warn(cause);
    }

    /// Warns once for each connection, since a publisher that sends one bad event will send many.
    fn warn(&mut self, cause: &dyn Display) {
        if !std::mem::replace(&mut self.has_warned, true) {
            tracing::warn!(%cause, "a KV event is skipped; warmlane_kv_events_skipped_total counts any more");
        }
    }
}

impl Drop for Connection<'_> {
    fn drop(&mut self) {
        self.events.metrics.subscribers.add(-1.0);
        let mut caches = self.events.caches.write();
        self.publishers.iter().for_each(|&endpoint| caches.disconnect(endpoint));
    }
}
