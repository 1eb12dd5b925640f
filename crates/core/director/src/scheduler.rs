//! Filters, scorers and pickers, over one snapshot of the pool.

use warmlane_plugin::runtime::Profile;
use warmlane_plugin::{Candidate, Host, Pick, Placement, Profiles, RequestState};
use warmlane_types::{EndpointKey, ErrorCode, InferenceRequest, Rejection, TokenCost};

use crate::decision::{FilterRun, ProfileRun, ScorerRun};
use crate::queue::Offer;
use crate::route::ActivePipeline;
use crate::timers::Point;

/// How many endpoints a proxy that retries by itself is given, with the pick.
const LISTED_FOR_PROXY: usize = 3;

/// The indexes, in rising order, of the candidates that are picked only if the filters keep no other.
#[derive(Default)]
pub(crate) struct PassedOver {
    /// Those that are demoted and not due for a probe.
    pub(crate) demoted: Vec<usize>,
    /// Those that are at flow control's limit.
    pub(crate) full: Vec<usize>,
    /// Those that the health policy has this request avoid, and for a retry those that are in doubt.
    pub(crate) avoided: Vec<usize>,
}

pub(crate) struct Scheduler<'a, 'request> {
    pub(crate) host: &'request Host,
    pub(crate) pipeline: &'a ActivePipeline,
    pub(crate) request: &'request InferenceRequest,
    pub(crate) state: &'request RequestState,
    pub(crate) candidates: &'request [Candidate<'a>],
    pub(crate) passed_over: PassedOver,
    pub(crate) offer: Option<&'request Offer>,
    /// Where to put the candidates that each profile's filters kept.
    pub(crate) kept: &'request mut Vec<(&'a str, Vec<Candidate<'a>>)>,
    /// Where to put the endpoints that the profiles could use, if anyone will ask.
    pub(crate) usable: Option<&'request mut Vec<EndpointKey>>,
    /// Where to put each profile's next best candidates, if the driver wants them.
    pub(crate) runners_up: Option<&'request mut Vec<(&'a str, Vec<Candidate<'a>>)>>,
    /// Where to note what each profile did, if anyone will ask.
    pub(crate) runs: Option<&'request mut Vec<ProfileRun>>,
}

impl<'a> Profiles<'a> for Scheduler<'a, '_> {
    fn run(&mut self, name: &str) -> Result<Pick<'a>, Rejection> {
        self.run_profile(name, Self::healthy_or_else_any)
    }

    fn run_stage(&mut self, name: &str) -> Option<Pick<'a>> {
        self.run_profile(name, Self::healthy).ok()
    }
}

