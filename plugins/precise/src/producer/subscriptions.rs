//! The state that outlives a reload: the indexes, and the subscriptions that update them.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use parking_lot::{Mutex, RwLock};
use warmlane_kv_events::{Caches, Knowledge};
use warmlane_plugin::runtime::Task;
use warmlane_plugin::{Endpoint, EndpointKey, Host, tracing};
use warmlane_prefix_cache::Index;

use super::config::Settings;
use super::metrics::Metrics;
use super::verification::Verifier;
use crate::events::{self, Events, Publisher};

/// The speculative index gets one part in this many of the memory budget.
const SPECULATIVE_SHARE: usize = 8;

pub(super) struct Subscriptions {
    pub(super) events: Arc<Events>,
    /// The prompts of requests in flight, on their picked endpoints.
    pub(super) speculative: RwLock<Index>,
    /// Lock this before the caches, to avoid deadlock.
    pub(super) verifier: Mutex<Verifier>,
    settings: Settings,
    host: Host,
    subscribed: Mutex<BTreeMap<EndpointKey, Subscribed>>,
    listener: OnceLock<Task>,
}

struct Subscribed {
    publisher: Arc<Publisher>,
    reported: Knowledge,
    _subscription: Task,
}

impl Subscriptions {
    pub(super) fn new(settings: Settings, host: &Host, metrics: events::Metrics) -> Self {
        let speculative_bytes = settings.budget_bytes / SPECULATIVE_SHARE;
        let caches = Caches::new(settings.tiers.clone(), settings.budget_bytes - speculative_bytes);
        Self {
            events: Arc::new(Events::new(caches, settings.topic.clone(), host.clone(), metrics)),
            speculative: RwLock::new(Index::new(speculative_bytes)),
            verifier: Mutex::default(),
            settings,
            host: host.clone(),
            subscribed: Mutex::default(),
            listener: OnceLock::new(),
        }
    }

    pub(super) fn is_speculative(&self) -> bool {
        self.settings.is_speculative
    }

    pub(super) fn add(&self, endpoint: &Endpoint) {
        self.subscribed.lock().entry(endpoint.key()).or_insert_with(|| {
            let publisher = Arc::new(Publisher::new(endpoint, self.settings.ports));
            self.events.add(&publisher);
            self.speculative.write().set_capacity(publisher.key, usize::MAX);
            let subscription =
                Task::spawn(&self.host, self.events.clone().follow(publisher.clone()));
            Subscribed { publisher, reported: Knowledge::Unheard, _subscription: subscription }
        });
    }

    pub(super) fn remove(&self, endpoint: EndpointKey) {
        if let Some(subscribed) = self.subscribed.lock().remove(&endpoint) {
            self.events.remove(&subscribed.publisher);
            self.speculative.write().remove(endpoint);
        }
    }

    /// Opens the socket that engines connect to, if one is configured and not yet open.
    pub(super) fn listen(&self) {
        if let Some(address) = self.settings.listen_on {
            self.listener
                .get_or_init(|| Task::spawn(&self.host, self.events.clone().listen(address)));
        }
    }

    /// Updates the gauges, and warns of each endpoint that has become silent or missed events.
    pub(super) fn report(&self, metrics: &Metrics) {
        let (mut subscribed, now) = (self.subscribed.lock(), self.host.now());
        for Subscribed { publisher, reported, .. } in subscribed.values_mut() {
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
            let count = subscribed.values().filter(|it| it.reported == knowledge).count();
            metrics.endpoints.with([knowledge.as_str()]).set(count as f64);
        }
        metrics.blocks.set(self.events.caches.read().index().blocks() as f64);
    }
}
