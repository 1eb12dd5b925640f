use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::Instant;

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use tokio::sync::Notify;
use warmlane_metrics::{OVERFLOW, Registry, clip};
use warmlane_plugin::Candidate;
use warmlane_plugin::runtime::Gauges;
use warmlane_types::{Endpoint, EndpointMetrics, Failure, Load};

use crate::health::{Activity, Health};

/// How many model names get their own series in one endpoint's count of picks.
const MAX_MODELS: usize = 32;

/// An endpoint in the pool.
#[derive(Debug)]
pub struct Member {
    pub(crate) endpoint: Endpoint,
    /// Shared with the member that this one replaced, if only the labels changed.
    pub(crate) status: Arc<Status>,
}

impl Member {
    /// The endpoint.
    pub fn endpoint(&self) -> &Endpoint {
        &self.endpoint
    }

    /// What this replica has in flight on it.
    pub fn load(&self) -> Load {
        Load::new(self.status.requests.load(Relaxed), self.status.tokens.load(Relaxed))
    }

    /// Sets what the other replicas have in flight on it.
    pub fn set_peer_load(&self, load: Load) {
        let requests = self.status.peer_requests.swap(load.requests, Relaxed);
        let tokens = self.status.peer_tokens.swap(load.tokens, Relaxed);
        if requests == 0 && load.requests > 0 {
            self.status.became_busy.notify_one();
        }
        if load.requests < requests || load.tokens < tokens {
            self.status.changes.notify_one();
        }
    }

    /// Whether its metrics are fresh, and say that the engine sleeps.
    #[inline]
    pub fn is_asleep(&self) -> bool {
        self.status.is_asleep.load(Relaxed) && self.status.stale_sources.load(Relaxed) == 0
    }

    /// Whether an operator has asked that it get no more requests.
    #[inline]
    pub fn is_draining(&self) -> bool {
        self.status.is_draining.load(Relaxed)
    }

    /// Starts or ends its drain.
    pub fn set_draining(&self, is_draining: bool) {
        if self.status.is_draining.swap(is_draining, Relaxed) != is_draining {
            tracing::info!(endpoint = %self.endpoint.id(), is_draining, "endpoint's drain changed");
            self.status.changes.notify_one();
        }
    }

    /// Whether no replica has requests on it, and its engine reports none.
    pub fn is_idle(&self) -> bool {
        self.status.is_idle()
    }

    /// Whether its metrics show each step of the engine, and so progress on answers that are not streamed.
    pub fn reports_progress(&self) -> bool {
        self.status.stale_sources.load(Relaxed) == 0
            && self.status.metrics.load().progress.is_some()
    }

    /// Whether its engine reports any request, running or waiting.
    pub fn reports_requests(&self) -> bool {
        let Gauges { waiting, running, .. } = self.status.gauges();
        waiting.max(running) > Some(0)
    }

    /// Whether its scrapes have been failing for too long.
    pub fn is_stale(&self) -> bool {
        self.status.stale_sources.load(Relaxed) > 0
    }

    /// Why it cannot be scraped, if that is so and the cause is in the network. Other causes may quote a parameter.
    pub fn scrape_error(&self) -> Option<io::ErrorKind> {
        *self.status.scrape_error.lock()
    }

    /// When it last worked, and when it last failed.
    pub fn activity(&self) -> Activity {
        *self.status.activity.lock()
    }

    /// Whether it has just failed an attempt, or has requests and has shown no progress lately. That is
    /// too little for a verdict, but a request that has failed once should not risk it.
    pub fn is_in_doubt(&self, now: Instant) -> bool {
        let activity = self.activity();
        activity.is_failing(now) || (self.load().requests > 0 && activity.is_silent(now))
    }

    /// Notes that it has given output, or that its metrics show work.
    pub fn note_progress(&self, now: Instant) {
        self.status.activity.lock().progress = Some(now);
    }

    /// Notes that an attempt has failed on it, through whoever's fault.
    pub fn note_failure(&self, failure: Failure, now: Instant) {
        let mut activity = self.status.activity.lock();
        (activity.failure, activity.latest_failure) = (Some(now), Some(failure));
    }

    /// Counts a pick for `model`. The count is kept here so that it is dropped with the endpoint.
    pub(crate) fn count_pick(&self, model: &str, registry: &Registry) {
        let (mut picks, model) = (self.status.picks.lock(), clip(model));
        if let Some(count) = picks.get_mut(model) {
            *count += 1;
        } else {
            // Models that pods serve get extra room, so that names invented by clients cannot crowd
            // them out.
            let room = if registry.is_served_model(model) { 4 * MAX_MODELS } else { MAX_MODELS };
            let label = if picks.len() < room { model } else { OVERFLOW };
            *picks.entry(label.to_owned()).or_default() += 1;
        }
    }

    /// Its state at this moment, as the candidate numbered `index`.
    #[inline]
    pub fn candidate(&self, index: usize) -> Candidate<'_> {
        let (load, peer_requests) = self.status.total_load();
        let mut gauges = self.status.gauges();
        // Add the requests sent since the scrape. The engine serves in order, so they count as
        // waiting if it had a queue, and otherwise as running.
        let unreported = load.requests.saturating_sub(self.status.requests_at_scrape.load(Relaxed));
        if let Gauges { waiting: Some(count @ 1..), .. } | Gauges { running: Some(count), .. } =
            &mut gauges
        {
            *count = count.saturating_add(unreported);
        }
        Candidate::new(index, &self.endpoint, &self.status.metrics, gauges, load)
            .with_unreported(unreported)
            .with_peer_requests(peer_requests)
    }
}

