use warmlane_plugin::{Deltas, Prompt};
use warmlane_testkit::{Harness, Pod, Reply, request_with_prompt};

use super::*;

/// The producer with two pods, driven through requests one at a time.
struct Fixture {
    harness: Harness,
    pods: Vec<Pod>,
    request: InferenceRequest,
}

/// A block of 256 bytes for each letter.
fn text(letters: &str) -> String {
    letters.chars().flat_map(|letter| [letter; 256]).collect()
}

fn prompt(letters: &str) -> InferenceRequest {
    let mut request = request_with_prompt("");
    request.prompt = Prompt::new(text(letters).into(), vec![letters.len() * 256], true);
    request
}

impl Fixture {
    fn new(parameters: &str) -> Self {
        let (harness, pods) =
            (Harness::new("approx-prefix-cache-producer", parameters), Pod::many(2));
        for pod in &pods {
            harness
                .role::<dyn EndpointWatcher>()
                .on_added(pod.endpoint(), &EndpointMetrics::default());
        }
        Self { harness, pods, request: InferenceRequest::default() }
    }

    fn send(&mut self, request: InferenceRequest, pod: usize) {
        self.harness.produce(&request, &self.pods).pre_request(&request, &self.pods, &[pod]);
        self.request = request;
    }

    fn respond(&mut self, pod: usize, status: u16, deltas: &[(u32, DeltaKind, &str)]) {
        let hook = self.harness.role::<dyn PostResponse>();
        let mut response = InferenceResponse::pending("id", self.pods[pod].endpoint());
        response.status = Some(status);
        hook.on_headers(
            &self.request,
            self.harness.state(),
            &response,
            &mut HeaderEdits::default(),
        );
        let mut chunk = Deltas::default();
        for &(choice, kind, letters) in deltas {
            chunk.push(choice, kind, &text(letters));
        }
        response.deltas = &chunk;
        hook.on_chunk(&self.request, self.harness.state(), &response);
    }

    fn end(&mut self, outcome: Outcome) {
        let response = InferenceResponse::pending("id", self.pods[0].endpoint());
        self.harness.role::<dyn PostResponse>().on_end(
            &self.request,
            self.harness.state(),
            &response,
            outcome,
        );
    }

    /// The blocks of `request` on each pod. The request under way is not disturbed.
    fn held(&mut self, request: &InferenceRequest) -> [u64; 2] {
        let under_way = std::mem::take(self.harness.state());
        let prefix =
            self.harness.produce(request, &self.pods).produced::<PrefixMatch>().unwrap().clone();
        *self.harness.state() = under_way;
        [0, 1].map(|pod| prefix.tokens(&self.pods[pod].candidate(pod)) / 64)
    }
}

#[test]
fn each_finished_choice_extends_its_own_chain() {
    let mut fixture = Fixture::new("");
    let mut request = prompt("ab");
    request.choices = 3;
    fixture.send(request, 1);
    assert_eq!(fixture.held(&prompt("abxy")), [0, 2]);

    let (text, finish) = (DeltaKind::Text, DeltaKind::Finish);
    fixture.respond(
        1,
        200,
        &[
            (0, text, "x"),
            (1, text, "p"),
            (2, text, "z"),
            (0, text, "y"),
            (0, finish, ""),
            (1, finish, ""),
        ],
    );
    fixture.end(Outcome::Cancelled);
    assert_eq!(
        ["abxy", "abpy", "abzy"].map(|next| fixture.held(&prompt(next))),
        [[0, 4], [0, 3], [0, 2]]
    );
}

#[test]
fn the_pod_that_served_gets_the_credit() {
    let mut fixture = Fixture::new("");
    fixture.send(prompt("ab"), 0);
    fixture.respond(1, 200, &[]);
    assert_eq!(fixture.held(&prompt("ab")), [0, 2]);
}

