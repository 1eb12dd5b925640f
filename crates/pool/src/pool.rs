use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use futures_util::future::{self, AbortHandle, FutureExt};
use parking_lot::Mutex;
use warmlane_plugin::runtime::{DataLayer, Named, Source};
use warmlane_plugin::{EndpointSink, EndpointWatcher, Host};
use warmlane_types::{Endpoint, EndpointId};

use crate::roster::Roster;
use crate::scrape::Scraper;
use crate::{Member, export};

/// The members of the pool at one moment, in the order of their ids.
pub type Snapshot = Arc<Vec<Arc<Member>>>;

/// How a [`Pool`] is named and scraped.
#[derive(Clone, Debug)]
pub struct PoolSettings {
    /// The `name` label of the pool's metrics.
    pub name: String,
    /// The time between scrapes of a busy endpoint.
    pub scrape_interval: Duration,
    /// How long scrapes may fail before an endpoint's gauges count as unknown.
    pub staleness_threshold: Duration,
}

impl Default for PoolSettings {
    fn default() -> Self {
        Self {
            name: "epp".to_owned(),
            scrape_interval: Duration::from_millis(50),
            staleness_threshold: Duration::from_secs(2),
        }
    }
}

/// The endpoints that requests can be sent to. Clones share them.
#[derive(Clone, Debug)]
pub struct Pool(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    host: Host,
    settings: PoolSettings,
    sources: Vec<Source>,
    watchers: Vec<Named<dyn EndpointWatcher>>,
    snapshot: Arc<ArcSwap<Vec<Arc<Member>>>>,
    entries: Mutex<BTreeMap<EndpointId, Entry>>,
}

#[derive(Debug)]
struct Entry {
    member: Arc<Member>,
    scrapers: Vec<AbortHandle>,
}

impl Drop for Entry {
    fn drop(&mut self) {
        self.scrapers.iter().for_each(AbortHandle::abort);
    }
}

impl Pool {
    /// An empty pool, which scrapes and announces its members through `plugins`.
    pub fn new(host: &Host, plugins: &DataLayer, settings: PoolSettings) -> Self {
        let snapshot = Arc::<ArcSwap<Vec<Arc<Member>>>>::default();
        let (members, name) = (snapshot.clone(), settings.name.clone());
        host.metrics()
            .add_source(move |registry| export::export(&name, &members.load_full(), registry));
        Self(Arc::new(Shared {
            host: host.clone(),
            settings,
            sources: plugins.sources.clone(),
            watchers: plugins.watchers.clone(),
            snapshot,
            entries: Mutex::default(),
        }))
    }

    /// The members now.
    pub fn snapshot(&self) -> Snapshot {
        self.0.snapshot.load_full()
    }

    /// Where discovery reports. It resolves host names, and keeps them resolved.
    pub fn sink(&self) -> Arc<dyn EndpointSink> {
        Roster::start(self.clone())
    }

    /// Makes `endpoints` the whole pool. Of two with one id, the later wins.
    pub fn set_endpoints(&self, endpoints: impl IntoIterator<Item = Endpoint>) {
        let wanted: BTreeMap<_, _> =
            endpoints.into_iter().map(|endpoint| (endpoint.id().clone(), endpoint)).collect();
        let mut entries = self.0.entries.lock();
        // The same name at a new address is another process, with a cache and a load of its own.
        let has_left = |id: &EndpointId, entry: &mut Entry| {
            wanted
                .get(id)
                .is_none_or(|endpoint| endpoint.address() != entry.member.endpoint.address())
        };
        for (id, entry) in entries.extract_if(.., has_left) {
            tracing::info!(endpoint = %id, "endpoint removed");
            self.announce("on_removed", |watcher| watcher.on_removed(entry.member.endpoint()));
        }

        for (id, endpoint) in wanted {
            let status = match entries.get(&id) {
                Some(entry) if entry.member.endpoint == endpoint => continue,
                Some(entry) => entry.member.status.clone(),
                None => {
                    tracing::info!(endpoint = %id, address = %endpoint.address(), "endpoint added");
                    self.announce("on_added", |watcher| watcher.on_added(&endpoint));
                    Arc::default()
                }
            };
            entries.insert(id, self.start_scraping(Arc::new(Member { endpoint, status })));
        }
        self.0
            .snapshot
            .store(Arc::new(entries.values().map(|entry| entry.member.clone()).collect()));
    }

    pub(crate) fn host(&self) -> &Host {
        &self.0.host
    }

    pub(crate) fn settings(&self) -> &PoolSettings {
        &self.0.settings
    }

    pub(crate) fn announce(&self, hook: &'static str, tell: impl Fn(&dyn EndpointWatcher)) {
        for watcher in &self.0.watchers {
            watcher.call(&self.0.host, hook, |watcher| tell(watcher));
        }
    }

    fn start_scraping(&self, member: Arc<Member>) -> Entry {
        let start = |source: &Source| {
            let (task, handle) =
                future::abortable(Scraper::new(self.clone(), member.clone(), source.clone()).run());
            self.0.host.spawn(task.map(|_aborted| ()));
            handle
        };
        Entry { scrapers: self.0.sources.iter().map(start).collect(), member }
    }
}
