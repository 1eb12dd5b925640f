mod engines;
mod verification;

use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use warmlane_plugin::PodResponse;
use warmlane_testkit::{Harness, Pod, Reply, TestWorld, candidates, post};

use self::engines::{Engines, Overflow, stored, stored_with};
use super::*;

const TYPE: &str = "precise-prefix-cache-producer";
const REPLAYING: &str = "kvEventsConfig: {podDiscoveryConfig: {replaySocketPort: 5600}}";

/// The producer, and two pods whose blocks have two tokens.
struct Fleet {
    producer: Harness,
    engines: Arc<Engines>,
    pods: [Pod; 2],
    world: TestWorld,
}

impl Fleet {
    async fn start(parameters: &str, engines: Arc<Engines>) -> Self {
        Self::start_in(TestWorld::new(), parameters, engines).await
    }

    async fn start_in(world: TestWorld, parameters: &str, engines: Arc<Engines>) -> Self {
        world.set_zmq(engines.clone());
        let producer = Harness::in_world(&world, TYPE, parameters);
        let fleet =
            Self { producer, engines, pods: [Pod::new("a-rank-0"), Pod::new("a-rank-1")], world };
        fleet.announce().await;
        fleet
    }

    async fn announce(&self) {
        for pod in &self.pods {
            self.producer
                .role::<dyn EndpointWatcher>()
                .on_added(pod.endpoint(), &EndpointMetrics::default());
        }
        let worker = self.producer.role::<dyn Worker>();
        self.world.host().spawn(async move { worker.run().await.unwrap() });
        self.wait(0).await;
    }

    /// Lets the tasks run.
    async fn wait(&self, seconds: u64) {
        self.world.host().sleep(Duration::from_millis(1000 * seconds + 1)).await;
    }

    /// What each pod is said to hold of the tokens 1 to 9, if the approximate index believes in 3.
    async fn held(&mut self) -> Vec<u64> {
        self.wait(0).await;
        *self.producer.state() = RequestState::default();
        self.producer.plant(PrefixMatch::new(1, 9, vec![3, 3])).produce(&prompt(9), &self.pods);
        let prefix = self.producer.produced::<PrefixMatch>().unwrap();
        candidates(&self.pods).iter().map(|pod| prefix.tokens(pod)).collect()
    }

    fn count(&self, name: &str, label: &str, value: &str) -> String {
        self.producer.metric(name, &[(label, value)]).to_string()
    }
}

