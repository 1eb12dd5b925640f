//! `predicted-latency-producer`: offers the tracker's estimates to other plugins, beside each request's goals.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::RwLock;
use serde_json::Value;
use warmlane_plugin::{
    Candidate, DataProducer, Departure, Endpoint, EndpointKey, EndpointMetrics, EndpointWatcher,
    Error, Estimator, HeaderEdits, InferenceRequest, InferenceResponse, InvalidParameter, Key,
    Latency, LatencyPrediction, Outcome, Plugin, PostResponse, PreRequest, PredictedTime,
    RequestState, Setup, TimeEstimate, async_trait, config, register,
};

use crate::estimate::{PodLoad, seconds};
use crate::goals::{Goals, RunningGoals};
use crate::latency_metrics::{LatencyMetrics, Record};
use crate::tracker::Tracker;

register!(
    "predicted-latency-producer",
    PredictedLatencyProducer: DataProducer + Estimator + PreRequest + PostResponse + EndpointWatcher,
    default for LatencyPrediction,
);

struct PredictedLatencyProducer {
    tracker: Tracker<Config>,
    prediction: Key<LatencyPrediction>,
    running_goals: Arc<RwLock<RunningGoals>>,
    /// The request's entry among those.
    running_goal: Key<(EndpointKey, Duration)>,
    record: Key<Record>,
    metrics: LatencyMetrics,
}

/// Predicts a request's time to its first token (TTFT) and for each later token (TPOT) on each endpoint.
///
/// It needs no sidecar: it learns what the engines cost from their answers, as `time-cost-scorer` does,
/// and predicts nothing until it has 16 timings. A client that does not stream sees its first token
/// with its last, so its TTFT includes an answer of the usual length. The TPOT leaves out pauses for
/// the prefill of later requests, so it is too low on an endpoint that prefills much.
///
/// The goals are the milliseconds in `x-llm-d-slo-ttft-ms` and `x-llm-d-slo-tpot-ms`, or in the older
/// `x-slo-ttft-ms` and `x-slo-tpot-ms`. They count only from a trusted hop. A header that is missing, or
/// is not a positive number, sets no goal. On each endpoint, a TPOT goal is lowered to the strictest
/// among the requests that this replica has running there.
#[config]
struct Config {
    /// Whether TPOT goals count. Both times are predicted either way.
    #[default(false)]
    streaming_mode: bool,
    /// What a TPOT goal is multiplied by before a prediction is held against it. Below 1 leaves a margin.
    #[default(1.0)]
    slo_buffer_factor: f64,
    /// The label whose value `prefill` marks an endpoint that does not decode, and so has no TPOT goal.
    endpoint_role_label: Option<String>,
    /// Whether to predict. If false, it only learns and counts the goals that are missed.
    #[default(true)]
    predict_in_produce: bool,
    /// The producer of the prefix match. If unset it is `approx-prefix-cache-producer`, which is
    /// added to a profile that lacks it.
    prefix_match_info_producer_name: Option<String>,
    /// Ignored: it tracks the work in flight itself.
    in_flight_load_producer_name: Option<String>,
    /// Ignored: the encoder's cache is not modelled.
    #[default(false)]
    use_encoder_cache_features: bool,
    /// Ignored: the encoder's cache is not modelled.
    encoder_cache_match_info_producer_name: Option<String>,
    /// Ignored: a request's state ends with the request.
    #[serde(rename = "contextTTL")]
    context_ttl: Option<Value>,
    /// Ignored: nothing is predicted in mid-answer.
    sampling_mean: Option<f64>,
    /// Ignored: nothing is predicted in mid-answer.
    max_decode_token_samples_for_prediction: Option<i64>,
}

impl Plugin for PredictedLatencyProducer {
    type Config = Config;