#[test]
fn a_request_that_was_not_served_is_taken_back() {
    let mut fixture = Fixture::new("");
    fixture.send(prompt("ab"), 0);
    fixture.respond(0, 200, &[]);
    fixture.send(prompt("abc"), 0);
    fixture.respond(0, 429, &[]);
    assert_eq!(fixture.held(&prompt("abc")), [2, 0]);
    for (outcome, held) in
        [(Outcome::EngineError, 2), (Outcome::Rejected, 2), (Outcome::Cancelled, 3)]
    {
        fixture.send(prompt("abc"), 0);
        fixture.end(outcome);
        assert_eq!(fixture.held(&prompt("abc")), [held, 0]);
    }
}

#[test]
fn models_and_salts_have_caches_of_their_own() {
    let mut fixture = Fixture::new("");
    fixture.send(prompt("ab"), 0);
    let (mut other_model, mut salted) = (prompt("ab"), prompt("ab"));
    other_model.model.push_str("-lora");
    salted.cache_salt.push('s');
    assert_eq!(
        [prompt("ab"), other_model, salted].map(|request| fixture.held(&request)),
        [[2, 0], [0, 0], [0, 0]]
    );
}

#[test]
fn capacity_follows_the_engine_unless_it_was_set() {
    let mut metrics = EndpointMetrics::default();
    metrics.cache_tokens = Some(128);
    for (parameters, held) in
        [("", 2), ("lruCapacityPerServer: 3", 3), ("{lruCapacityPerServer: 3, autoTune: true}", 2)]
    {
        let mut fixture = Fixture::new(parameters);
        fixture.send(prompt("abcd"), 0);
        fixture.respond(0, 200, &[]);
        fixture
            .harness
            .role::<dyn EndpointWatcher>()
            .on_scraped(fixture.pods[0].endpoint(), &metrics);
        assert_eq!(fixture.held(&prompt("abcd")), [held, 0], "{parameters}");
    }
}

#[test]
fn a_pod_that_restarts_or_leaves_is_forgotten() {
    let mut fixture = Fixture::new("");
    fixture.send(prompt("ab"), 0);
    fixture.send(prompt("ab"), 1);
    let watcher = fixture.harness.role::<dyn EndpointWatcher>();
    watcher.on_restarted(fixture.pods[0].endpoint());
    assert_eq!(fixture.held(&prompt("ab")), [0, 2]);
    watcher.on_removed(fixture.pods[1].endpoint());
    assert_eq!(fixture.held(&prompt("ab")), [0, 0]);
}

#[test]
fn matching_stops_at_the_limit() {
    for (parameters, held) in [
        ("maxPrefixTokensToMatch: 128", 2),
        ("{maxPrefixTokensToMatch: 0, maxPrefixBlocksToMatch: 3}", 3),
    ] {
        let mut fixture = Fixture::new(parameters);
        fixture.send(prompt("abcd"), 0);
        assert_eq!(fixture.held(&prompt("abcd")), [held, 0]);
    }
    let idle_setting = Fixture::new("maxPrefixBlocksToMatch: 3");
    assert_eq!(
        idle_setting.harness.warnings(),
        ["maxPrefixBlocksToMatch has no effect unless maxPrefixTokensToMatch is 0"]
    );
}

#[test]
fn usage_corrects_the_capacity_if_asked_to() {
    for (parameters, capacity_tokens) in [("", 6400), ("learnFromUsage: true", 3648)] {
        let mut fixture = Fixture::new(parameters);
        let mut metrics = EndpointMetrics::default();
        metrics.cache_tokens = Some(6400);
        for _ in 0..200 {
            fixture.send(prompt("abcdefgh"), 0);
            let mut ending = InferenceResponse::pending("id", fixture.pods[0].endpoint());
            ending.usage.input_tokens = Some(1024);
            fixture.harness.role::<dyn PostResponse>().on_end(
                &fixture.request,
                fixture.harness.state(),
                &ending,
                Outcome::Completed,
            );
        }
        fixture
            .harness
            .role::<dyn EndpointWatcher>()
            .on_scraped(fixture.pods[0].endpoint(), &metrics);
        let prefix =
            fixture.harness.produce(&prompt("a"), &fixture.pods).produced::<PrefixMatch>().unwrap();
        assert_eq!(
            prefix.cache(&fixture.pods[0].candidate(0)),
            Some(CacheState::new(capacity_tokens, 1.0))
        );
    }
}

