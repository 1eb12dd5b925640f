use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use serde_json::Value;
use warmlane_sim::{PodConfig, SimPod};

pub(crate) const CHAT: &str = "/v1/chat/completions";
pub(crate) const COMPLETIONS: &str = "/v1/completions";

pub(crate) fn fast() -> PodConfig {
    PodConfig { speed_up: 1000.0, ..PodConfig::default() }
}

pub(crate) async fn start(config: PodConfig) -> SimPod {
    SimPod::start(config).await.unwrap()
}

/// A POST of `body`, or a GET if that is empty.
pub(crate) async fn send(pod: &SimPod, path: &str, body: &str) -> Response<Incoming> {
    let request = Request::builder()
        .method(if body.is_empty() { "GET" } else { "POST" })
        .uri(format!("http://{}{path}", pod.address()))
        .body(Full::new(Bytes::from(body.to_owned())));
    let client = Client::builder(TokioExecutor::new()).build_http();
    client.request(request.unwrap()).await.unwrap()
}

pub(crate) async fn text(response: Response<Incoming>) -> String {
    String::from_utf8(response.collect().await.unwrap().to_bytes().into()).unwrap()
}

pub(crate) async fn whole(pod: &SimPod, path: &str, request: &Value) -> Value {
    let response = send(pod, path, &request.to_string()).await;
    assert_eq!(response.status(), 200);
    serde_json::from_str(&text(response).await).unwrap()
}

/// The events of `request` as a stream, without the `[DONE]` that must end them.
pub(crate) async fn streamed(pod: &SimPod, path: &str, request: &Value) -> Vec<Value> {
    let mut request = request.clone();
    request["stream"] = true.into();
    let stream = text(send(pod, path, &request.to_string()).await).await;
    let events = stream.strip_suffix("data: [DONE]\n\n").unwrap().split_terminator("\n\n");
    events
        .map(|event| serde_json::from_str(event.strip_prefix("data: ").unwrap()).unwrap())
        .collect()
}

/// Waits until each of these series of the default model has its value.
pub(crate) async fn wait_for_metrics(pod: &SimPod, expected: &[(&str, f64)]) {
    let matched = tokio::time::timeout(Duration::from_secs(30), async {
        loop {
            let page = text(send(pod, "/metrics", "").await).await;
            if expected.iter().all(|(name, value)| {
                page.contains(&format!("\n{name}{{engine=\"0\",model_name=\"sim\"}} {value:?}\n"))
            }) {
                return;
            }
        }
    });
    assert!(matched.await.is_ok(), "the metrics never showed {expected:?}");
}
