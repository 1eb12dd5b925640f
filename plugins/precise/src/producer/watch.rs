//! What outlives a reload: the caches, and the connections that keep them current.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use parking_lot::{Mutex, RwLock};
use warmlane_kv_events::{Caches, Knowledge};
use warmlane_plugin::runtime::Task;
use warmlane_plugin::{Endpoint, EndpointKey, Host, tracing};
use warmlane_prefix_cache::Index;

use super::config::Settings;
use super::metrics::Metrics;
use super::trust::Trust;
use crate::events::{self, Events, Publisher};

/// The part of the memory budget that is for the picks of requests in flight.
const EXPECTED_SHARE: usize = 8;

pub(super) struct Watch {
    pub(super) events: Arc<Events>,
    /// The prompts of requests in flight, on their picks.
    pub(super) expected: RwLock<Index>,
    /// It is locked before the caches.
    pub(super) trust: Mutex<Trust>,
    settings: Settings,
    host: Host,
    followed: Mutex<BTreeMap<EndpointKey, Followed>>,
    listener: OnceLock<Task>,
}

struct Followed {
    publisher: Arc<Publisher>,
    reported: Knowledge,
    _subscription: Task,
}

impl Watch {
    pub(super) fn new(settings: Settings, host: &Host, metrics: events::Metrics) -> Self {
        let expected_bytes = settings.budget_bytes / EXPECTED_SHARE;
        let caches = Caches::new(settings.tiers.clone(), settings.budget_bytes - expected_bytes);
        Self {
            events: Arc::new(Events::new(caches, settings.topic.clone(), host.clone(), metrics)),
            expected: RwLock::new(Index::new(expected_bytes)),
            trust: Mutex::default(),
            settings,
            host: host.clone(),
            followed: Mutex::default(),
            listener: OnceLock::new(),
        }
    }

    pub(super) fn is_speculative(&self) -> bool {
        self.settings.is_speculative
    }

    pub(super) fn add(&self, endpoint: &Endpoint) {
        self.followed.lock().entry(endpoint.key()).or_insert_with(|| {
            let publisher = Arc::new(Publisher::new(endpoint, self.settings.ports));
            self.events.add(&publisher);
            self.expected.write().set_capacity(publisher.key, usize::MAX);
            let subscription =
                Task::spawn(&self.host, self.events.clone().follow(publisher.clone()));
            Followed { publisher, reported: Knowledge::Unheard, _subscription: subscription }
        });
    }

    pub(super) fn remove(&self, endpoint: EndpointKey) {
        if let Some(followed) = self.followed.lock().remove(&endpoint) {
            self.events.remove(&followed.publisher);
            self.expected.write().remove(endpoint);
        }
    }

    /// Opens the socket that engines connect to, if there is to be one and it is not open.
    pub(super) fn listen(&self) {
        if let Some(address) = self.settings.listen_on {
            self.listener
                .get_or_init(|| Task::spawn(&self.host, self.events.clone().listen(address)));
        }
    }

    /// Brings the gauges up to date, and logs each endpoint of which less is known than before.
    pub(super) fn report(&self, metrics: &Metrics) {
        let (mut followed, now) = (self.followed.lock(), self.host.now());
        for Followed { publisher, reported, .. } in followed.values_mut() {
            let (endpoint, knowledge) =
                (&publisher.id, self.events.caches.read().knowledge(publisher.key, now));
            match knowledge {
                _ if knowledge == *reported => {}
                Knowledge::Silent => {
                    tracing::warn!(%endpoint, "it serves requests but publishes no KV events; check its topic and port");
                }
                Knowledge::Partial => {
                    tracing::warn!(%endpoint, "some KV events were missed; the approximate index fills in");
                }
                Knowledge::Exact | Knowledge::Unheard => {}
            }
            *reported = knowledge;
        }
        for knowledge in Knowledge::ALL {
            let count = followed.values().filter(|it| it.reported == knowledge).count();
            metrics.endpoints.with([knowledge.as_str()]).set(count as f64);
        }
        metrics.blocks.set(self.events.caches.read().mirror().blocks() as f64);
    }
}
