//! A request goes to another model than it named, and its client is none the wiser.

use http::Request;
use serde_json::json;

use crate::support::body;
use crate::support::chat::{self, PATH};
use crate::support::client::{post, with_headers};
use crate::support::envoy::Envoy;
use crate::support::front::{Front, Stack, through_both_fronts};
use crate::support::pods::MockPods;
use crate::support::warmlane::{TRUST_FRONT_HOP, Warmlane};

through_both_fronts!(
    one_value_changes_each_way,
    a_form_and_an_unknown_path_are_rewritten_too,
    a_stream_is_restored_wherever_it_is_cut
);

const TARGET: &str = "a-much-longer-name";

fn profile() -> String {
    let rule =
        json!({"matches": [{"model": {"value": "sim"}}], "targets": [{"modelRewrite": TARGET}]});
    let profile = json!({
        "apiVersion": "llm-d.ai/v1alpha1",
        "kind": "EndpointPickerConfig",
        "plugins": [{"type": "queue-scorer"}],
        "objectives": [{"name": "batch", "priority": 3}],
        "modelRewrites": [{"name": "canary", "rules": [rule]}],
    });
    format!("--config-text={profile}")
}

/// Sends a request for `asked` with `headers`, and checks both ends of a whole exchange.
async fn exchange(
    stack: &Stack,
    pods: &mut MockPods,
    headers: &[(&'static str, &str)],
    [asked, served]: [&str; 2],
) {
    let request = |model| format!(r#"{{"z": 1, "model" : "{model}", "seed":9007199254740993}}"#);
    let answer = |model| format!(r#"{{"model":"{model}","choices":[]}}"#);
    let pending = stack.send(with_headers(post(PATH, request(asked)), headers)).await;
    let call = pods.next_call().await;
    assert_eq!(call.body, request(served));
    call.respond(200, &[("content-type", "application/json")], body::whole(answer(served)));
    assert_eq!(pending.reply().await.text().await, answer(asked));
}

async fn one_value_changes_each_way(front: Front) {
    let mut pods = MockPods::start(1).await;
    let stack = Stack::start(front, &pods.addresses, &[&profile(), TRUST_FRONT_HOP]).await;
    let headers = [("x-gateway-model-name-rewrite", "b"), ("x-llm-d-inference-objective", "batch")];
    exchange(&stack, &mut pods, &headers, ["sim", TARGET]).await;
    exchange(&stack, &mut pods, &headers[..1], ["other", "b"]).await;
    exchange(&stack, &mut pods, &[], ["other", "other"]).await;

    let metrics = stack.warmlane.metrics().await;
    let counts = |name, label| Vec::from_iter(metrics.above_zero(name, label));
    assert_eq!(counts("llm_d_epp_request_total", "priority"), [("0".into(), 2), ("3".into(), 1)]);
    assert_eq!(
        counts("llm_d_epp_model_rewrite_decisions_total", "target_model"),
        [(TARGET.into(), 1)]
    );
}

async fn a_form_and_an_unknown_path_are_rewritten_too(front: Front) {
    let mut pods = MockPods::start(1).await;
    let stack = Stack::start(front, &pods.addresses, &[&profile()]).await;
    let form = |model: &str| {
        let head = "--cut\r\nContent-Disposition: form-data; name=";
        format!(
            "{head}\"file\"; filename=\"sim.wav\"\r\n\r\nRIFF\0sim\r\n{head}\"model\"\r\n\r\n{model}\r\n--cut--\r\n"
        )
    };
    let json = |model: &str| format!(r#"{{"query":"sim","model":"{model}"}}"#);
    for (path, content_type, [sent, received]) in [
        (
            "/v1/audio/transcriptions",
            "multipart/form-data; boundary=cut",
            ["sim", TARGET].map(form),
        ),
        ("/v1/rerank", "application/json", ["sim", TARGET].map(json)),
    ] {
        let request = Request::post(path).header("content-type", content_type);
        let pending = stack.send(request.body(body::whole(sent)).unwrap()).await;
        let call = pods.next_call().await;
        assert_eq!(call.body, received);
        call.respond(200, &[("content-type", "application/json")], body::whole(json(TARGET)));
        assert_eq!(pending.reply().await.text().await, json("sim"));
    }
}

async fn a_stream_is_restored_wherever_it_is_cut(front: Front) {
    let mut pods = MockPods::start(1).await;
    let stack = Stack::start(front, &pods.addresses, &[&profile()]).await;
    let pending = stack.send(chat::request(&["Hello"])).await;
    let pod = pods.next_call().await.stream();
    let mut client = pending.reply().await;
    // The client has had each piece before the next is sent, so the cuts reach Warmlane.
    for (sent, received) in [
        (r#"data: {"mo"#, r#"data: {"mo"#),
        (r#"del":"a-much"#, r#"del":"sim""#),
        ("-longer-name\"}\n\n", "}\n\n"),
    ] {
        pod.send(sent);
        assert_eq!(client.read_through(received).await, received);
    }
    pod.end();
    assert_eq!(client.text().await, "");
}

#[tokio::test]
async fn envoys_other_body_modes_carry_a_rewrite() {
    if Envoy::is_missing() {
        return;
    }
    let mut pods = MockPods::start(1).await;
    for response_mode in ["BUFFERED", "STREAMED"] {
        let response_mode = format!("response_body_mode: {response_mode}");
        let edits = [
            ("request_body_mode: FULL_DUPLEX_STREAMED", "request_body_mode: BUFFERED"),
            ("response_body_mode: FULL_DUPLEX_STREAMED", &response_mode),
        ];
        let warmlane = Warmlane::start(&pods.addresses, &[&profile()]).await;
        exchange(&Stack::behind_envoy(warmlane, &edits).await, &mut pods, &[], ["sim", TARGET])
            .await;
    }
}
