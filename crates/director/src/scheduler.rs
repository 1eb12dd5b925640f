//! Filters, scorers and pickers, over one snapshot of the pool.

use warmlane_plugin::runtime::Profile;
use warmlane_plugin::{Candidate, Pick, Placement, Profiles, RequestState};
use warmlane_types::{ErrorCode, InferenceRequest, Rejection, TokenCost};

use crate::director::Shared;

/// Has the profile handler place `request` among `candidates`.
pub(crate) fn place<'a>(
    shared: &'a Shared,
    request: &InferenceRequest,
    state: &RequestState,
    candidates: &[Candidate<'a>],
) -> Result<Placement<'a>, Rejection> {
    let (host, handler) = (&shared.host, &shared.pipeline.handler);
    let start = host.now();
    let mut scheduler = Scheduler { shared, request, state, candidates };
    let placement =
        handler.call(host, "place", |handler| handler.place(request, state, &mut scheduler));
    shared.metrics.scheduling.observe((host.now() - start).as_secs_f64());
    placement.unwrap_or_else(|| {
        Err(Rejection::new(ErrorCode::Internal, format!("the plugin {} failed", handler.name)))
    })
}

struct Scheduler<'a, 'request> {
    shared: &'a Shared,
    request: &'request InferenceRequest,
    state: &'request RequestState,
    candidates: &'request [Candidate<'a>],
}

impl<'a> Profiles<'a> for Scheduler<'a, '_> {
    fn run(&mut self, name: &str) -> Result<Pick<'a>, Rejection> {
        let mut profiles = self.shared.pipeline.profiles.iter();
        let profile = profiles.find(|profile| *profile.name == *name).ok_or_else(|| {
            Rejection::new(
                ErrorCode::Internal,
                format!("there is no scheduling profile named {name:?}"),
            )
        })?;
        let candidates = self.filter(profile)?;
        let scores = self.score(profile, &candidates);
        let positions = self.pick(profile, &candidates, &scores);
        let fallbacks = positions[1..].iter().map(|&position| candidates[position]).collect();
        let cost = TokenCost::new(self.request.prompt.tokens(), 0);
        Ok(Pick::new(&profile.name, candidates[positions[0]], fallbacks, cost))
    }
}

impl<'a> Scheduler<'a, '_> {
    /// The candidates that every filter keeps: at least one.
    fn filter(&self, profile: &Profile) -> Result<Vec<Candidate<'a>>, Rejection> {
        let mut candidates = self.candidates.to_vec();
        for filter in &profile.filters {
            filter
                .call(&self.shared.host, "filter", |filter| {
                    filter.filter(self.request, self.state, &mut candidates);
                })
                .ok_or_else(|| {
                    Rejection::new(
                        ErrorCode::ServiceUnavailable,
                        format!("the plugin {} failed", filter.name),
                    )
                })?;
            if candidates.is_empty() {
                let rejection = Rejection::new(
                    ErrorCode::ResourceExhausted,
                    format!("the filter {} left no endpoint", filter.name),
                );
                return Err(rejection.with_dropped_reason("rejected-saturated"));
            }
        }
        Ok(candidates)
    }

    /// Each candidate's weighted sum.
    fn score(&self, profile: &Profile, candidates: &[Candidate<'_>]) -> Vec<f64> {
        let mut totals = vec![0.0; candidates.len()];
        let mut scores = totals.clone();
        for (scorer, weight) in &profile.scorers {
            scores.fill(0.0);
            let host = &self.shared.host;
            if scorer
                .call(host, "score", |scorer| {
                    scorer.score(self.request, self.state, candidates, &mut scores);
                })
                .is_some()
            {
                for (total, &score) in totals.iter_mut().zip(&scores) {
                    *total += if score.is_nan() { 0.0 } else { weight * score.clamp(0.0, 1.0) };
                }
            }
        }
        totals
    }

    /// Positions in `candidates`, best first: at least one.
    fn pick(&self, profile: &Profile, candidates: &[Candidate<'_>], scores: &[f64]) -> Vec<usize> {
        let (host, picker) = (&self.shared.host, &profile.picker);
        match picker.call(host, "pick", |picker| picker.pick(self.request, candidates, scores)) {
            Some(positions)
                if positions.iter().max().is_some_and(|&last| last < candidates.len()) =>
            {
                return positions;
            }
            Some(_) => picker.report(
                host,
                "pick",
                &"it picked nothing, or a position that is out of range",
            ),
            None => {}
        }
        vec![(0..scores.len()).max_by(|&a, &b| scores[a].total_cmp(&scores[b])).unwrap_or(0)]
    }
}
