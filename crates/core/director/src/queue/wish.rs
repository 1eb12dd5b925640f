//! What a request waits for, and what it is given.

use std::sync::Arc;

use warmlane_plugin::{Candidate, EndpointKey, Need};
use warmlane_pool::{Member, Snapshot};

/// Some endpoints of the pool.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Endpoints {
    /// All that it has, now or later.
    All,
    One(EndpointKey),
    /// Sorted.
    Several(Arc<[EndpointKey]>),
}

#[derive(Debug)]
pub(crate) struct Wish {
    /// The endpoints that the request may use. Only they count towards the limit.
    pub(crate) usable: Endpoints,
    /// If it is held, the endpoints that it would take, with what it needs of them.
    pub(crate) holds: Vec<(Endpoints, Need)>,
}

/// Where a request that is released should go.
#[derive(Debug, Default)]
pub(crate) struct Offer {
    /// The endpoints that can start on it, sorted. There are none if it was not held.
    pub(super) ready: Vec<EndpointKey>,
    /// The endpoints that it must leave to higher priorities.
    pub(super) shut: Vec<Endpoints>,
}

impl Wish {
    pub(crate) fn is_held(&self) -> bool {
        !self.holds.is_empty()
    }
}

impl Endpoints {
    /// Those of `members` that have these `keys`.
    pub(crate) fn among(members: &Snapshot, mut keys: Vec<EndpointKey>) -> Self {
        keys.sort_unstable();
        keys.dedup();
        if keys.len() == members.len() { Self::All } else { Self::Several(keys.into()) }
    }

    pub(crate) fn contains(&self, key: EndpointKey) -> bool {
        match self {
            Self::All => true,
            Self::One(only) => *only == key,
            Self::Several(keys) => keys.binary_search(&key).is_ok(),
        }
    }

    /// Those that are not demoted, asleep or draining, or all if there are none such.
    pub(crate) fn serving<'a>(&self, members: &'a Snapshot) -> Vec<Candidate<'a>> {
        let all = || members.iter().filter(|member| self.contains(member.endpoint().key()));
        let has_serving = all().any(|member| is_serving(member));
        let serving = all().filter(|member| !has_serving || is_serving(member));
        serving.enumerate().map(|(index, member)| member.candidate(index)).collect()
    }
}

pub(super) fn is_serving(member: &Member) -> bool {
    !member.is_demoted() && !member.is_asleep() && !member.is_draining()
}

impl Offer {
    pub(crate) fn is_ready(&self, candidate: &Candidate<'_>) -> bool {
        self.ready.binary_search(&candidate.endpoint().key()).is_ok()
    }

    pub(crate) fn is_shut(&self, candidate: &Candidate<'_>) -> bool {
        self.shut.iter().any(|it| it.contains(candidate.endpoint().key()))
    }
}
