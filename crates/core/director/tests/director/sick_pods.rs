use super::*;

/// The sick pod is the one that the scorers like best, as a pod that fails quickly tends to be.
#[tokio::test(start_paused = true)]
async fn one_pod_in_eight_that_answers_500_fails_under_one_request_in_a_hundred() {
    const SICK_PORT: u16 = 1;
    let fixture = Fixture::of(8);
    let (mut answering, mut failures) = (std::collections::VecDeque::new(), 0);
    for _ in 0..60 * 20 {
        let Sent { mut request, dispatch } = fixture.chat(&[]).await;
        if dispatch.address.port() == SICK_PORT {
            failures += 1;
            open_stream(&mut request, 500);
        } else {
            open_stream(&mut request, 200);
            answering.push_back(request);
        }
        // An answer takes a second.
        if let Some(mut request) = (answering.len() > 20).then(|| answering.pop_front()).flatten() {
            request.on_chunk(FINISH.as_bytes(), true);
        }
        fixture.host.sleep(Duration::from_millis(50)).await;
    }
    // Three demote it, and it is probed after 5, 15 and 35 seconds.
    assert_eq!(failures, 6);
}

#[tokio::test(start_paused = true)]
async fn without_retries_a_pod_is_blamed_if_it_serves_nobody_while_others_do() {
    let (fixture, mut failures) = (Fixture::of(2), 0);
    let busy = fixture.chat(&[]).await;
    fixture.drive(CHAT, |_| None).await;
    drop(busy);
    for number in 0..20 {
        let Sent { mut request, dispatch } =
            fixture.send(&numbered(number), &[], None).await.unwrap();
        if dispatch.address.port() == 1 {
            failures += 1;
            request.on_headers(
                200,
                Headers::from_iter([("content-type", "application/json")]),
                None,
            );
            request.on_chunk(b"{}", true);
        } else {
            answer(request);
        }
    }
    assert_eq!((failures, fixture.demoted()), (3, vec![1]));
    assert_eq!(fixture.settled().iter().filter(|end| end.1 == Outcome::EngineError).count(), 3);
}