    fn build(config: Config, setup: &mut Setup<'_>) -> Result<Self, Error> {
        let is_factor = config.slo_buffer_factor > 0.0 && config.slo_buffer_factor.is_finite();
        InvalidParameter::check("sloBufferFactor", is_factor, "must be more than 0")?;
        if config.use_encoder_cache_features {
            setup.warn("useEncoderCacheFeatures is ignored: the encoder's cache is not modelled");
        }
        let prefix = setup.needs(config.prefix_match_info_producer_name.as_deref());
        Ok(Self {
            tracker: Tracker::new(config, prefix, setup),
            prediction: setup.produces(),
            running_goals: setup.lasting_state(RwLock::default),
            running_goal: setup.request_state(),
            record: setup.request_state(),
            metrics: LatencyMetrics::new(setup),
        })
    }
}

#[async_trait]
impl DataProducer for PredictedLatencyProducer {
    async fn produce(
        &self,
        request: &InferenceRequest,
        state: &mut RequestState,
        candidates: &[Candidate<'_>],
    ) -> Result<(), Error> {
        if let Some(prediction) = self.predict(request, state, candidates) {
            state.insert(self.prediction, prediction);
        }
        Ok(())
    }
}

impl PredictedLatencyProducer {
    fn predict(
        &self,
        request: &InferenceRequest,
        state: &RequestState,
        candidates: &[Candidate<'_>],
    ) -> Option<LatencyPrediction> {
        let (config, fleet) = (&self.tracker.config, self.tracker.fleet.read());
        if !(config.predict_in_produce && fleet.engine.is_learned()) {
            return None;
        }
        let now = fleet.seconds(self.tracker.host.now());
        let (prefix, tokens) = (self.tracker.prefix(state), request.prompt.tokens() as f64);
        let (goals, running_goals) = (self.goals(request), self.running_goals.read());
        let answer_tokens =
            fleet.typical.answer_tokens.min(request.max_output_tokens.unwrap_or(u64::MAX) as f64);
        let unseen_steps = if request.is_streaming { 0.0 } else { (answer_tokens - 1.0).max(0.0) };

        let latency = |candidate: &Candidate<'_>| {
            let (load, endpoint) = (PodLoad::of(candidate, &fleet, now), candidate.endpoint());
            let role = config.endpoint_role_label.as_deref().and_then(|it| endpoint.label(it));
            let decodes = role != Some("prefill");
            let per_token = load.token_time(&fleet, tokens);
            let prefill = fleet.engine.prefill(prefix.tokens(candidate) as f64, tokens);
            let unseen = if decodes { unseen_steps * per_token } else { 0.0 };
            let per_token_goal = goals.per_token.filter(|_| decodes).map(|own| {
                let goal = running_goals.strictest(endpoint.key()).map_or(own, |it| it.min(own));
                seconds(goal.as_secs_f64() * config.slo_buffer_factor)
            });
            let first_token = load.first_token_time(prefill) + unseen;
            Latency::new(
                PredictedTime::new(seconds(first_token), goals.first_token),
                PredictedTime::new(seconds(per_token), per_token_goal),
            )
        };
        Some(candidates.iter().map(latency).collect())
    }

    fn goals(&self, request: &InferenceRequest) -> Goals {
        let goals = Goals::of(&request.headers);
        Goals { per_token: goals.per_token.filter(|_| self.tracker.config.streaming_mode), ..goals }
    }

    fn enter_goal(&self, state: &mut RequestState, endpoint: EndpointKey, goal: Duration) {
        self.running_goals.write().add(endpoint, goal);
        state.insert(self.running_goal, (endpoint, goal));
    }

