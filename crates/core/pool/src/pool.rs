use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use tokio::sync::Notify;
use warmlane_plugin::runtime::{DataLayer, Named, Source, Task, catch_panic};
use warmlane_plugin::{EndpointWatcher, Host, Worker};
use warmlane_types::{Endpoint, EndpointId, EndpointMetrics, Load};

use crate::member::Status;
use crate::scrape::Scraper;
use crate::{Member, export};

/// How long all that is known of an endpoint is kept after it has left, in case it comes back.
const LONGEST_ABSENCE: Duration = Duration::from_mins(1);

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
    plugins: ArcSwap<DataLayer>,
    workers: Mutex<Vec<Task>>,
    changes: Arc<Notify>,
    judging: Mutex<()>,
    snapshot: Arc<ArcSwap<Vec<Arc<Member>>>>,
    entries: Mutex<BTreeMap<EndpointId, Entry>>,
}

#[derive(Debug)]
struct Entry {
    member: Arc<Member>,
    presence: Presence,
}

#[derive(Debug)]
enum Presence {
    /// It has one scraper for each data source, in their order.
    Listed { scrapers: Vec<Task> },
    /// It gets no requests and no scrapes, but watchers have not been told that it has left.
    Absent { _expiry: Task },
}

impl Entry {
    fn is_listed(&self) -> bool {
        matches!(self.presence, Presence::Listed { .. })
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
            plugins: ArcSwap::from_pointee(plugins.clone()),
            workers: Mutex::new(start_workers(host, plugins)),
            snapshot,
            entries: Mutex::default(),
            changes: Arc::default(),
            judging: Mutex::new(()),
        }))
    }

    /// A pool for a test: these endpoints in this order, each with its metrics and its load.
    pub fn fixed(
        host: &Host,
        endpoints: impl IntoIterator<Item = (Endpoint, Arc<EndpointMetrics>, Load)>,
    ) -> Self {
        let pool = Self::new(host, &DataLayer::default(), PoolSettings::default());
        let members = endpoints.into_iter().map(|(endpoint, metrics, load)| {
            let mut status = Status::new(pool.0.changes.clone());
            (status.requests, status.tokens) = (load.requests.into(), load.tokens.into());
            status.publish(metrics, load.requests);
            Arc::new(Member { endpoint, status: Arc::new(status) })
        });
        pool.0.snapshot.store(Arc::new(members.collect()));
        pool
    }

    /// The members now.
    pub fn snapshot(&self) -> Snapshot {
        self.0.snapshot.load_full()
    }

    /// Goes on with other `plugins`, and tells their watchers of every member. Loads stay, and so do
    /// gauges unless they are now read in another way.
    pub fn set_plugins(&self, plugins: &DataLayer) {
        let mut entries = self.0.entries.lock();
        let old = self.0.plugins.swap(Arc::new(plugins.clone()));
        let [old, new] =
            [&*old, plugins].map(|it| it.sources.iter().map(|source| &source.settings));
        let is_read_alike = old.eq(new);
        for entry in entries.values_mut() {
            let Member { endpoint, status } = &*entry.member;
            let updating = status.updating.lock();
            let metrics = status.metrics.load_full();
            self.announce("on_added", |watcher| watcher.on_added(endpoint, &metrics));
            if !is_read_alike {
                // A value that nothing reports any more would pass for fresh for ever.
                if let Presence::Listed { scrapers } = &mut entry.presence {
                    scrapers.clear();
                }
                status.publish(Arc::default(), 0);
            }
            drop(updating);
            self.start_scraping(entry);
        }
        let mut workers = self.0.workers.lock();
        workers.clear();
        *workers = start_workers(&self.0.host, plugins);
    }

    /// Makes `endpoints` the whole pool. Of two with one id, the later wins.
    ///
    /// One that is left out gets no more requests. It is forgotten after a minute, or once another has
    /// its name or its address. If it comes back before that, it has its load and its cache still.
    pub fn set_endpoints(&self, endpoints: impl IntoIterator<Item = Endpoint>) {
        let wanted: BTreeMap<_, _> =
            endpoints.into_iter().map(|endpoint| (endpoint.id().clone(), endpoint)).collect();
        let mut entries = self.0.entries.lock();
        self.dismiss_unwanted(&mut entries, &wanted);
        for (id, endpoint) in wanted {
            let known = entries.get(&id);
            match known.filter(|entry| entry.is_listed()) {
                Some(entry) if entry.member.endpoint == endpoint => continue,
                Some(_) => {}
                None => {
                    tracing::info!(endpoint = %id, address = %endpoint.address(), "endpoint added");
                }
            }
            let status = if let Some(entry) = known {
                entry.member.status.clone()
            } else {
                let unknown = EndpointMetrics::default();
                self.announce("on_added", |watcher| watcher.on_added(&endpoint, &unknown));
                Arc::new(Status::new(self.0.changes.clone()))
            };
            let presence = Presence::Listed { scrapers: Vec::new() };
            let mut entry = Entry { member: Arc::new(Member { endpoint, status }), presence };
            self.start_scraping(&mut entry);
            entries.insert(id, entry);
        }
        let listed = entries.values().filter(|entry| entry.is_listed());
        self.0.snapshot.store(Arc::new(listed.map(|entry| entry.member.clone()).collect()));
        self.0.changes.notify_one();
    }

    /// Marks as absent the entries that are not `wanted`, and forgets those that are replaced.
    fn dismiss_unwanted(
        &self,
        entries: &mut BTreeMap<EndpointId, Entry>,
        wanted: &BTreeMap<EndpointId, Endpoint>,
    ) {
        let addresses: BTreeSet<_> = wanted.values().map(Endpoint::address).collect();
        entries.retain(|id, entry| {
            let (endpoint, namesake) = (&entry.member.endpoint, wanted.get(id));
            if namesake.is_some_and(|it| it.address() == endpoint.address()) {
                return true;
            }
            if entry.is_listed() {
                tracing::info!(endpoint = %id, "endpoint removed");
                let expiry = self.clone().forget_later(entry.member.clone());
                entry.presence = Presence::Absent { _expiry: Task::spawn(&self.0.host, expiry) };
            }
            // That is another process, with a cache and a load of its own.
            let is_replaced = namesake.is_some() || addresses.contains(&endpoint.address());
            if is_replaced {
                self.announce("on_removed", |watcher| watcher.on_removed(endpoint));
            }
            !is_replaced
        });
    }

    async fn forget_later(self, member: Arc<Member>) {
        self.0.host.sleep(LONGEST_ABSENCE).await;
        let (mut entries, id) = (self.0.entries.lock(), member.endpoint().id());
        // It may have come back while this waited for the lock.
        if entries.get(id).is_some_and(|entry| Arc::ptr_eq(&entry.member, &member)) {
            entries.remove(id);
            self.announce("on_removed", |watcher| watcher.on_removed(member.endpoint()));
        }
    }

    /// Wakes one listener whenever there may be more room: load has fallen, or members or gauges changed.
    pub fn changes(&self) -> &Notify {
        &self.0.changes
    }

    pub(crate) fn judging(&self) -> &Mutex<()> {
        &self.0.judging
    }

    pub(crate) fn host(&self) -> &Host {
        &self.0.host
    }

    /// How it is named and scraped.
    pub fn settings(&self) -> &PoolSettings {
        &self.0.settings
    }

    pub(crate) fn announce(&self, hook: &'static str, tell: impl Fn(&dyn EndpointWatcher)) {
        for watcher in &self.0.plugins.load().watchers {
            watcher.call(&self.0.host, hook, |watcher| tell(watcher));
        }
    }

    /// The data source at `position`, unless a reload has left fewer.
    pub(crate) fn source(&self, position: usize) -> Option<Source> {
        self.0.plugins.load().sources.get(position).cloned()
    }

    /// Starts the scrapers that `entry` lacks.
    fn start_scraping(&self, entry: &mut Entry) {
        let Presence::Listed { scrapers } = &mut entry.presence else { return };
        for position in scrapers.len()..self.0.plugins.load().sources.len() {
            let scraper = Scraper::new(self.clone(), entry.member.clone(), position);
            scrapers.push(Task::spawn(&self.0.host, scraper.run()));
        }
    }
}

fn start_workers(host: &Host, plugins: &DataLayer) -> Vec<Task> {
    let work = |worker: Named<dyn Worker>, host: Host| async move {
        if let Err(error) = catch_panic(async { worker.plugin.run().await }).await {
            worker.report(&host, "run", &error);
        }
    };
    plugins
        .workers
        .iter()
        .map(|worker| Task::spawn(host, work(worker.clone(), host.clone())))
        .collect()
}
