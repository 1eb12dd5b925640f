//! The search: rounds of random steps from the best values so far, long at first and then shorter.
//!
//! A replay's result is rough and has wide plateaus, so there is no gradient to follow.

use anyhow::Result;
use fastrand::Rng;
use warmlane_replay::Report;

use super::objective::Objective;
use super::space::Space;
use crate::profile::Profile;
use crate::runs::in_parallel;

/// The candidates that are replayed at once. It is fixed, so that the number of cores decides nothing.
const ROUND: usize = 8;

/// The most that a step multiplies or divides a value by, in the first round and in the last.
const FIRST_REACH: f64 = 16.0;
const LAST_REACH: f64 = 2.0;

/// A round stops looking for candidates that are new and that load after this many draws.
const MAX_DRAWS: usize = 50 * ROUND;

pub(super) struct Found {
    /// How many candidates were replayed.
    pub(super) trials: usize,
    /// The best values and their result, if any beat the original.
    pub(super) winner: Option<(Vec<f64>, Report)>,
}

/// Replays at most `budget` candidates.
pub(super) fn search(
    space: &Space,
    objective: &Objective,
    budget: usize,
    seed: u64,
    replay: impl Fn(&Profile) -> Result<Report> + Sync,
) -> Result<Found> {
    let mut rng = Rng::with_seed(seed);
    let mut drawn = vec![space.start()];
    let (mut found, mut lowest_cost) =
        (Found { trials: 0, winner: None }, objective.original_cost());
    while found.trials < budget {
        let base =
            found.winner.as_ref().map_or_else(|| space.start(), |(values, _)| values.clone());
        let reach =
            FIRST_REACH * (LAST_REACH / FIRST_REACH).powf(found.trials as f64 / budget as f64);
        let candidates = (0..MAX_DRAWS).filter_map(|_| {
            let values = Some(space.step(&base, reach, &mut rng))
                .filter(|values| !drawn.contains(values))?;
            drawn.push(values.clone());
            Some((space.profile(&values).ok()?, values))
        });
        let candidates: Vec<_> = candidates.take(ROUND.min(budget - found.trials)).collect();
        if candidates.is_empty() {
            break;
        }
        found.trials += candidates.len();
        let reports = in_parallel(&candidates, |(profile, _)| replay(profile))?;
        for ((_, values), report) in candidates.into_iter().zip(reports) {
            if let Some(cost) = objective.cost(&report).filter(|&cost| cost < lowest_cost) {
                (found.winner, lowest_cost) = (Some((values, report)), cost);
            }
        }
    }
    Ok(found)
}