    fn withdraw_goal(&self, state: &mut RequestState) -> Option<Duration> {
        let (endpoint, goal) = state.remove(self.running_goal)?;
        self.running_goals.write().remove(endpoint, goal);
        Some(goal)
    }
}

impl PreRequest for PredictedLatencyProducer {
    fn pre_request(
        &self,
        request: &InferenceRequest,
        state: &mut RequestState,
        departure: &mut Departure<'_>,
    ) -> Result<(), Error> {
        let (prefiller, decoder) = (departure.prefiller().first(), departure.primary().first());
        let predicted = state.get(self.prediction).and_then(|prediction| {
            Some(Latency::new(
                prediction.on(prefiller)?.first_token,
                prediction.on(decoder)?.per_token,
            ))
        });
        let record = match state.remove(self.record) {
            Some(record) => record.retried(predicted),
            None => Record::new(self.goals(request), predicted),
        };
        if let Some(goal) = record.goals.per_token {
            self.enter_goal(state, decoder.endpoint().key(), goal);
        }
        state.insert(self.record, record);
        self.tracker.pre_request(request, state, departure)
    }

    fn on_attempt_failed(
        &self,
        request: &InferenceRequest,
        state: &mut RequestState,
        endpoint: &Endpoint,
    ) {
        self.withdraw_goal(state);
        self.tracker.on_attempt_failed(request, state, endpoint);
    }
}

impl PostResponse for PredictedLatencyProducer {
    fn wants_chunks(&self) -> bool {
        true
    }

    fn on_headers(
        &self,
        request: &InferenceRequest,
        state: &mut RequestState,
        response: &InferenceResponse<'_>,
        edits: &mut HeaderEdits,
    ) {
        // A fallback may be serving it.
        if let Some(goal) = self.withdraw_goal(state) {
            self.enter_goal(state, response.endpoint.key(), goal);
        }
        self.tracker.on_headers(request, state, response, edits);
    }

    fn on_chunk(
        &self,
        request: &InferenceRequest,
        state: &mut RequestState,
        response: &InferenceResponse<'_>,
    ) {
        if let Some(record) = state.get_mut(self.record) {
            record.on_chunk(response);
        }
        self.tracker.on_chunk(request, state, response);
    }

    fn on_end(
        &self,
        request: &InferenceRequest,
        state: &mut RequestState,
        response: &InferenceResponse<'_>,
        outcome: Outcome,
    ) {
        self.withdraw_goal(state);
        if let Some(record) = state.remove(self.record) {
            self.metrics.count(request, &record, response, outcome);
        }
        self.tracker.on_end(request, state, response, outcome);
    }
}

impl Estimator for PredictedLatencyProducer {
    fn estimate(
        &self,
        request: &InferenceRequest,
        state: &RequestState,
        candidate: &Candidate<'_>,
    ) -> Option<TimeEstimate> {
        self.tracker.estimate(request, state, candidate)
    }

    fn slowdown(&self, endpoint: &Endpoint) -> Option<f64> {
        self.tracker.slowdown(endpoint)
    }

    fn pods_needed(&self, waiting: usize) -> Option<f64> {
        self.tracker.pods_needed(waiting)
    }
}

impl EndpointWatcher for PredictedLatencyProducer {
    fn on_added(&self, endpoint: &Endpoint, metrics: &EndpointMetrics) {
        self.tracker.on_added(endpoint, metrics);
    }

    fn on_scraped(&self, endpoint: &Endpoint, metrics: &EndpointMetrics) {
        self.tracker.on_scraped(endpoint, metrics);
    }

    fn on_removed(&self, endpoint: &Endpoint) {
        self.tracker.on_removed(endpoint);
    }
}

#[cfg(test)]
mod tests {
    use std::mem;

    use warmlane_plugin::{DeltaKind, Deltas, PrefixMatch};
    use warmlane_testkit::{Harness, Pod, Reply, RequestBuilder, request_of_tokens};

    use super::*;

    const TYPE: &str = "predicted-latency-producer";
    const TTFT: &str = "x-llm-d-slo-ttft-ms";
    const TPOT: &str = "x-llm-d-slo-tpot-ms";

    fn stream() -> InferenceRequest {
        let mut request = request_of_tokens(1000);
        request.is_streaming = true;
        request
    }

