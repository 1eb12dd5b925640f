use std::time::Duration;

use futures_util::FutureExt;
use tokio::time::advance;
use warmlane_plugin::{
    EndpointWatcher, FairnessPolicy, Preference, QueuedBand, QueuedFlow, ReleasePolicy, Worker,
};
use warmlane_testkit::{Harness, Pod, Reply, candidates, request_of_tokens};

use crate::session::AgentSession;

const TYPE: &str = "thunder-agent";
const LEASE: Duration = Duration::from_secs(30);

/// The plugin, and two pods with room for 1,000 tokens each.
struct Fleet {
    plugin: Harness,
    pods: Vec<Pod>,
}

impl Fleet {
    fn new(more: &str) -> Self {
        let parameters = format!("{{capacityTokens: 2000, utilThreshold: 0.5, {more}}}");
        Self { plugin: Harness::new(TYPE, &parameters), pods: Pod::many(2) }
    }

    /// Serves a turn on one pod, which reports that the session has `tokens`.
    fn serve(&mut self, session: &str, pod: usize, tokens: usize) {
        let reply = Reply::whole("Hi").usage(tokens as u64 - 10, 10);
        let plugin = self.plugin.plant(AgentSession::of(session));
        plugin.serve(request_of_tokens(tokens - 20), &self.pods[pod..=pod], &reply);
    }

    fn rooms(&self) -> Vec<u64> {
        let policy = self.plugin.role::<dyn ReleasePolicy>();
        candidates(&self.pods).iter().map(|pod| policy.room(pod).spare_tokens).collect()
    }

    fn need(&mut self, session: &str, tokens: usize, waited: Duration) -> Option<u64> {
        let policy = self.plugin.role::<dyn ReleasePolicy>();
        let state = self.plugin.plant(AgentSession::of(session)).state();
        let need =
            policy.need(&request_of_tokens(tokens), state, &self.pods[0].candidate(0), waited);
        need.map(|need| need.tokens)
    }

    fn is_admitted(&mut self, session: &str) -> bool {
        self.need(session, 1, Duration::ZERO).is_none()
    }

    fn preference(&mut self, session: &str) -> Preference {
        let (policy, pods) = (self.plugin.role::<dyn ReleasePolicy>(), candidates(&self.pods));
        let state = self.plugin.plant(AgentSession::of(session)).state();
        policy.preference(&request_of_tokens(1), state, &pods, &pods[0])
    }

    fn scores(&mut self, session: &str, tokens: usize) -> Vec<f64> {
        self.plugin.plant(AgentSession::of(session)).score(&request_of_tokens(tokens), &self.pods)
    }

    fn metrics(&self, names: &[&str]) -> Vec<f64> {
        let metric = |name| self.plugin.metric(&format!("llm_d_epp_thunder_agent_{name}"), &[]);
        names.iter().map(metric).collect()
    }
}

#[tokio::test(start_paused = true)]
async fn a_session_keeps_its_pod_and_its_room_between_turns() {
    let mut fleet = Fleet::new("");
    fleet.serve("a", 1, 300);
    fleet.serve("a", 1, 700);
    fleet.plugin = fleet.plugin.reload("capacityTokens: 1000");
    assert_eq!(fleet.rooms(), [1000, 300]);
    assert_eq!(fleet.scores("a", 5000), [0.0, 1.0]);
    assert_eq!(fleet.need("a", 5000, Duration::ZERO), None);
    advance(LEASE).await;
    assert_eq!(fleet.rooms(), [1000, 1000]);
    assert!(fleet.is_admitted("a"));
}

#[tokio::test(start_paused = true)]
async fn a_new_session_goes_to_the_emptiest_pod_that_has_room() {
    let mut fleet = Fleet::new("");
    fleet.serve("lapsed", 0, 900);
    advance(LEASE).await;
    fleet.serve("recent", 1, 600);
    assert_eq!(fleet.scores("new", 400), [0.0, 1.0]);
    assert_eq!(fleet.scores("new", 401), [1.0, 0.0]);
    assert_eq!(fleet.preference("new"), Preference::default());
}

#[test]
fn a_new_session_is_held_for_at_most_a_whole_pod_and_not_for_ever() {
    let (mut fleet, limit) = (Fleet::new("headWaitStarvationMs: 2000"), Duration::from_secs(2));
    assert_eq!(fleet.need("new", 400, limit / 2), Some(400));
    assert_eq!(fleet.need("new", 5000, limit / 2), Some(1000));
    assert_eq!(fleet.need("new", 400, limit), None);
    assert_eq!(Fleet::new("headWaitStarvationMs: 0").need("new", 400, limit * 9999), Some(400));
}

