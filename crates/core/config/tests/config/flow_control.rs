//! The `flowControl` gate and section. This binary has default policies, but no default detector.

use std::time::{Duration, Instant};

use warmlane_plugin::runtime::{Band, Capacity, Queueing};
use warmlane_plugin::{
    Candidate, FairnessPolicy, InferenceRequest, Load, OrderingPolicy, QueuedBand,
    SaturationDetector, UsageLimitPolicy, register,
};

use crate::load;
use crate::plugins::{Plain, Stub};

register!("detector", Stub<Plain>: SaturationDetector + Filter);
register!("ceiling", Stub<Plain>: UsageLimitPolicy, default for dyn UsageLimitPolicy);
register!("fifo", Stub<Plain>: OrderingPolicy, default for dyn OrderingPolicy);
register!("strict", Stub<Plain>: FairnessPolicy, default for dyn FairnessPolicy);
register!("turns", Stub<Plain>: FairnessPolicy);

impl SaturationDetector for Stub<Plain> {
    fn saturation(&self, _: &[Candidate<'_>], _: Load) -> f64 {
        0.0
    }
}

impl UsageLimitPolicy for Stub<Plain> {
    fn ceiling(&self, _: i32) -> f64 {
        1.0
    }
}

impl OrderingPolicy for Stub<Plain> {
    fn due(&self, _: &InferenceRequest, _: Instant, _: Option<Duration>) -> Option<Instant> {
        None
    }
}

impl FairnessPolicy for Stub<Plain> {
    fn next(&self, _: &QueuedBand<'_>) -> usize {
        0
    }
}

const GATE: &str = "featureGates: [flowControl]";

fn queueing(fields: &str) -> Queueing {
    let loaded = load(&[GATE, &format!("flowControl: {{{fields}}}")]).unwrap();
    assert_eq!(loaded.warnings, []);
    loaded.pipeline.flow_control.queueing.unwrap()
}

fn summary(Band { capacity, fairness, ordering, .. }: &Band) -> String {
    format!("{} {} {} {}", capacity.requests, capacity.bytes, fairness.name, ordering.name)
}

#[test]
fn the_gate_alone_gives_a_queue_with_the_defaults() {
    let queueing = queueing("maxBytes: 0");
    assert_eq!(queueing.capacity, Capacity { requests: u64::MAX, bytes: u64::MAX });
    assert_eq!(&*queueing.usage_limit.name, "ceiling");
    assert_eq!([-1, 0].map(|it| summary(queueing.band(it))), ["5000 1000000000 strict fifo"; 2]);
}

#[test]
fn a_band_may_have_its_own_ttl() {
    let queueing = queueing(
        "defaultRequestTTL: 9s, \
         priorityBands: [{priority: 1, defaultRequestTTL: 2s}, {priority: 2, defaultRequestTTL: 0s}]",
    );
    let seconds = [0, 1, 2].map(|priority| queueing.ttl_of(priority).map(|ttl| ttl.as_secs()));
    assert_eq!(seconds, [Some(9), Some(2), None]);
}

#[test]
fn a_template_covers_only_the_priorities_that_are_not_listed() {
    let bands = "priorityBands: [{priority: 7, maxRequests: 0, maxBytes: 1Ki}], \
                 defaultPriorityBand: {maxRequests: '2k', maxBytes: 9, fairnessPolicyRef: turns}";
    let summaries = |fields: &str| {
        let queueing = queueing(fields);
        [7, 0, -1].map(|priority| summary(queueing.band(priority)))
    };
    assert_eq!(
        summaries(bands),
        ["5000 1024 strict fifo", "2000 9 turns fifo", "2000 9 turns fifo"]
    );
    let with_negative = format!("{bands}, defaultNegativePriorityBand: {{maxRequests: 3}}");
    assert_eq!(summaries(&with_negative)[2], "3 1000000000 strict fifo");
}

#[test]
fn the_wait_for_an_empty_pool_follows_the_other_unless_it_is_set() {
    for (fields, seconds) in [
        ("", [Some(60), Some(60)]),
        ("defaultRequestTTL: 5s", [Some(5), Some(5)]),
        ("defaultRequestTTL: 0s", [None, None]),
        ("noEndpointRequestTTL: 0s", [Some(60), None]),
    ] {
        let Queueing { ttl, empty_pool_ttl, .. } = queueing(fields);
        assert_eq!(
            [ttl, empty_pool_ttl],
            seconds.map(|it| it.map(Duration::from_secs)),
            "{fields}"
        );
    }
}

#[test]
fn a_detector_works_without_the_gate_and_without_being_a_filter() {
    let loaded = load(&[
        "plugins: [type: detector]",
        "schedulingProfiles: [name: one]",
        "flowControl: {saturationDetector: {pluginRef: detector}}",
    ])
    .unwrap();
    assert_eq!(loaded.warnings, []);
    assert_eq!(&*loaded.pipeline.flow_control.detector.unwrap().name, "detector");
    assert!(loaded.pipeline.flow_control.queueing.is_none());
    assert!(load(&[GATE]).unwrap().pipeline.flow_control.detector.is_none());
}

#[test]
fn what_nothing_refers_to_gets_a_warning() {
    let warnings = |gate| -> Vec<_> {
        let lines =
            ["plugins: [type: detector, type: turns]", "schedulingProfiles: [name: a]", gate];
        load(&lines).unwrap().warnings.iter().map(ToString::to_string).collect()
    };
    assert_eq!(
        warnings(GATE),
        [
            "p.yaml:1:11: plugins[0]: `detector` is an unused detector: `flowControl.saturationDetector` does not name it",
            "p.yaml:1:27: plugins[1]: `turns` is an unused policy: `flowControl` does not name it",
        ]
    );
    assert!(warnings("")[1].ends_with("is an unused policy: the gate `flowControl` is off"));
}

#[test]
fn every_fault_is_reported() {
    let problems = load(&[
        "flowControl:",
        "  saturationDetector: {pluginRef: scorer}",
        "  maxBytes: -1",
        "  maxRequests: many",
        "  defaultRequestTTL: -1s",
        "  priorityBands:",
        "  - {priority: 1, fairnessPolicyRef: fifo}",
        "  - {priority: 0}",
        "  - {orderingPolicyRef: lifo}",
        GATE,
    ])
    .unwrap_err();
    let expected = [
        "saturationDetector.pluginRef: `scorer` must have the role SaturationDetector",
        "maxBytes: a quantity must not be negative",
        "maxRequests: expected a quantity",
        "defaultRequestTTL: ",
        "priorityBands[0].fairnessPolicyRef: `fifo` must have the role FairnessPolicy",
        "priorityBands[2]: the band on line 8 also has the priority 0",
        "priorityBands[2].orderingPolicyRef: unknown plugin `lifo`",
    ];
    assert_eq!(problems.as_slice().len(), expected.len(), "{problems}");
    for (problem, expected) in problems.as_slice().iter().zip(expected) {
        assert!(problem.to_string().contains(expected), "{problem}");
    }
}