#[test]
fn the_cache_that_would_evict_the_older_block_is_the_idler() {
    let mut fixture = Fixture::new("lruCapacityPerServer: 3");
    for (letters, pod) in [("ab", 0), ("cd", 0), ("ef", 1), ("gh", 1)] {
        fixture.send(prompt(letters), pod);
        fixture.respond(pod, 200, &[]);
    }
    let prefix = fixture
        .harness
        .produce(&prompt("ghi"), &fixture.pods)
        .produced::<PrefixMatch>()
        .unwrap()
        .clone();
    let idleness =
        [0, 1].map(|pod| prefix.cache(&fixture.pods[pod].candidate(pod)).unwrap().idleness);
    assert!(idleness[0] >= 1.0 && idleness[1] < 0.5, "{idleness:?}");
    let mut longest_id = |letters| {
        fixture
            .harness
            .produce(&prompt(letters), &fixture.pods)
            .produced::<PrefixMatch>()
            .unwrap()
            .longest_id()
    };
    assert_eq!(
        [
            longest_id("ghx") == prefix.longest_id(),
            longest_id("cd") == prefix.longest_id(),
            longest_id("z").is_none()
        ],
        [true, false, true]
    );
}

#[test]
fn the_index_outlives_a_reload_unless_the_block_size_changes() {
    for (parameters, kept_blocks) in [("memoryBudgetMiB: 600", 2.0), ("blockSizeTokens: 32", 0.0)] {
        let (mut producer, pods) = (Harness::new("approx-prefix-cache-producer", ""), Pod::many(1));
        producer.serve(prompt("ab"), &pods, &Reply::whole(""));
        let mut producer = producer.reload(parameters);
        producer.serve(prompt(""), &pods, &Reply::unreachable());
        let blocks = producer.metric("llm_d_epp_prefix_indexer_size", &[]);
        assert!((blocks - kept_blocks).abs() < 0.5, "{parameters}: {blocks}");
    }
}

#[test]
fn another_replica_follows_a_pick_its_failure_its_success_and_a_restart() {
    let (mut here, mut there) = (Fixture::new(""), Fixture::new(""));
    let mut seen_there = |here: &Fixture, letters| {
        let changes = here.harness.role::<dyn Replicated>().take_changes(usize::MAX).bytes;
        there.harness.role::<dyn Replicated>().apply(&changes).unwrap();
        there.held(&prompt(letters))
    };
    assert_eq!(seen_there(&here, "ab"), [0, 0]);
    here.send(prompt("ab"), 0);
    assert_eq!(seen_there(&here, "ab"), [2, 0]);
    here.respond(0, 500, &[]);
    assert_eq!(seen_there(&here, "ab"), [0, 0]);

    here.send(prompt("ab"), 0);
    here.respond(1, 200, &[(0, DeltaKind::Text, "c"), (0, DeltaKind::Finish, "")]);
    assert_eq!(seen_there(&here, "abc"), [0, 3]);
    here.harness.role::<dyn EndpointWatcher>().on_restarted(here.pods[1].endpoint());
    assert_eq!(seen_there(&here, "abc"), [0, 0]);
    assert_eq!(there.harness.role::<dyn Replicated>().take_changes(usize::MAX).bytes, [0; 0]);
}

#[test]
fn late_word_of_a_restart_costs_nothing_that_was_cached_since() {
    let (mut here, late) = (Fixture::new(""), Fixture::new(""));
    late.harness.role::<dyn Replicated>().take_changes(usize::MAX);
    for fixture in [&here, &late] {
        fixture.harness.role::<dyn EndpointWatcher>().on_restarted(fixture.pods[0].endpoint());
    }
    here.send(prompt("ab"), 0);
    let word = late.harness.role::<dyn Replicated>().take_changes(usize::MAX).bytes;
    assert!(!word.is_empty());
    here.harness.role::<dyn Replicated>().apply(&word).unwrap();
    assert_eq!(here.held(&prompt("ab")), [2, 0]);
}

#[test]
fn the_name_under_which_the_index_is_stored_is_fixed() {
    let kind = Fixture::new("").harness.role::<dyn Replicated>().kind();
    assert_eq!(kind, "prefix-index:hash=1:block-tokens=64");
}
