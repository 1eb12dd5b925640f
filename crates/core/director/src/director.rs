//! Where requests begin, and what changes between them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use arc_swap::ArcSwap;
use warmlane_metrics::{Gauge, metrics};
use warmlane_plugin::runtime::{Capacity, Pipeline, Policies};
use warmlane_plugin::{Host, Replicated, RequestState};
use warmlane_pool::Pool;
use warmlane_types::{Headers, InferenceRequest};

use crate::budget::Budget;
use crate::context::{Context, DirectorSettings, Shared};
use crate::dry_run::DryRun;
use crate::identity::UnknownObjectives;
use crate::limits::Limits;
use crate::parsing;
use crate::request::Request;
use crate::route::Route;
use crate::trust::Trust;

metrics! {
    /// Bytes in memory that count against `--max-buffered-size`.
    BUFFERED_BYTES: Gauge = "warmlane_buffered_bytes", [];
    /// Open requests, which count against `--max-streams`.
    OPEN_STREAMS: Gauge = "warmlane_open_streams", [];
}

/// Sends requests to the endpoints of one route. Clones share it.
#[derive(Clone, Debug)]
pub struct Director {
    shared: Arc<Shared>,
    route: Arc<Route>,
}

impl Director {
    /// A director that runs `pipeline` over `pool`, which has that pipeline's data layer.
    pub fn new(host: &Host, pipeline: Pipeline, pool: Pool, settings: DirectorSettings) -> Self {
        let Limits { max_buffered_bytes, max_streams, .. } = settings.limits;
        let [memory, streams] = [max_buffered_bytes, max_streams].map(Budget::new);
        let gauges = [(BUFFERED_BYTES, memory.clone()), (OPEN_STREAMS, streams.clone())];
        host.metrics().add_source(move |registry| {
            for (gauge, budget) in &gauges {
                registry.series(gauge, []).set(budget.used() as f64);
            }
        });
        let shared = Shared {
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
        // A waiting body counts twice.
        let room = Capacity { requests: max_streams as u64, bytes: max_buffered_bytes as u64 / 2 };
        Self { shared: Arc::new(shared), route: Arc::new(Route::new(host, pool, pipeline, room)) }
    }

    /// Starts a request for `path`, which includes the query.
    pub fn begin(&self, path: String, headers: Headers, trust: Trust) -> Request {
        let trust = if self.shared.settings.trusts_front_hop { Trust::Trusted } else { trust };
        let context = self.context();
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
        let (shared, route) = (self.shared.clone(), self.route.clone());
        Context { shared, pipeline: route.pipeline(), route }
    }

    /// Has the pool and all later requests use `pipeline`.
    pub fn replace_pipeline(&self, pipeline: Pipeline) {
        self.route.replace_pipeline(&self.shared.host, pipeline);
    }

    /// Replaces the objectives and rewrites that come from the cluster.
    pub fn set_policies(&self, policies: Policies) {
        self.shared.policies.store(Arc::new(policies));
    }

    /// The pipeline that a request would begin on now.
    pub fn pipeline(&self) -> Arc<Pipeline> {
        self.route.pipeline().built.clone()
    }

    /// All state that replicas share but their load.
    pub fn replicated(&self) -> Vec<Arc<dyn Replicated>> {
        let pipeline = self.route.pipeline();
        let of_plugins = pipeline.replicated.iter().map(|named| named.plugin.clone());
        of_plugins.chain([self.shared.stored.clone() as _]).collect()
    }

    /// The endpoints that it routes to.
    pub fn pool(&self) -> &Pool {
        &self.route.pool
    }

    /// What it holds clients to.
    pub fn limits(&self) -> &Limits {
        &self.shared.settings.limits
    }

    /// The budget of [`Limits::max_buffered_bytes`], for what a driver holds of its own.
    pub fn memory(&self) -> &Budget {
        &self.shared.memory
    }

    /// Answers the requests in the queue with 503, and any later one that would have to wait.
    pub fn close_queue(&self) {
        self.route.queue.close();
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
