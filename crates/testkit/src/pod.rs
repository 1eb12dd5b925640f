use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use arc_swap::ArcSwap;
use warmlane_plugin::runtime::Gauges;
use warmlane_plugin::{Candidate, Endpoint, EndpointId, EndpointMetrics, Labels, Load};

/// An endpoint and what it is doing, as in `Pod::new("a").waiting(3).label("zone", "west")`.
///
/// ```
/// # use warmlane_testkit::Pod;
/// let pod = Pod::new("a").label("zone", "west").load(2, 900).running(2).kv_usage(0.5);
/// let pod = pod.metrics(|metrics| metrics.cache_tokens = Some(100_000)).port(8001);
///
/// assert_eq!(pod.endpoint().label("zone"), Some("west"));
/// let candidate = pod.candidate(0);
/// assert_eq!((candidate.running(), candidate.waiting()), (Some(2), None));
/// ```
#[derive(Debug)]
pub struct Pod {
    endpoint: Endpoint,
    metrics: ArcSwap<EndpointMetrics>,
    load: Load,
}

/// Lends `pods` as candidates, each with its position as its index.
///
/// ```
/// # use warmlane_testkit::{Pod, candidates};
/// let pods = Pod::many(3);
/// let last = candidates(&pods)[2];
/// assert_eq!((last.index(), last.endpoint().id().name()), (2, "pod-2"));
/// ```
pub fn candidates(pods: &[Pod]) -> Vec<Candidate<'_>> {
    pods.iter().enumerate().map(|(index, pod)| pod.candidate(index)).collect()
}

impl Pod {
    /// The pod `default/name`, with nothing in flight and no metrics yet.
    pub fn new(name: &str) -> Self {
        let id = EndpointId::new(EndpointId::DEFAULT_NAMESPACE, name);
        let address = SocketAddr::from((Ipv4Addr::LOCALHOST, 8000));
        let endpoint = Endpoint::new(id, address, Labels::new());
        Self { endpoint, metrics: ArcSwap::default(), load: Load::default() }
    }

    /// `count` new pods, named `pod-0` and onwards.
    pub fn many(count: usize) -> Vec<Self> {
        (0..count).map(|number| Self::new(&format!("pod-{number}"))).collect()
    }

    /// Moves it to another port.
    #[must_use]
    pub fn port(self, port: u16) -> Self {
        let (old, address) = (&self.endpoint, SocketAddr::new(self.endpoint.address().ip(), port));
        Self { endpoint: Endpoint::new(old.id().clone(), address, old.labels().clone()), ..self }
    }

    /// Adds a label.
    #[must_use]
    pub fn label(self, name: &str, value: &str) -> Self {
        let mut labels = self.endpoint.labels().clone();
        labels.insert(name.to_owned(), value.to_owned());
        let endpoint = Endpoint::new(self.endpoint.id().clone(), self.endpoint.address(), labels);
        Self { endpoint, ..self }
    }

    /// Sets what Warmlane has in flight there.
    #[must_use]
    pub fn load(self, requests: u32, tokens: u64) -> Self {
        Self { load: Load::new(requests, tokens), ..self }
    }

    /// Sets the requests queued in the engine.
    #[must_use]
    pub fn waiting(self, requests: u32) -> Self {
        self.metrics(|metrics| metrics.waiting = Some(requests))
    }

    /// Sets the requests running in the engine.
    #[must_use]
    pub fn running(self, requests: u32) -> Self {
        self.metrics(|metrics| metrics.running = Some(requests))
    }

    /// Sets the share of its KV cache in use.
    #[must_use]
    pub fn kv_usage(self, share: f64) -> Self {
        self.metrics(|metrics| metrics.kv_usage = Some(share))
    }

    /// Changes anything else that it reports.
    #[must_use]
    pub fn metrics(self, change: impl FnOnce(&mut EndpointMetrics)) -> Self {
        let mut metrics = Arc::unwrap_or_clone(self.metrics.into_inner());
        change(&mut metrics);
        Self { metrics: ArcSwap::from_pointee(metrics), ..self }
    }

    /// Its endpoint.
    pub fn endpoint(&self) -> &Endpoint {
        &self.endpoint
    }

    /// Lends it as the candidate at `index`.
    pub fn candidate(&self, index: usize) -> Candidate<'_> {
        let EndpointMetrics { waiting, running, kv_usage, .. } = **self.metrics.load();
        let gauges = Gauges { waiting, running, kv_usage };
        Candidate::new(index, &self.endpoint, &self.metrics, gauges, self.load)
    }
}
