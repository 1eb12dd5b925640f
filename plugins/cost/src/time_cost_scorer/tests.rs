use std::time::Duration;

use warmlane_plugin::{
    CacheState, DeltaKind, Deltas, EndpointMetrics, EndpointWatcher, HeaderEdits,
    InferenceResponse, Outcome, PostResponse, PrefixMatch,
};
use warmlane_testkit::{Harness, Pod, request_of_tokens};

use super::*;

fn scorer(pods: &[Pod]) -> Harness {
    let scorer = Harness::new("time-cost-scorer", "");
    for pod in pods {
        scorer.role::<dyn EndpointWatcher>().on_added(pod.endpoint(), &EndpointMetrics::default());
    }
    scorer
}

/// The one pod that scores best for a prompt of `tokens`, or `None` for a tie.
fn best(scorer: &mut Harness, pods: &[Pod], tokens: usize, prefix: PrefixMatch) -> Option<usize> {
    let results = scorer.plant(prefix).score(&request_of_tokens(tokens), pods);
    let mut winners = (0..pods.len()).filter(|&pod| results[pod] >= 1.0);
    winners.next().filter(|_| winners.next().is_none())
}

fn cached(tokens: [u32; 2]) -> PrefixMatch {
    PrefixMatch::new(1, 1, tokens.to_vec())
}

fn busy(requests: [u32; 2]) -> Vec<Pod> {
    Pod::many(2).into_iter().zip(requests).map(|(pod, requests)| pod.load(requests, 0)).collect()
}

/// Sends a request to `pod`, and returns its state.
fn send(
    scorer: &mut Harness,
    pods: &[Pod],
    pod: usize,
    request: &InferenceRequest,
    prefix: PrefixMatch,
) -> RequestState {
    scorer.plant(prefix).pre_request(request, pods, &[pod]);
    std::mem::take(scorer.state())
}

#[test]
fn a_conversation_stays_with_its_cache_until_that_pod_is_far_busier() {
    for (requests, tokens, expected) in
        [([1, 0], 200, 0), ([9, 8], 200, 0), ([60, 20], 25_000, 0), ([60, 20], 200, 1)]
    {
        let pods = busy(requests);
        assert_eq!(
            best(&mut scorer(&pods), &pods, tokens as usize, cached([tokens, 0])),
            Some(expected),
            "{requests:?}"
        );
    }
}

#[test]
fn a_popular_prefix_is_copied_where_a_conversation_is_not() {
    let pods = busy([6, 0]);
    let (mut scorer, hot) = (scorer(&pods), || cached([8000, 0]).with_longest_id(Some(1)));
    assert_eq!(best(&mut scorer, &pods, 8000, hot()), Some(0));
    for _ in 0..30 {
        send(&mut scorer, &pods, 0, &request_of_tokens(8000), hot());
    }
    assert_eq!(best(&mut scorer, &pods, 8000, hot()), Some(1));
    assert_eq!(best(&mut scorer, &pods, 8000, hot().with_longest_id(Some(2))), Some(0));
}

#[tokio::test(start_paused = true)]
async fn one_long_prefill_outweighs_many_short_requests_until_it_is_withdrawn() {
    let pods = busy([0, 10]);
    let (mut scorer, long) = (scorer(&pods), request_of_tokens(100_000));
    let mut state = send(&mut scorer, &pods, 0, &long, cached([0, 0]));
    assert_eq!(best(&mut scorer, &pods, 100, cached([0, 0])), Some(1));
    let response = InferenceResponse::pending("id", pods[0].endpoint());
    scorer.role::<dyn PostResponse>().on_end(&long, &mut state, &response, Outcome::EngineError);
    assert_eq!(best(&mut scorer, &pods, 100, cached([0, 0])), Some(0));
}

#[tokio::test(start_paused = true)]
async fn a_pod_that_was_30_times_slower_has_its_share_back_within_a_minute() {
    let pods = Pod::many(3);
    let (mut scorer, mut request, mut deltas) =
        (scorer(&pods), request_of_tokens(1000), Deltas::default());
    request.is_streaming = true;
    deltas.push(0, DeltaKind::Text, "word");
    let nothing = || PrefixMatch::new(1, 1, vec![0; 3]);
    let mut serve = async |forced: Option<usize>, turn: usize, slowdown: u64| {
        let results = scorer.plant(nothing()).score(&request, &pods);
        // Pods that are as good as each other take turns, as their loads would make them.
        let mut good = (turn..turn + 3).map(|pod| pod % 3).filter(|&pod| results[pod] > 0.9);
        let pod = forced.or(good.next()).unwrap();
        let mut state = send(&mut scorer, &pods, pod, &request, nothing());
        tokio::time::advance(Duration::from_millis(if pod == 0 { 40 * slowdown } else { 40 }))
            .await;
        let mut response = InferenceResponse::pending("id", pods[pod].endpoint());
        (response.is_streaming, response.deltas) = (true, &deltas);
        let hooks = scorer.role::<dyn PostResponse>();
        hooks.on_chunk(&request, &mut state, &response);
        hooks.on_end(&request, &mut state, &response, Outcome::Completed);
        usize::from(pod == 0)
    };
    for turn in 0..300 {
        serve(Some(turn % 3), turn, 30).await;
    }
    // Each round takes 12 s.
    let mut shares = [0; 5];
    for (share, turn) in (0..5).flat_map(|round| (0..300).map(move |turn| (round, turn))) {
        shares[share] += serve(None, turn, 1).await;
    }
    assert!(shares[0] == 0 && shares[4] >= 95, "{shares:?}");
}

