use warmlane_director::Request;
use warmlane_sim::engine::{Engine, JobId};

use crate::Sample;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct TurnId {
    pub(super) conversation: usize,
    pub(super) turn: usize,
}

pub(super) struct Pod {
    pub(super) engine: Engine,
    pub(super) is_stepping: bool,
    /// Sorted by job.
    pub(super) requests: Vec<Running>,
}

/// A request that an engine has taken.
pub(super) struct Running {
    pub(super) job: JobId,
    pub(super) id: TurnId,
    /// `None` if it bypassed the router.
    pub(super) routed: Option<Request>,
    pub(super) answer: Vec<u8>,
    pub(super) generated: usize,
    pub(super) sample: Sample,
}
