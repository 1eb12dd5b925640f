//! The search: rounds of random steps from the best values so far, long at first and then shorter.
//!
//! A replay's result is rough and has wide plateaus, so there is no gradient to follow.

use anyhow::Result;
use fastrand::Rng;
use warmlane_inspect::Profile;
use warmlane_replay::Report;

use super::objective::{MIN_GAIN, Objective};
use super::space::Space;
use crate::runs::in_parallel;

/// The candidates that are replayed at once. It is fixed, so that the number of cores decides nothing.
const ROUND: usize = 8;

/// The most that a step multiplies or divides a value by, in the first round and in the last.
const FIRST_MAX_FACTOR: f64 = 16.0;
const LAST_MAX_FACTOR: f64 = 2.0;

/// A round stops looking for candidates that are new and that load after this many draws.
const MAX_DRAWS: usize = 50 * ROUND;

pub(super) struct Found {
    /// How many candidates were replayed.
    pub(super) trials: usize,
    /// The best values and their result, if any clearly beat the original.
    pub(super) winner: Option<(Vec<f64>, Report)>,
}

/// Replays at most `budget` candidates, and then trims the best.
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
        let max_factor = FIRST_MAX_FACTOR
            * (LAST_MAX_FACTOR / FIRST_MAX_FACTOR).powf(found.trials as f64 / budget as f64);
        let candidates = (0..MAX_DRAWS).filter_map(|_| {
            let values = Some(space.step(&base, max_factor, &mut rng))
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
    if let Some(winner) = found.winner {
        found.winner = trim(space, objective, winner, lowest_cost, replay)?;
    }
    Ok(found)
}

/// Undoes each change that the low cost does not need. If none is needed, there is no winner.
fn trim(
    space: &Space,
    objective: &Objective,
    mut winner: (Vec<f64>, Report),
    lowest_cost: f64,
    replay: impl Fn(&Profile) -> Result<Report>,
) -> Result<Option<(Vec<f64>, Report)>> {
    'trimming: loop {
        let simpler = space.with_one_change_less(&winner.0);
        if simpler.is_empty() {
            return Ok(None);
        }
        for values in simpler {
            let Ok(profile) = space.profile(&values) else { continue };
            let report = replay(&profile)?;
            if objective.cost(&report).is_some_and(|cost| cost * (1.0 - MIN_GAIN) <= lowest_cost) {
                // A change that was kept may have mattered only together with this one.
                winner = (values, report);
                continue 'trimming;
            }
        }
        return Ok(Some(winner));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::statistic::Statistic;
    use crate::testing::{profile, small_report};

    #[test]
    fn a_change_without_effect_is_taken_back() {
        let original = profile("plugins: [{type: queue-scorer}, {type: active-request-scorer}]");
        let space = Space::new(&original, &original.check().unwrap(), &[]).unwrap();
        let base = small_report();
        let objective = Objective::new(Statistic::Mean, &base);
        // One change halves the time, one is worth 1%, and no other counts.
        let replay = |profile: &Profile| {
            let (text, mut report) = (String::from_utf8_lossy(&profile.text), base.clone());
            for (change, factor) in [("weight: 0.25", 0.5), ("idleThreshold: 4", 0.99)] {
                for sample in report.samples.iter_mut().filter(|_| text.contains(change)) {
                    sample.ttft = sample.ttft.mul_f64(factor);
                }
            }
            Ok(report)
        };
        let trimmed = |values: [f64; 4]| {
            let report = replay(&space.profile(&values).unwrap()).unwrap();
            let cost = objective.cost(&report).unwrap();
            let winner = trim(&space, &objective, (values.to_vec(), report), cost, replay);
            winner.unwrap().map(|(values, _)| values)
        };
        assert_eq!(trimmed([0.25, 3.0, 4.0, 0.5]), Some(vec![0.25, 1.0, 0.0, 1.0]));
        assert_eq!(trimmed([1.0, 3.0, 4.0, 0.5]), None);
    }
}
