//! A plugin in every role, which fails when it is told to and notes what it is shown.

use std::panic;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use warmlane_plugin::runtime::{Named, Pipeline};
use warmlane_plugin::{
    Admitter, Api, Bytes, Candidate, DataProducer, DataSource, Departure, Endpoint,
    EndpointMetrics, EndpointWatcher, Error, Extractor, FairnessPolicy, Filter, HeaderEdits, Host,
    Identifier, InferenceRequest, InferenceResponse, Load, OrderingPolicy, Outcome, Parser, Picker,
    Placement, PostResponse, PreRequest, ProfileHandler, Profiles, QueuedBand, Rejection,
    RequestState, SaturationDetector, Scorer, TokenCost, UsageLimitPolicy, Worker, async_trait,
};

use super::Id;

/// The role or hook that panics, or that overruns its deadline.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Sabotage {
    Parser,
    Identifier,
    Detector,
    UsageLimit,
    Ordering,
    Fairness,
    Producer,
    ProducerOverruns,
    Admitter,
    AdmitterOverruns,
    Handler,
    Filter,
    Scorer,
    Picker,
    PreRequest,
    OnHeaders,
    OnChunk,
    OnEnd,
    Source,
    SourceOverruns,
    Extractor,
    Watcher,
    Worker,
}

impl Sabotage {
    #[rustfmt::skip]
    pub(super) const ALL: [Self; 23] = [
        Self::Parser, Self::Identifier, Self::Detector, Self::UsageLimit, Self::Ordering,
        Self::Fairness, Self::Producer, Self::ProducerOverruns, Self::Admitter,
        Self::AdmitterOverruns, Self::Handler, Self::Filter, Self::Scorer, Self::Picker,
        Self::PreRequest, Self::OnHeaders, Self::OnChunk, Self::OnEnd, Self::Source,
        Self::SourceOverruns, Self::Extractor, Self::Watcher, Self::Worker,
    ];
}

/// What the hooks have been shown of a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Sighting {
    Admitted,
    /// A plugin has failed in a role whose failure refuses the request.
    Doomed,
    Departed(TokenCost),
    /// Its attempt has failed, and it is to be picked for again.
    Undone,
    Ended(Outcome),
}

#[derive(Debug, Default)]
pub(super) struct Notes {
    pub(super) orders: Vec<Sabotage>,
    pub(super) done: Vec<Sabotage>,
    pub(super) sightings: Vec<(Id, Sighting)>,
}

pub(super) struct Saboteur {
    host: Host,
    pub(super) notes: Mutex<Notes>,
}

/// Stands in front of a built-in plugin, in a role that has room for only one.
struct Proxy<R: ?Sized>(Arc<Saboteur>, Arc<R>);

impl Saboteur {
    pub(super) fn new(host: &Host) -> Arc<Self> {
        Arc::new(Self { host: host.clone(), notes: Mutex::default() })
    }

    /// Whether the request `id` waits for a producer.
    pub(super) fn delays(id: Id) -> bool {
        id.is_multiple_of(3)
    }

    pub(super) fn infiltrate(self: &Arc<Self>, mut pipeline: Pipeline) -> Pipeline {
        fn named<R: ?Sized>(plugin: Arc<R>) -> Named<R> {
            Named { name: "saboteur".into(), type_name: "saboteur", plugin }
        }
        pipeline.parsers.insert(0, named(self.clone()));
        pipeline.identifiers.insert(0, named(self.clone()));
        pipeline.producers.insert(0, named(self.clone()));
        pipeline.admitters.push(named(self.clone()));
        pipeline.handler.plugin = self.proxy(&pipeline.handler);
        for profile in &mut pipeline.profiles {
            profile.filters.push(named(self.clone()));
            profile.scorers.push((named(self.clone()), 1.0));
            profile.picker.plugin = self.proxy(&profile.picker);
        }
        pipeline.pre_request.push(named(self.clone()));
        pipeline.post_response.insert(0, named(self.clone()));
        for source in &mut pipeline.data_layer.sources {
            source.source.plugin = self.proxy(&source.source);
            source.extractors.push(named(self.clone()));
        }
        pipeline.data_layer.watchers.push(named(self.clone()));
        pipeline.data_layer.workers.push(named(self.clone()));
        if let Some(detector) = &mut pipeline.flow_control.detector {
            detector.plugin = self.proxy(detector);
        }
        if let Some(queueing) = &mut pipeline.flow_control.queueing {
            queueing.usage_limit.plugin = self.proxy(&queueing.usage_limit);
            for band in queueing.bands.values_mut() {
                band.ordering.plugin = self.proxy(&band.ordering);
                band.fairness.plugin = self.proxy(&band.fairness);
            }
        }
        pipeline
    }

