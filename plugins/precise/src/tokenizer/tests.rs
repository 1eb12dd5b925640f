use warmlane_testkit::{Harness, Pod, TestWorld, candidates, chat, post};

use super::*;
use crate::token_producer::RealTokens;

/// What `token-producer` with these `parameters` gets for each of `requests`.
async fn tokens(
    world: &TestWorld,
    parameters: &str,
    requests: &[InferenceRequest],
) -> Vec<Option<Vec<Tokens>>> {
    tokens_among(&Pod::many(1), world, parameters, requests).await
}

async fn tokens_among(
    pods: &[Pod],
    world: &TestWorld,
    parameters: &str,
    requests: &[InferenceRequest],
) -> Vec<Option<Vec<Tokens>>> {
    let mut producer = Harness::in_world(world, "token-producer", parameters);
    let tokenizer =
        producer.produce(&requests[0], pods).produced::<RealTokens>().unwrap().0.clone();
    let mut found = Vec::new();
    for request in requests {
        found.push(tokenizer.tokens(request, &candidates(pods)).await.map(|it| it.sequences));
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
    assert_eq!(call.json.as_ref().unwrap(), r#"{"model":"base","prompt":["a", "b"]}"#);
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

fn answer_with_one_token(world: &TestWorld) {
    world.on_call(|_| Ok(PodResponse::new(200, r#"{"token_ids":[1]}"#.into())));
}

#[tokio::test(start_paused = true)]
async fn sglang_tokenizes_a_streamed_chat_and_a_list_of_prompts() {
    let world = TestWorld::new();
    world.on_call(|call| {
        let body: serde_json::Value = serde_json::from_slice(call.json.as_ref().unwrap()).unwrap();
        let (status, answer) = match call.path.as_str() {
            "/tokenize" if body["stream"] == true => (501, r#"{"object":"error"}"#),
            "/tokenize" if body["prompt"].is_array() => {
                (200, r#"{"tokens":[[1],[2]],"count":[1,1]}"#)
            }
            "/tokenize" => (200, r#"{"tokens":[7],"count":1,"max_model_len":99}"#),
            _ => (404, r#"{"detail":"Not Found"}"#),
        };
        Ok(PodResponse::new(status, answer.into()))
    });
    let requests =
        [chat("a"), post("/v1/completions", r#"{"stream": true, "prompt": ["a", "b"]}"#)];
    assert!(requests.iter().all(|request| request.is_streaming));
    assert_eq!(
        tokens(&world, "", &requests).await,
        [Some(vec![vec![7, 0, 0, 0]]), Some(vec![vec![1, 0, 0, 0], vec![2, 0, 0, 0]])]
    );
}

#[tokio::test(start_paused = true)]
async fn a_prompt_that_may_be_cut_is_not_sent_where_it_would_not_be() {
    let world = TestWorld::new();
    world.on_call(|_| Ok(PodResponse::new(501, Bytes::new())));
    let request = post("/v1/completions", r#"{"prompt": "a", "truncate_prompt_tokens": 9}"#);
    assert_eq!(tokens(&world, "", &[request]).await, [None]);
    assert_eq!(paths_called(&world), ["/v1/completions/render"]);
}

#[tokio::test(start_paused = true)]
async fn prefill_only_reserves_no_answer_unless_that_decides_the_prompt() {
    for (fields, sent) in [
        (r#""max_tokens":900,"min_tokens":9"#, r#""max_tokens":1,"min_tokens":0"#),
        (r#""max_completion_tokens":900"#, r#""max_tokens":1,"max_completion_tokens":1"#),
        (
            r#""max_tokens":9,"truncate_prompt_tokens":-1"#,
            r#""max_tokens":9,"truncate_prompt_tokens":-1"#,
        ),
        (
            r#""max_output_tokens":9,"truncation":"auto""#,
            r#""max_output_tokens":9,"truncation":"auto""#,
        ),
    ] {
        let world = TestWorld::new();
        answer_with_one_token(&world);
        let body = format!(r#"{{{fields},"stream":true,"stream_options":{{}},"prompt":"a"}}"#);
        let parameters = "vllm: {prefillOnly: true, endpointDiscovery: {}}";
        tokens(&world, parameters, &[post("/v1/completions", &body)]).await;
        assert_eq!(world.calls()[0].json.as_ref().unwrap(), &format!(r#"{{{sent},"prompt":"a"}}"#));
    }
}

#[tokio::test(start_paused = true)]
async fn a_server_is_asked_over_tls_under_its_name() {
    let world = TestWorld::new();
    world.set_name("render", vec![[192, 0, 2, 9].into()]);
    answer_with_one_token(&world);
    let parameters =
        "vllm: {url: 'https://render', caCertPath: ca, clientCertPath: c, clientKeyPath: k}";
    tokens(&world, parameters, &[chat("a")]).await;

    let mut tls = warmlane_plugin::Tls::default();
    (tls.authorities, tls.identity) = (Some("ca".into()), Some(("c".into(), "k".into())));
    tls.server_name = Some("render".into());
    let call = world.calls().remove(0);
    assert_eq!((call.address.port(), call.tls), (443, Some(tls)));
}

#[tokio::test(start_paused = true)]
async fn rules_choose_the_pods_that_are_asked_and_their_ports() {
    let parameters = "{modelName: base, vllm: {endpointDiscovery: {contextLimitLabel: context, minModelLen: 50, \
        portRules: [{selector: {matchLabels: {role: prefill}}, basePort: 7000}, \
        {selector: {matchExpressions: [{key: role, operator: In, values: [decode]}]}, basePort: 8200}]}}}";
    for (name, role, context, ports) in [
        ("a", "prefill", "50", &[7000][..]),
        ("a-rank-3", "decode", "99", &[8203]),
        ("a", "encode", "99", &[]),
        ("a", "decode", "49", &[]),
    ] {
        let (world, pod) =
            (TestWorld::new(), Pod::new(name).label("role", role).label("context", context));
        answer_with_one_token(&world);
        tokens_among(&[pod], &world, parameters, &[chat("a")]).await;
        assert_eq!(world.calls().iter().map(|call| call.address.port()).collect::<Vec<_>>(), ports);
        let is_renamed = |call: &PodRequest| {
            !call.json.as_ref().unwrap().escape_ascii().to_string().contains("test-model")
        };
        assert!(!world.calls().iter().any(is_renamed));
    }
}

#[tokio::test(start_paused = true)]
async fn a_pod_that_fails_or_has_too_short_a_context_is_passed_over_for_another() {
    for (rules, bad_status) in [("", 503), ("discoverModelLimits: true, minModelLen: 50", 400)] {
        let (world, pods) = (TestWorld::new(), [Pod::new("a-rank-0"), Pod::new("a-rank-1")]);
        let parameters =
            &format!("vllm: {{endpointDiscovery: {{portRules: [{{basePort: 8000}}], {rules}}}}}");
        let bad = pods[0].endpoint().address();
        world.on_call(move |call| {
            let length = if call.address == bad { 49 } else { 50 };
            Ok(match call.path.as_str() {
                "/v1/models" => PodResponse::new(
                    200,
                    format!(r#"{{"data":[{{"id":"m","max_model_len":{length}}}]}}"#).into(),
                ),
                _ if call.address == bad => PodResponse::new(bad_status, Bytes::new()),
                _ => PodResponse::new(200, r#"{"token_ids":[1]}"#.into()),
            })
        });
        let found = tokens_among(&pods, &world, parameters, &vec![chat("a"); 16]).await;
        assert!(found.iter().all(Option::is_some));
        assert_eq!(world.calls().iter().filter(|call| call.address == bad).count(), 1);
    }
}
