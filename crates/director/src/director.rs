use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use warmlane_plugin::runtime::{Named, Pipeline};
use warmlane_plugin::{Host, PostResponse};
use warmlane_pool::Pool;
use warmlane_types::Headers;

use crate::Intake;
use crate::metrics::RequestMetrics;

/// Routes requests through one pipeline to one pool. Clones share both.
#[derive(Clone, Debug)]
pub struct Director(Arc<Shared>);

/// How much a client may make the director hold.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// A larger request body is refused with 413.
    pub max_body_bytes: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self { max_body_bytes: 64 << 20 }
    }
}

#[derive(Debug)]
pub(crate) struct Shared {
    pub(crate) host: Host,
    pub(crate) pool: Pool,
    pub(crate) pipeline: Pipeline,
    pub(crate) limits: Limits,
    pub(crate) metrics: RequestMetrics,
    /// The response hooks that asked for chunks.
    pub(crate) chunk_hooks: Vec<Named<dyn PostResponse>>,
    pub(crate) assembles_answers: bool,
    pub(crate) is_stopping: AtomicBool,
}

impl Director {
    /// A director that runs `pipeline` over `pool`.
    pub fn new(host: &Host, pipeline: Pipeline, pool: Pool, limits: Limits) -> Self {
        let hooks = || pipeline.post_response.iter();
        let wants_chunks = |hook: &&Named<_>| {
            hook.call(host, "wants_chunks", PostResponse::wants_chunks) == Some(true)
        };
        let wants_answer = |hook: &Named<_>| {
            hook.call(host, "wants_answer", PostResponse::wants_answer) == Some(true)
        };
        Self(Arc::new(Shared {
            host: host.clone(),
            pool,
            limits,
            metrics: RequestMetrics::new(host.metrics()),
            chunk_hooks: hooks().filter(wants_chunks).cloned().collect(),
            assembles_answers: hooks().any(wants_answer),
            is_stopping: AtomicBool::new(false),
            pipeline,
        }))
    }

    /// Starts a request for `path`, which includes the query.
    pub fn begin(&self, path: String, headers: Headers) -> Intake {
        Intake::new(self.0.clone(), path, headers)
    }

    /// Has requests that are cut off from now on end as `Shutdown` rather than `Cancelled`.
    pub fn stop(&self) {
        self.0.is_stopping.store(true, Relaxed);
    }
}