    /// A producer that has seen each pod give a first token in 200 ms, and 20 more at 20 ms each.
    async fn taught(parameters: &str, pods: &[Pod]) -> Harness {
        let (mut producer, request) = (Harness::new(TYPE, parameters), stream());
        let (hooks, mut deltas) = (producer.role::<dyn PostResponse>(), Deltas::default());
        deltas.push(0, DeltaKind::Text, "word");
        for pod in pods {
            let watcher = producer.role::<dyn EndpointWatcher>();
            watcher.on_added(pod.endpoint(), &EndpointMetrics::default());
        }
        for pod in (0..pods.len()).cycle().take(100) {
            producer.pre_request(&request, pods, &[pod]);
            let mut response = InferenceResponse::pending("id", pods[pod].endpoint());
            (response.is_streaming, response.deltas) = (true, &deltas);
            for milliseconds in [200].into_iter().chain([20; 20]) {
                tokio::time::advance(Duration::from_millis(milliseconds)).await;
                hooks.on_chunk(&request, producer.state(), &response);
            }
            hooks.on_end(&request, producer.state(), &response, Outcome::Completed);
        }
        producer
    }

    fn predict(producer: &mut Harness, request: &InferenceRequest, pods: &[Pod]) -> Vec<Latency> {
        let prediction = producer.produce(request, pods).produced::<LatencyPrediction>().unwrap();
        (0..pods.len()).map(|at| prediction.on(&pods[at].candidate(at)).unwrap()).collect()
    }

    #[track_caller]
    fn assert_near(time: PredictedTime, milliseconds: f64) {
        let ratio = time.predicted.as_secs_f64() * 1000.0 / milliseconds;
        assert!((0.9..1.1).contains(&ratio), "{time:?}");
    }

    #[tokio::test(start_paused = true)]
    async fn predicts_what_it_has_seen_less_what_is_cached_and_plus_what_is_queued() {
        let pods = Pod::many(3);
        let mut producer = taught("", &pods).await;
        producer.pre_request(&stream(), &pods, &[2]);
        producer.plant(PrefixMatch::new(100, 10, vec![0, 10, 0]));
        let [cold, warm, busy] = predict(&mut producer, &stream(), &pods)[..] else { panic!() };
        assert_near(cold.first_token, 200.0);
        assert_near(cold.per_token, 20.0);
        assert!(warm.first_token.predicted < cold.first_token.predicted / 2, "{warm:?}");
        assert!(busy.first_token.predicted > cold.first_token.predicted * 3 / 2, "{busy:?}");
        assert!(!cold.has_goal());
        let estimator = producer.role::<dyn Estimator>();
        assert!(estimator.estimate(&stream(), producer.state(), &pods[0].candidate(0)).is_some());
    }

    #[tokio::test(start_paused = true)]
    async fn a_client_that_does_not_stream_waits_for_the_whole_answer() {
        let (pods, mut request) = (Pod::many(1), request_of_tokens(1000));
        request.max_output_tokens = Some(11);
        assert_near(predict(&mut taught("", &pods).await, &request, &pods)[0].first_token, 400.0);
    }

