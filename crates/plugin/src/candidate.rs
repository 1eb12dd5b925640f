use std::sync::Arc;

use arc_swap::ArcSwap;
use warmlane_types::{Endpoint, EndpointMetrics, Load};

/// An endpoint that could take the request, and what it was doing when the request came.
///
/// The engine's gauges are `None` when they are unknown or stale. Unknown is neither idle nor full:
/// fall back on [`Candidate::load`].
///
/// ```
/// # use warmlane_plugin::*;
/// # use warmlane_testkit::{Pod, candidates};
/// fn requests(candidate: &Candidate<'_>) -> u32 {
///     match candidate.waiting().zip(candidate.running()) {
///         Some((waiting, running)) => waiting + running,
///         None => candidate.load().requests,
///     }
/// }
///
/// let pods = [Pod::new("a").waiting(2).running(8).kv_usage(0.5), Pod::new("b").load(3, 900)];
/// let pods = candidates(&pods);
/// assert_eq!((requests(&pods[0]), requests(&pods[1])), (10, 3));
/// assert_eq!((pods[0].kv_usage(), pods[1].kv_usage()), (Some(0.5), None));
/// assert_eq!((pods[1].index(), pods[1].endpoint().id().name()), (1, "b"));
/// assert_eq!(pods[1].metrics().adapters, None);
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Candidate<'a> {
    index: usize,
    endpoint: &'a Endpoint,
    metrics: &'a ArcSwap<EndpointMetrics>,
    gauges: Gauges,
    load: Load,
    unreported: u32,
    peer_requests: u32,
    is_stale: bool,
    is_demoted: bool,
    primary: Option<&'a Endpoint>,
}

/// The engine's fast-moving numbers, copied out so that scoring touches no shared memory.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Gauges {
    /// See [`Candidate::waiting`].
    pub waiting: Option<u32>,
    /// See [`Candidate::running`].
    pub running: Option<u32>,
    /// See [`Candidate::kv_usage`].
    pub kv_usage: Option<f64>,
}

impl<'a> Candidate<'a> {
    #[doc(hidden)]
    pub fn new(
        index: usize,
        endpoint: &'a Endpoint,
        metrics: &'a ArcSwap<EndpointMetrics>,
        gauges: Gauges,
        load: Load,
    ) -> Self {
        Self {
            index,
            endpoint,
            metrics,
            gauges,
            load,
            unreported: 0,
            peer_requests: 0,
            is_stale: false,
            is_demoted: false,
            primary: None,
        }
    }

    #[doc(hidden)]
    #[must_use]
    pub fn with_stale(self, is_stale: bool) -> Self {
        Self { is_stale, ..self }
    }

    #[doc(hidden)]
    #[must_use]
    pub fn with_demoted(self, is_demoted: bool) -> Self {
        Self { is_demoted, ..self }
    }

    /// Whether it has failed its requests. Producers see such an endpoint, and filters only when it is due for a probe or nothing else is left.
    pub fn is_demoted(&self) -> bool {
        self.is_demoted
    }

    #[doc(hidden)]
    #[must_use]
    pub fn with_primary(self, primary: Option<&'a Endpoint>) -> Self {
        Self { primary, ..self }
    }

    #[doc(hidden)]
    #[must_use]
    pub fn with_unreported(self, unreported: u32) -> Self {
        Self { unreported, ..self }
    }

    #[doc(hidden)]
    #[must_use]
    pub fn with_peer_requests(self, peer_requests: u32) -> Self {
        Self { peer_requests, ..self }
    }

    /// Its position among the candidates that producers saw. Filters do not change it, so data
    /// for each candidate can be a plain `Vec`.
    pub fn index(&self) -> usize {
        self.index
    }

    /// The endpoint.
    pub fn endpoint(&self) -> &'a Endpoint {
        self.endpoint
    }

    /// What Warmlane has in flight there: this replica's requests, and those that other replicas report
    /// through shared state.
    pub fn load(&self) -> Load {
        self.load
    }

    /// How many of the requests in [`Candidate::load`] are other replicas', for which no hook runs here.
    pub fn peer_requests(&self) -> u32 {
        self.peer_requests
    }

    /// Requests queued in the engine. If it was queueing when scraped, later picks are added.
    pub fn waiting(&self) -> Option<u32> {
        self.gauges.waiting
    }

    /// Requests running in the engine. If it was not queueing when scraped, later picks are added.
    pub fn running(&self) -> Option<u32> {
        self.gauges.running
    }

    /// How many of [`Candidate::running`] were sent since the last scrape, and so may in fact be waiting.
    pub fn presumed_running(&self) -> u32 {
        if self.gauges.waiting.is_some_and(|waiting| waiting > 0) { 0 } else { self.unreported }
    }

    /// The share of its KV cache in use, from 0 to 1.
    pub fn kv_usage(&self) -> Option<f64> {
        self.gauges.kv_usage
    }

    /// One of [`EndpointMetrics::custom`], unless it is stale or not a finite number.
    ///
    /// ```
    /// # use warmlane_testkit::Pod;
    /// let pod = Pod::new("a").metrics(|it| it.custom = [("celsius".into(), 71.0)].into());
    /// assert_eq!(pod.candidate(0).custom_gauge("celsius"), Some(71.0));
    /// assert_eq!(pod.candidate(0).custom_gauge("watts"), None);
    /// ```
    pub fn custom_gauge(&self, key: &str) -> Option<f64> {
        let value = *self.metrics.load().custom.get(key)?;
        (!self.is_stale && value.is_finite()).then_some(value)
    }

    /// If it is a candidate for a [`Stage`](crate::Stage), the endpoint that it would work for: the
    /// pick of the last [`Profiles::run`](crate::Profiles::run).
    ///
    /// ```
    /// # use warmlane_plugin::*;
    /// fn shares_a_zone(prefiller: &Candidate<'_>) -> bool {
    ///     let zone = prefiller.endpoint().label("zone");
    ///     prefiller.primary().is_some_and(|decoder| decoder.label("zone") == zone)
    /// }
    /// # assert!(!shares_a_zone(&warmlane_testkit::Pod::new("a").candidate(0)));
    /// ```
    pub fn primary(&self) -> Option<&'a Endpoint> {
        self.primary
    }

    /// All that it last reported, however long ago. This costs more than the other methods.
    pub fn metrics(&self) -> Arc<EndpointMetrics> {
        self.metrics.load_full()
    }
}
