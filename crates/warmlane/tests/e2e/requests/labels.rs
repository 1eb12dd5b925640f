//! Names that clients make up cost the real model no label, and the page little room.

use std::net::Ipv4Addr;

use axum::Router;
use http::StatusCode;
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use crate::support::chat::{self, ANSWER, PATH};
use crate::support::client::{post, with_headers};
use crate::support::front::{Front, Stack};
use crate::support::metrics::Metrics;
use crate::support::wait::eventually_eq;

/// The page after 1,100 long names and tenants, which a pod answers with `status`, and then `sim`.
async fn after_a_flood(status: StatusCode, page: &'static str) -> Metrics {
    let answer = async move |body: String| {
        (if body.contains(r#""model":"sim""#) { StatusCode::OK } else { status }, ANSWER)
    };
    let pod =
        Router::new().route("/metrics", axum::routing::get(async move || page)).fallback(answer);
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
    let (address, mut server) = (listener.local_addr().unwrap(), JoinSet::new());
    server.spawn(axum::serve(listener, pod).into_future());
    let stack = Stack::start(Front::HttpPort, &[address], &["--trust-front-hop"]).await;
    if !page.is_empty() {
        eventually_eq(1, async || stack.warmlane.metrics().await.sum("llm_d_epp_ready_endpoints"))
            .await;
    }
    for number in 0..1100 {
        // The short ones fill what room the long ones leave.
        let name = format!("{number:04}{}", "x".repeat(if number < 1000 { 300 } else { 0 }));
        let request = post(PATH, chat::body(&["Hello"]).replace("sim", &name));
        let reply =
            stack.fetch(with_headers(request, &[("x-llm-d-inference-fairness-id", &name)])).await;
        assert_eq!(reply.status, status);
    }
    assert_eq!(stack.fetch(chat::request(&["Hello"])).await.text().await, ANSWER);
    stack.warmlane.await_in_flight(0).await;
    stack.warmlane.metrics().await
}

fn check(metrics: &Metrics) {
    for name in ["llm_d_epp_request_total", "llm_d_epp_request_duration_seconds_count"] {
        assert_eq!(metrics.above_zero(name, "model_name").get("sim"), Some(&1), "{name}");
    }
    let models = metrics.above_zero("llm_d_epp_request_total", "model_name");
    assert_eq!(models.values().sum::<u64>(), 1101);
    assert_eq!(models.keys().map(String::len).max(), Some(256));
    assert_eq!(metrics.sum("llm_d_epp_request_running"), 0);
    assert!(metrics.0.len() < 3 << 20, "{} bytes", metrics.0.len());
}

#[tokio::test]
async fn a_model_that_is_served_keeps_its_label_among_names_that_are_not() {
    check(&after_a_flood(StatusCode::NOT_FOUND, "").await);
}

#[tokio::test]
async fn the_model_that_a_pod_reports_keeps_its_label_where_any_name_is_served() {
    let page = "vllm:num_requests_waiting{model_name=\"sim\"} 0\n\
                vllm:num_requests_running{model_name=\"sim\"} 0\n\
                vllm:kv_cache_usage_perc{model_name=\"sim\"} 0\n";
    check(&after_a_flood(StatusCode::OK, page).await);
}