#[tokio::test(start_paused = true)]
async fn the_longest_idle_is_paused_and_then_waits_for_its_own_pod() {
    let mut fleet = Fleet::new("");
    for session in ["first", "second"] {
        fleet.serve(session, 1, 400);
        advance(LEASE).await;
    }
    fleet.serve("third", 1, 500);
    assert_eq!(["first", "second"].map(|it| fleet.is_admitted(it)), [false, true]);
    assert_eq!(fleet.need("first", 1, Duration::ZERO), Some(400));
    assert_eq!(fleet.preference("first"), Preference::new(vec![1], Duration::MAX));

    fleet.serve("first", 1, 600);
    assert_eq!(["first", "second", "third"].map(|it| fleet.is_admitted(it)), [true, false, true]);
    let names = ["releases_total", "pauses_total", "resumes_total", "starvation_promotions_total"];
    assert_eq!(fleet.metrics(&names), [4.0, 2.0, 1.0, 1.0]);
}

#[tokio::test(start_paused = true)]
async fn a_turn_in_flight_has_no_lease_and_a_retry_moves_it() {
    let (mut fleet, request) = (Fleet::new(""), request_of_tokens(300));
    fleet.plugin.plant(AgentSession::of("a")).pre_request(&request, &fleet.pods, &[0]);
    advance(LEASE).await;
    assert_eq!(fleet.rooms(), [700, 1000]);
    fleet.plugin.pre_request(&request, &fleet.pods, &[1]);
    assert_eq!(fleet.rooms(), [1000, 700]);
    assert_eq!(fleet.metrics(&["releases_total"]), [1.0]);
}

#[test]
fn a_request_without_a_session_is_not_counted() {
    let mut fleet = Fleet::new("");
    assert_eq!(fleet.plugin.required_producers(), ["agent-identity"]);
    fleet.plugin.serve(request_of_tokens(300), &fleet.pods, &Reply::whole("Hi"));
    assert_eq!(fleet.rooms(), [1000, 1000]);
}

#[test]
fn a_reported_capacity_counts_and_a_pod_that_leaves_frees_its_sessions() {
    let mut fleet = Fleet::new("");
    fleet.pods[1] = Pod::new("large").metrics(|it| it.cache_tokens = Some(8000));
    fleet.serve("a", 1, 700);
    assert_eq!(fleet.rooms(), [1000, 3300]);
    let watcher = fleet.plugin.role::<dyn EndpointWatcher>();
    watcher.on_scraped(fleet.pods[1].endpoint(), &fleet.pods[1].candidate(0).metrics());
    let names = ["endpoint_working_set_tokens", "endpoint_capacity_tokens"];
    assert_eq!(fleet.metrics(&names), [700.0, 8000.0]);
    watcher.on_removed(fleet.pods[1].endpoint());
    assert_eq!(fleet.need("a", 1, Duration::ZERO), Some(700));
}

#[tokio::test(start_paused = true)]
async fn the_starved_go_first_and_then_those_under_way() {
    let mut fleet = Fleet::new("");
    fleet.serve("large", 0, 600);
    fleet.serve("small", 0, 300);
    advance(LEASE).await;
    fleet.serve("admitted", 0, 900);
    let policy = fleet.plugin.role::<dyn FairnessPolicy>();
    let flows = [("new", 9), ("large", 3), ("small", 2), ("admitted", 1), ("starved", 30)];
    let flows = flows.map(|(id, waited)| QueuedFlow::new(id, 0, Duration::from_secs(waited)));
    let next = |count| policy.next(&QueuedBand::new(&flows[..count], None));
    assert_eq!([2, 3, 4, 5].map(next), [1, 2, 3, 4]);
}

#[tokio::test(start_paused = true)]
async fn a_sweep_forgets_idle_sessions() {
    let mut fleet = Fleet::new("evictionTtlSeconds: 45");
    for session in ["old", "recent"] {
        fleet.serve(session, 0, 100);
        advance(LEASE).await;
    }
    assert!(fleet.plugin.role::<dyn Worker>().run().now_or_never().is_none());
    assert_eq!(["old", "recent"].map(|it| fleet.is_admitted(it)), [false, true]);
    assert_eq!(fleet.metrics(&["sessions"]), [1.0]);
}

#[test]
fn a_session_must_be_remembered_for_longer_than_it_is_held() {
    let refusal = Harness::refusal(TYPE, "evictionTtlSeconds: 30");
    assert!(refusal.starts_with("evictionTtlSeconds: must be longer than"), "{refusal}");
}
