//! Requests whose endpoints cannot be reached.

use super::*;

fn fixture_of(pods: u16) -> Fixture {
    let fixture = Fixture::new();
    fixture.pool.set_endpoints((11..11 + pods).map(|port| {
        let id = EndpointId::new("test", port.to_string());
        Endpoint::new(id, ([127, 0, 0, 1], port).into(), Labels::new())
    }));
    fixture
}

#[tokio::test(start_paused = true)]
async fn the_load_moves_with_each_attempt_and_the_request_ends_once() {
    let fixture = fixture_of(3);
    let Sent { mut request, dispatch } = fixture.chat(&[]).await;
    let second = request.retry(dispatch.body, "refused").await.unwrap();
    assert_eq!((second.address.port(), &second.body[..]), (12, CHAT.as_bytes()));
    assert_eq!(fixture.loads(), [Load::default(), Load::new(1, 107), Load::default()]);
    assert_eq!(fixture.director.memory().used(), CHAT.len());

    open_stream(&mut request, 200);
    request.on_chunk([TEXT, FINISH].concat().as_bytes(), true);
    drop((request, second));
    assert_eq!(fixture.settled(), end("12", Outcome::Completed, "hi"));
    assert_eq!(fixture.director.memory().used(), 0);
}

#[tokio::test(start_paused = true)]
async fn attempts_end_with_the_pods_the_count_or_the_time() {
    // A picker that panics lists one endpoint, and this one otherwise lists all.
    for (pods, fault, seconds, attempts) in
        [(2, "pick panics", 0, 2), (5, "pick panics", 0, 3), (5, "none", 0, 5), (5, "none", 5, 2)]
    {
        let fixture = fixture_of(pods);
        let Sent { mut request, mut dispatch } = fixture.chat(&[("fault", fault)]).await;
        let mut ports = Vec::new();
        let refusal = loop {
            ports.push(dispatch.address.port());
            fixture.host.sleep(Duration::from_secs(seconds)).await;
            match request.retry(dispatch.body, "refused").await {
                Ok(next) => dispatch = next,
                Err(refusal) => break refusal,
            }
        };
        drop(request);
        assert_eq!((ports, refusal.status), ((11..11 + attempts).collect(), 502));
        assert_eq!(fixture.settled(), end(&(10 + attempts).to_string(), Outcome::EngineError, ""));
    }
}
