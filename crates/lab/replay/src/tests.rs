mod prediction;
mod queueing;
mod scaling;
mod sharing;

use std::collections::BTreeSet;
use std::time::Duration;

use parking_lot::Mutex;
use warmlane_plugin::{
    Error, HeaderEdits, Host, InferenceRequest, InferenceResponse, Outcome, Plugin, PostResponse,
    RequestState, Setup, config, register,
};
use warmlane_workload::{Conversation, Generator, Segment, Turn, Workload};
use {
    warmlane_cost as _, warmlane_failures as _, warmlane_flow as _, warmlane_labels as _,
    warmlane_load as _, warmlane_parsers as _, warmlane_pickers as _, warmlane_precise as _,
    warmlane_prefix as _, warmlane_profiles as _, warmlane_scraping as _,
};

use crate::{Fleet, Replay, Report};

fn replay(workload: &Workload, fleet: &Fleet, plugins: &str, seed: u64) -> Report {
    let profile = format!(
        "{{apiVersion: llm-d.ai/v1alpha1, kind: EndpointPickerConfig, plugins: [{plugins}]}}"
    );
    let mut ended = 0;
    let replay = Replay {
        workload,
        fleet,
        profile_name: "test",
        profile: profile.as_bytes(),
        speed: 2.0,
        seed,
    };
    let report = replay.run(|| ended += 1).unwrap();
    assert_eq!(ended, workload.requests());
    report
}

fn turn(think_seconds: u64, prompt: &[(u64, u32)], answer: (u64, u32)) -> Turn {
    let segment = |&(id, tokens): &(u64, u32)| Segment { id, tokens };
    Turn {
        think_time: Duration::from_secs(think_seconds),
        prompt: prompt.iter().map(segment).collect(),
        answer: segment(&answer),
        is_streaming: true,
        asks_for_usage: true,
    }
}

fn conversation(turns: Vec<Turn>) -> Workload {
    Workload::new(vec![Conversation { start: Duration::from_secs(10), turns }])
}

#[test]
fn a_turn_waits_for_its_answer_and_finds_it_cached() {
    let workload = conversation(vec![
        turn(0, &[(1, 2048)], (2, 100)),
        turn(7200, &[(1, 2048), (2, 100), (3, 20)], (4, 1)),
    ]);
    let report = replay(&workload, &Fleet::default(), "{type: prefix-cache-scorer}", 1);
    let [first, second] = report.samples[..] else { panic!("{report:?}") };
    // The published fit: 10.3 ms a request, 6.47 a step and 0.0198 a token.
    assert_eq!((first.arrival, first.ttft.as_micros()), (Duration::from_secs(5), 57_320));
    assert_eq!(second.arrival, first.arrival + first.e2e + Duration::from_hours(1));
    assert_eq!((second.pod, second.cached_tokens), (first.pod, 2144));
    assert_eq!(report.ceiling.to_bits(), report.hit_rate().to_bits());
}

#[test]
fn the_seed_decides_everything() {
    let workload = Generator::Agents.generate(6, 1);
    let run = |seed| replay(&workload, &Fleet::default(), "{type: queue-scorer}", seed);
    assert_eq!(run(1), run(1));
    assert_ne!(run(1), run(2));
}

#[test]
fn routing_by_prefix_reaches_the_ceiling_that_chance_misses() {
    let workload = Generator::Chat.generate(12, 1);
    let [by_prefix, by_chance] = ["{type: prefix-cache-scorer}", "{type: random-picker}"]
        .map(|plugins| replay(&workload, &Fleet::default(), plugins, 1));
    assert!(by_prefix.hit_rate() > 0.99 * by_prefix.ceiling && by_prefix.ceiling > 0.9);
    assert!(by_chance.hit_rate() < 0.5 * by_chance.ceiling);
}

#[test]
fn pods_have_a_zone_to_select() {
    let filter = "{type: label-selector-filter, parameters: {matchLabels: {zone: b}}}";
    let report = replay(&Generator::Chat.generate(6, 1), &Fleet::default(), filter, 1);
    let pods: BTreeSet<_> = report.samples.iter().map(|sample| sample.pod).collect();
    assert_eq!(pods, BTreeSet::from([1, 4, 7]));
}

