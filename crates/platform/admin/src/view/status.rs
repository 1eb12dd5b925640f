use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use warmlane_director::{Director, Route, RouteTable};
use warmlane_plugin::runtime::{Listing, Pipeline, Profile};
use warmlane_pool::Member;
use warmlane_types::Labels;

use super::milliseconds;
use super::redaction::without_parameters;
use crate::journal::{BUCKET, Bucket};
use crate::{Journal, ProfileStatus};

/// The buckets that make up about the last minute.
const MINUTE_OF_BUCKETS: usize = 12;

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
    last_minute: Period,
    bucket_ms: f64,
    /// Oldest first. The last is still filling.
    timeline: Vec<Period>,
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
    scorers: Vec<String>,
}

/// Warmlane's own queues.
#[derive(Debug, Serialize)]
struct QueueView {
    requests: usize,
    longest_wait_ms: Option<f64>,
}

#[derive(Debug, Serialize)]
struct EndpointView {
    name: String,
    address: String,
    /// Its base model, if it has said.
    model: Option<String>,
    labels: Labels,
    in_flight: u32,
    /// The part of those that other replicas sent.
    in_flight_elsewhere: u32,
    is_demoted: bool,
    is_asleep: bool,
    /// Only while it is being drained.
    drain: Option<Drain>,
    metrics: Freshness,
    running: Option<u32>,
    waiting: Option<u32>,
    kv_usage: Option<f64>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "lowercase")]
enum Drain {
    Draining,
    /// It has no request left.
    Drained,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "lowercase")]
enum Freshness {
    Fresh,
    Stale,
    /// The engine has never reported.
    Unknown,
}

#[derive(Debug, Serialize)]
struct PipelineView {
    source: String,
    age_ms: f64,
    reload_error: Option<String>,
    plugins: Vec<PluginView>,
    profiles: Vec<ProfileView>,
}

/// A plugin without its parameters, which may hold secrets.
#[derive(Debug, Serialize)]
struct PluginView {
    name: String,
    r#type: &'static str,
    roles: &'static [&'static str],
    is_implied: bool,
}

#[derive(Debug, Serialize)]
struct ProfileView {
    name: String,
    filters: Vec<String>,
    scorers: Vec<Weighted>,
    picker: String,
}

#[derive(Debug, Serialize)]
struct Weighted {
    name: String,
    weight: f64,
}

#[derive(Debug, Serialize)]
struct Period {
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
}

impl Status {
    pub(crate) fn new(director: &Director, journal: &Journal, profile: ProfileStatus) -> Self {
        let uptime = journal.uptime();
        let buckets = journal.timeline().until(uptime);
        let last_minute = &buckets[buckets.len().saturating_sub(MINUTE_OF_BUCKETS)..];
        let (pipeline, (requests, longest_wait)) =
            (director.main_route().plugins(), journal.queue());
        let table = director.table();
        let period = |bucket: &Bucket| Period::new(bucket, &pipeline);
        Self {
            version: env!("CARGO_PKG_VERSION"),
            uptime_ms: milliseconds(uptime),
            models: table.routes.iter().filter_map(|route| ModelView::new(route, &table)).collect(),
            endpoints: director.members().iter().map(|it| EndpointView::new(it, &table)).collect(),
            queue: QueueView { requests, longest_wait_ms: longest_wait.map(milliseconds) },
            pipeline: PipelineView::new(&pipeline, profile),
            last_minute: period(&Bucket::sum(last_minute)),
            bucket_ms: milliseconds(BUCKET),
            timeline: buckets.iter().map(period).collect(),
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
        Some(Self {
            pool: route.pool().settings().name.clone(),
            other_names: names.into_iter().filter(|it| *it != name).map(str::to_owned).collect(),
            endpoints: members.iter().filter(is_own).count(),
            in_flight: members.iter().map(|it| it.load().requests).sum(),
            queued: route.waiting(),
            scorers: scorers.map(|(scorer, _)| scorer.name.to_string()).collect(),
            name,
        })
    }
}

impl EndpointView {
    fn new(member: &Arc<Member>, table: &RouteTable) -> Self {
        let (endpoint, now) = (member.endpoint(), member.candidate(0));
        let (running, waiting, kv_usage) = (now.running(), now.waiting(), now.kv_usage());
        let reported = now.metrics();
        let metrics = if running.or(waiting).is_some() || kv_usage.is_some() {
            Freshness::Fresh
        } else if reported.running.or(reported.waiting).is_some() || reported.kv_usage.is_some() {
            Freshness::Stale
        } else {
            Freshness::Unknown
        };
        Self {
            name: endpoint.id().to_string(),
            address: endpoint.address().to_string(),
            model: table.base_models.get(&endpoint.key()).map(ToString::to_string),
            labels: endpoint.labels().clone(),
            in_flight: now.load().requests,
            in_flight_elsewhere: now.peer_requests(),
            is_demoted: member.is_demoted(),
            is_asleep: member.is_asleep(),
            drain: member
                .is_draining()
                .then(|| if member.is_idle() { Drain::Drained } else { Drain::Draining }),
            metrics,
            running,
            waiting,
            kv_usage,
        }
    }
}

impl PipelineView {
    fn new(pipeline: &Pipeline, status: ProfileStatus) -> Self {
        Self {
            source: status.name,
            age_ms: milliseconds(status.loaded_at.elapsed().unwrap_or(Duration::ZERO)),
            reload_error: status.error.as_deref().map(without_parameters),
            plugins: pipeline.plugins.iter().map(PluginView::new).collect(),
            profiles: pipeline.profiles.iter().map(ProfileView::new).collect(),
        }
    }
}

impl PluginView {
    fn new(plugin: &Listing) -> Self {
        Self {
            name: plugin.name.to_string(),
            r#type: plugin.registration.type_name(),
            roles: plugin.registration.roles(),
            is_implied: plugin.is_implied,
        }
    }
}

impl ProfileView {
    fn new(profile: &Profile) -> Self {
        let scorers = profile.scorers.iter();
        Self {
            name: profile.name.to_string(),
            filters: profile.filters.iter().map(|filter| filter.name.to_string()).collect(),
            scorers: scorers
                .map(|(scorer, weight)| Weighted { name: scorer.name.to_string(), weight: *weight })
                .collect(),
            picker: profile.picker.name.to_string(),
        }
    }
}

impl Period {
    fn new(bucket: &Bucket, pipeline: &Pipeline) -> Self {
        // Without an index nothing is predicted, which is not a prediction of 0.
        let has_index = pipeline.prefix_match.is_some();
        let reported_share = bucket.reported.rate();
        Self {
            requests: bucket.requests,
            refused: bucket.refused,
            failed: bucket.failed,
            hit_rate: bucket.overall.rate().filter(|_| has_index || reported_share >= Some(1.0)),
            reported_share,
            best_hit_rate: bucket.best.rate().filter(|_| has_index),
            predicted_hit_rate: bucket.predicted.rate().filter(|_| has_index),
            actual_hit_rate: bucket.actual.rate(),
            ttft_p50_ms: bucket.first_chunk(50).map(milliseconds),
            ttft_p90_ms: bucket.first_chunk(90).map(milliseconds),
        }
    }
}
