//! `time-cost-scorer`: turns the tracker's estimates into scores and holds.

#[cfg(test)]
mod tests;

use std::time::Duration;

use warmlane_plugin::{
    Breakdown, Candidate, Error, InferenceRequest, Need, Plugin, Preference, ReleasePolicy,
    RequestState, Room, Scorer, Setup, register,
};

use crate::config::Config;
use crate::estimate::{Estimate, PodLoad, TERMS};
use crate::fleet::Fleet;
use crate::holding::{self, Held};
use crate::tracker::Tracker;

register!(
    "time-cost-scorer",
    TimeCostScorer: Scorer + ReleasePolicy + Estimator + PreRequest + PostResponse + EndpointWatcher,
);

type TimeCostScorer = Tracker<Config>;

impl Plugin for TimeCostScorer {
    type Config = Config;

    fn build(config: Config, setup: &mut Setup<'_>) -> Result<Self, Error> {
        config.check()?;
        let prefix = setup.needs(config.prefix_match_info_producer_name.as_deref());
        Ok(Self::new(config, prefix, setup))
    }
}

impl Scorer for TimeCostScorer {
    fn score(
        &self,
        request: &InferenceRequest,
        state: &RequestState,
        candidates: &[Candidate<'_>],
        scores: &mut [f64],
    ) {
        _ = self.try_score(request, state, candidates, scores);
    }

    fn try_score(
        &self,
        request: &InferenceRequest,
        state: &RequestState,
        candidates: &[Candidate<'_>],
        scores: &mut [f64],
    ) -> Result<Breakdown, Error> {
        let (prefix, tokens) = (self.prefix(state), request.prompt.tokens() as f64);
        let fleet = self.fleet.read();
        let now = fleet.seconds(self.host.now());
        let loads: Vec<PodLoad> =
            candidates.iter().map(|candidate| PodLoad::of(candidate, &fleet, now)).collect();
        let estimate = Estimate::new(&self.config, &fleet, prefix, tokens, candidates, &loads);
        for ((candidate, load), cost) in candidates.iter().zip(&loads).zip(scores.iter_mut()) {
            *cost = estimate.terms(candidate, load).iter().sum();
        }
        let mut terms = Breakdown::new(&TERMS);
        for at in cheapest(scores) {
            terms.push(&candidates[at], &estimate.terms(&candidates[at], &loads[at]));
        }
        let least = scores.iter().copied().fold(f64::INFINITY, f64::min);
        for score in scores {
            *score = least / *score;
        }
        Ok(terms)
    }

    fn takes_shortlist(&self) -> bool {
        true
    }
}

/// The positions of as many of the lowest `costs` as a breakdown keeps.
fn cheapest(costs: &[f64]) -> Vec<usize> {
    let mut positions: Vec<usize> = (0..costs.len()).collect();
    if positions.len() > Breakdown::MAX_CANDIDATES {
        positions.select_nth_unstable_by(Breakdown::MAX_CANDIDATES, |&a, &b| {
            costs[a].total_cmp(&costs[b])
        });
        positions.truncate(Breakdown::MAX_CANDIDATES);
    }
    positions
}

impl ReleasePolicy for TimeCostScorer {
    fn room(&self, candidate: &Candidate<'_>) -> Room {
        let fleet = self.fleet.read();
        holding::room(&fleet, candidate, fleet.seconds(self.host.now()))
    }

    fn need(
        &self,
        request: &InferenceRequest,
        state: &RequestState,
        candidate: &Candidate<'_>,
        waited: Duration,
    ) -> Option<Need> {
        // A call without a prompt does not queue in an engine.
        let has_prompt = request.prompt.tokens() > 0;
        has_prompt.then(|| self.held(&self.fleet.read(), request, state).need(candidate, waited))?
    }

    fn preference(
        &self,
        request: &InferenceRequest,
        state: &RequestState,
        candidates: &[Candidate<'_>],
        picked: &Candidate<'_>,
    ) -> Preference {
        let fleet = self.fleet.read();
        self.held(&fleet, request, state).preference(
            candidates,
            picked,
            fleet.seconds(self.host.now()),
        )
    }
}

impl TimeCostScorer {
    fn held<'a>(
        &'a self,
        fleet: &'a Fleet,
        request: &InferenceRequest,
        state: &'a RequestState,
    ) -> Held<'a> {
        let (prefix, tokens) = (self.prefix(state), request.prompt.tokens() as f64);
        let (priority, is_over_share) =
            (request.priority, fleet.shares.is_over(&request.fairness_id));
        Held { config: &self.config, fleet, prefix, tokens, priority, is_over_share }
    }
}
