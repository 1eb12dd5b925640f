//! Requests whose attempts fail.

use futures_util::FutureExt;

use super::*;

#[tokio::test(start_paused = true)]
async fn the_load_moves_with_each_attempt_and_the_request_ends_once() {
    let fixture = Fixture::of(3);
    let Sent { mut request, dispatch } = fixture.chat(&[]).await;
    let second = request.retry(Some(dispatch.body), Failure::Status(503)).await.unwrap().unwrap();
    assert_eq!((second.address.port(), &second.body[..]), (2, CHAT.as_bytes()));
    assert_eq!(fixture.loads(), [Load::default(), Load::new(1, 107), Load::default()]);
    assert_eq!(fixture.director.memory().used(), CHAT.len());

    answer(request);
    drop(second);
    assert_eq!(fixture.settled(), end("2", Outcome::Completed, "hi"));
    assert_eq!(fixture.director.memory().used(), 0);
    let page = fixture.host.metrics().render();
    assert!(page.contains(r#"warmlane_failed_attempts_total{failure="503",next="retry"} 1"#));
}

#[tokio::test(start_paused = true)]
async fn attempts_end_with_the_pods_or_the_count() {
    // A picker that panics lists one endpoint, and this one otherwise lists all.
    for (pods, fault, failure, attempts) in [
        (2, "pick panics", Failure::Unreachable, 2),
        (5, "pick panics", Failure::Unreachable, 3),
        (5, "none", Failure::Unreachable, 5),
        (5, "none", Failure::Status(500), 3),
        (5, "none", Failure::Status(400), 1),
    ] {
        let fixture = Fixture::of(pods);
        let Sent { mut request, dispatch } = fixture.chat(&[("fault", fault)]).await;
        let (mut ports, mut next) = (Vec::new(), Some(dispatch));
        while let Some(dispatch) = next {
            ports.push(dispatch.address.port());
            next = request.retry(Some(dispatch.body), failure).await.unwrap();
        }
        assert_eq!((ports, request.fail("refused").status), ((1..=attempts).collect(), 502));
        assert_eq!(fixture.settled(), end(&attempts.to_string(), Outcome::EngineError, ""));
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_that_is_not_safe_to_repeat_goes_on_only_if_nothing_was_sent() {
    for (failure, is_retried) in [(Failure::Unreachable, true), (Failure::Broken, false)] {
        let Sent { mut request, dispatch } = Fixture::of(2).chat(&[(":method", "DELETE")]).await;
        assert!(!dispatch.recovery.may_resend);
        let next = request.retry(Some(dispatch.body), failure).await.unwrap();
        assert_eq!(next.is_some(), is_retried);
    }
}

#[tokio::test(start_paused = true)]
async fn pods_that_all_fail_get_under_a_fifth_more_than_clients_sent() {
    for (failure, pause) in
        [500, 429, 404].map(Failure::Status).into_iter().flat_map(|it| [(it, 1), (it, 3000)])
    {
        let (fixture, mut attempts) = (Fixture::of(8), 0);
        for number in 0..200 {
            attempts += fixture.drive(&numbered(number), |_| Some(failure)).await.0.len();
            fixture.host.sleep(Duration::from_millis(pause)).await;
        }
        assert!((201..=240).contains(&attempts), "{attempts} for {failure} every {pause} ms");
        assert_eq!(fixture.demoted(), [0; 0]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_retry_that_succeeds_is_free_however_many_there_are_at_once() {
    let fixture = Fixture::of(1);
    let mut hung = Vec::new();
    for number in 0..100 {
        hung.push(fixture.send(&numbered(number), &[], None).await.unwrap());
    }
    let first = fixture.pool.snapshot()[0].endpoint().clone();
    let other =
        Endpoint::new(EndpointId::new("test", "2"), ([127, 0, 0, 2], 2).into(), Labels::new());
    fixture.pool.set_endpoints([first, other]);
    for Sent { request, dispatch } in &mut hung {
        assert!(
            request.retry(Some(dispatch.body.clone()), Failure::Stalled).await.unwrap().is_some()
        );
    }
}

#[tokio::test(start_paused = true)]
async fn an_attempt_stalls_only_when_its_pod_serves_nobody() {
    let fixture = Fixture::of(1);
    let waiting = fixture.send(&numbered(0), &[], None).await.unwrap().request;
    let (mut stalled, whole) = (Box::pin(waiting.stalled()), fixture.chat(&[]).await.request);
    for _ in 0..5 {
        fixture.host.sleep(Duration::from_secs(9)).await;
        assert_eq!((&mut stalled).now_or_never(), None);
        fixture.drive(CHAT, |_| None).await;
    }
    let start = fixture.host.now();
    stalled.await;
    assert_eq!((fixture.host.now() - start).as_secs(), 10);
    // This pod has no metrics, so nothing would show progress on an answer that is not streamed.
    assert_eq!(whole.stalled().now_or_never(), None);
}

#[tokio::test(start_paused = true)]
async fn a_stream_is_resumed_twice_at_most_and_hooks_see_one_answer() {
    let fixture = Fixture::of(5);
    let Sent { mut request, dispatch } = fixture.chat(&[]).await;
    open_stream(&mut request, 200);
    let mut next = Some(dispatch);
    while let Some(dispatch) = next {
        request.on_chunk(TEXT.as_bytes(), false);
        assert_eq!(fixture.loads()[usize::from(dispatch.address.port()) - 1], Load::new(1, 7));
        next = request.retry(Some(dispatch.body), Failure::Broken).await.unwrap();
    }
    request.fail("it is gone");
    assert_eq!(fixture.settled(), end("3", Outcome::EngineError, "hihihi"));
}

#[tokio::test(start_paused = true)]
async fn bad_requests_leave_retries_for_a_pod_that_dies() {
    let fixture = Fixture::of(3);
    for number in 0..10 {
        fixture.drive(&numbered(number), |_| Some(Failure::Status(500))).await;
        fixture.host.sleep(Duration::from_secs(1)).await;
    }
    assert_eq!(
        fixture.drive(CHAT, |port| (port == 1).then_some(Failure::Broken)).await,
        (vec![1, 2], true)
    );
}

#[tokio::test(start_paused = true)]
async fn a_stall_that_could_not_move_may_move_later() {
    let fixture = Fixture::of(2);
    let Sent { mut request, dispatch } = fixture.send(&numbered(0), &[], None).await.unwrap();
    request.stalled().await;
    fixture.pool.snapshot()[1].note_failure(Failure::Broken, fixture.host.now());
    for can_move in [false, true] {
        let next = request.retry(Some(dispatch.body.clone()), Failure::Stalled).await.unwrap();
        assert_eq!(next.is_some(), can_move);
        request.stalled().await;
    }
}

#[tokio::test(start_paused = true)]
async fn an_empty_answer_to_a_call_without_a_prompt_is_no_failure() {
    let fixture = Fixture::of(2);
    let mut request = fixture.send("", &[(":method", "OPTIONS")], None).await.unwrap().request;
    request.on_headers(200, Headers::default(), None);
    request.on_chunk(b"OK", true);
    drop(request);
    assert_eq!(fixture.settled(), end("1", Outcome::Completed, ""));
}
