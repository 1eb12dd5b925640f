//! Upstream's flags.

use std::net::Ipv4Addr;

use axum::Router;
use axum::routing::get;
use serde_json::Value;
use tokio::net::TcpListener;

use crate::support::client::{self, fetch};
use crate::support::pods::MockPods;
use crate::support::wait::eventually_eq;
use crate::support::warmlane::{LOG_USAGE, Warmlane, command, endpoints_flag, profile_flag, spawn};
use crate::tls::Secret;

/// Those that go together and need no file. A boolean has its value after `=`.
const FLAGS: &str = "
    pool-namespace ns, pool-group inference.networking.k8s.io, grpc-port 0, grpc-health-port 0,
    metrics-port 0, secure-serving, enable-cert-reload, tls-min-version VersionTLS12,
    tls-cipher-suites TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256, health-checking=true,
    ha-enable-leader-election=false, drain-timeout 30s, grpc-max-recv-msg-size 10MiB,
    grpc-max-send-msg-size 25MB, disable-endpoint-subset-filter, emit-endpoint-scores,
    allow-experimental-plugins, refresh-metrics-interval 50ms,
    refresh-prometheus-metrics-interval 5s, metrics-staleness-threshold 2s,
    metrics-endpoint-auth=false, enable-pprof=false, enable-grpc-stream-metrics, tracing=false, v 2,
    zap-devel, zap-encoder console, zap-log-level info, zap-stacktrace-level error,
    plugin-state-staleness-threshold 5m, fairness-id-metric-label-limit 100, ha-lease-name mine,
    ha-lease-duration 30s, ha-renew-deadline 20s, ha-retry-period 5s, feature-gates flowControl=false,
    zap-time-encoding iso8601, total-queued-requests-metric a{b=c}, total-running-requests-metric d,
    kv-cache-usage-percentage-metric e, lora-info-metric=, cache-info-metric f,
    model-server-metrics-port 0, model-server-metrics-path /metrics,
    model-server-metrics-scheme http, model-server-metrics-https-insecure-skip-verify=false";

#[tokio::test]
async fn every_flag_is_taken_in_both_spellings() {
    let (pods, secret) = (MockPods::start(1).await, Secret::new());
    let profile = profile_flag("[{type: queue-scorer}]", "[{pluginRef: queue-scorer}]");
    let alternatives: [&[&str]; 2] = [
        &["pool-name=pool", &LOG_USAGE[2..]],
        &["endpoint-selector=app=vllm", "endpoint-target-ports=8000,8001", &profile[2..]],
    ];
    for dashes in ["-", "--"] {
        for alternative in alternatives {
            let mut command = command(&[&endpoints_flag(&pods.addresses)]);
            for flag in FLAGS.split(',') {
                command.args(format!("{dashes}{}", flag.trim()).split(' '));
            }
            command.args(alternative.iter().map(|flag| format!("{dashes}{flag}")));
            for (flag, file) in
                [("cert-path", ""), ("metrics-cert-dir", ""), ("metrics-client-ca-file", "tls.crt")]
            {
                command.arg(format!("{dashes}{flag}")).arg(secret.path().join(file));
            }
            let lines = Warmlane::launch(command).await.process.lines();
            let count = |text| lines.iter().filter(|line| line.contains(text)).count();
            assert_eq!(count("--enable-pprof has no effect"), 1);
        }
    }
}

#[tokio::test]
async fn a_flag_without_effect_is_mentioned_only_when_given() {
    let pods = MockPods::start(1).await;
    let lines = Warmlane::start(&pods.addresses, &[]).await.process.lines();
    assert!(lines.iter().all(|line| !line.contains("no effect")), "{lines:?}");
    let help = String::from_utf8(command(&["--help"]).output().unwrap().stdout).unwrap();
    assert!(help.contains("--pool-name") && !help.contains("pprof"), "{help}");
}

#[tokio::test]
async fn a_gate_on_the_command_line_overrides_the_profiles() {
    let pods = MockPods::start(1).await;
    for (in_profile, in_flag) in [(false, true), (true, false)] {
        let profile = format!(
            "--config-text={{apiVersion: llm-d.ai/v1, kind: EndpointPickerConfig, \
             featureGates: [flowControl={in_profile}], flowControl: {{maxRequests: 5}}}}"
        );
        let flag = format!("--feature-gates=flowControl={in_flag}");
        let warmlane = Warmlane::start(&pods.addresses, &[&profile, &flag]).await;
        let status = fetch(warmlane.admin, client::get("/api/v1/status")).await.text().await;
        assert_eq!(status.contains("fcfs-ordering-policy"), in_flag);
        let is_warned =
            warmlane.process.lines().iter().any(|line| line.contains("no effect without"));
        assert_eq!(is_warned, !in_flag);
    }
}

#[tokio::test]
async fn the_log_is_json_on_request() {
    let pods = MockPods::start(1).await;
    let endpoints = endpoints_flag(&pods.addresses);
    for (flag, text, level) in
        [(&*endpoints, "\"ready\"", "INFO"), ("-v=2", "no model servers", "ERROR")]
    {
        let process = spawn(command(&["--zap-encoder", "json", flag]));
        let event: Value = serde_json::from_str(&process.line_with(text).await).unwrap();
        assert_eq!(event["level"], level);
        for line in process.lines() {
            let event: Value = serde_json::from_str(&line).unwrap();
            assert!(event["timestamp"].is_string() && event["message"].is_string(), "{line}");
        }
    }
}

#[tokio::test]
async fn the_old_scraping_flags_apply_unless_the_profile_says_otherwise() {
    let sidecar = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
    let port = format!("--model-server-metrics-port={}", sidecar.local_addr().unwrap().port());
    let pages = Router::new()
        .route("/flag", get(async || "queue{kind=\"a\"} 7\nqueue{kind=\"b\"} 1\n"))
        .route("/profile", get(async || "queue{kind=\"a\"} 9\n"));
    tokio::spawn(axum::serve(sidecar, pages).into_future());
    let own_path = profile_flag(
        "[{type: queue-scorer}, {type: metrics-data-source, parameters: {path: /profile}}]",
        "[{pluginRef: queue-scorer}]",
    );

    let pods = MockPods::start(1).await;
    let (path, queue) =
        ("--model-server-metrics-path=/flag", "--total-queued-requests-metric=queue{kind=a}");
    for (profile, queued) in [("--config-text=", 7), (&*own_path, 9)] {
        let warmlane = Warmlane::start(&pods.addresses, &[profile, &port, path, queue]).await;
        let gauge = "llm_d_epp_per_endpoint_queue_size";
        eventually_eq(queued, async || warmlane.metrics().await.sum(gauge)).await;
    }
}
