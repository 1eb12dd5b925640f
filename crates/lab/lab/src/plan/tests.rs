use std::time::Duration;

use warmlane_replay::{Replay, Sample};
use warmlane_trace::Served;
use warmlane_workload::{Generator, Observation};

use super::*;
use crate::testing::{flags, profile};

/// What a recording of `generator` on two pods of `fleet` would say.
fn observe(
    generator: Generator,
    conversations: usize,
    speed: f64,
    fleet: &Fleet,
) -> Vec<Observation> {
    let (workload, profile) =
        (&generator.generate(conversations, 1), &profile("plugins: [{type: queue-scorer}]").text);
    let report = Replay { workload, fleet, profile_name: "test", profile, speed, seed: 1 }
        .run(|| ())
        .unwrap();
    let narrow = |count: usize| u32::try_from(count).unwrap();
    let observation = |it: &Sample| Observation {
        served: Served {
            pod: narrow(it.pod),
            pods: 2,
            kv_tokens: Some(160_000),
            cached_tokens: narrow(it.cached_tokens),
            ..Served::default()
        },
        arrival: it.arrival,
        sent: it.arrival,
        first_token: it.is_streaming.then_some(it.arrival + it.ttft),
        end: it.arrival + it.e2e,
        prompt_tokens: narrow(it.prompt_tokens),
        output_tokens: narrow(it.output_tokens),
        is_complete: true,
    };
    report.samples.iter().map(observation).collect()
}

#[test]
fn the_learned_engine_gives_the_times_of_the_real_one() {
    let mut real = Fleet::default();
    (real.pods, real.engine.kv_blocks) = (2, 10_000);
    (real.engine.step_ms, real.engine.prefill_token_ms, real.engine.decode_token_ms) =
        (20.0, 0.08, 0.15);
    for (generator, conversations, speed) in
        [(Generator::NoReuse, 150, 2.5), (Generator::Agents, 14, 0.1)]
    {
        let recorded = observe(generator, conversations, speed, &real);
        let mut learned = learning::learn(&recorded).unwrap();
        learned.pods = learning::recorded_pods(&recorded).unwrap().unwrap();
        assert_eq!((learned.pods, learned.engine.kv_blocks), (2, 10_000));
        let yaml = learning::to_yaml(&learned);
        let parsed: Fleet = warmlane_yaml::parse(yaml.as_bytes()).unwrap().deserialize().unwrap();
        assert_eq!(parsed.engine, learned.engine);

        let replayed = observe(generator, conversations, speed, &learned);
        let [real, learned] = [recorded, replayed].map(|it| Figures::of_recording(&it));
        let ratios = [
            learned.e2e_ms.mean / real.e2e_ms.mean,
            learned.ttft_ms.unwrap().mean / real.ttft_ms.unwrap().mean,
        ];
        assert!(
            ratios.iter().all(|it| (0.88..1.12).contains(it)),
            "{ratios:?} for {generator} on {yaml}"
        );
    }
}

#[test]
fn a_recording_that_is_too_short_partial_or_of_several_models_is_refused() {
    let mut recorded = observe(Generator::HotPrefix, 3, 1.0, &Fleet::default());
    assert!(learning::learn(&recorded).unwrap_err().to_string().contains("record for longer"));
    for it in &mut recorded {
        it.served.load = 5;
    }
    assert!(
        learning::recorded_pods(&recorded)
            .unwrap_err()
            .to_string()
            .contains("record on every replica")
    );
    recorded[1].served.model = 1;
    assert!(learning::recorded_pods(&recorded).unwrap_err().to_string().contains("?model=NAME"));
}

fn plan(more: &str) -> Results {
    let plan = flags::<Plan>(&format!(
        "--workload no-reuse --conversations 40 --profile least-requests {more}"
    ));
    let mut conversations = plan.inputs.workload().unwrap().conversations().to_vec();
    for (number, conversation) in (0..).zip(&mut conversations) {
        conversation.start = Duration::from_millis(50) * number;
        (conversation.turns[0].prompt[0].tokens, conversation.turns[0].answer.tokens) = (6000, 2);
    }
    plan.results(&Workload::new(conversations)).unwrap()
}

#[test]
fn the_answer_is_the_least_number_that_keeps_up() {
    // A prompt takes 135 ms with its step, and one comes every 50 ms.
    let mut results = plan("--ttft-goal 170ms");
    let tried: Vec<_> =
        results.sizings[0].trials.iter().map(|it| (it.pods, it.meets_slo)).collect();
    assert_eq!(tried, [(2, false), (3, false), (4, true), (5, true), (6, true), (8, true)]);
    assert!(
        results.to_text().ends_with("least-requests needs 4 pods to keep p90 TTFT within 170ms.\n")
    );

    results.sizings.insert(
        0,
        Sizing {
            profile: "<b>".to_owned(),
            pods: Some(6),
            is_too_short: false,
            trials: Vec::new(),
        },
    );
    let page = results.to_html().unwrap();
    assert!(
        page.contains("It wins by 2 pods: &lt;b&gt; needs 6.")
            && page.matches("<circle").count() == 12,
        "{page}"
    );
}

#[test]
fn a_goal_that_idle_pods_miss_ends_the_search() {
    for goal in ["--ttft-goal 100ms", "--token-time-goal 1ms"] {
        let results = plan(goal);
        assert!(results.verdict().starts_with("No number of pods"), "{}", results.to_text());
        assert_eq!(results.sizings[0].trials.last().unwrap().pods, 8);
    }
}