#[tokio::test(start_paused = true)]
async fn a_request_that_fails_everywhere_blames_nobody() {
    for status in [400, 429, 500, 501] {
        let fixture = Fixture::of(4);
        for number in 0..40 {
            fixture.drive(&numbered(number), |_| Some(Failure::Status(status))).await;
            fixture.host.sleep(Duration::from_secs(1)).await;
            // Keeps the first pod from showing that it serves.
            let busy = fixture.chat(&[]).await;
            fixture.drive(CHAT, |_| None).await;
            drop(busy);
        }
        assert_eq!(fixture.demoted(), [0; 0], "{status}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_error_event_counts_as_its_code() {
    for (code, demoted) in [(400, vec![]), (503, vec![1])] {
        let fixture = Fixture::of(2);
        let busy = fixture.chat(&[]).await;
        fixture.drive(CHAT, |_| None).await;
        drop(busy);
        for number in 0..3 {
            let mut request = fixture.send(&numbered(number), &[], None).await.unwrap().request;
            open_stream(&mut request, 200);
            request
                .on_chunk(format!("data: {{\"error\":{{\"code\":{code}}}}}\n\n").as_bytes(), true);
        }
        assert_eq!(fixture.demoted(), demoted);
    }
}

#[tokio::test(start_paused = true)]
async fn a_model_that_a_pod_lacks_is_remembered_for_that_model_only() {
    let (fixture, adapter) =
        (Fixture::of(3), |number| numbered(number).replace("\"m\"", "\"lora\""));
    let lacks = |port| (port == 1).then_some(Failure::Status(404));
    assert_eq!(fixture.drive(&adapter(0), lacks).await, (vec![1, 2], true));
    for number in 1..10 {
        assert_eq!(fixture.drive(&adapter(number), lacks).await, (vec![2], true));
    }
    assert_eq!(fixture.drive(CHAT, |_| None).await, (vec![1], true));
    fixture.host.sleep(Duration::from_mins(1)).await;
    assert_eq!(fixture.drive(&adapter(0), |_| None).await, (vec![1], true));
}

#[tokio::test(start_paused = true)]
async fn clients_that_leave_a_long_prefill_do_not_demote_a_pod_that_answers_others() {
    let fixture = Fixture::of(2);
    let only = |port: u16| Some([format!("127.0.0.{port}").as_str()].into_iter().collect());
    fixture.drive(CHAT, |_| None).await;
    for _ in 0..3 {
        let waiting = fixture.send(&numbered(0), &[], None).await.unwrap();
        assert_eq!(waiting.dispatch.address.port(), 1);
        for port in [1, 2, 1] {
            fixture.host.sleep(Duration::from_millis(3500)).await;
            answer(fixture.send(CHAT, &[], only(port)).await.unwrap().request);
        }
    }
    assert_eq!(fixture.demoted(), [0; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_client_that_tries_again_gets_past_a_hung_pod_and_a_request_without_a_prompt_is_no_probe()
{
    let fixture = Fixture::of(2);
    for (milliseconds, next_port) in [(9000, 1), (10_500, 2)] {
        let mut waiting = fixture.send(&numbered(0), &[], None).await.unwrap().request;
        open_stream(&mut waiting, 200);
        fixture.host.sleep(Duration::from_millis(milliseconds)).await;
        drop(waiting);
        assert_eq!(fixture.drive(&numbered(0), |_| None).await.0, [next_port]);
    }
    assert_eq!(fixture.demoted(), [1]);
    fixture.host.sleep(Duration::from_secs(5)).await;
    assert_eq!(fixture.send("", &[], None).await.unwrap().dispatch.address.port(), 2);
    assert_eq!(fixture.chat(&[]).await.dispatch.address.port(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_request_that_is_slow_everywhere_raises_the_stall_limit() {
    let fixture = Fixture::of(2);
    let Sent { mut request, dispatch } = fixture.send(&numbered(0), &[], None).await.unwrap();
    request.stalled().await;
    request.retry(Some(dispatch.body), Failure::Stalled).await.unwrap().unwrap();
    fixture.host.sleep(Duration::from_secs(30)).await;
    answer(request);

    let (next, start) = (fixture.send(&numbered(1), &[], None).await.unwrap(), fixture.host.now());
    next.request.stalled().await;
    assert_eq!(((fixture.host.now() - start).as_secs(), fixture.demoted()), (60, vec![]));
}

#[tokio::test(start_paused = true)]
async fn a_pick_is_blamed_only_if_one_of_its_fallbacks_served() {
    let fixture = Fixture::new();
    for (fault, status, demoted) in
        [("pick panics", 200, false), ("none", 400, false), ("none", 200, true)]
    {
        for number in 0..3 {
            let body = numbered(usize::from(status) * 10 + fault.len() * 3 + number);
            let mut request = fixture.send(&body, &[("fault", fault)], None).await.unwrap().request;
            let headers = Headers::from_iter([("content-type", "text/event-stream")]);
            request.on_headers(status, headers, Some(([127, 0, 0, 1], 2).into()));
            request.on_chunk(FINISH.as_bytes(), true);
        }
        assert_eq!(fixture.pool.snapshot()[0].is_demoted(), demoted, "{fault} {status}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_that_no_pod_supports_steers_no_other() {
    for status in [404, 501] {
        let fixture = Fixture::of(3);
        fixture.drive(&numbered(0), |_| Some(Failure::Status(status))).await;
        fixture.drive(&numbered(1), |_| None).await;
        let open = [fixture.chat(&[]).await, fixture.chat(&[]).await, fixture.chat(&[]).await];
        assert_eq!(open.map(|sent| sent.dispatch.address.port()), [1, 2, 3], "{status}");
    }
}