    fn proxy<R: ?Sized>(self: &Arc<Self>, real: &Named<R>) -> Arc<Proxy<R>> {
        Arc::new(Proxy(self.clone(), real.plugin.clone()))
    }

    fn see(&self, request: &InferenceRequest, sighting: Sighting) {
        self.notes.lock().sightings.push((request.id.parse().unwrap(), sighting));
    }

    fn commits(&self, sabotage: Sabotage) -> bool {
        let mut notes = self.notes.lock();
        let is_ordered = notes.orders.contains(&sabotage);
        notes.done.extend(is_ordered.then_some(sabotage));
        is_ordered
    }

    fn strike(&self, sabotage: Sabotage) {
        if self.commits(sabotage) {
            panic_quietly();
        }
    }

    fn doom(&self, sabotage: Sabotage, request: &InferenceRequest) {
        if self.commits(sabotage) {
            self.see(request, Sighting::Doomed);
            panic_quietly();
        }
    }
}

fn panic_quietly() -> ! {
    panic::resume_unwind(Box::new(()))
}

impl Parser for Saboteur {
    fn api_of(&self, _: &str) -> Option<Api> {
        self.strike(Sabotage::Parser);
        None
    }
}

impl Identifier for Saboteur {
    fn fairness_id(&self, _: &InferenceRequest) -> Option<String> {
        self.strike(Sabotage::Identifier);
        None
    }
}

impl SaturationDetector for Proxy<dyn SaturationDetector> {
    fn saturation(&self, candidates: &[Candidate<'_>], reserved: Load) -> f64 {
        self.0.strike(Sabotage::Detector);
        self.1.saturation(candidates, reserved)
    }
}

impl UsageLimitPolicy for Proxy<dyn UsageLimitPolicy> {
    fn ceiling(&self, priority: i32) -> f64 {
        self.0.strike(Sabotage::UsageLimit);
        self.1.ceiling(priority)
    }
}

impl OrderingPolicy for Proxy<dyn OrderingPolicy> {
    fn due(
        &self,
        request: &InferenceRequest,
        now: Instant,
        ttl: Option<Duration>,
    ) -> Option<Instant> {
        self.0.strike(Sabotage::Ordering);
        self.1.due(request, now, ttl)
    }
}

impl FairnessPolicy for Proxy<dyn FairnessPolicy> {
    fn next(&self, band: &QueuedBand<'_>) -> usize {
        self.0.strike(Sabotage::Fairness);
        self.1.next(band)
    }
}

#[async_trait]
impl DataProducer for Saboteur {
    async fn produce(
        &self,
        request: &InferenceRequest,
        _: &mut RequestState,
        _: &[Candidate<'_>],
    ) -> Result<(), Error> {
        self.see(request, Sighting::Admitted);
        if Self::delays(request.id.parse()?) {
            self.host.sleep(Duration::from_millis(20)).await;
        }
        if self.commits(Sabotage::ProducerOverruns) {
            std::future::pending::<()>().await;
        }
        self.strike(Sabotage::Producer);
        Ok(())
    }
}

#[async_trait]
impl Admitter for Saboteur {
    async fn admit(
        &self,
        request: &InferenceRequest,
        _: &RequestState,
        _: &[Candidate<'_>],
    ) -> Result<(), Rejection> {
        if self.commits(Sabotage::AdmitterOverruns) {
            self.see(request, Sighting::Doomed);
            std::future::pending::<()>().await;
        }
        self.doom(Sabotage::Admitter, request);
        Ok(())
    }
}

impl ProfileHandler for Proxy<dyn ProfileHandler> {
    fn place<'a>(
        &self,
        request: &InferenceRequest,
        state: &RequestState,
        profiles: &mut dyn Profiles<'a>,
    ) -> Result<Placement<'a>, Rejection> {
        self.0.doom(Sabotage::Handler, request);
        self.1.place(request, state, profiles)
    }
}

impl Filter for Saboteur {
    fn filter(&self, request: &InferenceRequest, _: &RequestState, _: &mut Vec<Candidate<'_>>) {
        self.doom(Sabotage::Filter, request);
    }
}

impl Scorer for Saboteur {
    fn score(&self, _: &InferenceRequest, _: &RequestState, _: &[Candidate<'_>], _: &mut [f64]) {
        self.strike(Sabotage::Scorer);
    }
}

impl Picker for Proxy<dyn Picker> {
    fn pick(
        &self,
        request: &InferenceRequest,
        pods: &[Candidate<'_>],
        scores: &[f64],
    ) -> Vec<usize> {
        self.0.strike(Sabotage::Picker);
        self.1.pick(request, pods, scores)
    }
}

impl PreRequest for Saboteur {
    fn pre_request(
        &self,
        request: &InferenceRequest,
        _: &mut RequestState,
        departure: &mut Departure<'_>,
    ) -> Result<(), Error> {
        self.see(request, Sighting::Departed(departure.primary().cost()));
        self.doom(Sabotage::PreRequest, request);
        Ok(())
    }

