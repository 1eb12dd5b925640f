use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use arc_swap::ArcSwap;
use warmlane_flow_control::Gate;
use warmlane_plugin::runtime::{Capacity, Named, Pipeline};
use warmlane_plugin::{Host, PostResponse, Replicated};
use warmlane_policy::Policies;
use warmlane_pool::Pool;
use warmlane_types::Headers;

use crate::identity::UnknownObjectives;
use crate::metrics::RequestMetrics;
use crate::stored::StoredResponses;
use crate::timers::Timers;
use crate::{Budget, DecisionLog, DryRun, Intake, Limits, Tracer, Trust};

/// Routes requests through a pipeline to one pool. Clones share both.
#[derive(Clone, Debug)]
pub struct Director(Arc<Shared>);

/// What stays the same whichever pipeline runs.
#[derive(Clone, Debug, Default)]
pub struct DirectorSettings {
    /// How much clients may make it hold.
    pub limits: Limits,
    /// Who is told why each request went where it did.
    pub log: Option<Arc<dyn DecisionLog>>,
    /// Who follows requests for distributed tracing.
    pub tracer: Option<Arc<dyn Tracer>>,
    /// Whether to fill in [`Dispatch::scores`](crate::Dispatch::scores).
    pub reports_scores: bool,
    /// Whether every request is [trusted](Trust::Trusted), whatever its driver says.
    pub trusts_front_hop: bool,
}

#[derive(Debug)]
pub(crate) struct Shared {
    pub(crate) host: Host,
    pub(crate) pool: Pool,
    pub(crate) settings: DirectorSettings,
    pub(crate) metrics: RequestMetrics,
    pub(crate) unknown_objectives: UnknownObjectives,
    pub(crate) gate: Gate,
    pub(crate) memory: Budget,
    pub(crate) streams: Budget,
    pub(crate) stored: Arc<StoredResponses>,
    pub(crate) is_stopping: AtomicBool,
    /// Those of the cluster, which come before the profile's.
    pub(crate) policies: ArcSwap<Policies>,
    plan: ArcSwap<Plan>,
}

/// A pipeline, with its hooks' answers to what they are asked once. A request keeps the one it began on.
#[derive(Debug)]
pub(crate) struct Plan {
    pub(crate) pipeline: Arc<Pipeline>,
    /// The response hooks that asked for chunks.
    pub(crate) chunk_hooks: Vec<Named<dyn PostResponse>>,
    pub(crate) assembles_answers: bool,
    pub(crate) timers: Timers,
}

impl Plan {
    fn new(host: &Host, pipeline: Pipeline) -> Self {
        let hooks = || pipeline.post_response.iter();
        let wants_chunks = |hook: &&Named<_>| {
            hook.call(host, "wants_chunks", PostResponse::wants_chunks) == Some(true)
        };
        let wants_answer = |hook: &Named<_>| {
            hook.call(host, "wants_answer", PostResponse::wants_answer) == Some(true)
        };
        Self {
            chunk_hooks: hooks().filter(wants_chunks).cloned().collect(),
            assembles_answers: hooks().any(wants_answer),
            timers: Timers::new(host, &pipeline),
            pipeline: Arc::new(pipeline),
        }
    }
}

impl Director {
    /// A director that runs `pipeline` over `pool`, which has that pipeline's data layer.
    pub fn new(host: &Host, pipeline: Pipeline, pool: Pool, settings: DirectorSettings) -> Self {
        let Limits { max_buffered_bytes, max_streams, .. } = settings.limits;
        let [memory, streams] = [max_buffered_bytes, max_streams].map(Budget::new);
        // A waiting body counts twice.
        let room = Capacity { requests: max_streams as u64, bytes: max_buffered_bytes as u64 / 2 };
        let gauges = [
            ("warmlane_buffered_bytes", "What counts against --max-buffered-size.", memory.clone()),
            ("warmlane_open_streams", "What counts against --max-streams.", streams.clone()),
        ];
        host.metrics().add_source(move |registry| {
            for (name, help, budget) in &gauges {
                registry.gauge(name, help, &[]).set(budget.used() as f64);
            }
        });
        Self(Arc::new(Shared {
            host: host.clone(),
            gate: Gate::new(host, &pool, room, pipeline.flow_control.clone()),
            memory,
            streams,
            stored: Arc::default(),
            pool,
            settings,
            metrics: RequestMetrics::new(host.metrics()),
            unknown_objectives: UnknownObjectives::new(host.metrics()),
            is_stopping: AtomicBool::new(false),
            policies: ArcSwap::default(),
            plan: ArcSwap::from_pointee(Plan::new(host, pipeline)),
        }))
    }

    /// Starts a request for `path`, which includes the query.
    pub fn begin(&self, path: String, headers: Headers, trust: Trust) -> Intake {
        let trust = if self.0.settings.trusts_front_hop { Trust::Trusted } else { trust };
        Intake::new(self.0.clone(), self.0.plan.load_full(), path, headers, trust, false)
    }

    /// Starts a request for `path` that only asks where it would go. Only an operator can ask.
    pub fn begin_dry_run(&self, path: String, headers: Headers) -> DryRun {
        DryRun(Intake::new(
            self.0.clone(),
            self.0.plan.load_full(),
            path,
            headers,
            Trust::Trusted,
            true,
        ))
    }

    /// Has the pool and all later requests use `pipeline`.
    pub fn replace_pipeline(&self, pipeline: Pipeline) {
        self.0.pool.set_plugins(&pipeline.data_layer);
        self.0.gate.configure(pipeline.flow_control.clone());
        self.0.plan.store(Arc::new(Plan::new(&self.0.host, pipeline)));
    }

    /// Replaces the objectives and rewrites that come from the cluster.
    pub fn set_policies(&self, policies: Policies) {
        self.0.policies.store(Arc::new(policies));
    }

    /// The pipeline that a request would begin on now.
    pub fn pipeline(&self) -> Arc<Pipeline> {
        self.0.plan.load().pipeline.clone()
    }

    /// All state that replicas share but their load.
    pub fn replicated(&self) -> Vec<Arc<dyn Replicated>> {
        let plan = self.0.plan.load();
        let of_plugins = plan.pipeline.replicated.iter().map(|named| named.plugin.clone());
        of_plugins.chain([self.0.stored.clone() as _]).collect()
    }

    /// The endpoints that it routes to.
    pub fn pool(&self) -> &Pool {
        &self.0.pool
    }

    /// What it holds clients to.
    pub fn limits(&self) -> &Limits {
        &self.0.settings.limits
    }

    /// The budget of [`Limits::max_buffered_bytes`], for what a driver holds of its own.
    pub fn memory(&self) -> &Budget {
        &self.0.memory
    }

    /// Answers the requests in the queue with 503, and any later one that would have to wait.
    pub fn close_queue(&self) {
        self.0.gate.close();
    }

    /// Has requests that are cut off from now on end as `Shutdown` rather than `Cancelled`.
    pub fn stop(&self) {
        self.0.is_stopping.store(true, Relaxed);
    }
}