/// An endpoint's mutable state. A pick only reads atomics, so picks do not contend.
#[derive(Debug)]
pub(crate) struct Status {
    pub(crate) requests: AtomicU32,
    pub(crate) tokens: AtomicU64,
    peer_requests: AtomicU32,
    peer_tokens: AtomicU64,
    /// Notified when the first request arrives, to wake a scraper from its longer idle interval.
    pub(crate) became_busy: Notify,
    /// The pool's [`Pool::changes`](crate::Pool::changes).
    pub(crate) changes: Arc<Notify>,
    pub(crate) health: Mutex<Health>,
    /// These two mirror [`Status::health`], so that a request can read them without the lock.
    pub(crate) is_demoted: AtomicBool,
    pub(crate) has_failures: AtomicBool,
    pub(crate) activity: Mutex<Activity>,
    pub(crate) is_asleep: AtomicBool,
    is_draining: AtomicBool,
    pub(crate) metrics: ArcSwap<EndpointMetrics>,
    /// Held while [`Status::metrics`] is read, changed and published.
    pub(crate) updating: Mutex<()>,
    /// How many data sources have been failing for too long.
    pub(crate) stale_sources: AtomicUsize,
    pub(crate) scrape_error: Mutex<Option<io::ErrorKind>>,
    /// How often it has been picked, by model.
    pub(crate) picks: Mutex<BTreeMap<String, u64>>,
    requests_at_scrape: AtomicU32,
    waiting: AtomicU32,
    running: AtomicU32,
    kv_usage: AtomicU64,
}

const UNKNOWN_COUNT: u32 = u32::MAX;

impl Status {
    pub(crate) fn new(changes: Arc<Notify>) -> Self {
        Self {
            changes,
            health: Mutex::default(),
            is_demoted: AtomicBool::new(false),
            has_failures: AtomicBool::new(false),
            activity: Mutex::default(),
            is_asleep: AtomicBool::new(false),
            is_draining: AtomicBool::new(false),
            requests: AtomicU32::new(0),
            tokens: AtomicU64::new(0),
            peer_requests: AtomicU32::new(0),
            peer_tokens: AtomicU64::new(0),
            became_busy: Notify::new(),
            metrics: ArcSwap::default(),
            updating: Mutex::new(()),
            stale_sources: AtomicUsize::new(0),
            scrape_error: Mutex::default(),
            picks: Mutex::default(),
            requests_at_scrape: AtomicU32::new(0),
            waiting: AtomicU32::new(UNKNOWN_COUNT),
            running: AtomicU32::new(UNKNOWN_COUNT),
            kv_usage: AtomicU64::new(f64::NAN.to_bits()),
        }
    }

    /// What all replicas have in flight, and how many of those requests are the others'.
    #[inline]
    pub(crate) fn total_load(&self) -> (Load, u32) {
        let peer_requests = self.peer_requests.load(Relaxed);
        let requests = self.requests.load(Relaxed).saturating_add(peer_requests);
        let tokens = self.tokens.load(Relaxed).saturating_add(self.peer_tokens.load(Relaxed));
        (Load::new(requests, tokens), peer_requests)
    }

    /// Publishes the result of a scrape. `requests` were in flight as it began, if it read the queue.
    pub(crate) fn publish(&self, metrics: Arc<EndpointMetrics>, requests: Option<u32>) {
        self.waiting.store(metrics.waiting.unwrap_or(UNKNOWN_COUNT), Relaxed);
        self.running.store(metrics.running.unwrap_or(UNKNOWN_COUNT), Relaxed);
        self.kv_usage.store(metrics.kv_usage.unwrap_or(f64::NAN).to_bits(), Relaxed);
        if let Some(requests) = requests {
            self.requests_at_scrape.store(requests, Relaxed);
        }
        self.is_asleep.store(metrics.is_asleep, Relaxed);
        self.metrics.store(metrics);
        self.changes.notify_one();
    }

    /// The engine's numbers as last scraped, unless they are stale.
    #[inline]
    pub(crate) fn gauges(&self) -> Gauges {
        if self.stale_sources.load(Relaxed) > 0 {
            return Gauges::default();
        }
        let count =
            |gauge: &AtomicU32| Some(gauge.load(Relaxed)).filter(|&count| count != UNKNOWN_COUNT);
        let kv_usage =
            Some(f64::from_bits(self.kv_usage.load(Relaxed))).filter(|usage| !usage.is_nan());
        Gauges { waiting: count(&self.waiting), running: count(&self.running), kv_usage }
    }

    /// Whether no replica has requests on it, and the engine reports none either.
    pub(crate) fn is_idle(&self) -> bool {
        let Gauges { waiting, running, .. } = self.gauges();
        self.total_load().0.requests == 0 && waiting.unwrap_or(0) == 0 && running.unwrap_or(0) == 0
    }
}
