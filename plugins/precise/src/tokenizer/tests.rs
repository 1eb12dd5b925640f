use warmlane_testkit::{Harness, Pod, TestWorld, candidates, chat, post};

use super::*;
use crate::token_producer::RealTokens;

/// What `token-producer` with these `parameters` gets for each of `requests`.
async fn tokens(
    world: &TestWorld,
    parameters: &str,
    requests: &[InferenceRequest],
) -> Vec<Option<Vec<Tokens>>> {
    let (mut producer, pods) =
        (Harness::in_world(world, "token-producer", parameters), Pod::many(1));
    let tokenizer =
        producer.produce(&requests[0], &pods).produced::<RealTokens>().unwrap().0.clone();
    let mut found = Vec::new();
    for request in requests {
        found.push(tokenizer.tokens(request, &candidates(&pods)).await);
    }
    found
}

fn paths_called(world: &TestWorld) -> Vec<String> {
    world.calls().into_iter().map(|call| call.path).collect()
}

#[tokio::test(start_paused = true)]
async fn a_server_is_asked_under_its_own_model_name() {
    let world = TestWorld::new();
    world.set_name("render", vec![[192, 0, 2, 9].into()]);
    world.on_call(|_| {
        Ok(PodResponse::new(200, r#"[{"token_ids":[1]},{"token_ids":[258]}]"#.into()))
    });
    let request = post("/v1/completions", r#"{"model": "sql", "prompt": ["a", "b"]}"#);
    let parameters = "{modelName: base, vllm: {url: 'http://render:81/llama/'}}";

    let found = tokens(&world, parameters, &[request]).await;
    assert_eq!(found, [Some(vec![vec![1, 0, 0, 0], vec![2, 1, 0, 0]])]);
    let call = &world.calls()[0];
    assert_eq!(
        format!("{}{}", call.address, call.path),
        "192.0.2.9:81/llama/v1/completions/render"
    );
    assert_eq!(call.json.as_ref().unwrap(), r#"{"model": "base", "prompt": ["a", "b"]}"#);
}

#[tokio::test(start_paused = true)]
async fn an_engine_that_will_not_render_is_asked_to_tokenize_from_then_on() {
    let world = TestWorld::new();
    world.on_call(|call| match call.path.as_str() {
        "/tokenize" => Ok(PodResponse::new(200, r#"{"count":1,"tokens":[7]}"#.into())),
        _ => Ok(PodResponse::new(403, Bytes::new())),
    });
    let found = tokens(&world, "", &[chat("a"), chat("b")]).await;
    assert_eq!(found, vec![Some(vec![vec![7, 0, 0, 0]]); 2]);
    assert_eq!(paths_called(&world), ["/v1/chat/completions/render", "/tokenize", "/tokenize"]);
}

#[tokio::test(start_paused = true)]
async fn a_failing_server_gets_a_pause_but_a_bad_request_costs_the_next_nothing() {
    for (status, body, calls) in [
        (503, "", 1),
        (200, "<html>", 1),
        (400, "", 2),
        (404, r#"{"error":{"type":"NotFoundError"}}"#, 2),
    ] {
        let world = TestWorld::new();
        world.on_call(move |_| Ok(PodResponse::new(status, body.into())));
        assert_eq!(tokens(&world, "", &[chat("a"), chat("b")]).await, [None, None]);
        assert_eq!(paths_called(&world), vec!["/v1/chat/completions/render"; calls], "{status}");
    }
}