#[tokio::test(start_paused = true)]
async fn the_quicker_pod_is_learned_from_streams_and_from_whole_responses() {
    for is_streaming in [true, false] {
        let pods = Pod::many(2);
        let (mut scorer, mut request, mut deltas) =
            (scorer(&pods), request_of_tokens(1000), Deltas::default());
        request.is_streaming = is_streaming;
        deltas.push(0, DeltaKind::Text, "word");
        assert_eq!(best(&mut scorer, &pods, 1000, cached([0, 0])), None);
        for (pod, milliseconds) in [(0, 300), (1, 100)] {
            let mut state = send(&mut scorer, &pods, pod, &request, cached([0, 0]));
            tokio::time::advance(Duration::from_millis(milliseconds)).await;
            let mut response = InferenceResponse::pending("id", pods[pod].endpoint());
            (response.is_streaming, response.deltas) = (is_streaming, &deltas);
            let hook = scorer.role::<dyn PostResponse>();
            hook.on_chunk(&request, &mut state, &response);
            hook.on_end(&request, &mut state, &response, Outcome::Completed);
        }
        assert_eq!(best(&mut scorer, &pods, 1000, cached([0, 0])), Some(1));
    }
}

#[tokio::test(start_paused = true)]
async fn a_stream_is_timed_to_its_first_output_even_if_that_is_no_text() {
    let pods = Pod::many(2);
    let (mut scorer, mut request) = (scorer(&pods), request_of_tokens(1000));
    request.is_streaming = true;
    // The pod that opens its stream sooner gives its first token later.
    for (pod, [opening, output]) in [(0, [1, 1000]), (1, [90, 10])] {
        let mut state = send(&mut scorer, &pods, pod, &request, cached([0, 0]));
        let hook = scorer.role::<dyn PostResponse>();
        let mut response = InferenceResponse::pending("id", pods[pod].endpoint());
        (response.status, response.is_streaming) = (Some(200), true);
        tokio::time::advance(Duration::from_millis(opening)).await;
        hook.on_chunk(&request, &mut state, &response);
        tokio::time::advance(Duration::from_millis(output)).await;
        response.first_chunk = Some(Duration::from_millis(opening + output));
        hook.on_chunk(&request, &mut state, &response);
        hook.on_end(&request, &mut state, &response, Outcome::Completed);
    }
    assert_eq!(best(&mut scorer, &pods, 1000, cached([0, 0])), Some(1));
}

#[test]
fn work_follows_the_fallback_that_serves() {
    let pods = Pod::many(2);
    let (mut scorer, request) = (scorer(&pods), request_of_tokens(100_000));
    let mut state = send(&mut scorer, &pods, 0, &request, cached([0, 0]));
    let response = InferenceResponse::pending("id", pods[1].endpoint());
    scorer.role::<dyn PostResponse>().on_headers(
        &request,
        &mut state,
        &response,
        &mut HeaderEdits::default(),
    );
    assert_eq!(best(&mut scorer, &pods, 100, cached([0, 0])), Some(0));
}

#[test]
fn what_the_engines_report_counts_even_if_we_did_not_send_it() {
    for first in [Pod::new("a").waiting(5), Pod::new("a").running(5), Pod::new("a").kv_usage(0.6)] {
        let pods = [first, Pod::new("b").kv_usage(0.1)];
        assert_eq!(best(&mut scorer(&pods), &pods, 100, cached([0, 0])), Some(1));
    }
}

#[tokio::test(start_paused = true)]
async fn an_engine_that_queues_for_others_has_no_room_unless_we_have_nothing_there() {
    let pod = |own| Pod::new("a").waiting(5).load(own, 0);
    let (scorer, mut metrics) = (scorer(&[pod(1)]), EndpointMetrics::default());
    let has_room =
        |own| scorer.role::<dyn ReleasePolicy>().room(&pod(own).candidate(0)).busy_for.is_zero();
    assert!(has_room(1));
    metrics.waiting = Some(5);
    scorer.role::<dyn EndpointWatcher>().on_scraped(pod(1).endpoint(), &metrics);
    assert!(!has_room(1) && has_room(0));
    let stale = Pod::new("a").load(1, 0);
    assert!(scorer.role::<dyn ReleasePolicy>().room(&stale.candidate(0)).busy_for.is_zero());
}

#[tokio::test(start_paused = true)]
async fn what_was_sent_since_the_scrape_takes_room_and_a_lower_priority_leaves_some() {
    let pods = [Pod::new("a").kv_usage(0.5).load(1, 0)];
    let (mut scorer, mut request) = (scorer(&pods), request_of_tokens(1000));
    let prefix = PrefixMatch::default().with_caches(vec![CacheState::new(100_000, 1.0)]);
    request.priority = 1;
    let state = send(&mut scorer, &pods, 0, &request, prefix);
    let (policy, pod) = (scorer.role::<dyn ReleasePolicy>(), pods[0].candidate(0));
    assert_eq!(policy.room(&pod).tokens, 49_000);
    let needs = [1, 0].map(|priority| {
        request.priority = priority;
        policy.need(&request, &state, &pod, Duration::ZERO).unwrap().tokens
    });
    assert_eq!(needs, [1000, 12_000]);
    assert_eq!(policy.need(&request_of_tokens(100_001), &state, &pod, Duration::ZERO), None);
}

#[test]
fn a_weight_out_of_range_is_named() {
    assert!(
        Harness::refusal("time-cost-scorer", "decodeWeight: -1")
            .contains("decodeWeight: must be from 0")
    );
}
