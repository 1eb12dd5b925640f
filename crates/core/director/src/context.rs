//! What a request runs on.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use arc_swap::ArcSwap;
use warmlane_plugin::Host;
use warmlane_plugin::runtime::Policies;

use crate::budget::Budget;
use crate::identity::UnknownObjectives;
use crate::limits::Limits;
use crate::observer::Observer;
use crate::route::{ActivePipeline, Route};
use crate::stored::StoredResponses;

/// What stays the same whichever pipeline runs.
#[derive(Clone, Debug, Default)]
pub struct DirectorSettings {
    /// How much clients may make it hold.
    pub limits: Limits,
    /// Who is told of each request.
    pub observers: Vec<Arc<dyn Observer>>,
    /// Whether to fill in [`Dispatch::scores`](crate::Dispatch::scores).
    pub reports_scores: bool,
    /// Whether every request is [trusted](crate::Trust::Trusted), whatever its driver says.
    pub trusts_front_hop: bool,
    /// Whether a stream whose endpoint fails goes on at another, where the driver can do that.
    pub resumes_streams: bool,
}

/// What all requests share.
#[derive(Debug)]
pub(crate) struct Shared {
    pub(crate) host: Host,
    pub(crate) settings: DirectorSettings,
    /// Whether anyone reads how a pick came about.
    pub(crate) notes_decisions: bool,
    pub(crate) memory: Budget,
    pub(crate) streams: Budget,
    pub(crate) stored: Arc<StoredResponses>,
    /// Those of the cluster, which come before the profile's.
    pub(crate) policies: ArcSwap<Policies>,
    pub(crate) unknown_objectives: UnknownObjectives,
    pub(crate) is_stopping: AtomicBool,
}

/// One request's view of the director. It keeps its pipeline through a reload.
#[derive(Debug)]
pub(crate) struct Context {
    pub(crate) shared: Arc<Shared>,
    pub(crate) route: Arc<Route>,
    pub(crate) pipeline: Arc<ActivePipeline>,
}