#[test]
fn what_can_never_fit_is_refused_and_the_conversation_goes_on() {
    let workload =
        conversation(vec![turn(0, &[(1, 500_000)], (2, 1)), turn(0, &[(3, 10)], (4, 1))]);
    let report = replay(&workload, &Fleet::default(), "{type: queue-scorer}", 1);
    assert_eq!((report.refused, report.samples.len()), (1, 1));
}

#[test]
fn a_slower_pod_takes_that_much_longer() {
    let workload = conversation(vec![turn(0, &[(1, 5000)], (2, 50))]);
    let e2e = |slowdown| {
        let fleet = Fleet { slowdowns: vec![slowdown], ..Fleet::default() };
        replay(&workload, &fleet, "{type: queue-scorer}", 1).e2e_ms().mean
    };
    assert!((e2e(3.0) / e2e(1.0) - 3.0).abs() < 1e-4);
}

/// Notes whether each response had headers before its end, and its input and cached tokens.
struct Spy(Host, Mutex<Option<std::time::Instant>>);

type Sighting = (bool, Option<u64>, Option<u64>);

static SIGHTINGS: Mutex<Vec<Sighting>> = Mutex::new(Vec::new());

#[config]
struct Config {}

impl Plugin for Spy {
    type Config = Config;

    fn build(_: Config, setup: &mut Setup<'_>) -> Result<Self, Error> {
        Ok(Self(setup.host().clone(), Mutex::default()))
    }
}

impl PostResponse for Spy {
    fn on_headers(
        &self,
        _: &InferenceRequest,
        _: &mut RequestState,
        _: &InferenceResponse<'_>,
        _: &mut HeaderEdits,
    ) {
        *self.1.lock() = Some(self.0.now());
    }

    fn on_end(
        &self,
        _: &InferenceRequest,
        _: &mut RequestState,
        response: &InferenceResponse<'_>,
        _: Outcome,
    ) {
        let had_early_headers = *self.1.lock() < Some(self.0.now());
        SIGHTINGS.lock().push((
            had_early_headers,
            response.usage.input_tokens,
            response.usage.cached_tokens,
        ));
    }
}

register!("spy", Spy: PostResponse);

#[test]
fn the_router_learns_only_what_it_would_in_production() {
    let asking = turn(0, &[(1, 10)], (2, 5));
    let not_asking = Turn { asks_for_usage: false, ..asking.clone() };
    let workload =
        conversation(vec![asking, not_asking.clone(), Turn { is_streaming: false, ..not_asking }]);
    for (reports_usage, reports_cached_tokens, input, cached) in
        [(true, true, Some(10), Some(0)), (true, false, Some(10), None), (false, true, None, None)]
    {
        replay(
            &workload,
            &Fleet { reports_usage, reports_cached_tokens, ..Fleet::default() },
            "{type: spy}",
            1,
        );
        assert_eq!(
            std::mem::take(&mut *SIGHTINGS.lock()),
            [(true, input, cached), (true, None, None), (false, input, cached)]
        );
    }
}

#[test]
fn events_predict_a_full_cache_that_others_use_too() {
    let workload = Generator::Chat.generate(40, 1);
    let mut fleet = Fleet { pods: 2, bypass_share: 0.25, bytes_per_token: 3, ..Fleet::default() };
    fleet.engine.kv_blocks = 2500;
    let precise = "{type: precise-prefix-cache-producer}, {type: time-cost-scorer, \
                   parameters: {prefixMatchInfoProducerName: precise-prefix-cache-producer}}";
    let [approximate, precise] =
        ["{type: time-cost-scorer}", precise].map(|plugins| replay(&workload, &fleet, plugins, 1));
    assert!(precise.bypassed > 0 && precise.bypassed == approximate.bypassed);
    let errors = [approximate, precise].map(|report| report.prediction_error().unwrap());
    assert!(errors[0] > 0.1 && errors[1] < 0.02, "{errors:?}");
}

#[test]
fn a_request_is_retried_past_pods_that_cannot_be_reached() {
    let turns = (0..20).map(|number| turn(1, &[(number, 500)], (100 + number, 5))).collect();
    let fleet = Fleet { pods: 3, unreachable_pods: 2, ..Fleet::default() };
    let report = replay(&conversation(turns), &fleet, "{type: time-cost-scorer}", 1);
    assert_eq!(report.samples.iter().map(|sample| sample.pod).collect::<Vec<_>>(), [2; 20]);
}
