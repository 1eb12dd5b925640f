//! Which endpoints there are, and what each serves.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use parking_lot::RwLock;
use tokio::sync::watch;
use warmlane_director::PodKey;
use warmlane_plugin::runtime::{Named, Task};
use warmlane_plugin::{Endpoint, EndpointId, EndpointKey, EndpointMetrics, EndpointWatcher, Host};

use crate::inquiry::{Inquirer, Record};
use crate::serving::Serving;

/// How a [`Catalog`] learns.
#[derive(Clone, Debug, Default)]
pub struct CatalogSettings {
    /// Has every endpoint count as serving every model, unasked.
    pub ignores_models: bool,
    /// What the endpoints ask for before they list their models.
    pub pod_key: Option<PodKey>,
}

/// The endpoints of every pool, and what each serves. Clones share it.
#[derive(Clone, Debug)]
pub struct Catalog {
    inquirer: Arc<Inquirer>,
    ignores_models: bool,
    state: Arc<RwLock<State>>,
}

#[derive(Debug, Default)]
struct State {
    /// By the position of their pool.
    lists: BTreeMap<usize, Vec<Endpoint>>,
    records: BTreeMap<EndpointKey, (Arc<Record>, Option<Task>)>,
}

/// One endpoint, at one moment.
#[derive(Debug)]
pub(crate) struct Entry {
    pub(crate) pool: usize,
    pub(crate) endpoint: Endpoint,
    pub(crate) serving: Serving,
}

impl Catalog {
    /// A catalog of no endpoints.
    pub fn new(host: &Host, CatalogSettings { ignores_models, pod_key }: CatalogSettings) -> Self {
        let (endpoints, changes) = (AtomicU32::new(0), watch::Sender::new(()));
        let inquirer = Arc::new(Inquirer { host: host.clone(), pod_key, endpoints, changes });
        Self { inquirer, ignores_models, state: Arc::default() }
    }

    /// Replaces the endpoints of the `pool` at this position. One that several pools list belongs to the first.
    pub fn set_endpoints(&self, pool: usize, endpoints: Vec<Endpoint>) {
        let State { lists, records } = &mut *self.state.write();
        lists.insert(pool, endpoints);
        let mut known = std::mem::take(records);
        for endpoint in lists.values().flatten() {
            let record = || known.remove(&endpoint.key()).unwrap_or_else(|| self.follow(endpoint));
            records.entry(endpoint.key()).or_insert_with(record);
        }
        self.inquirer.endpoints.store(records.len().try_into().unwrap_or(u32::MAX), Relaxed);
        self.inquirer.changes.send_replace(());
    }

    /// Returns once every endpoint has been asked, which takes 2 s at most for each.
    pub async fn asked(&self) {
        let is_asked = |(record, _): &(Arc<Record>, _)| record.serving.lock().is_asked;
        let mut changes = self.changes();
        while !self.state.read().records.values().all(is_asked) {
            // The sender is this catalog's own.
            _ = changes.changed().await;
        }
    }

    pub(crate) fn changes(&self) -> watch::Receiver<()> {
        self.inquirer.changes.subscribe()
    }

    /// In the order of their ids. Of two in one pool with one id, the later wins.
    pub(crate) fn entries(&self) -> Vec<Entry> {
        let State { lists, records } = &*self.state.read();
        let listed =
            lists.iter().rev().flat_map(|(&pool, list)| list.iter().map(move |it| (pool, it)));
        let by_id: BTreeMap<&EndpointId, _> = listed.map(|it| (it.1.id(), it)).collect();
        let entry = |(pool, endpoint): (usize, &Endpoint)| {
            let serving = records.get(&endpoint.key())?.0.serving.lock().clone();
            Some(Entry { pool, endpoint: endpoint.clone(), serving })
        };
        by_id.into_values().filter_map(entry).collect()
    }

    /// What each pool must tell of its scrapes.
    pub(crate) fn watcher(&self) -> Option<Named<dyn EndpointWatcher>> {
        let (type_name, plugin) = ("catalog", Arc::new(self.clone()) as _);
        (!self.ignores_models).then(|| Named { name: type_name.into(), type_name, plugin })
    }

    fn follow(&self, endpoint: &Endpoint) -> (Arc<Record>, Option<Task>) {
        let record = Arc::new(Record::default());
        if self.ignores_models {
            *record.serving.lock() = Serving::anything();
            return (record, None);
        }
        let inquiry = self.inquirer.clone().follow(endpoint.clone(), record.clone());
        (record, Some(Task::spawn(&self.inquirer.host, inquiry)))
    }

    /// Changes what `endpoint` serves, and has it asked at once if `change` says that there is news.
    fn update(&self, endpoint: &Endpoint, change: impl FnOnce(&mut Serving) -> bool) {
        if let Some((record, _)) = self.state.read().records.get(&endpoint.key())
            && change(&mut record.serving.lock())
        {
            record.doubt.notify_one();
            self.inquirer.changes.send_replace(());
        }
    }
}

impl EndpointWatcher for Catalog {
    fn on_scraped(&self, endpoint: &Endpoint, metrics: &EndpointMetrics) {
        self.update(endpoint, |serving| serving.on_scraped(metrics));
    }

    fn on_restarted(&self, endpoint: &Endpoint) {
        self.update(endpoint, |serving| {
            serving.on_restarted();
            true
        });
    }
}
