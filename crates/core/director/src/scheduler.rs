//! Filters, scorers and pickers, over one snapshot of the pool.

#[cfg(test)]
mod tests;

use warmlane_plugin::runtime::Profile;
use warmlane_plugin::{Candidate, Host, Pick, Placement, Profiles, RequestState};
use warmlane_types::{Endpoint, ErrorCode, InferenceRequest, Rejection, TokenCost};

use self::Reason::{Avoided, Demoted, Full};
use crate::decision::{FilterRun, ProfileRun, ScorerRun};
use crate::plugin_failure::plugin_failed;
use crate::queue::Offer;
use crate::route::ActivePipeline;
use crate::timers::Point;
use crate::usable::Usable;

/// How many endpoints a proxy that retries by itself is given, with the pick.
const LISTED_FOR_PROXY: usize = 3;

/// Why a candidate is picked only if the filters keep no other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reason {
    /// It is demoted, and not due for a probe.
    Demoted,
    /// It is at flow control's limit.
    Full,
    /// The health policy has this request avoid it, or for a retry it is in doubt.
    Avoided,
}

/// The indexes of such candidates, in rising order.
pub(crate) type PassedOver = Vec<(usize, Reason)>;

pub(crate) struct Scheduler<'a, 'request> {
    pub(crate) host: &'request Host,
    pub(crate) pipeline: &'a ActivePipeline,
    pub(crate) request: &'request InferenceRequest,
    pub(crate) state: &'request RequestState,
    pub(crate) candidates: &'request [Candidate<'a>],
    /// Whether a producer has removed some of the candidates.
    pub(crate) is_screened: bool,
    /// The pick that the stages work for, once there is one.
    pub(crate) primary: Option<&'a Endpoint>,
    pub(crate) passed_over: &'request PassedOver,
    pub(crate) offer: Option<&'request Offer>,
    /// Where to put the candidates that each profile would take in place of its pick.
    pub(crate) kept: &'request mut Vec<(&'a str, Vec<Candidate<'a>>)>,
    /// Where to put the endpoints that the profiles could use, if anyone will ask.
    pub(crate) usable: Option<&'request mut Usable>,
    /// Where to put each profile's next best candidates, if the driver wants them.
    pub(crate) runners_up: Option<&'request mut Vec<(&'a str, Vec<Candidate<'a>>)>>,
    /// Where to note what each profile did, if anyone will ask.
    pub(crate) runs: Option<&'request mut Vec<ProfileRun>>,
}

impl<'a> Profiles<'a> for Scheduler<'a, '_> {
    fn run(&mut self, name: &str) -> Result<Pick<'a>, Rejection> {
        self.primary = None;
        // A sick pod is better than none. A full one makes the request wait, unless it is a retry.
        let pick = self.run_profile(
            name,
            &[&[Demoted, Full, Avoided], &[Demoted, Full], &[Demoted], &[Full], &[]],
        )?;
        self.primary = Some(pick.first().endpoint());
        Ok(pick)
    }

    fn run_stage(&mut self, name: &str) -> Option<Pick<'a>> {
        self.run_profile(name, &[&[Demoted, Full, Avoided], &[Demoted, Avoided]]).ok()
    }
}