fn prompt(tokens: u32) -> InferenceRequest {
    post("/v1/completions", &format!(r#"{{"prompt": {:?}}}"#, (1..=tokens).collect::<Vec<_>>()))
}

#[tokio::test(start_paused = true)]
async fn events_replace_the_approximate_match_pod_by_pod() {
    let mut fleet = Fleet::start("", Arc::default()).await;
    assert_eq!(fleet.held().await, [3, 3]);
    fleet.engines.publish(0, stored(1..3));
    assert_eq!(fleet.held().await, [2, 3]);
    fleet.engines.publish(1, stored(1..11));
    assert_eq!(fleet.held().await, [2, 8], "the last token is never cached");
    let bases = ["no_events", "partial", "exact"];
    assert_eq!(bases.map(|it| fleet.count("warmlane_kv_matches_total", "basis", it)), ["1"; 3]);
}

#[tokio::test(start_paused = true)]
async fn a_pick_counts_from_its_departure_to_its_end() {
    for (parameters, meanwhile) in [("", 8), ("speculativeIndexing: false", 2)] {
        let mut fleet = Fleet::start(parameters, Arc::default()).await;
        fleet.engines.publish(0, stored(1..3));
        fleet.held().await;
        fleet.producer.pre_request(&prompt(9), &fleet.pods, &[0]);
        let mut state = std::mem::take(fleet.producer.state());
        assert_eq!(fleet.held().await[0], meanwhile);

        let response = InferenceResponse::pending("", fleet.pods[0].endpoint());
        fleet.producer.role::<dyn PostResponse>().on_end(
            &prompt(9),
            &mut state,
            &response,
            Outcome::Cancelled,
        );
        assert_eq!(fleet.held().await[0], 2);
    }
}

#[tokio::test(start_paused = true)]
async fn a_gap_is_replayed_or_else_the_approximate_index_fills_in() {
    for (parameters, held, resets) in [(REPLAYING, 6, "0"), ("", 3, "1")] {
        let mut fleet = Fleet::start(parameters, Arc::default()).await;
        fleet.engines.publish(0, stored(1..3));
        fleet.engines.lose(0, stored(3..5));
        fleet.engines.publish(0, stored(5..7));
        assert_eq!(fleet.held().await[0], held);
        assert_eq!(fleet.count("warmlane_kv_index_resets_total", "reason", "gap"), resets);
    }
}

#[tokio::test(start_paused = true)]
async fn a_replay_brings_what_came_before_the_connection_and_after_a_restart() {
    let engines = Arc::<Engines>::default();
    engines.lose(0, stored(1..3));
    engines.lose(0, stored(3..9));
    let mut fleet = Fleet::start(REPLAYING, engines).await;
    assert_eq!(fleet.held().await[0], 8);

    fleet.engines.restart(0);
    assert_eq!(fleet.held().await[0], 3);
    for tokens in [1..3, 3..5, 5..7] {
        fleet.engines.lose(0, stored(tokens));
    }
    fleet.wait(2).await;
    assert_eq!(fleet.held().await[0], 6);
    assert_eq!(fleet.count("warmlane_kv_endpoints", "knowledge", "exact"), "1");
}

#[tokio::test(start_paused = true)]
async fn a_reload_keeps_the_index_and_its_connections() {
    let mut fleet = Fleet::start("", Arc::default()).await;
    fleet.engines.publish(0, stored(1..3));
    fleet.producer = fleet.producer.reload("");
    fleet.announce().await;
    fleet.engines.publish(0, stored(3..5));
    assert_eq!(fleet.held().await[0], 4);

    fleet.producer.role::<dyn EndpointWatcher>().on_removed(fleet.pods[0].endpoint());
    assert_eq!(fleet.held().await[0], 3);
    assert_eq!(
        fleet.count("llm_d_epp_kv_cache_events_active_subscribers", "plugin_name", TYPE),
        "1"
    );
}

#[tokio::test(start_paused = true)]
async fn a_bound_socket_knows_a_pod_by_its_topic_and_skips_the_rest() {
    let mut fleet =
        Fleet::start("kvEventsConfig: {zmqEndpoint: 'tcp://*:5557'}", Arc::default()).await;
    let address = fleet.pods[1].endpoint().address();
    fleet.engines.send_to_listener("kv@a@model", 0, stored(1..3));
    fleet.engines.send_to_listener("kv@b@model", 0, stored(1..3));
    fleet.engines.send_to_listener("kv@a@model", 1, b"junk".to_vec());
    fleet.engines.send_to_listener(&format!("kv@{address}@model"), 0, stored(1..7));
    assert_eq!(fleet.held().await, [2, 6]);
    for reason in ["unknown_endpoint", "unreadable"] {
        assert_eq!(fleet.count("warmlane_kv_events_skipped_total", "reason", reason), "1");
    }
}

#[tokio::test(start_paused = true)]
async fn a_pod_that_serves_new_text_in_silence_is_no_longer_believed() {
    let mut fleet = Fleet::start("", Arc::default()).await;
    fleet.engines.publish(0, stored(1..3));
    fleet.wait(0).await;
    let all_cached = Reply::whole("Hi").usage(600, 1).cached(598);
    fleet.producer.serve(prompt(600), &fleet.pods[1..], &all_cached);
    fleet.producer.serve(prompt(600), &fleet.pods, &Reply::whole("Hi").usage(600, 1).cached(6));
    assert_eq!(fleet.count("warmlane_kv_mispredicted_tokens_total", "plugin_name", TYPE), "4");

    fleet.wait(4).await;
    assert_eq!(fleet.held().await[0], 3);
    assert_eq!(fleet.count("warmlane_kv_endpoints", "knowledge", "silent"), "1");
}

#[tokio::test(start_paused = true)]
async fn tokens_are_asked_for_only_if_they_can_change_the_pick() {
    let text = |text: &str| post("/v1/completions", &format!(r#"{{"prompt": "{text}"}}"#));
    let long = "twenty bytes of text";
    for (parameters, has_events, pods, request, basis) in [
        ("", true, 2, text(long), "partial"),
        ("", false, 2, text(long), "no_events"),
        ("", true, 1, text(long), "skipped"),
        ("", true, 2, text("short"), "skipped"),
        ("", true, 2, post("/v1/embeddings", r#"{"input": "some text to embed"}"#), "unsupported"),
        ("alwaysTokenize: true", true, 1, text(long), "exact"),
    ] {
        let mut fleet = Fleet::start("", Arc::default()).await;
        let rendered = r#"{"token_ids": [1, 2, 3, 4, 5, 6, 7, 8, 9, 10]}"#;
        fleet.world.on_call(move |_| Ok(PodResponse::new(200, rendered.into())));
        if has_events {
            fleet.engines.publish(0, stored(1..5));
        }
        fleet.wait(0).await;
        let mut tokens = Harness::in_world(&fleet.world, "token-producer", parameters);
        let source = tokens.produce(&request, &[]).produced::<RealTokens>().unwrap().0.clone();
        fleet.producer.plant(RealTokens(source)).produce(&request, &fleet.pods[..pods]);

        assert_eq!(fleet.count("warmlane_kv_matches_total", "basis", basis), "1", "{basis}");
        let was_asked = matches!(basis, "partial" | "exact");
        let posts = fleet.world.calls().into_iter().filter(|call| call.json.is_some());
        assert_eq!(posts.count(), usize::from(was_asked));
        // Four of the engine's ten tokens are two of the five that are estimated.
        let held = fleet.producer.produced::<PrefixMatch>().unwrap().most_tokens();
        assert_eq!(held, if was_asked { 2 } else { 0 });
    }
}

#[test]
fn settings_that_cannot_work_are_refused() {
    let tiers = |list: &str| format!("indexerConfig: {{kvCacheBackendConfigs: [{list}]}}");
    for (parameters, problem) in [
        ("kvEventsConfig: {zmqEndpoint: 'ipc://events'}".into(), "must be an address to listen on"),
        ("kvEventsConfig: {discoverPods: false}".into(), "no event could come"),
        (tiers("{name: gpu, weight: 2}"), "each weight must be from 0 to 1"),
        (tiers(&"{name: a, weight: 1},".repeat(8)), "may list at most 7 tiers"),
    ] {
        let refusal = Harness::refusal(TYPE, &parameters);
        assert!(refusal.contains(problem), "{refusal}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_long_replay_is_asked_for_again_wherever_the_engine_drops_some() {
    for overflow in [Overflow::DropsTheRest, Overflow::DropsAllButTheMarker, Overflow::DropsSome] {
        let engines = Arc::<Engines>::default();
        *engines.overflow.lock() = Some(overflow);
        for tokens in [1..3, 3..5, 5..7] {
            engines.lose(0, stored(tokens));
            (0..1100).for_each(|_| engines.lose(0, stored(1..1)));
        }
        engines.lose(0, stored(7..9));
        let mut fleet = Fleet::start(REPLAYING, engines).await;
        fleet.wait(10).await;
        assert_eq!(fleet.held().await[0], 8, "{overflow:?}");

        fleet.engines.publish(0, stored(1..1));
        assert_eq!(fleet.held().await[0], 8, "{overflow:?}");
        assert_eq!(fleet.count("warmlane_kv_index_resets_total", "reason", "gap"), "0");
        assert_eq!(fleet.count("warmlane_kv_replays_total", "result", "failed"), "0");
    }
}

#[tokio::test(start_paused = true)]
async fn the_ranks_of_a_groups_second_pod_are_heard_whether_or_not_its_ports_make_up_for_them() {
    // The engines are the ranks 8 and 9, and listen on 5557 and 5558 either way.
    for (events, replay) in [(5549, 5592), (5557, 5600)] {
        let (world, engines) = (TestWorld::new(), Arc::<Engines>::default());
        let ranks = AtomicU8::new(8);
        world.on_call(move |_| {
            let rank = ranks.fetch_add(1, Relaxed);
            let page =
                format!("vllm:num_requests_running{{engine=\"{rank}\",model_name=\"m\"}} 0\n");
            Ok(PodResponse::new(200, page.into()))
        });
        engines.lose(0, stored(1..3));
        let ports = format!("socketPort: {events}, replaySocketPort: {replay}");
        let parameters = format!("kvEventsConfig: {{podDiscoveryConfig: {{{ports}}}}}");
        let mut fleet = Fleet::start_in(world, &parameters, engines).await;
        fleet.engines.publish(1, stored(1..7));
        assert_eq!(fleet.held().await, [2, 6]);
    }
}

#[tokio::test(start_paused = true)]
async fn each_of_sglangs_slower_tiers_weighs_less_and_an_unknown_one_least() {
    let mut held = Vec::new();
    for medium in ["GPU", "CPU_PINNED", "DISK", "EXTERNAL", "TAPE"] {
        let mut fleet = Fleet::start("", Arc::default()).await;
        fleet.engines.publish(0, stored(1..3));
        fleet.engines.publish(0, stored_with(3..9, medium, ""));
        held.push(fleet.held().await[0]);
    }
    assert_eq!(held, [8, 7, 6, 4, 3]);
}

#[tokio::test(start_paused = true)]
async fn what_is_in_cpu_memory_is_told_apart_and_never_inferred() {
    let mut fleet = Fleet::start("", Arc::default()).await;
    let tiers = async |fleet: &mut Fleet| {
        fleet.held().await;
        let prefix = fleet.producer.produced::<PrefixMatch>().unwrap();
        let tiers = candidates(&fleet.pods).into_iter().map(|pod| prefix.tiers(&pod).unwrap());
        tiers.map(|it| (it.tokens, it.cpu_tokens)).collect::<Vec<_>>()
    };
    assert_eq!(tiers(&mut fleet).await, [(0, 0); 2]);
    fleet.engines.publish(0, stored(1..9));
    fleet.engines.publish(0, stored_with(1..5, "CPU", ""));
    fleet.engines.publish(1, stored(1..3));
    fleet.engines.publish(1, stored_with(3..7, "CPU", ""));
    assert_eq!(tiers(&mut fleet).await, [(8, 4), (6, 0)]);
}

#[test]
fn upstreams_newer_settings_load() {
    let parameters = "kvEventsConfig: {tracing: true, podDiscoveryConfig: \
                      {replaySocketPort: -1, snapshotSocketPort: 5757}}";
    assert_eq!(
        Harness::new(TYPE, parameters).warnings(),
        ["snapshotSocketPort has no effect: set replaySocketPort to fetch missed events"]
    );
}
