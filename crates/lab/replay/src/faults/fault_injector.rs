//! A plugin in every role, which fails on demand and records its hook calls.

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
pub(super) enum PluginFault {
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

impl PluginFault {
    #[rustfmt::skip]
    pub(super) const ALL: [Self; 23] = [
        Self::Parser, Self::Identifier, Self::Detector, Self::UsageLimit, Self::Ordering,
        Self::Fairness, Self::Producer, Self::ProducerOverruns, Self::Admitter,
        Self::AdmitterOverruns, Self::Handler, Self::Filter, Self::Scorer, Self::Picker,
        Self::PreRequest, Self::OnHeaders, Self::OnChunk, Self::OnEnd, Self::Source,
        Self::SourceOverruns, Self::Extractor, Self::Watcher, Self::Worker,
    ];
}

/// A recorded hook call for a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum HookCall {
    Produced,
    Placed,
    /// A plugin has failed in a role whose failure refuses the request.
    FatalFault,
    PreRequest(TokenCost),
    AttemptFailed,
    Ended(Outcome),
}

#[derive(Debug, Default)]
pub(super) struct Log {
    pub(super) enabled: Vec<PluginFault>,
    pub(super) done: Vec<PluginFault>,
    pub(super) hook_calls: Vec<(Id, HookCall)>,
}

pub(super) struct FaultInjector {
    host: Host,
    pub(super) log: Mutex<Log>,
}

/// Wraps a built-in plugin, for a role that takes only one plugin.
struct Wrapper<R: ?Sized>(Arc<FaultInjector>, Arc<R>);

impl FaultInjector {
    pub(super) fn new(host: &Host) -> Arc<Self> {
        Arc::new(Self { host: host.clone(), log: Mutex::default() })
    }

    /// Whether the request `id` waits for a producer.
    pub(super) fn delays(id: Id) -> bool {
        id.is_multiple_of(3)
    }

    pub(super) fn install(self: &Arc<Self>, mut pipeline: Pipeline) -> Pipeline {
        fn named<R: ?Sized>(plugin: Arc<R>) -> Named<R> {
            Named { name: "fault-injector".into(), type_name: "fault-injector", plugin }
        }
        pipeline.parsers.insert(0, named(self.clone()));
        pipeline.identifiers.insert(0, named(self.clone()));
        pipeline.producers.insert(0, named(self.clone()));
        pipeline.admitters.push(named(self.clone()));
        pipeline.handler.plugin = self.wrap(&pipeline.handler);
        for profile in &mut pipeline.profiles {
            profile.filters.push(named(self.clone()));
            profile.scorers.push((named(self.clone()), 1.0));
            profile.picker.plugin = self.wrap(&profile.picker);
        }
        pipeline.pre_request.push(named(self.clone()));
        pipeline.post_response.insert(0, named(self.clone()));
        for source in &mut pipeline.data_layer.sources {
            source.source.plugin = self.wrap(&source.source);
            source.extractors.push(named(self.clone()));
        }
        pipeline.data_layer.watchers.push(named(self.clone()));
        pipeline.data_layer.workers.push(named(self.clone()));
        if let Some(detector) = &mut pipeline.flow_control.detector {
            detector.plugin = self.wrap(detector);
        }
        if let Some(queueing) = &mut pipeline.flow_control.queueing {
            queueing.usage_limit.plugin = self.wrap(&queueing.usage_limit);
            for band in queueing.bands.values_mut() {
                band.ordering.plugin = self.wrap(&band.ordering);
                band.fairness.plugin = self.wrap(&band.fairness);
            }
        }
        pipeline
    }

    fn wrap<R: ?Sized>(self: &Arc<Self>, real: &Named<R>) -> Arc<Wrapper<R>> {
        Arc::new(Wrapper(self.clone(), real.plugin.clone()))
    }

    fn record(&self, request: &InferenceRequest, call: HookCall) {
        self.log.lock().hook_calls.push((request.id.parse().unwrap(), call));
    }

    fn triggers(&self, plugin_fault: PluginFault) -> bool {
        let mut log = self.log.lock();
        let is_enabled = log.enabled.contains(&plugin_fault);
        log.done.extend(is_enabled.then_some(plugin_fault));
        is_enabled
    }

    fn maybe_panic(&self, plugin_fault: PluginFault) {
        if self.triggers(plugin_fault) {
            panic_quietly();
        }
    }

    fn maybe_fail_request(&self, plugin_fault: PluginFault, request: &InferenceRequest) {
        if self.triggers(plugin_fault) {
            self.record(request, HookCall::FatalFault);
            panic_quietly();
        }
    }
}

fn panic_quietly() -> ! {
    panic::resume_unwind(Box::new(()))
}

impl Parser for FaultInjector {
    fn api_of(&self, _: &str) -> Option<Api> {
        self.maybe_panic(PluginFault::Parser);
        None
    }
}

impl Identifier for FaultInjector {
    fn fairness_id(&self, _: &InferenceRequest) -> Option<String> {
        self.maybe_panic(PluginFault::Identifier);
        None
    }
}