    #[tokio::test(start_paused = true)]
    async fn predicts_nothing_before_it_has_learned_or_if_told_not_to() {
        let pods = Pod::many(1);
        for mut producer in [Harness::new(TYPE, ""), taught("predictInProduce: false", &pods).await]
        {
            assert_eq!(producer.produce(&stream(), &pods).produced::<LatencyPrediction>(), None);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_goal_per_token_is_scaled_and_yields_to_a_stricter_one_that_is_running() {
        let pods = [Pod::new("a"), Pod::new("b"), Pod::new("c").label("role", "prefill")];
        let parameters = "{streamingMode: true, sloBufferFactor: 0.5, endpointRoleLabel: role}";
        let mut producer = taught(parameters, &pods).await;
        let goals = |producer: &mut Harness, request: &InferenceRequest| -> Vec<_> {
            let latencies = predict(producer, request, &pods).into_iter();
            latencies.map(|it| it.per_token.goal.map(|goal| goal.as_millis())).collect()
        };
        let [strict, lax] = ["40", "100"].map(|goal| stream().with_header(TPOT, goal));
        producer.pre_request(&strict, &pods, &[1]);
        let mut state = mem::take(producer.state());
        assert_eq!(goals(&mut producer, &lax), [Some(50), Some(20), None]);
        assert_eq!(goals(&mut producer, &stream()), [None; 3]);

        let (hooks, response) = (
            producer.role::<dyn PostResponse>(),
            InferenceResponse::pending("id", pods[0].endpoint()),
        );
        hooks.on_headers(&strict, &mut state, &response, &mut HeaderEdits::default());
        assert_eq!(goals(&mut producer, &lax), [Some(20), Some(50), None]);
        hooks.on_end(&strict, &mut state, &response, Outcome::Cancelled);
        assert_eq!(goals(&mut producer, &lax), [Some(50), Some(50), None]);

        producer.pre_request(&strict, &pods, &[1]);
        let hook = producer.role::<dyn PreRequest>();
        hook.on_attempt_failed(&strict, producer.state(), pods[1].endpoint());
        assert_eq!(goals(&mut producer, &lax), [Some(50), Some(50), None]);
        assert_eq!(goals(&mut producer.reload("streamingMode: false"), &lax), [None; 3]);
    }

    #[tokio::test(start_paused = true)]
    async fn exports_what_it_predicted_on_the_pick() {
        let pods = Pod::many(1);
        let mut producer = taught("", &pods).await;
        producer.serve(stream(), &pods, &Reply::streamed(["a", "b"]));
        let sum = |kind| {
            let name = format!("llm_d_epp_request_predicted_{kind}_seconds_sum");
            producer.metric(&name, &[("target_model_name", "test-model")])
        };
        assert!((0.18..0.22).contains(&sum("ttft")) && (0.018..0.022).contains(&sum("tpot")));
    }

    #[test]
    fn counts_the_goals_that_are_missed() {
        let paced = || Reply::streamed(["a", "b", "c"]).paced(Duration::from_millis(100));
        for (headers, reply, missed) in [
            (&[(TTFT, "50"), (TPOT, "150")][..], paced(), [1, 0]),
            (&[(TTFT, "250"), (TPOT, "90")], paced(), [0, 1]),
            (&[(TPOT, "90")], paced().usage(1000, 5), [0, 0]),
            (&[], paced(), [0, 0]),
        ] {
            let mut producer = Harness::new(TYPE, "streamingMode: true");
            let request =
                headers.iter().fold(stream(), |it, header| it.with_header(header.0, header.1));
            producer.serve(request, &Pod::many(1), &reply);
            let count =
                |kind| producer.metric("llm_d_epp_request_slo_violation_total", &[("type", kind)]);
            assert_eq!(
                Vec::from(["ttft", "tpot"].map(count)),
                missed.map(f64::from),
                "{headers:?}"
            );
        }
    }

    #[test]
    fn checks_its_parameters() {
        let refusal = Harness::refusal(TYPE, "sloBufferFactor: 0");
        assert_eq!(refusal, "sloBufferFactor: must be more than 0");
        for ignored in [
            "contextTTL: 90s",
            "contextTTL: 90000000000",
            "{samplingMean: 10, maxDecodeTokenSamplesForPrediction: 3}",
            "{inFlightLoadProducerName: a, encoderCacheMatchInfoProducerName: b}",
        ] {
            assert_eq!(Harness::new(TYPE, ignored).required_producers().len(), 1);
        }
        assert_eq!(
            Harness::new(TYPE, "useEncoderCacheFeatures: true").warnings(),
            ["useEncoderCacheFeatures is ignored: the encoder's cache is not modelled"]
        );
    }
}
