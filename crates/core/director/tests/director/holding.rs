//! The default scorer holds a request until an engine can start on it.

use super::router::{Ask, Client, Router, ask, settle};
use super::*;

/// Its prefill takes seconds.
const LONG: usize = 100_000;

fn router(pods: usize) -> Router {
    Router::new("plugins: [{type: time-cost-scorer}]", &vec!["both"; pods])
}

/// The positions of the `clients` in the order that they go, as time passes.
async fn order(mut clients: Vec<Client>) -> Vec<usize> {
    let mut order = Vec::new();
    while order.len() < clients.len() {
        tokio::time::advance(Duration::from_millis(5)).await;
        for (position, client) in clients.iter_mut().enumerate() {
            if !order.contains(&position) && client.pod().await.is_some() {
                order.push(position);
            }
        }
    }
    order
}

#[tokio::test(start_paused = true)]
async fn nothing_waits_while_an_engine_can_start_and_then_the_first_free_one_is_taken() {
    let router = router(2);
    let mut running = [router.send(ask('a', LONG)).await, router.send(ask('b', 2 * LONG)).await];
    let mut held = router.send(ask('c', 1000)).await;
    assert_eq!((router.loads(), held.pod().await), (vec![1, 1], None));
    // The pod that should have been busy for longer is done first.
    running[1].first_token().await;
    assert_eq!(held.pod().await, running[1].pod().await);
}

#[tokio::test(start_paused = true)]
async fn an_answer_that_is_not_streamed_frees_its_pod_by_the_clock() {
    let router = router(1);
    let whole = Ask { is_streaming: false, ..ask('a', 20_000) };
    let (start, _running, mut held) =
        (router.host.now(), router.send(whole).await, router.send(ask('b', 10)).await);
    held.sent().await;
    assert!((0.1..2.0).contains(&(router.host.now() - start).as_secs_f64()));
}

