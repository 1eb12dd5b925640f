use std::collections::BTreeSet;
use std::fmt::Display;
use std::sync::Arc;
use std::time::{Duration, Instant};

use warmlane_plugin::{Bytes, EndpointKey, tracing};

use super::{Events, Publisher, decode};

const REPLAY_LIMIT: Duration = Duration::from_mins(2);
const PAUSE_AFTER_FAILED_REPLAY: Duration = Duration::from_secs(30);

/// One open connection. Dropping it tells the caches that its publishers are no longer heard.
pub(super) struct Link<'a> {
    events: &'a Events,
    heard: BTreeSet<EndpointKey>,
    no_replay_before: Instant,
    has_warned: bool,
}

impl<'a> Link<'a> {
    pub(super) fn new(events: &'a Events) -> Self {
        events.metrics.subscribers.add(1.0);
        Self {
            events,
            heard: BTreeSet::new(),
            no_replay_before: events.host.now(),
            has_warned: false,
        }
    }

    pub(super) async fn receive(&mut self, frames: &[Bytes], known: Option<&Arc<Publisher>>) {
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
        if let Some(fault) = batch.fault() {
            self.warn(&fault);
        }
        self.heard.insert(publisher.key);
        let gap = events.caches.read().gap_before(publisher.key, sequence, &batch);
        if let Some(start) = gap {
            self.catch_up(&publisher, start).await;
        }
        events.apply(&publisher, sequence, &batch);
    }

    /// Asks for the batches from `start` on, if `publisher` replays them.
    pub(super) async fn catch_up(&mut self, publisher: &Publisher, start: u64) {
        self.heard.insert(publisher.key);
        let Events { caches, host, replays, metrics, .. } = self.events;
        let Some(address) = publisher.replay.filter(|_| host.now() >= self.no_replay_before) else {
            return;
        };
        caches.write().set_replaying(publisher.key, true);
        let _turn = replays.acquire().await;
        let replay = self.events.replay(publisher, address, start);
        let result =
            host.timeout(REPLAY_LIMIT, replay).await.unwrap_or_else(|late| Err(late.into()));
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

    /// Only once, since a publisher that sends one such event will send many.
    fn warn(&mut self, cause: &dyn Display) {
        if !std::mem::replace(&mut self.has_warned, true) {
            tracing::warn!(%cause, "a KV event is skipped; warmlane_kv_events_skipped_total counts any more");
        }
    }
}

impl Drop for Link<'_> {
    fn drop(&mut self) {
        self.events.metrics.subscribers.add(-1.0);
        let mut caches = self.events.caches.write();
        self.heard.iter().for_each(|&endpoint| caches.disconnect(endpoint));
    }
}
