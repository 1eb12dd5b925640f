//! The few endpoints of a large pool that a pick considers first.

use warmlane_plugin::runtime::{Pipeline, Profile};
use warmlane_plugin::{Host, Picker, RequestState, Scorer};
use warmlane_pool::Members;
use warmlane_types::InferenceRequest;

/// Up to this size, a pick among all costs little more.
pub(crate) const SMALL_POOL: usize = 256;

/// How many endpoints each producer may add.
const FAVOURITES: usize = 32;

/// The best of so many is nearly always among the best twentieth of the pool.
const DRAWN: usize = 64;

/// Whether the plugins that follow the producers can do with a shortlist. A filter might keep none of it.
pub(crate) fn suits(host: &Host, pipeline: &Pipeline) -> bool {
    let hook = "takes_shortlist";
    let agrees = |Profile { filters, scorers, picker, .. }: &Profile| {
        let scorers = scorers.iter().map(|it| it.0.call(host, hook, Scorer::takes_shortlist));
        let picker = picker.call(host, hook, Picker::takes_shortlist);
        filters.is_empty() && scorers.chain([picker]).all(|it| it == Some(true))
    };
    pipeline.admitters.is_empty() && pipeline.profiles.iter().all(agrees)
}

/// Positions in `members`, in rising order. It is `None` if a producer needs them all.
pub(crate) fn draw(
    (host, pipeline): (&Host, &Pipeline),
    (request, state): (&InferenceRequest, &mut RequestState),
    members: &Members,
) -> Option<Vec<usize>> {
    let mut positions = Vec::with_capacity(FAVOURITES + DRAWN);
    for producer in &pipeline.producers {
        let keys =
            producer.call(host, "favourites", |it| it.favourites(request, state, FAVOURITES))??;
        positions.extend(keys.into_iter().filter_map(|key| members.position(key)));
    }
    let mut rng = host.rng();
    positions.extend((0..DRAWN).map(|_| rng.below(members.len())));
    positions.sort_unstable();
    positions.dedup();
    Some(positions)
}