#[tokio::test(start_paused = true)]
async fn priority_comes_first_then_tenants_take_turns_and_then_the_cheapest_goes() {
    let of = |tenant, letter, tokens| Ask { tenant, ..ask(letter, tokens) };
    for (asks, expected) in [
        (vec![ask('b', 9000), ask('c', 3000), ask('d', 6000)], vec![1, 2, 0]),
        (vec![ask('b', 3000), Ask { objective: "high", ..ask('c', 9000) }], vec![1, 0]),
        (
            vec![of("x", 'b', 3000), of("x", 'c', 3100), of("x", 'd', 3200), of("y", 'e', 9000)],
            vec![0, 3, 1, 2],
        ),
    ] {
        let router = router(1);
        let (_running, mut clients) = (router.send(ask('a', 20_000)).await, Vec::new());
        for ask in asks {
            clients.push(router.send(ask).await);
        }
        let mut order = order(clients).await;
        // Either tenant may have the first turn.
        if order.starts_with(&[3, 0]) {
            order.swap(0, 1);
        }
        assert_eq!(order, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_conversation_waits_for_its_cache_while_another_pod_is_free() {
    let router = router(2);
    let mut first_turn = router.send(ask('a', LONG)).await;
    tokio::time::advance(Duration::from_secs(6)).await;
    first_turn.first_token().await;
    let home = first_turn.pod().await.unwrap();
    let to_home = |request: &mut Request| {
        request.restrict_to([&*format!("127.0.0.1:{home}")].into_iter().collect());
    };
    let _other = router.send_with(ask('b', 20_000), to_home).await;
    let mut second_turn = router.send(ask('a', LONG + 100)).await;
    assert_eq!(second_turn.pod().await, None);
    assert_eq!(second_turn.sent().await.dispatch.address.port(), home);
}

#[tokio::test(start_paused = true)]
async fn a_hold_does_not_overrule_a_scorer_that_outweighs_its_own() {
    for (weight, waits_for_the_preferred) in [(10.0, true), (0.1, false)] {
        let profile = format!(
            "plugins: [{{type: time-cost-scorer}}, {{type: active-request-scorer}}], \
             schedulingProfiles: [{{name: default, plugins: [{{pluginRef: time-cost-scorer}}, \
             {{pluginRef: active-request-scorer, weight: {weight}}}]}}]"
        );
        let router = Router::new(&profile, &["both"; 2]);
        let mut first = router.send(ask('a', 10)).await;
        first.first_token().await;
        let ready = first.pod().await.unwrap();
        let to_ready = |request: &mut Request| {
            request.restrict_to([&*format!("127.0.0.1:{ready}")].into_iter().collect());
        };
        let mut second = router.send_with(ask('b', 10), to_ready).await;
        second.first_token().await;
        let mut long = router.send(ask('c', LONG)).await;
        let busy = long.pod().await.unwrap();
        assert_ne!(busy, ready);

        let port = router.send(ask('d', 10)).await.sent().await.dispatch.address.port();
        assert_eq!(port, if waits_for_the_preferred { busy } else { ready }, "{weight}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_hold_ends_in_time_and_never_in_a_refusal() {
    let scorer = "plugins: [{type: time-cost-scorer, parameters: {maxHold: 2s}}]";
    let with_queue =
        |section| format!("{scorer}, featureGates: [flowControl], flowControl: {section}");
    for (profile, milliseconds) in [
        (scorer.to_owned(), 2000),
        (scorer.replace("2s", "0s"), 0),
        (with_queue("{defaultRequestTTL: 1s}"), 500),
        (with_queue("{maxBytes: 1}"), 0),
    ] {
        let router = Router::new(&profile, &["both"]);
        let (start, _running) = (router.host.now(), router.send(ask('a', LONG)).await);
        router.send(ask('b', 10)).await.sent().await;
        assert_eq!((router.host.now() - start).as_millis(), milliseconds, "{profile}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_proxy_that_cannot_wait_is_answered_at_once() {
    let router = router(1);
    let _running = router.send(ask('a', LONG)).await;
    assert_eq!(router.send_with(ask('b', 10), Request::forbid_hold).await.pod().await, Some(1));
}

#[tokio::test(start_paused = true)]
async fn a_held_request_that_leaves_is_neither_booked_nor_indexed() {
    let router = router(1);
    let mut running = router.send(ask('a', LONG)).await;
    let memory = router.director.memory().used();
    drop(router.send(ask('b', 5000)).await);
    settle().await;
    assert_eq!((router.loads(), router.director.memory().used()), (vec![1], memory));
    running.first_token().await;
    assert_eq!(router.send(ask('b', 5000)).await.sent().await.dispatch.forecast.predicted, 0);
}

#[tokio::test(start_paused = true)]
async fn a_released_request_keeps_busy_pods_as_fallbacks() {
    let router = router(3);
    let mut running = Vec::new();
    for letter in ['a', 'b', 'c'] {
        running.push(router.send(ask(letter, LONG)).await);
    }
    let mut held = router.send_with(ask('d', 10), Request::leave_retries_to_proxy).await;
    running[0].first_token().await;
    assert_eq!(held.sent().await.dispatch.fallbacks.len(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_disaggregated_request_is_held_for_a_prefill_pod() {
    let profile = "plugins: [{type: time-cost-scorer}, {type: prefill-filter}, {type: decode-filter},
        {type: always-disagg-pd-decider},
        {type: disagg-profile-handler, parameters: {deciders: {prefill: always-disagg-pd-decider}}}],
      schedulingProfiles: [
        {name: prefill, plugins: [{pluginRef: prefill-filter}, {pluginRef: time-cost-scorer}]},
        {name: decode, plugins: [{pluginRef: decode-filter}, {pluginRef: time-cost-scorer}]}]";
    let router = Router::new(profile, &["prefill", "decode"]);
    let (mut running, mut held) =
        (router.send(ask('a', LONG)).await, router.send(ask('b', 1000)).await);
    assert_eq!(held.pod().await, None);
    running.first_token().await;
    assert_eq!((held.pod().await, router.loads()), (Some(2), vec![1, 2]));
}

#[tokio::test(start_paused = true)]
async fn shutdown_sends_held_requests_on() {
    let router = router(1);
    let (_running, mut held) = (router.send(ask('a', LONG)).await, router.send(ask('b', 10)).await);
    router.director.close_queue();
    assert_eq!(held.pod().await, Some(1));
}

#[tokio::test(start_paused = true)]
async fn a_queue_that_is_out_of_memory_sends_its_oldest_on() {
    let limits = Limits { max_buffered_bytes: 1_600_000, ..Limits::default() };
    let router = Router::within(limits, "plugins: [{type: time-cost-scorer}]", &["both"]);
    let mut running = router.send(ask('a', LONG)).await;
    running.sent().await.dispatch.body = Bytes::new();
    let (mut oldest, mut newest) =
        (router.send(ask('b', 60_000)).await, router.send(ask('c', 60_000)).await);
    assert_eq!((oldest.pod().await, newest.pod().await), (Some(1), None));
}

#[tokio::test(start_paused = true)]
async fn held_requests_count_towards_shedding() {
    let router = router(1);
    let mut clients = vec![router.send(ask('a', LONG)).await];
    for _ in 0..100 {
        clients.push(router.send(ask('b', 10)).await);
    }
    assert_eq!(router.send(Ask { objective: "batch", ..ask('c', 10) }).await.refusal().await, 429);
}

#[tokio::test(start_paused = true)]
async fn a_held_request_takes_a_pod_that_was_at_its_limit() {
    let profile = "featureGates: [flowControl], flowControl: {saturationDetector: {pluginRef: concurrency-detector}},
        plugins: [{type: time-cost-scorer}, {type: concurrency-detector, parameters: {maxConcurrency: 2}}],
        schedulingProfiles: [{name: default, plugins: [{pluginRef: time-cost-scorer}]}]";
    let router = Router::new(profile, &["both"; 2]);
    let _busy = router.send(ask('a', LONG)).await;
    let (mut first, _second) = (router.send(ask('b', 10)).await, router.send(ask('c', 10)).await);
    let (mut held, full) = (router.send(ask('d', 10)).await, first.pod().await);
    assert_eq!(held.pod().await, None);
    drop(first);
    assert_eq!(held.pod().await, full);
}
