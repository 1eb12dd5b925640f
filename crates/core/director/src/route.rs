//! The endpoints that serve a model, with their queue and the pipeline that picks among them.

use std::ops::Deref;
use std::sync::Arc;

use arc_swap::ArcSwap;
use warmlane_plugin::runtime::{Capacity, Kind, Named, Pipeline};
use warmlane_plugin::{Host, PostResponse, SaturationDetector};
use warmlane_pool::Pool;

use crate::queue::Queue;
use crate::retry_budget::RetryBudget;
use crate::timers::Timers;

#[derive(Debug)]
pub(crate) struct Route {
    pub(crate) pool: Pool,
    pub(crate) queue: Queue,
    pub(crate) retry_budget: RetryBudget,
    pipeline: ArcSwap<ActivePipeline>,
}

impl Route {
    /// A route in a router that has `room` for so many requests and bytes of bodies.
    pub(crate) fn new(host: &Host, pool: Pool, pipeline: Pipeline, room: Capacity) -> Self {
        Self {
            queue: Queue::new(host, &pool, room, pipeline.flow_control.clone()),
            pipeline: ArcSwap::from_pointee(ActivePipeline::new(host, pipeline)),
            retry_budget: RetryBudget::default(),
            pool,
        }
    }

    /// The pipeline that a request would begin on now.
    pub(crate) fn pipeline(&self) -> Arc<ActivePipeline> {
        self.pipeline.load_full()
    }

    pub(crate) fn replace_pipeline(&self, host: &Host, pipeline: Pipeline) {
        self.pool.set_plugins(&pipeline.data_layer);
        self.queue.configure(pipeline.flow_control.clone());
        self.pipeline.store(Arc::new(ActivePipeline::new(host, pipeline)));
    }
}

/// A pipeline, with what is worked out for it once.
#[derive(Debug)]
pub(crate) struct ActivePipeline {
    pub(crate) built: Arc<Pipeline>,
    /// The response hooks that asked for chunks.
    pub(crate) chunk_hooks: Vec<Named<dyn PostResponse>>,
    pub(crate) assembles_answers: bool,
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
