//! A pod as a server: its routes, errors, metrics and connections.

use std::io::ErrorKind;

use http_body_util::BodyExt;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use warmlane_sim::{EngineConfig, PodConfig, SimPod};

use crate::client::{CHAT, COMPLETIONS, fast, send, start, text, wait_for_metrics, whole};

/// A pod that runs one job at a time, and takes an hour for each token after the first.
fn stalling() -> PodConfig {
    let engine = EngineConfig {
        kv_blocks: 32,
        max_sequences: 1,
        decode_token_ms: 3_600_000.0,
        ..EngineConfig::default()
    };
    PodConfig { engine, ..PodConfig::default() }
}

async fn post_raw(pod: &SimPod, request: &Value) -> TcpStream {
    let body = request.to_string();
    let length = body.len();
    let request = format!(
        "POST {COMPLETIONS} HTTP/1.1\r\nhost: pod\r\nconnection: close\r\n\
         content-length: {length}\r\n\r\n{body}"
    );
    let mut stream = TcpStream::connect(pod.address()).await.unwrap();
    stream.write_all(request.as_bytes()).await.unwrap();
    stream
}

#[tokio::test]
async fn every_response_names_the_pod() {
    let pod = start(PodConfig { name: "blue".into(), model: "llama".into(), ..fast() }).await;
    for (path, status, content) in [
        ("/health", 200, ""),
        ("/v1/models", 200, r#""id":"llama""#),
        ("/metrics", 200, r#"num_gpu_blocks="29205"} 1.0"#),
        ("/metrics", 200, "\nprocess_start_time_seconds "),
        ("/elsewhere", 404, "Not Found"),
        (CHAT, 405, ""),
    ] {
        let response = send(&pod, path, "").await;
        assert_eq!(response.status(), status, "{path}");
        assert_eq!(response.headers()["x-sim-pod"], "blue");
        assert!(text(response).await.contains(content), "{path}");
    }
}

#[tokio::test]
async fn a_bad_request_gets_its_cause() {
    let pod = start(stalling()).await;
    let too_long = json!({"prompt": "word".repeat(512), "max_tokens": 1}).to_string();
    for (path, body, status, cause) in [
        (CHAT, "{", 400, "EOF while parsing"),
        (CHAT, "7", 400, "expected a JSON object"),
        (CHAT, "{}", 400, "`messages` must be"),
        (CHAT, r#"{"messages": [{}]}"#, 400, "missing field `role`"),
        (CHAT, r#"{"messages": [{"role": "user"}], "tools": [1]}"#, 400, "`tools` must be"),
        (CHAT, r#"{"model": "nope"}"#, 404, "`nope` does not exist"),
        (COMPLETIONS, r#"{"prompt": "a", "n": 129}"#, 400, "`n` must be from 1 to 128"),
        (COMPLETIONS, r#"{"prompt": "a", "max_tokens": 0}"#, 400, "`max_tokens` must be"),
        (COMPLETIONS, r#"{"prompt": ["a", "b"]}"#, 400, "`prompt` must be one string"),
        (COMPLETIONS, r#"{"prompt": ""}"#, 400, "at least one token"),
        (COMPLETIONS, &too_long, 400, "512 tokens, but prompt and answer need 513"),
    ] {
        let response = send(&pod, path, body).await;
        assert_eq!(response.status(), status, "{body}");
        let error = &serde_json::from_str::<Value>(&text(response).await).unwrap()["error"];
        assert_eq!(error["code"], status);
        assert!(error["message"].as_str().unwrap().contains(cause), "{error}");
    }
}

#[tokio::test]
async fn a_bad_setting_stops_the_start() {
    let engine = EngineConfig { kv_blocks: 0, ..EngineConfig::default() };
    for (config, cause) in [
        (PodConfig { name: "a\nb".into(), ..fast() }, "cannot be a header"),
        (PodConfig { speed_up: 0.0, ..fast() }, "the speed-up is 0"),
        (PodConfig { engine, ..fast() }, "`kvBlocks` is 0"),
    ] {
        let error = SimPod::start(config).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidInput);
        assert!(error.to_string().contains(cause), "{error}");
    }
}

#[tokio::test]
async fn counters_add_up_the_tokens() {
    let pod = start(fast()).await;
    let request = json!({"prompt": "word".repeat(40), "max_tokens": 5});
    whole(&pod, COMPLETIONS, &request).await;
    whole(&pod, COMPLETIONS, &request).await;
    let counters = [
        ("vllm:prompt_tokens_total", 80.0),
        ("vllm:generation_tokens_total", 10.0),
        ("vllm:prefix_cache_queries_total", 80.0),
        ("vllm:prefix_cache_hits_total", 32.0),
        ("vllm:time_to_first_token_seconds_count", 2.0),
    ];
    wait_for_metrics(&pod, &counters).await;
}

#[tokio::test]
async fn a_client_that_leaves_aborts_its_jobs() {
    let load = |running, waiting, kv_usage| {
        [
            ("vllm:num_requests_running", running),
            ("vllm:num_requests_waiting", waiting),
            ("vllm:kv_cache_usage_perc", kv_usage),
        ]
    };
    for stream in [true, false] {
        let pod = start(stalling()).await;
        let client = post_raw(&pod, &json!({"prompt": "Hi", "n": 3, "stream": stream})).await;
        wait_for_metrics(&pod, &load(1.0, 2.0, 1.0 / 32.0)).await;
        drop(client);
        wait_for_metrics(&pod, &load(0.0, 0.0, 0.0)).await;
    }
}

#[tokio::test]
async fn each_event_is_one_http_chunk() {
    let pod = start(fast()).await;
    let mut client =
        post_raw(&pod, &json!({"prompt": "Hi", "max_tokens": 9, "stream": true})).await;
    let mut response = String::new();
    client.read_to_string(&mut response).await.unwrap();
    let (_, body) = response.split_once("\r\n\r\n").unwrap();
    let chunks = body.split("\r\n").skip(1).step_by(2);
    let events: Vec<_> = chunks.map(|chunk| chunk.matches("data: ").count()).collect();
    assert_eq!(events, [1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 0]);
}

#[tokio::test]
async fn dropping_a_pod_frees_its_port_and_cuts_its_streams() {
    let pod = start(stalling()).await;
    let response = send(&pod, COMPLETIONS, r#"{"prompt": "Hi", "stream": true}"#).await;
    let address = pod.address();
    drop(pod);
    assert_eq!(start(PodConfig { port: address.port(), ..fast() }).await.address(), address);
    assert!(response.collect().await.is_err());
}