    fn on_attempt_failed(&self, request: &InferenceRequest, _: &mut RequestState, _: &Endpoint) {
        self.see(request, Sighting::Undone);
    }
}

impl PostResponse for Saboteur {
    fn wants_chunks(&self) -> bool {
        true
    }

    fn on_headers(
        &self,
        _: &InferenceRequest,
        _: &mut RequestState,
        _: &InferenceResponse<'_>,
        _: &mut HeaderEdits,
    ) {
        self.strike(Sabotage::OnHeaders);
    }

    fn on_chunk(&self, _: &InferenceRequest, _: &mut RequestState, _: &InferenceResponse<'_>) {
        self.strike(Sabotage::OnChunk);
    }

    fn on_end(
        &self,
        request: &InferenceRequest,
        _: &mut RequestState,
        _: &InferenceResponse<'_>,
        outcome: Outcome,
    ) {
        self.see(request, Sighting::Ended(outcome));
        self.strike(Sabotage::OnEnd);
    }
}

#[async_trait]
impl DataSource for Proxy<dyn DataSource> {
    async fn fetch(&self, endpoint: &Endpoint) -> Result<Bytes, Error> {
        if self.0.commits(Sabotage::SourceOverruns) {
            std::future::pending::<()>().await;
        }
        self.0.strike(Sabotage::Source);
        self.1.fetch(endpoint).await
    }
}

impl Extractor for Saboteur {
    fn extract(&self, _: &Endpoint, _: &[u8], _: &mut EndpointMetrics) -> Result<(), Error> {
        self.strike(Sabotage::Extractor);
        Ok(())
    }
}

impl EndpointWatcher for Saboteur {
    fn on_added(&self, _: &Endpoint, _: &EndpointMetrics) {
        self.strike(Sabotage::Watcher);
    }

    fn on_scraped(&self, _: &Endpoint, _: &EndpointMetrics) {
        self.strike(Sabotage::Watcher);
    }

    fn on_removed(&self, _: &Endpoint) {
        self.strike(Sabotage::Watcher);
    }
}

#[async_trait]
impl Worker for Saboteur {
    async fn run(&self) -> Result<(), Error> {
        loop {
            self.strike(Sabotage::Worker);
            self.host.sleep(Duration::from_millis(200)).await;
        }
    }
}
