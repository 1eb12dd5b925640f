//! One pod's load and health.

use std::time::{Duration, Instant};

use serde::Serialize;
use warmlane_director::{Route, RouteTable};
use warmlane_pool::Member;
use warmlane_types::Labels;

use super::cause::SLOW;
use super::words::{duration, milliseconds};

/// A failure is shown for this long, unless the pod has served since.
const RECENT: Duration = Duration::from_mins(1);

#[derive(Debug, Serialize)]
pub(super) struct EndpointView {
    name: String,
    address: String,
    /// Its base model, if it has said.
    model: Option<String>,
    labels: Labels,
    in_flight: u32,
    /// The part of those that other replicas sent.
    in_flight_elsewhere: u32,
    health: Health,
    /// Why it is not healthy.
    health_reason: Option<String>,
    /// How many times as long as the usual pod it takes.
    slowdown: Option<f64>,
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

/// The gravest thing that holds.
#[derive(Debug, Serialize)]
#[serde(rename_all = "lowercase")]
enum Health {
    Demoted,
    Asleep,
    Failing,
    Unscraped,
    Slow,
    Healthy,
}

impl EndpointView {
    pub(super) fn new(member: &Member, route: &Route, table: &RouteTable) -> Self {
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
        let slowdown = route.slowdown(endpoint);
        let problem = problem(member, slowdown, route.pool().host().now());
        let (health, health_reason) =
            problem.map_or((Health::Healthy, None), |(it, why)| (it, Some(why)));
        Self {
            health,
            health_reason,
            slowdown,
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

fn problem(member: &Member, slowdown: Option<f64>, now: Instant) -> Option<(Health, String)> {
    let activity = member.activity();
    let failure = activity
        .latest_failure
        .zip(activity.failure.map(|time| now.saturating_duration_since(time)));
    let latest = || {
        let words = failure.map(|(it, age)| {
            format!("it failed a request {} ago ({it})", duration(milliseconds(age)))
        });
        words.unwrap_or_else(|| "its requests failed".to_owned())
    };
    Some(if member.is_demoted() {
        (Health::Demoted, format!("{}, and gets only probes", latest()))
    } else if member.is_asleep() {
        (Health::Asleep, "its engine says that it sleeps".to_owned())
    } else if !activity.is_serving() && failure.is_some_and(|(_, age)| age < RECENT) {
        (Health::Failing, format!("{}, and has served none since", latest()))
    } else if member.is_stale() {
        let cause =
            member.scrape_error().map_or("the log has the cause".to_owned(), |it| it.to_string());
        (Health::Unscraped, format!("its metrics cannot be read: {cause}"))
    } else {
        let slowdown = slowdown.filter(|&it| it >= SLOW)?;
        (Health::Slow, format!("it takes {slowdown:.1} times as long as the usual pod"))
    })
}
