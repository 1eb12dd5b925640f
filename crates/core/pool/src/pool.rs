use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use tokio::sync::Notify;
use warmlane_plugin::runtime::{DataLayer, Named, Task, catch_panic};
use warmlane_plugin::{Host, Worker};
use warmlane_types::{Endpoint, EndpointId, EndpointMetrics, Load};

use crate::context::{Context, PoolSettings};
use crate::member::Status;
use crate::members::{Members, Snapshot};
use crate::scrape::Scraper;
use crate::{Member, export};

/// How long the state of a removed endpoint is kept, in case it comes back.
const ABSENCE_GRACE: Duration = Duration::from_mins(1);

/// The endpoints that requests can be sent to. Clones share them.
#[derive(Clone, Debug)]
pub struct Pool(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    context: Arc<Context>,
    workers: Mutex<Vec<Task>>,
    changes: Arc<Notify>,
    demotion_lock: Mutex<()>,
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
    /// It gets no requests and no scrapes, but watchers have not yet been told of its removal.
    Absent { _expiry: Task },
}

impl Entry {
    fn is_listed(&self) -> bool {
        matches!(self.presence, Presence::Listed { .. })
    }
}

impl Pool {
    /// An empty pool. `plugins` scrape its members and watch them come and go.
    pub fn new(host: &Host, plugins: &DataLayer, settings: PoolSettings) -> Self {
        let snapshot = Arc::<ArcSwap<Members>>::default();
        let (members, name) = (snapshot.clone(), settings.name.clone());
        host.metrics()
            .add_source(move |registry| export::export(&name, &members.load_full(), registry));
        Self(Arc::new(Shared {
            context: Arc::new(Context {
                host: host.clone(),
                settings,
                plugins: ArcSwap::from_pointee(plugins.clone()),
                members: snapshot,
            }),
            workers: Mutex::new(start_workers(host, plugins)),
            entries: Mutex::default(),
            changes: Arc::default(),
            demotion_lock: Mutex::new(()),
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
            status.publish(metrics, Some(load.requests));
            Arc::new(Member { endpoint, status: Arc::new(status) })
        });
        pool.0.context.members.store(Arc::new(members.collect()));
        pool
    }

    /// The members now.
    pub fn snapshot(&self) -> Snapshot {
        self.0.context.members.load_full()
    }

    /// Switches to new `plugins`, and tells their watchers of every member. Loads are kept, and so
    /// are gauges unless the data sources' settings have changed.
    pub fn set_plugins(&self, plugins: &DataLayer) {
        let mut entries = self.0.entries.lock();
        let old = self.0.context.plugins.swap(Arc::new(plugins.clone()));
        let [old, new] =
            [&*old, plugins].map(|it| it.sources.iter().map(|source| &source.settings));
        let is_read_alike = old.eq(new);
        for entry in entries.values_mut() {
            let Member { endpoint, status } = &*entry.member;
            let updating = status.updating.lock();
            let metrics = status.metrics.load_full();
            self.0
                .context
                .notify_watchers("on_added", |watcher| watcher.on_added(endpoint, &metrics));
            if !is_read_alike {
                // Clear the metrics, or a value that the new sources do not report would never go
                // stale.
                if let Presence::Listed { scrapers } = &mut entry.presence {
                    scrapers.clear();
                }
                status.publish(Arc::default(), Some(0));
            }
            drop(updating);
            self.start_scraping(entry);
        }
        let mut workers = self.0.workers.lock();
        workers.clear();
        *workers = start_workers(&self.0.context.host, plugins);
    }

    /// Replaces the list of endpoints. Of two with one id, the later wins.
    ///
    /// One that is left out gets no more requests. It is forgotten after a minute, or once another
    /// has its name or its address. If it comes back before that, it keeps its load and its index
    /// entries.
    pub fn set_endpoints(&self, endpoints: impl IntoIterator<Item = Endpoint>) {
        let wanted: BTreeMap<_, _> =
            endpoints.into_iter().map(|endpoint| (endpoint.id().clone(), endpoint)).collect();
        let mut entries = self.0.entries.lock();
        self.remove_unlisted(&mut entries, &wanted);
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
                self.0
                    .context
                    .notify_watchers("on_added", |watcher| watcher.on_added(&endpoint, &unknown));
                Arc::new(Status::new(self.0.changes.clone()))
            };
            let presence = Presence::Listed { scrapers: Vec::new() };
            let mut entry = Entry { member: Arc::new(Member { endpoint, status }), presence };
            self.start_scraping(&mut entry);
            entries.insert(id, entry);
        }
        let listed = entries.values().filter(|entry| entry.is_listed());
        self.0.context.members.store(Arc::new(listed.map(|entry| entry.member.clone()).collect()));
        self.0.changes.notify_one();
    }

    /// Forgets at once an `endpoint` that has moved to another pool. Leave it out of the next list.
    pub fn forget(&self, endpoint: &Endpoint) {
        if self.0.entries.lock().remove(endpoint.id()).is_some() {
            self.0.context.notify_watchers("on_removed", |watcher| watcher.on_removed(endpoint));
        }
    }

    /// Marks as absent the entries that are not `wanted`, and forgets those that are replaced.
    fn remove_unlisted(
        &self,
        entries: &mut BTreeMap<EndpointId, Entry>,
        wanted: &BTreeMap<EndpointId, Endpoint>,
    ) {
        let addresses: BTreeSet<_> = wanted.values().map(Endpoint::address).collect();
        entries.retain(|id, entry| {
            let (endpoint, same_id) = (&entry.member.endpoint, wanted.get(id));
            if same_id.is_some_and(|it| it.address() == endpoint.address()) {
                return true;
            }
            if entry.is_listed() {
                tracing::info!(endpoint = %id, "endpoint removed");
                let expiry = self.clone().forget_later(entry.member.clone());
                entry.presence =
                    Presence::Absent { _expiry: Task::spawn(&self.0.context.host, expiry) };
            }
            // The same name or address now belongs to another process, with its own cache and load.
            let is_replaced = same_id.is_some() || addresses.contains(&endpoint.address());
            if is_replaced {
                self.0
                    .context
                    .notify_watchers("on_removed", |watcher| watcher.on_removed(endpoint));
            }
            !is_replaced
        });
    }

    async fn forget_later(self, member: Arc<Member>) {
        self.0.context.host.sleep(ABSENCE_GRACE).await;
        let (mut entries, id) = (self.0.entries.lock(), member.endpoint().id());
        // It may have come back while this waited for the lock.
        if entries.get(id).is_some_and(|entry| Arc::ptr_eq(&entry.member, &member)) {
            entries.remove(id);
            self.0
                .context
                .notify_watchers("on_removed", |watcher| watcher.on_removed(member.endpoint()));
        }
    }

    /// Notified whenever there may be more room: load has fallen, or members or gauges have
    /// changed.
    pub fn changes(&self) -> &Notify {
        &self.0.changes
    }

    pub(crate) fn demotion_lock(&self) -> &Mutex<()> {
        &self.0.demotion_lock
    }

    /// Its way to the world, which has its metrics.
    pub fn host(&self) -> &Host {
        &self.0.context.host
    }

    /// How it is named and scraped.
    pub fn settings(&self) -> &PoolSettings {
        &self.0.context.settings
    }

    /// Starts the scrapers that `entry` lacks.
    fn start_scraping(&self, entry: &mut Entry) {
        let Presence::Listed { scrapers } = &mut entry.presence else { return };
        for position in scrapers.len()..self.0.context.plugins.load().sources.len() {
            let scraper = Scraper::new(self.0.context.clone(), entry.member.clone(), position);
            scrapers.push(Task::spawn(&self.0.context.host, scraper.run()));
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