impl<'a> Scheduler<'a, '_> {
    fn run_profile(&mut self, name: &str, tiers: &[&[Reason]]) -> Result<Pick<'a>, Rejection> {
        let mut profiles = self.pipeline.profiles.iter();
        let profile = profiles.find(|profile| *profile.name == *name).ok_or_else(|| {
            Rejection::new(
                ErrorCode::Internal,
                format!("there is no scheduling profile named {name:?}"),
            )
        })?;
        if let Some(runs) = &mut self.runs {
            runs.push(ProfileRun {
                name: profile.name.clone(),
                filters: Vec::new(),
                scorers: Vec::new(),
                picker: profile.picker.name.clone(),
                picked: Vec::new(),
            });
        }
        if let Some(usable) = &mut self.usable {
            usable.add(
                (self.host, self.pipeline, profile),
                (self.request, self.state),
                self.candidates,
            );
        }
        let mut candidates = self.eligible(profile, tiers)?;
        let scores = self.score(profile, &candidates);
        let mut positions = self.pick(profile, &candidates, &scores);
        if let Some(offer) = self.offer {
            prefer_offered(offer, &candidates, &scores, &mut positions);
        }
        self.note(|run| run.picked = positions.iter().map(|&at| candidates[at].index()).collect());
        if let Some(runners_up) = &mut self.runners_up {
            runners_up.push((&profile.name, next_best(&candidates, &scores, &positions)));
        }
        let fallbacks = positions[1..].iter().map(|&position| candidates[position]).collect();
        let cost = TokenCost::new(self.request.prompt.tokens(), 0);
        let pick = Pick::new(&profile.name, candidates[positions[0]], fallbacks, cost);
        if let Some(weight) = self.weight_of_policy(profile) {
            // A hold trades only its own scorer's score for time, and must not overrule the others.
            let (least, mut scores) = (scores[positions[0]] - weight, scores.iter());
            candidates.retain(|_| scores.next().is_some_and(|&score| score >= least));
        }
        self.kept.push((&profile.name, candidates));
        Ok(pick)
    }

    /// The weight of the release policy, if that is one of the scorers of `profile`.
    fn weight_of_policy(&self, profile: &Profile) -> Option<f64> {
        let policy = &self.pipeline.flow_control.holding.as_ref()?.policy;
        let (_, weight) = profile.scorers.iter().find(|(scorer, _)| scorer.name == policy.name)?;
        Some(weight.abs())
    }

    /// Has the profile handler place the request.
    pub(crate) fn place(mut self) -> Result<Placement<'a>, Rejection> {
        let Self { host, pipeline, request, state, .. } = self;
        let (handler, start) = (&pipeline.handler, host.now());
        let placement =
            handler.call(host, "place", |handler| handler.place(request, state, &mut self));
        pipeline.timers.count_pick(request, start, matches!(placement, Some(Ok(_))));
        placement.unwrap_or_else(|| Err(plugin_failed(ErrorCode::Internal, &handler.name)))
    }

    fn note(&mut self, add: impl FnOnce(&mut ProfileRun)) {
        if let Some(run) = self.runs.as_mut().and_then(|runs| runs.last_mut()) {
            add(run);
        }
    }

    /// Notes a step that is not a plugin as if it were a filter.
    fn note_kept(&mut self, name: &str, candidates: &[Candidate<'_>]) {
        self.note(|run| {
            let kept = Some(candidates.iter().map(Candidate::index).collect());
            run.filters.push(FilterRun { name: name.into(), kept });
        });
    }

    /// What the filters keep, without the candidates that the first of the `tiers` passes over. If that is
    /// nothing, the next tier is tried.
    fn eligible(
        &mut self,
        profile: &Profile,
        tiers: &[&[Reason]],
    ) -> Result<Vec<Candidate<'a>>, Rejection> {
        let mut result = self.filter_without(profile, tiers[0]);
        for pair in tiers.windows(2) {
            let differs =
                self.passed_over.iter().any(|(_, it)| pair[0].contains(it) != pair[1].contains(it));
            if differs && result.as_ref().is_err_and(|it| it.code == ErrorCode::ResourceExhausted) {
                self.note(|run| run.filters.clear());
                result = self.filter_without(profile, pair[1]);
            }
        }
        result
    }

    fn filter_without(
        &mut self,
        profile: &Profile,
        reasons: &[Reason],
    ) -> Result<Vec<Candidate<'a>>, Rejection> {
        let mut candidates: Vec<_> =
            self.candidates.iter().map(|it| it.with_primary(self.primary)).collect();
        if self.is_screened {
            self.note_kept("(screened)", &candidates);
        }
        for &reason in reasons {
            let passed_over = self.passed_over;
            if !passed_over.iter().any(|it| it.1 == reason) {
                continue;
            }
            candidates.retain(|candidate| {
                let found = passed_over.binary_search_by_key(&candidate.index(), |it| it.0);
                !found.is_ok_and(|position| passed_over[position].1 == reason)
            });
            let name = match reason {
                Demoted => "(demoted)",
                Full => "(full)",
                Avoided => "(avoided)",
            };
            self.note_kept(name, &candidates);
        }
        if candidates.is_empty() {
            return Err(Rejection::new(ErrorCode::ResourceExhausted, "every endpoint is demoted"));
        }
        self.filter(profile, candidates)
    }

    /// Those of `candidates` that every filter keeps: at least one.
    fn filter(
        &mut self,
        profile: &Profile,
        mut candidates: Vec<Candidate<'a>>,
    ) -> Result<Vec<Candidate<'a>>, Rejection> {
        for filter in &profile.filters {
            let ran = self.pipeline.timers.call(Point::Filter, filter, self.request, |filter| {
                filter.try_filter(self.request, self.state, &mut candidates)
            });
            let ran = ran.and_then(|it| filter.checked(self.host, Point::Filter.hook(), it));
            self.note(|run| {
                let kept = ran.map(|()| candidates.iter().map(Candidate::index).collect());
                run.filters.push(FilterRun { name: filter.name.clone(), kept });
            });
            if ran.is_none() {
                return Err(plugin_failed(ErrorCode::ServiceUnavailable, &filter.name));
            }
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
    fn score(&mut self, profile: &Profile, candidates: &[Candidate<'_>]) -> Vec<f64> {
        let mut totals = vec![0.0; candidates.len()];
        for (scorer, weight) in &profile.scorers {
            let mut scores = vec![0.0; candidates.len()];
            let result = self.pipeline.timers.call(Point::Scorer, scorer, self.request, |scorer| {
                scorer.try_score(self.request, self.state, candidates, &mut scores)
            });
            let terms = result.and_then(|it| scorer.checked(self.host, Point::Scorer.hook(), it));
            let mut scores = terms.is_some().then_some(scores);
            for (total, score) in totals.iter_mut().zip(scores.iter_mut().flatten()) {
                *score = if score.is_nan() { 0.0 } else { score.clamp(0.0, 1.0) };
                *total += weight * *score;
            }
            let terms = terms.unwrap_or_default();
            self.note(|run| {
                run.scorers.push(ScorerRun {
                    name: scorer.name.clone(),
                    weight: *weight,
                    scores,
                    terms,
                });
            });
        }
        totals
    }

    /// Positions in `candidates`, best first: at least one.
    fn pick(&self, profile: &Profile, candidates: &[Candidate<'_>], scores: &[f64]) -> Vec<usize> {
        let (host, picker) = (self.host, &profile.picker);
        match self.pipeline.timers.call(Point::Picker, picker, self.request, |picker| {
            picker.pick(self.request, candidates, scores)
        }) {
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

/// Makes the best of the offered `candidates` the first of the `picked` positions, unless that is one already.
/// The fallbacks stay as many, and need no offer.
fn prefer_offered(
    offer: &Offer,
    candidates: &[Candidate<'_>],
    scores: &[f64],
    picked: &mut Vec<usize>,
) {
    let is_offered = |&position: &usize| offer.is_ready(&candidates[position]);
    let best =
        || (0..scores.len()).filter(is_offered).max_by(|&a, &b| scores[a].total_cmp(&scores[b]));
    if let Some(first) = picked.iter().copied().find(is_offered).or_else(best) {
        let listed = picked.len();
        picked.retain(|&position| position != first);
        picked.insert(0, first);
        picked.truncate(listed);
    }
}

/// The candidates with the highest `scores` that are not among the `picked` positions.
fn next_best<'a>(
    candidates: &[Candidate<'a>],
    scores: &[f64],
    picked: &[usize],
) -> Vec<Candidate<'a>> {
    let mut taken = picked.to_vec();
    for _ in picked.len()..LISTED_FOR_PROXY {
        let rest = (0..scores.len()).filter(|position| !taken.contains(position));
        let best = rest.max_by(|&a, &b| scores[a].total_cmp(&scores[b]));
        taken.extend(best);
    }
    taken[picked.len()..].iter().map(|&position| candidates[position]).collect()
}