impl SaturationDetector for Wrapper<dyn SaturationDetector> {
    fn saturation(&self, candidates: &[Candidate<'_>], reserved: Load) -> f64 {
        self.0.maybe_panic(PluginFault::Detector);
        self.1.saturation(candidates, reserved)
    }

    fn endpoint_saturation(&self, candidate: &Candidate<'_>) -> f64 {
        self.0.maybe_panic(PluginFault::Detector);
        self.1.endpoint_saturation(candidate)
    }
}

impl UsageLimitPolicy for Wrapper<dyn UsageLimitPolicy> {
    fn ceiling(&self, priority: i32) -> f64 {
        self.0.maybe_panic(PluginFault::UsageLimit);
        self.1.ceiling(priority)
    }
}

impl OrderingPolicy for Wrapper<dyn OrderingPolicy> {
    fn due(
        &self,
        request: &InferenceRequest,
        now: Instant,
        ttl: Option<Duration>,
    ) -> Option<Instant> {
        self.0.maybe_panic(PluginFault::Ordering);
        self.1.due(request, now, ttl)
    }
}

impl FairnessPolicy for Wrapper<dyn FairnessPolicy> {
    fn next(&self, band: &QueuedBand<'_>) -> usize {
        self.0.maybe_panic(PluginFault::Fairness);
        self.1.next(band)
    }
}

#[async_trait]
impl DataProducer for FaultInjector {
    async fn produce(
        &self,
        request: &InferenceRequest,
        _: &mut RequestState,
        _: &[Candidate<'_>],
    ) -> Result<(), Error> {
        self.record(request, HookCall::Produced);
        if Self::delays(request.id.parse()?) {
            self.host.sleep(Duration::from_millis(20)).await;
        }
        if self.triggers(PluginFault::ProducerOverruns) {
            std::future::pending::<()>().await;
        }
        self.maybe_panic(PluginFault::Producer);
        Ok(())
    }
}

#[async_trait]
impl Admitter for FaultInjector {
    async fn admit(
        &self,
        request: &InferenceRequest,
        _: &RequestState,
        _: &[Candidate<'_>],
    ) -> Result<(), Rejection> {
        if self.triggers(PluginFault::AdmitterOverruns) {
            self.record(request, HookCall::FatalFault);
            std::future::pending::<()>().await;
        }
        self.maybe_fail_request(PluginFault::Admitter, request);
        Ok(())
    }
}

impl ProfileHandler for Wrapper<dyn ProfileHandler> {
    fn place<'a>(
        &self,
        request: &InferenceRequest,
        state: &RequestState,
        profiles: &mut dyn Profiles<'a>,
    ) -> Result<Placement<'a>, Rejection> {
        self.0.maybe_fail_request(PluginFault::Handler, request);
        self.0.record(request, HookCall::Placed);
        self.1.place(request, state, profiles)
    }
}

impl Filter for FaultInjector {
    fn filter(&self, request: &InferenceRequest, _: &RequestState, _: &mut Vec<Candidate<'_>>) {
        self.maybe_fail_request(PluginFault::Filter, request);
    }
}

impl Scorer for FaultInjector {
    fn score(&self, _: &InferenceRequest, _: &RequestState, _: &[Candidate<'_>], _: &mut [f64]) {
        self.maybe_panic(PluginFault::Scorer);
    }
}

impl Picker for Wrapper<dyn Picker> {
    fn pick(
        &self,
        request: &InferenceRequest,
        pods: &[Candidate<'_>],
        scores: &[f64],
    ) -> Vec<usize> {
        self.0.maybe_panic(PluginFault::Picker);
        self.1.pick(request, pods, scores)
    }
}

impl PreRequest for FaultInjector {
    fn pre_request(
        &self,
        request: &InferenceRequest,
        _: &mut RequestState,
        departure: &mut Departure<'_>,
    ) -> Result<(), Error> {
        self.record(request, HookCall::PreRequest(departure.primary().cost()));
        self.maybe_fail_request(PluginFault::PreRequest, request);
        Ok(())
    }

    fn on_attempt_failed(&self, request: &InferenceRequest, _: &mut RequestState, _: &Endpoint) {
        self.record(request, HookCall::AttemptFailed);
    }
}

impl PostResponse for FaultInjector {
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
        self.maybe_panic(PluginFault::OnHeaders);
    }

    fn on_chunk(&self, _: &InferenceRequest, _: &mut RequestState, _: &InferenceResponse<'_>) {
        self.maybe_panic(PluginFault::OnChunk);
    }

    fn on_end(
        &self,
        request: &InferenceRequest,
        _: &mut RequestState,
        _: &InferenceResponse<'_>,
        outcome: Outcome,
    ) {
        self.record(request, HookCall::Ended(outcome));
        self.maybe_panic(PluginFault::OnEnd);
    }
}

#[async_trait]
impl DataSource for Wrapper<dyn DataSource> {
    async fn fetch(&self, endpoint: &Endpoint) -> Result<Bytes, Error> {
        if self.0.triggers(PluginFault::SourceOverruns) {
            std::future::pending::<()>().await;
        }
        self.0.maybe_panic(PluginFault::Source);
        self.1.fetch(endpoint).await
    }
}

impl Extractor for FaultInjector {
    fn extract(&self, _: &Endpoint, _: &[u8], _: &mut EndpointMetrics) -> Result<(), Error> {
        self.maybe_panic(PluginFault::Extractor);
        Ok(())
    }
}

impl EndpointWatcher for FaultInjector {
    fn on_added(&self, _: &Endpoint, _: &EndpointMetrics) {
        self.maybe_panic(PluginFault::Watcher);
    }

    fn on_scraped(&self, _: &Endpoint, _: &EndpointMetrics) {
        self.maybe_panic(PluginFault::Watcher);
    }

    fn on_removed(&self, _: &Endpoint) {
        self.maybe_panic(PluginFault::Watcher);
    }
}

#[async_trait]
impl Worker for FaultInjector {
    async fn run(&self) -> Result<(), Error> {
        loop {
            self.maybe_panic(PluginFault::Worker);
            self.host.sleep(Duration::from_millis(200)).await;
        }
    }
}
