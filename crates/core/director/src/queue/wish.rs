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

/// The endpoints that can start on a request which was held, sorted. It is empty for any other request.
#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Offer(pub(crate) Vec<EndpointKey>);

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

    /// Those that are neither demoted nor asleep, or all if there are none such.
    pub(crate) fn serving<'a>(&self, members: &'a Snapshot) -> Vec<Candidate<'a>> {
        let all = || members.iter().filter(|member| self.contains(member.endpoint().key()));
        let has_serving = all().any(|member| is_serving(member));
        let serving = all().filter(|member| !has_serving || is_serving(member));
        serving.enumerate().map(|(index, member)| member.candidate(index)).collect()
    }
}

pub(super) fn is_serving(member: &Member) -> bool {
    !member.is_demoted() && !member.is_asleep()
}

impl Offer {
    pub(crate) fn contains(&self, candidate: &Candidate<'_>) -> bool {
        self.0.binary_search(&candidate.endpoint().key()).is_ok()
    }
}
