//! Random flow-control settings, as numbers for the queue model and as YAML for the director.

use std::time::Duration;

use fastrand::Rng;

/// Each has an objective named `p` and the number.
pub(super) const PRIORITIES: [i32; 3] = [-1, 0, 10];

pub(super) const FCFS: &str = "fcfs-ordering-policy";
pub(super) const GLOBAL_STRICT: &str = "global-strict-fairness-policy";
pub(super) const ROUND_ROBIN: &str = "round-robin-fairness-policy";

#[derive(Clone, Copy, Debug)]
pub(super) struct Rules {
    pub(super) is_queueing: bool,
    pub(super) detector: Detector,
    pub(super) ceiling: f64,
    pub(super) ttl: Option<Duration>,
    pub(super) empty_pool_ttl: Option<Duration>,
    pub(super) band: Capacity,
    pub(super) total: Capacity,
    pub(super) fairness: &'static str,
    pub(super) ordering: &'static str,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Detector {
    /// So many requests for each pod.
    Requests(u32),
    /// The queue model does not predict these two, and accepts either answer.
    Hybrid,
    Utilization,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Capacity {
    pub(super) requests: usize,
    pub(super) bytes: usize,
}

impl Rules {
    pub(super) fn draw(rng: &mut Rng) -> Self {
        let mut ttl = || (rng.u8(..5) > 0).then(|| Duration::from_millis(rng.u64(50..800)));
        Self {
            ttl: ttl(),
            empty_pool_ttl: ttl(),
            is_queueing: rng.u8(..5) > 0,
            detector: match rng.u8(..8) {
                0 => Detector::Hybrid,
                1 => Detector::Utilization,
                _ => Detector::Requests(rng.u32(1..=5)),
            },
            ceiling: one_of(rng, &[0.5, 0.75, 1.0, 1.0]),
            band: Capacity { requests: rng.usize(2..16), bytes: rng.usize(1500..8000) },
            total: Capacity { requests: rng.usize(4..24), bytes: rng.usize(3000..12_000) },
            fairness: one_of(rng, &[GLOBAL_STRICT, ROUND_ROBIN, "program-aware-fairness"]),
            ordering: one_of(
                rng,
                &[FCFS, FCFS, "edf-ordering-policy", "slo-deadline-ordering-policy"],
            ),
        }
    }

    pub(super) fn to_yaml(self) -> String {
        let Self { is_queueing, ceiling, band, total, fairness, ordering, .. } = self;
        let detector = match self.detector {
            Detector::Requests(limit) => {
                format!("concurrency-detector, parameters: {{maxConcurrency: {limit}}}")
            }
            Detector::Hybrid => "concurrency-detector, parameters: \
                {concurrencyMode: hybrid, maxConcurrency: 4, maxTokenConcurrency: 200}"
                .to_owned(),
            Detector::Utilization => {
                "utilization-detector, parameters: {queueDepthThreshold: 2}".to_owned()
            }
        };
        let [ttl, empty_pool_ttl] =
            [self.ttl, self.empty_pool_ttl].map(|ttl| ttl.unwrap_or_default().as_millis());
        let objectives = PRIORITIES.map(|it| format!("{{name: p{it}, priority: {it}}}")).join(", ");
        let bands = PRIORITIES.map(|priority| {
            format!(
                "{{priority: {priority}, maxRequests: {}, maxBytes: {}, \
                 fairnessPolicyRef: {fairness}, orderingPolicyRef: {ordering}}}",
                band.requests, band.bytes
            )
        });
        format!(
            "
apiVersion: llm-d.ai/v1alpha1
kind: EndpointPickerConfig
featureGates: [flowControl={is_queueing}]
objectives: [{objectives}]
plugins:
- {{name: detector, type: {detector}}}
- {{type: static-usage-limit-policy, parameters: {{threshold: {ceiling}}}}}
- type: {fairness}
- type: {ordering}
- type: openai-parser
- type: prefix-cache-scorer
- type: active-request-scorer
requestHandler: {{parsers: [{{pluginRef: openai-parser}}]}}
schedulingProfiles:
- {{name: default, plugins: [{{pluginRef: prefix-cache-scorer}}, {{pluginRef: active-request-scorer}}]}}
flowControl:
  saturationDetector: {{pluginRef: detector}}
  usageLimitPolicyPluginRef: static-usage-limit-policy
  defaultRequestTTL: {ttl}ms
  noEndpointRequestTTL: {empty_pool_ttl}ms
  maxRequests: {}
  maxBytes: {}
  priorityBands: [{}]
",
            total.requests,
            total.bytes,
            bands.join(", ")
        )
    }
}

pub(super) fn one_of<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}
