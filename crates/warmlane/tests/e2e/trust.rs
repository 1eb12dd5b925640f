//! Which of a request's claims are believed.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::support::chat::{self, ANSWER};
use crate::support::client::with_headers;
use crate::support::envoy::{AS_A_GATEWAY, Envoy};
use crate::support::front::{Front, Stack, through_both_fronts};
use crate::support::pods::MockPods;
use crate::support::warmlane::{TRUST_FRONT_HOP, Warmlane};

through_both_fronts!(a_clients_claims_are_ignored_and_removed, those_of_a_trusted_hop_hold);

/// Under their current names, and under their old ones.
const CLAIMS: [[(&str, &str); 7]; 2] = [
    [
        ("x-llm-d-inference-objective", "interactive"),
        ("x-llm-d-inference-fairness-id", "blue"),
        ("x-llm-d-model-name-rewrite", "large"),
        ("x-llm-d-slo-ttft-ms", "1"),
        ("x-llm-d-slo-tpot-ms", "1"),
        ("x-vllm-priority", "-9"),
        ("x-data-parallel-rank", "0"),
    ],
    [
        ("x-gateway-inference-objective", "interactive"),
        ("x-gateway-inference-fairness-id", "blue"),
        ("x-gateway-model-name-rewrite", "large"),
        ("x-slo-ttft-ms", "1"),
        ("x-slo-tpot-ms", "1"),
        ("x-override-priority", "9"),
        ("x-override-routed-dp-rank", "0"),
    ],
];

fn profile() -> String {
    let profile = json!({
        "apiVersion": "llm-d.ai/v1alpha1",
        "kind": "EndpointPickerConfig",
        "plugins": [{"type": "random-picker"}],
        "schedulingProfiles": [{"name": "default"}],
        "objectives": [{"name": "interactive", "priority": 5}],
    });
    format!("--config-text={profile}")
}

async fn assert_believed(stack: &Stack, pods: &mut MockPods, is_believed: bool) {
    let (priority, tenant, model) =
        if is_believed { ("5", "blue", "large") } else { ("0", "default-flow", "sim") };
    for claims in CLAIMS {
        let request = with_headers(chat::request(&["Hello"]), &claims);
        let pending = stack.send(with_headers(request, &[("x-other", "stays")])).await;
        let call = pods.next_call().await;
        for (name, _) in claims {
            assert_eq!(call.head.headers.contains_key(name), is_believed, "{name}");
        }
        assert_eq!(call.head.headers["x-other"], "stays");
        assert_eq!(serde_json::from_slice::<Value>(&call.body).unwrap()["model"], model);
        call.answer(ANSWER);
        assert_eq!(pending.reply().await.text().await, ANSWER);
    }
    let metrics = stack.warmlane.metrics().await;
    for (label, value) in [("priority", priority), ("fairness_id", tenant)] {
        let counts = metrics.above_zero("llm_d_epp_request_total", label);
        assert_eq!(counts, BTreeMap::from([(value.to_owned(), 2)]));
    }
}

async fn a_clients_claims_are_ignored_and_removed(front: Front) {
    let mut pods = MockPods::start(1).await;
    let stack = Stack::start(front, &pods.addresses, &[&profile()]).await;
    assert_believed(&stack, &mut pods, false).await;
    stack.warmlane.process.line_with(TRUST_FRONT_HOP).await;
}

async fn those_of_a_trusted_hop_hold(front: Front) {
    let mut pods = MockPods::start(1).await;
    let stack = Stack::start(front, &pods.addresses, &[&profile(), TRUST_FRONT_HOP]).await;
    assert_believed(&stack, &mut pods, true).await;
}

#[tokio::test]
async fn a_gateway_is_trusted_without_a_flag() {
    if Envoy::is_missing() {
        return;
    }
    let mut pods = MockPods::start(1).await;
    let warmlane = Warmlane::start(&pods.addresses, &[&profile()]).await;
    assert_believed(&Stack::behind_envoy(warmlane, &[AS_A_GATEWAY]).await, &mut pods, true).await;
}

#[tokio::test]
async fn an_unknown_objective_is_counted_and_logged_once() {
    let mut pods = MockPods::start(1).await;
    let stack =
        Stack::start(Front::HttpPort, &pods.addresses, &[&profile(), TRUST_FRONT_HOP]).await;
    for objective in ["Interactive", "interactive", "Interactive", "last"] {
        let claim = [("x-llm-d-inference-objective", objective)];
        chat::complete(&stack, &mut pods, with_headers(chat::request(&["Hello"]), &claim)).await;
    }
    let Warmlane { process, .. } = &stack.warmlane;
    process.line_with("objective=\"last\"").await;
    let warnings = process.lines().into_iter().filter(|line| line.contains("no objective has"));
    let warnings: Vec<_> = warnings.collect();
    assert!(
        matches!(&warnings[..], [first, _] if first.contains("\"Interactive\"")),
        "{warnings:?}"
    );
    assert_eq!(stack.warmlane.metrics().await.sum("warmlane_unknown_objective_requests_total"), 3);
}
