//! The endpoints that a request could go to if its favourites were full.

use std::sync::Arc;

use warmlane_plugin::runtime::Profile;
use warmlane_plugin::{Candidate, Filter, Host, RequestState};
use warmlane_pool::Snapshot;
use warmlane_types::{EndpointKey, InferenceRequest};

use crate::queue::Endpoints;
use crate::route::ActivePipeline;

/// Those of each scheduling profile that has run.
#[derive(Debug, Default)]
pub(crate) struct Usable(Vec<(Arc<str>, Vec<EndpointKey>)>);

impl Usable {
    /// Adds each of the `candidates` that the filters of `profile` keep once those that they like better are
    /// gone. So a label narrows the set, and an affinity does not. Nor does a detector, which drops what is full.
    pub(crate) fn add(
        &mut self,
        (host, pipeline, profile): (&Host, &ActivePipeline, &Profile),
        (request, state): (&InferenceRequest, &RequestState),
        candidates: &[Candidate<'_>],
    ) {
        let (mut rest, mut keys) = (candidates.to_vec(), Vec::new());
        loop {
            let (mut kept, before) = (rest.clone(), rest.len());
            for filter in profile.filters.iter().filter(|it| !pipeline.detectors.contains(&it.name))
            {
                if !kept.is_empty() {
                    filter.call(host, "filter", |it| Filter::filter(it, request, state, &mut kept));
                }
            }
            keys.extend(kept.iter().map(|it| it.endpoint().key()));
            keys.sort_unstable();
            rest.retain(|it| keys.binary_search(&it.endpoint().key()).is_err());
            if rest.is_empty() || rest.len() == before {
                return self.0.push((profile.name.clone(), keys));
            }
        }
    }

    /// Those of all profiles, among `members`.
    pub(crate) fn all(&self, members: &Snapshot) -> Endpoints {
        Endpoints::among(members, self.0.iter().flat_map(|(_, keys)| keys).copied().collect())
    }

    pub(crate) fn of(&self, profile: &str) -> &[EndpointKey] {
        self.0.iter().rfind(|(name, _)| **name == *profile).map_or(&[], |(_, keys)| keys)
    }
}
