use serde::{Deserialize, Serialize};
use warmlane_director::{Considered, Decision, ProfileRun};

/// How one scheduling profile filtered and scored the candidates.
#[derive(Debug, Deserialize, Serialize)]
pub(crate) struct Ranking {
    pub(crate) name: String,
    pub(crate) filters: Vec<Filtering>,
    pub(crate) scorers: Vec<Scoring>,
    pub(crate) picker: String,
    /// The pick and its fallbacks, the rest by their totals, and then those that were removed.
    pub(crate) candidates: Vec<Ranked>,
}

#[derive(Debug, Deserialize, Serialize)]
pub(crate) struct Filtering {
    pub(crate) name: String,
    pub(crate) removed: usize,
    pub(crate) has_failed: bool,
}

#[derive(Debug, Deserialize, Serialize)]
pub(crate) struct Scoring {
    pub(crate) name: String,
    pub(crate) weight: f64,
    /// The names of the terms of its cost, if it gives any.
    pub(crate) terms: Vec<String>,
    pub(crate) has_failed: bool,
}

#[derive(Debug, Deserialize, Serialize)]
pub(crate) struct Ranked {
    pub(crate) endpoint: String,
    pub(crate) address: String,
    pub(crate) in_flight: u32,
    pub(crate) estimated_cached_tokens: Option<u32>,
    pub(crate) removed_by: Option<String>,
    /// One for each scorer, before its weight.
    pub(crate) scores: Vec<Option<f64>>,
    /// For each scorer the seconds of each of its terms, if this is among its best candidates.
    pub(crate) terms: Vec<Option<Vec<f64>>>,
    pub(crate) total: Option<f64>,
    /// 0 for the pick, and from 1 for its fallbacks.
    pub(crate) pick: Option<usize>,
}

impl Ranking {
    pub(super) fn new(decision: &Decision, run: &ProfileRun) -> Self {
        let candidate = |considered| Ranked::new(decision, considered, run.scorers.len());
        let mut candidates: Vec<Ranked> = decision.candidates.iter().map(candidate).collect();
        let filters = apply_filters(run, &mut candidates);
        let scorers = apply_scorers(run, &mut candidates);
        for (rank, &index) in run.picked.iter().enumerate() {
            if let Some(candidate) = candidates.get_mut(index) {
                candidate.pick.get_or_insert(rank);
            }
        }
        let group = |it: &Ranked| (it.pick.unwrap_or(usize::MAX), it.removed_by.is_some());
        let total = |it: &Ranked| it.total.unwrap_or(0.0);
        candidates.sort_by(|a, b| group(a).cmp(&group(b)).then(total(b).total_cmp(&total(a))));
        let (name, picker) = (run.name.to_string(), run.picker.to_string());
        Self { name, filters, scorers, picker, candidates }
    }
}

fn apply_filters(run: &ProfileRun, candidates: &mut [Ranked]) -> Vec<Filtering> {
    let mut filters = Vec::new();
    for filter in &run.filters {
        let (name, has_failed) = (filter.name.to_string(), filter.kept.is_none());
        let mut kept = filter.kept.clone().unwrap_or_default();
        kept.sort_unstable();
        let mut removed = 0;
        for (index, candidate) in candidates.iter_mut().enumerate() {
            if candidate.removed_by.is_none() && kept.binary_search(&index).is_err() {
                candidate.removed_by = Some(name.clone());
                removed += 1;
            }
        }
        filters.push(Filtering { name, removed, has_failed });
    }
    filters
}

fn apply_scorers(run: &ProfileRun, candidates: &mut [Ranked]) -> Vec<Scoring> {
    let all: Vec<usize> = (0..candidates.len()).collect();
    let kept = run.filters.last().and_then(|filter| filter.kept.as_ref()).unwrap_or(&all);
    let mut scorers = Vec::new();
    for (column, scorer) in run.scorers.iter().enumerate() {
        for (&index, &score) in kept.iter().zip(scorer.scores.iter().flatten()) {
            if let Some(candidate) = candidates.get_mut(index) {
                candidate.scores[column] = Some(score);
                candidate.terms[column] = scorer.terms.of(index).map(<[f64]>::to_vec);
                *candidate.total.get_or_insert(0.0) += scorer.weight * score;
            }
        }
        let (name, has_failed) = (scorer.name.to_string(), scorer.scores.is_none());
        let terms = scorer.terms.names().iter().map(|&it| it.to_owned()).collect();
        scorers.push(Scoring { name, weight: scorer.weight, terms, has_failed });
    }
    scorers
}

impl Ranked {
    fn new(decision: &Decision, candidate: &Considered, scorers: usize) -> Self {
        let endpoint = decision.endpoint(candidate);
        Self {
            endpoint: endpoint.id().to_string(),
            address: endpoint.address().to_string(),
            in_flight: candidate.in_flight,
            estimated_cached_tokens: decision.has_forecast.then_some(candidate.cached_tokens),
            removed_by: None,
            scores: vec![None; scorers],
            terms: vec![None; scorers],
            total: None,
            pick: None,
        }
    }
}
