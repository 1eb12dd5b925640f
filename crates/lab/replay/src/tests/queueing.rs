//! Replays with flow control on.

use std::time::Duration;

use warmlane_plugin::{Error, Plugin, Setup, UsageLimitPolicy, config, register};
use warmlane_workload::{Conversation, Generator, Workload};

use super::{conversation, turn};
use crate::{Fleet, Replay, ReplayError, Report};

const FLOW_CONTROL: &str = include_str!("../../configs/profiles/flow-control.yaml");

fn replay(
    workload: &Workload,
    pods: u16,
    profile: &str,
    speed: f64,
) -> Result<Report, ReplayError> {
    let (fleet, profile) = (&Fleet { pods, ..Fleet::default() }, profile.as_bytes());
    Replay { workload, fleet, profile_name: "test", profile, speed, seed: 1 }.run(|| ())
}

/// Requests with these lengths of prompt and answer, all at once, for one pod that takes one at a time.
fn one_at_a_time(lengths: &[(u32, u32)], ttl: &str) -> Report {
    let profile = format!(
        "{{apiVersion: llm-d.ai/v1alpha1, kind: EndpointPickerConfig, featureGates: [flowControl],
          plugins: [{{type: concurrency-detector, parameters: {{maxConcurrency: 1}}}}],
          flowControl: {{saturationDetector: {{pluginRef: concurrency-detector}}, defaultRequestTTL: {ttl}}}}}"
    );
    let lone = |(id, &(prompt, answer))| Conversation {
        start: Duration::ZERO,
        turns: vec![turn(0, &[(id, prompt)], (0, answer))],
    };
    replay(&Workload::new((1..).zip(lengths).map(lone).collect()), 1, &profile, 1.0).unwrap()
}

#[test]
fn a_queued_request_goes_the_moment_that_there_is_room_or_else_expires() {
    let alone = one_at_a_time(&[(100, 500)], "0s").samples[0];
    // The engine refuses the second, which must make room at once as well.
    let report = one_at_a_time(&[(100, 500), (500_000, 1), (100, 500)], "0s");
    assert_eq!((report.refused, report.samples[1].ttft), (1, alone.e2e + alone.ttft));

    let report = one_at_a_time(&[(100, 500); 3], "5s");
    assert!((2.5..5.0).contains(&alone.e2e.as_secs_f64()));
    assert_eq!((report.samples.len(), report.refused), (2, 1));
}

#[config]
struct Shut {}

impl Plugin for Shut {
    type Config = Self;

    fn build(config: Self, _: &mut Setup<'_>) -> Result<Self, Error> {
        Ok(config)
    }
}

impl UsageLimitPolicy for Shut {
    fn ceiling(&self, _: i32) -> f64 {
        0.0
    }
}

register!("shut", Shut: UsageLimitPolicy);

#[test]
fn a_queue_that_never_moves_ends_the_replay_by_its_ttl_or_with_an_error() {
    let workload = conversation(vec![turn(0, &[(1, 10)], (2, 1)), turn(7200, &[(1, 10)], (2, 1))]);
    let with_ttl = |ttl| {
        let profile = format!(
            "{{apiVersion: llm-d.ai/v1alpha1, kind: EndpointPickerConfig, plugins: [{{type: shut}}],
              featureGates: [flowControl],
              flowControl: {{usageLimitPolicyPluginRef: shut, defaultRequestTTL: {ttl}}}}}"
        );
        replay(&workload, 1, &profile, 1.0)
    };
    assert_eq!(with_ttl("10s").unwrap().refused, 2);
    assert!(matches!(with_ttl("0s"), Err(ReplayError::Stalled)));
}

/// The measurement of docs/flow-control.md, for half as long and with a TTL to match.
#[test]
fn at_three_times_capacity_priority_fairness_and_throughput_hold() {
    /// What the default fleet completes at most of this workload without a queue, in a second.
    const PEAK_REQUESTS: f64 = 40.0;
    const PEAK_TOKENS: f64 = 170_000.0;
    let profile = FLOW_CONTROL.replace("\nflowControl:", "\nflowControl:\n  defaultRequestTTL: 5s");
    let classes = ["high:1,objective=interactive", "a:2,tenant=a", "b:3,tenant=b", "c:4,tenant=c"];
    let at = |load: f64, requests| {
        let classes = classes.map(|class| class.parse().unwrap()).to_vec();
        let workload = Generator::NoReuse.generate(requests, 1).with_classes(classes, 1);
        replay(&workload, 8, &profile, load * PEAK_REQUESTS).unwrap()
    };
    let (calm, mut overloaded) = (at(0.5, 1500).of_class(0), at(3.0, 12_000));

    let rates = [1, 2, 3].map(|tenant| overloaded.of_class(tenant).requests_per_second);
    assert!(rates.iter().all(|rate| rates.iter().all(|other| *rate < 1.1 * other)), "{rates:?}");
    let throughput = overloaded.of_all_classes().tokens_per_second;
    assert!(throughput > 0.95 * PEAK_TOKENS, "{throughput}");
    // The first seconds, in which every free place is taken at once, would outweigh so short a run.
    overloaded.samples.retain(|sample| sample.arrival >= overloaded.steady.start);
    let high = overloaded.of_class(0);
    let [p90, calm_p90] = [high, calm].map(|class| class.ttft_ms.unwrap().p90);
    assert!(high.refused == 0 && p90 < 2.0 * calm_p90, "{high:?} {calm:?}");
}

#[test]
fn a_replay_gives_the_same_result_inside_a_task() {
    let slowest = || one_at_a_time(&[(100, 5); 300], "0s").samples.last().unwrap().ttft;
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    assert_eq!(runtime.block_on(async { slowest() }), slowest());
}
