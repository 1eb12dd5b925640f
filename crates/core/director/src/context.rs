//! What a request runs on.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use arc_swap::ArcSwap;
use warmlane_plugin::Host;
use warmlane_plugin::runtime::Policies;

use crate::budget::Budget;
use crate::identity::UnknownObjectives;
use crate::limits::Limits;
use crate::observer::Observer;
use crate::pod_key::PodKey;
use crate::queue::WaitingRoom;
use crate::route::{ActivePipeline, Route};
use crate::route_table::RouteTable;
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
    /// What takes the place of a known client's own key.
    pub pod_key: Option<PodKey>,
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
    /// Where requests begin. Its pipeline says who they are from and what they ask for.
    pub(crate) main: Arc<Route>,
    pub(crate) table: ArcSwap<RouteTable>,
    pub(crate) waiting_room: Arc<WaitingRoom>,
    /// Those of the cluster, by the name of their pool. They come before a profile's.
    pub(crate) policies: ArcSwap<BTreeMap<String, Policies>>,
    pub(crate) unknown_objectives: UnknownObjectives,
    pub(crate) is_stopping: AtomicBool,
}

/// One request's view of the director: the main route, and then its model's. It keeps its pipeline through a reload.
#[derive(Debug)]
pub(crate) struct Context {
    pub(crate) shared: Arc<Shared>,
    pub(crate) route: Arc<Route>,
    pub(crate) pipeline: Arc<ActivePipeline>,
}
