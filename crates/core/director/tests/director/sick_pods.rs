use super::*;

/// The sick pod is the one that the scorers like best, as a pod that fails quickly tends to be.
#[tokio::test(start_paused = true)]
async fn one_pod_in_eight_that_answers_500_fails_under_one_request_in_a_hundred() {
    const SICK_PORT: u16 = 1;
    let fixture = Fixture::new();
    fixture.pool.set_endpoints((1..=8).map(|port| {
        let id = EndpointId::new("test", format!("pod-{port}"));
        Endpoint::new(id, ([127, 0, 0, 1], port).into(), Labels::new())
    }));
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
async fn a_pod_that_hangs_is_demoted_and_a_request_without_a_prompt_is_no_probe() {
    let (fixture, streamed) = (Fixture::new(), CHAT.replacen('{', r#"{"stream":true,"#, 1));
    let is_demoted = || fixture.pool.snapshot()[0].is_demoted();
    for (seconds, demoted) in [(9, false), (10, true)] {
        for _ in 0..3 {
            let _waiting = fixture.send(&streamed, &[], None).await.unwrap();
            fixture.host.sleep(Duration::from_secs(seconds)).await;
        }
        assert_eq!(is_demoted(), demoted);
    }
    fixture.host.sleep(Duration::from_secs(5)).await;
    assert_eq!(fixture.send("", &[], None).await.unwrap().dispatch.address.port(), 2);
    assert_eq!(fixture.chat(&[]).await.dispatch.address.port(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_pick_is_blamed_only_if_one_of_its_fallbacks_served() {
    let fixture = Fixture::new();
    for (fault, demoted) in [("pick panics", false), ("none", true)] {
        for _ in 0..3 {
            let mut request = fixture.chat(&[("fault", fault)]).await.request;
            request.on_headers(200, Headers::default(), Some(([127, 0, 0, 1], 2).into()));
        }
        assert_eq!(fixture.pool.snapshot()[0].is_demoted(), demoted, "{fault}");
    }
}
