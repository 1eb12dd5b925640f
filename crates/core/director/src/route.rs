//! The endpoints that serve a model, with their queue and the pipeline that picks among them.

use std::ops::Deref;
use std::sync::Arc;

use arc_swap::{ArcSwap, ArcSwapOption};
use warmlane_plugin::runtime::{Kind, Named, Pipeline};
use warmlane_plugin::{Endpoint, Host, PostResponse, SaturationDetector};
use warmlane_pool::Pool;

use crate::budget::Budget;
use crate::queue::{Queue, WaitingRoom};
use crate::retry_budget::RetryBudget;
use crate::shortlist;
use crate::tenants::Tenants;
use crate::timers::Timers;

/// One base model's endpoints, queue and plugins. It shares no state with another's.
#[derive(Debug)]
pub struct Route {
    host: Host,
    model: ArcSwapOption<String>,
    pub(crate) pool: Pool,
    pub(crate) queue: Queue,
    pub(crate) retry_budget: RetryBudget,
    /// Its open requests, while there are several models.
    pub(crate) open: Budget,
    pub(crate) tenants: Tenants,
    pipeline: ArcSwap<ActivePipeline>,
}

impl Route {
    /// A route that runs `pipeline` over `pool`, and has that pool's host for its metrics.
    pub(crate) fn new(pool: Pool, pipeline: Pipeline, room: Arc<WaitingRoom>) -> Self {
        let host = pool.host().clone();
        Self {
            queue: Queue::new(&host, &pool, room, pipeline.flow_control.clone()),
            pipeline: ArcSwap::from_pointee(ActivePipeline::new(&host, pipeline)),
            model: ArcSwapOption::empty(),
            retry_budget: RetryBudget::default(),
            open: Budget::new(usize::MAX),
            tenants: Tenants::default(),
            pool,
            host,
        }
    }

    /// Its base model, once an endpoint has named one.
    pub fn model(&self) -> Option<Arc<String>> {
        self.model.load_full()
    }

    /// Names its base model.
    pub fn set_model(&self, model: &str) {
        self.model.store(Some(Arc::new(model.to_owned())));
    }

    /// Its endpoints.
    pub fn pool(&self) -> &Pool {
        &self.pool
    }

    /// How many requests are in its queue.
    pub fn waiting(&self) -> usize {
        self.queue.length()
    }

    /// How many endpoints this replica's requests need, if the profile has an estimator that says.
    pub fn pods_needed(&self) -> Option<f64> {
        let (pipeline, waiting) = (self.pipeline.load(), self.waiting());
        let needed = pipeline
            .estimator
            .as_ref()?
            .call(&self.host, "pods_needed", |it| it.pods_needed(waiting))?;
        needed.filter(|pods| (0.0..f64::INFINITY).contains(pods))
    }

    /// How many times as long as the usual endpoint this one takes, if the profile has an estimator that says.
    pub fn slowdown(&self, endpoint: &Endpoint) -> Option<f64> {
        self.pipeline
            .load()
            .estimator
            .as_ref()?
            .call(&self.host, "slowdown", |it| it.slowdown(endpoint))?
    }

    /// The plugins that a request would get now.
    pub fn plugins(&self) -> Arc<Pipeline> {
        self.pipeline.load().built.clone()
    }

    pub(crate) fn pipeline(&self) -> Arc<ActivePipeline> {
        self.pipeline.load_full()
    }

    /// Has the pool and all later requests use `pipeline`.
    pub fn replace_pipeline(&self, pipeline: Pipeline) {
        self.pool.set_plugins(&pipeline.data_layer);
        self.queue.configure(pipeline.flow_control.clone());
        self.pipeline.store(Arc::new(ActivePipeline::new(&self.host, pipeline)));
    }
}

/// A pipeline, with what is worked out for it once.
#[derive(Debug)]
pub(crate) struct ActivePipeline {
    pub(crate) built: Arc<Pipeline>,
    /// The response hooks that asked for chunks.
    pub(crate) chunk_hooks: Vec<Named<dyn PostResponse>>,
    pub(crate) assembles_answers: bool,
    pub(crate) suits_shortlist: bool,
    /// The names of the plugins that are saturation detectors.
    pub(crate) detectors: Vec<Arc<str>>,
    pub(crate) timers: Timers,
}

impl ActivePipeline {
    fn new(host: &Host, pipeline: Pipeline) -> Self {
        let hooks = || pipeline.post_response.iter();
        let wants_chunks = |hook: &&Named<_>| {
            hook.call(host, "wants_chunks", PostResponse::wants_chunks) == Some(true)
        };
        let wants_answer = |hook: &Named<_>| {
            hook.call(host, "wants_answer", PostResponse::wants_answer) == Some(true)
        };
        let role = Kind::of::<dyn SaturationDetector>().to_string();
        let detectors =
            pipeline.plugins.iter().filter(|it| it.registration.roles().contains(&role.as_str()));
        Self {
            detectors: detectors.map(|it| it.name.clone()).collect(),
            chunk_hooks: hooks().filter(wants_chunks).cloned().collect(),
            assembles_answers: hooks().any(wants_answer),
            suits_shortlist: shortlist::suits(host, &pipeline),
            timers: Timers::new(host, &pipeline),
            built: Arc::new(pipeline),
        }
    }
}

impl Deref for ActivePipeline {
    type Target = Pipeline;

    fn deref(&self) -> &Pipeline {
        &self.built
    }
}