impl<'a> Scheduler<'a, '_> {
    fn run_profile(
        &mut self,
        name: &str,
        eligible: fn(&mut Self, &Profile) -> Result<Vec<Candidate<'a>>, Rejection>,
    ) -> Result<Pick<'a>, Rejection> {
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
        self.add_usable(profile);
        let candidates = eligible(self, profile)?;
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
        self.kept.push((&profile.name, candidates));
        Ok(pick)
    }

    /// Notes each endpoint that the filters keep once those that they like better are gone. So a label narrows
    /// the set, and an affinity does not.
    fn add_usable(&mut self, profile: &Profile) {
        let Self { host, request, state, usable: Some(usable), .. } = self else { return };
        let mut rest = self.candidates.to_vec();
        loop {
            let mut kept = rest.clone();
            for filter in profile.filters.iter().filter(|it| !self.pipeline.is_detector(&it.name)) {
                if !kept.is_empty() {
                    filter.call(host, "filter", |it| it.filter(request, state, &mut kept));
                }
            }
            usable.extend(kept.iter().map(|it| it.endpoint().key()));
            let (mut indexes, before) =
                (kept.iter().map(Candidate::index).collect::<Vec<_>>(), rest.len());
            indexes.sort_unstable();
            rest.retain(|it| indexes.binary_search(&it.index()).is_err());
            if rest.is_empty() || rest.len() == before {
                return;
            }
        }
    }

    /// Has the profile handler place the request.
    pub(crate) fn place(mut self) -> Result<Placement<'a>, Rejection> {
        let Self { host, pipeline, request, state, .. } = self;
        let (handler, start) = (&pipeline.handler, host.now());
        let placement =
            handler.call(host, "place", |handler| handler.place(request, state, &mut self));
        pipeline.timers.count_pick(request, start, matches!(placement, Some(Ok(_))));
        placement.unwrap_or_else(|| {
            Err(Rejection::new(ErrorCode::Internal, format!("the plugin {} failed", handler.name)))
        })
    }

    fn note(&mut self, add: impl FnOnce(&mut ProfileRun)) {
        if let Some(run) = self.runs.as_mut().and_then(|runs| runs.last_mut()) {
            add(run);
        }
    }

    /// What the filters keep of the candidates that are not passed over.
    fn healthy(&mut self, profile: &Profile) -> Result<Vec<Candidate<'a>>, Rejection> {
        let mut healthy = self.candidates.to_vec();
        let PassedOver { demoted, full, avoided } = &self.passed_over;
        for (name, indexes) in [("(demoted)", demoted), ("(full)", full), ("(avoided)", avoided)] {
            if indexes.is_empty() {
                continue;
            }
            healthy.retain(|candidate| indexes.binary_search(&candidate.index()).is_err());
            if let Some(run) = self.runs.as_mut().and_then(|runs| runs.last_mut()) {
                let kept = Some(healthy.iter().map(Candidate::index).collect());
                run.filters.push(FilterRun { name: name.into(), kept });
            }
        }
        if healthy.is_empty() {
            return Err(Rejection::new(ErrorCode::ResourceExhausted, "every endpoint is demoted"));
        }
        self.filter(profile, healthy)
    }

    /// That, or failing that what they keep of all: a sick pod is better than none.
    fn healthy_or_else_any(&mut self, profile: &Profile) -> Result<Vec<Candidate<'a>>, Rejection> {
        let PassedOver { demoted, full, avoided } = &self.passed_over;
        let has_more = demoted.len() + full.len() + avoided.len() > 0;
        match self.healthy(profile) {
            Err(it) if it.code == ErrorCode::ResourceExhausted && has_more => {
                self.note(|run| run.filters.clear());
                self.filter(profile, self.candidates.to_vec())
            }
            result => result,
        }
    }

    /// Those of `candidates` that every filter keeps: at least one.
    fn filter(
        &mut self,
        profile: &Profile,
        mut candidates: Vec<Candidate<'a>>,
    ) -> Result<Vec<Candidate<'a>>, Rejection> {
        for filter in &profile.filters {
            let ran = self.pipeline.timers.call(Point::Filter, filter, self.request, |filter| {
                filter.filter(self.request, self.state, &mut candidates);
            });
            self.note(|run| {
                let kept = ran.map(|()| candidates.iter().map(Candidate::index).collect());
                run.filters.push(FilterRun { name: filter.name.clone(), kept });
            });
            if ran.is_none() {
                let message = format!("the plugin {} failed", filter.name);
                return Err(Rejection::new(ErrorCode::ServiceUnavailable, message));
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
            let scores = self.pipeline.timers.call(Point::Scorer, scorer, self.request, |scorer| {
                let mut scores = vec![0.0; candidates.len()];
                scorer.score(self.request, self.state, candidates, &mut scores);
                for (total, score) in totals.iter_mut().zip(&mut scores) {
                    *score = if score.is_nan() { 0.0 } else { score.clamp(0.0, 1.0) };
                    *total += weight * *score;
                }
                scores
            });
            self.note(|run| {
                run.scorers.push(ScorerRun { name: scorer.name.clone(), weight: *weight, scores });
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
    let is_offered = |&position: &usize| offer.contains(&candidates[position]);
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
