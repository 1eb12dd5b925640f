//! Where requests begin, and what changes between them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use arc_swap::ArcSwap;
use warmlane_metrics::{Gauge, metrics};
use warmlane_plugin::runtime::{Capacity, Pipeline, Policies};
use warmlane_plugin::{Host, Replicated, RequestState};
use warmlane_pool::{Member, Pool};
use warmlane_types::{Headers, InferenceRequest};

use crate::budget::Budget;
use crate::context::{Context, DirectorSettings, Shared};
use crate::dry_run::DryRun;
use crate::identity::UnknownObjectives;
use crate::limits::Limits;
use crate::parsing;
use crate::queue::WaitingRoom;
use crate::request::Request;
use crate::route::Route;
use crate::route_table::RouteTable;
use crate::trust::Trust;

metrics! {
    /// Bytes in memory that count against `--max-buffered-size`.
    BUFFERED_BYTES: Gauge = "warmlane_buffered_bytes", [];
    /// Open requests, which count against `--max-streams`.
    OPEN_STREAMS: Gauge = "warmlane_open_streams", [];
    /// The pods that this replica's requests need, by the learned engine costs. `name` is the pool, and `model_name`
    /// the base model. Sum it over the replicas, and [scale on it](capacity.md).
    PODS_NEEDED: Gauge = "warmlane_pods_needed", ["name", "model_name"];
}

/// Sends each request to the endpoints of its model. Clones share it.
#[derive(Clone, Debug)]
pub struct Director {
    shared: Arc<Shared>,
}

impl Director {
    /// A director whose main route runs `pipeline` over `pool`, which has that pipeline's data layer. That route
    /// gets every request, until [`Director::set_table`] says otherwise.
    pub fn new(host: &Host, pipeline: Pipeline, pool: Pool, settings: DirectorSettings) -> Self {
        let Limits { max_buffered_bytes, max_streams, .. } = settings.limits;
        let [memory, streams] = [max_buffered_bytes, max_streams].map(Budget::new);
        let gauges = [(BUFFERED_BYTES, memory.clone()), (OPEN_STREAMS, streams.clone())];
        host.metrics().add_source(move |registry| {
            for (gauge, budget) in &gauges {
                registry.series(gauge, []).set(budget.used() as f64);
            }
        });
        // A waiting body counts twice.
        let room = Capacity { requests: max_streams as u64, bytes: max_buffered_bytes as u64 / 2 };
        let waiting_room = Arc::new(WaitingRoom::new(room));
        let main = Arc::new(Route::new(pool, pipeline, waiting_room.clone()));
        let shared = Shared {
            table: ArcSwap::from_pointee(RouteTable::of(&main)),
            main,
            waiting_room,
            host: host.clone(),
            notes_decisions: settings.reports_scores
                || settings.observers.iter().any(|observer| observer.wants_decisions()),
            settings,
            memory,
            streams,
            stored: Arc::default(),
            policies: ArcSwap::default(),
            unknown_objectives: UnknownObjectives::new(host.metrics()),
            is_stopping: AtomicBool::new(false),
        };
        let shared = Arc::new(shared);
        let watched = Arc::downgrade(&shared);
        host.metrics().add_source(move |registry| {
            let table = watched.upgrade().map(|shared| shared.table.load_full());
            for route in table.iter().flat_map(|table| &table.routes) {
                let Some(pods) = route.pods_needed() else { continue };
                let model = route.model().unwrap_or_default();
                registry.series(&PODS_NEEDED, [&route.pool.settings().name, &model]).set(pods);
            }
        });
        Self { shared }
    }

    /// Starts a request for `path`, which includes the query.
    pub fn begin(&self, path: String, headers: Headers, trust: Trust) -> Request {
        let context = self.context();
        let trust = match &context.pipeline.authenticator {
            _ if self.shared.settings.trusts_front_hop => Trust::Trusted,
            // Where clients have keys, a Gateway is not set up to police their claims.
            Some(_) => Trust::Untrusted,
            None => trust,
        };
        let head = head(&context, path, headers);
        Request::new(context, head, trust)
    }

    /// Starts a `request` that a test has filled in, for [`Request::dispatch_parsed`].
    pub fn begin_parsed(&self, request: InferenceRequest, state: RequestState) -> Request {
        let mut request = Request::new(self.context(), request, Trust::Trusted);
        request.0.state = state;
        request
    }

    /// Starts a request for `path` that only asks where it would go. Only an operator can ask.
    pub fn begin_dry_run(&self, path: String, headers: Headers) -> DryRun {
        let context = self.context();
        let mut head = head(&context, path, headers);
        head.is_dry_run = true;
        DryRun(Request::new(context, head, Trust::Trusted))
    }

    fn context(&self) -> Context {
        let (shared, route) = (self.shared.clone(), self.shared.main.clone());
        Context { shared, pipeline: route.pipeline(), route }
    }

    /// The route on which requests begin.
    pub fn main_route(&self) -> &Arc<Route> {
        &self.shared.main
    }

    /// Another route, which gets requests once it is in the table.
    pub fn new_route(&self, pipeline: Pipeline, pool: Pool) -> Arc<Route> {
        Arc::new(Route::new(pool, pipeline, self.shared.waiting_room.clone()))
    }

    /// Which routes there are, and what each serves.
    pub fn table(&self) -> Arc<RouteTable> {
        self.shared.table.load_full()
    }

    /// Has every pick from now on go by `table`.
    pub fn set_table(&self, table: RouteTable) {
        self.shared.table.store(Arc::new(table));
    }

    /// The endpoints of all routes.
    pub fn members(&self) -> Vec<Arc<Member>> {
        self.table().routes.iter().flat_map(|route| route.pool.snapshot().to_vec()).collect()
    }

    /// Replaces the objectives and rewrites that the cluster has for this `pool`.
    pub fn set_policies(&self, pool: &str, policies: &Policies) {
        self.shared.policies.rcu(|all| {
            let mut all = BTreeMap::clone(all);
            all.insert(pool.to_owned(), policies.clone());
            all
        });
    }

    /// The state that replicas share besides their load and the routes' plugins.
    pub fn stored_responses(&self) -> Arc<dyn Replicated> {
        self.shared.stored.clone()
    }

    /// What it holds clients to.
    pub fn limits(&self) -> &Limits {
        &self.shared.settings.limits
    }

    /// The budget of [`Limits::max_buffered_bytes`], for what a driver holds of its own.
    pub fn memory(&self) -> &Budget {
        &self.shared.memory
    }

    /// Answers the requests in the queues with 503, and any later one that would have to wait.
    pub fn close_queue(&self) {
        self.shared.waiting_room.close();
        for route in &self.table().routes {
            route.pool.changes().notify_one();
        }
    }

    /// Has requests that are cut off from now on end as `Shutdown` rather than `Cancelled`.
    pub fn stop(&self) {
        self.shared.is_stopping.store(true, Relaxed);
    }
}

fn head(context: &Context, path: String, headers: Headers) -> InferenceRequest {
    let mut head = InferenceRequest::default();
    head.api = parsing::api_of(&context.shared.host, &context.pipeline, &path);
    (head.path, head.headers) = (path, headers);
    head
}
