use std::sync::Arc;

use serde::Serialize;
use warmlane_director::{Director, Route, RouteTable};
use warmlane_plugin::runtime::Pipeline;
use warmlane_pool::Member;

use super::endpoint::EndpointView;
use super::pipeline::PipelineView;
use super::words::milliseconds;
use crate::journal::{BUCKET, Gauges, Period};
use crate::{Journal, ProfileStatus, sampling};

/// All that the page shows, besides decisions.
#[derive(Debug, Serialize)]
pub(crate) struct Status {
    version: &'static str,
    uptime_ms: f64,
    /// One for each base model of each pool.
    models: Vec<ModelView>,
    endpoints: Vec<EndpointView>,
    queue: QueueView,
    pipeline: PipelineView,
    last_minute: PeriodView,
    bucket_ms: f64,
    /// Oldest first. The last is still filling.
    timeline: Vec<PeriodView>,
}

#[derive(Debug, Serialize)]
struct ModelView {
    name: String,
    pool: String,
    /// Its aliases and adapters.
    other_names: Vec<String>,
    endpoints: usize,
    in_flight: u32,
    queued: usize,
    /// What this replica's requests need.
    pods_needed: Option<f64>,
    scorers: Vec<String>,
}

/// Warmlane's own queues.
#[derive(Debug, Serialize)]
struct QueueView {
    requests: usize,
    longest_wait_ms: Option<f64>,
}

#[derive(Debug, Serialize)]
struct PeriodView {
    requests: u64,
    refused: u64,
    failed: u64,
    /// Of every answer: the actual rate where it was reported, and else the predicted one.
    hit_rate: Option<f64>,
    /// The share of the prompt tokens that `actual_hit_rate` covers.
    reported_share: Option<f64>,
    best_hit_rate: Option<f64>,
    predicted_hit_rate: Option<f64>,
    actual_hit_rate: Option<f64>,
    ttft_p50_ms: Option<f64>,
    ttft_p90_ms: Option<f64>,
    /// This and the rest are the highest that were seen.
    in_flight: Option<u32>,
    queued: Option<usize>,
    pods: Option<usize>,
    pods_needed: Option<f64>,
}

impl Status {
    /// `last_minute` and `timeline` are of one base `model`, if it is given.
    pub(crate) fn new(
        director: &Director,
        journal: &Journal,
        model: Option<&str>,
        profile: ProfileStatus,
    ) -> Self {
        let (uptime, history) = (journal.uptime(), journal.history(model));
        let (pipeline, (requests, longest_wait)) =
            (director.main_route().plugins(), journal.queue());
        let table = director.table();
        let period = |period: &Period| PeriodView::new(period, &pipeline);
        let endpoints = |route: &Arc<Route>| -> Vec<EndpointView> {
            route.pool().snapshot().iter().map(|it| EndpointView::new(it, route, &table)).collect()
        };
        Self {
            version: env!("CARGO_PKG_VERSION"),
            uptime_ms: milliseconds(uptime),
            models: table.routes.iter().filter_map(|route| ModelView::new(route, &table)).collect(),
            endpoints: table.routes.iter().flat_map(endpoints).collect(),
            queue: QueueView { requests, longest_wait_ms: longest_wait.map(milliseconds) },
            pipeline: PipelineView::new(&pipeline, profile),
            last_minute: period(&history.last_minute),
            bucket_ms: milliseconds(BUCKET),
            timeline: history.periods.iter().map(period).collect(),
        }
    }
}

impl ModelView {
    fn new(route: &Arc<Route>, table: &RouteTable) -> Option<Self> {
        let (name, members) = (route.model()?.to_string(), route.pool().snapshot());
        let (plugins, names) = (route.plugins(), table.names_of(route));
        let scorers = plugins.profiles.iter().flat_map(|it| &it.scorers);
        let is_own =
            |member: &&Arc<Member>| table.base_models.contains_key(&member.endpoint().key());
        let Gauges { in_flight, queued, pods_needed, .. } = sampling::gauges(route);
        Some(Self {
            pool: route.pool().settings().name.clone(),
            other_names: names.into_iter().filter(|it| *it != name).map(str::to_owned).collect(),
            endpoints: members.iter().filter(is_own).count(),
            in_flight,
            queued,
            pods_needed,
            scorers: scorers.map(|(scorer, _)| scorer.name.to_string()).collect(),
            name,
        })
    }
}

impl PeriodView {
    fn new(period: &Period, pipeline: &Pipeline) -> Self {
        // Without an index nothing is predicted, which is not a prediction of 0.
        let has_index = pipeline.prefix_match.is_some();
        let reported_share = period.reported.rate();
        Self {
            requests: period.requests,
            refused: period.refused,
            failed: period.failed,
            hit_rate: period.overall.rate().filter(|_| has_index || reported_share >= Some(1.0)),
            reported_share,
            best_hit_rate: period.best.rate().filter(|_| has_index),
            predicted_hit_rate: period.predicted.rate().filter(|_| has_index),
            actual_hit_rate: period.actual.rate(),
            ttft_p50_ms: period.first_chunk.map(|[median, _]| milliseconds(median)),
            ttft_p90_ms: period.first_chunk.map(|[_, tail]| milliseconds(tail)),
            in_flight: period.gauges.map(|it| it.in_flight),
            queued: period.gauges.map(|it| it.queued),
            pods: period.gauges.map(|it| it.pods),
            pods_needed: period.gauges.and_then(|it| it.pods_needed),
        }
    }
}
