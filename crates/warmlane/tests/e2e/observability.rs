//! What Prometheus and a trace collector get.

use std::io::Write;
use std::net::Ipv4Addr;
use std::process::Stdio;

use opentelemetry_proto::tonic::collector::trace::v1::trace_service_server::{
    TraceService, TraceServiceServer,
};
use opentelemetry_proto::tonic::collector::trace::v1::{
    ExportTraceServiceRequest, ExportTraceServiceResponse,
};
use rustix::process::Signal;
use tokio::net::TcpListener;
use tokio::sync::mpsc;
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;
use tonic::{Request, Response, Status};
use warmlane_sim::{PodConfig, SimPod};

use crate::support::chat::{self, ANSWER};
use crate::support::client::{post, with_headers};
use crate::support::front::{Front, Stack};
use crate::support::pods::MockPods;
use crate::support::tool::Tool;
use crate::support::wait::{bounded, eventually_eq};
use crate::support::warmlane::{PLAINTEXT, Warmlane, command, endpoints_flag};

pub(crate) const PROMTOOL: Tool = Tool { program: "promtool", variable: "WARMLANE_PROMTOOL" };

/// A Warmlane that has scraped a pod, served a stream and refused a request.
async fn exercised() -> (Stack, SimPod) {
    let pod = SimPod::start(PodConfig { speed_up: 1000.0, ..PodConfig::default() }).await.unwrap();
    let flags = ["--enable-grpc-stream-metrics"];
    let stack = Stack::start(Front::HttpPort, &[pod.address()], &flags).await;
    let body =
        r#"{"model":"sim","prompt":"Hello","stream":true,"stream_options":{"include_usage":true}}"#;
    stack.fetch(post("/v1/completions", body)).await.text().await;
    assert_eq!(stack.fetch(post("/v1/completions", "{")).await.status, 400);
    stack.warmlane.await_in_flight(0).await;
    eventually_eq(1, async || stack.warmlane.metrics().await.sum("llm_d_epp_ready_endpoints"))
        .await;
    (stack, pod)
}

#[tokio::test]
async fn old_dashboards_find_their_names() {
    let (stack, pod) = exercised().await;
    let page = stack.warmlane.metrics().await.0;
    let (models, pod) = (r#"model_name="sim",target_model_name="sim""#, pod.address());
    for sample in [
        format!(r#"inference_objective_request_total{{{models},priority="0"}} 1"#),
        format!("inference_model_request_duration_seconds_count{{{models}}} 1"),
        format!("inference_objective_output_tokens_count{{{models}}} 1"),
        format!(r#"inference_pool_per_pod_queue_size{{name="epp",model_server_pod="{pod}"}} 0"#),
        format!(r#"inference_extension_scheduler_attempts_total{{status="success",target_model_name="sim",pod_name="{pod}""#),
        r#"inference_objective_running_requests{model_name="sim"} 0"#.to_owned(),
        r#"inference_pool_ready_pods{name="epp"} 1"#.to_owned(),
        r#"inference_extension_plugin_duration_seconds_count{extension_point="Scorer",plugin_name="time-cost-scorer""#.to_owned(),
        "inference_extension_prefix_indexer_size ".to_owned(),
        "inference_extension_info{commit=".to_owned(),
    ] {
        assert!(page.lines().any(|line| line.starts_with(&sample)), "{sample} in\n{page}");
    }
}

#[tokio::test]
async fn promtool_finds_no_fault_but_upstreams_prefix() {
    if PROMTOOL.is_missing() {
        return;
    }
    let (stack, _pod) = exercised().await;
    let mut promtool = PROMTOOL.command();
    promtool
        .args(["check", "metrics"])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    let mut promtool = promtool.spawn().unwrap();
    promtool.stdin.take().unwrap().write_all(stack.warmlane.metrics().await.0.as_bytes()).unwrap();
    let output = promtool.wait_with_output().unwrap();
    let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    // It takes the `d` of upstream's prefix for days, and dashboards depend on that prefix.
    let is_about_the_prefix = |line: &&str| {
        line.starts_with("llm_d_") && line.ends_with("should not contain abbreviated units")
    };
    let faults: Vec<&str> = said.lines().filter(|line| !is_about_the_prefix(line)).collect();
    assert!(faults.is_empty(), "{faults:#?}");
    assert!(output.status.success() || !said.is_empty(), "{}", output.status);
}

struct Collector(mpsc::UnboundedSender<ExportTraceServiceRequest>);

#[tonic::async_trait]
impl TraceService for Collector {
    async fn export(
        &self,
        batch: Request<ExportTraceServiceRequest>,
    ) -> Result<Response<ExportTraceServiceResponse>, Status> {
        self.0.send(batch.into_inner()).unwrap();
        Ok(Response::new(ExportTraceServiceResponse::default()))
    }
}

#[tokio::test]
#[cfg_attr(not(feature = "otlp"), ignore = "the binary is built without tracing")]
async fn a_span_joins_the_callers_trace_and_is_the_pods_parent() {
    const TRACE: &str = "0af7651916cd43dd8448eb211c80319c";
    const CALLER: &str = "b7ad6b7169203331";
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
    let collector = format!("http://{}", listener.local_addr().unwrap());
    let (sender, mut batches) = mpsc::unbounded_channel();
    let service = TraceServiceServer::new(Collector(sender));
    tokio::spawn(Server::builder().serve_with_incoming(service, TcpIncoming::from(listener)));
    let mut pods = MockPods::start(1).await;
    let mut warmlane = command(&[PLAINTEXT, &endpoints_flag(&pods.addresses)]);
    warmlane.env("OTEL_EXPORTER_OTLP_ENDPOINT", collector).env("OTEL_TRACES_SAMPLER_ARG", "0");
    let stack = Stack::without_envoy(Warmlane::launch(warmlane).await);

    chat::complete(&stack, &mut pods, chat::request(&["Not sampled"])).await;
    let parent = format!("00-{TRACE}-{CALLER}-01");
    let pending =
        stack.send(with_headers(chat::request(&["A secret"]), &[("traceparent", &parent)])).await;
    let call = pods.next_call().await;
    let forwarded = call.head.headers["traceparent"].clone();
    call.answer(ANSWER);
    pending.reply().await.text().await;
    stack.warmlane.process.signal(Signal::TERM);

    let batch = bounded("a batch of spans", batches.recv()).await.unwrap();
    let [span] = &batch.resource_spans[0].scope_spans[0].spans[..] else { panic!("{batch:?}") };
    let trace = u128::from_be_bytes(span.trace_id[..].try_into().unwrap());
    let [own, caller] = [&span.span_id, &span.parent_span_id]
        .map(|id| u64::from_be_bytes(id[..].try_into().unwrap()));
    assert_eq!(format!("00-{trace:032x}-{caller:016x}-01"), parent);
    assert_eq!(forwarded, format!("00-{TRACE}-{own:016x}-01"));
    let text = format!("{batch:?}");
    assert!(
        text.contains("llm-d-epp") && text.contains("completed") && !text.contains("secret"),
        "{text}"
    );
}
