use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, SystemTime};

use axum::Router;
use axum::extract::rejection::BytesRejection;
use axum::extract::{DefaultBodyLimit, State};
use axum::middleware::map_response;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, StatusCode};
use serde_json::json;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::answer::Answer;
use super::error::ApiError;
use super::reply::Reply;
use super::request::{Api, Request};
use super::runner::Runner;
use super::wire::{self, Envelope};
use super::{POD_HEADER, PodConfig, metrics};

const MAX_BODY_BYTES: usize = 128 << 20;

pub(super) fn router(config: PodConfig, name: HeaderValue, runner: Arc<Runner>) -> Router {
    let pod = Pod { config, runner, started: unix_time(), responses: AtomicU64::new(0) };
    Router::new()
        .route("/v1/chat/completions", post(|pod, body| complete(Api::Chat, pod, body)))
        .route("/v1/completions", post(|pod, body| complete(Api::Completions, pod, body)))
        .route("/v1/models", get(models))
        .route("/health", get(StatusCode::OK))
        .route("/metrics", get(metrics))
        .fallback((StatusCode::NOT_FOUND, wire::JSON, r#"{"detail":"Not Found"}"#))
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .layer(map_response(move |response: Response| {
            std::future::ready(([(POD_HEADER, name.clone())], response))
        }))
        .with_state(Arc::new(pod))
}

struct Pod {
    config: PodConfig,
    runner: Arc<Runner>,
    started: Duration,
    responses: AtomicU64,
}

async fn complete(
    api: Api,
    State(pod): State<Arc<Pod>>,
    body: Result<Bytes, BytesRejection>,
) -> Result<Response, ApiError> {
    let Pod { config, runner, responses, .. } = &*pod;
    let request = Request::parse(api, &body?, &config.model)?;
    let answers = Answer::write_all(&request, config.seed);
    let jobs = answers.iter().map(|answer| answer.job(&request, config)).collect();
    let submission = runner.submit(jobs)?;

    let number = responses.fetch_add(1, Ordering::Relaxed);
    let envelope = Envelope {
        api,
        id: xxh3_64_with_seed(&number.to_le_bytes(), config.seed),
        created: unix_time().as_secs(),
        model: config.model.as_str().into(),
    };
    Ok(Reply::new(&request, config, envelope, answers, submission).deliver().await)
}

async fn models(State(pod): State<Arc<Pod>>) -> impl IntoResponse {
    let model = json!({
        "id": pod.config.model,
        "object": "model",
        "created": pod.started.as_secs(),
        "owned_by": "vllm",
        "root": pod.config.model,
        "parent": null,
        "max_model_len": pod.config.engine.kv_tokens(),
        "permission": [],
    });
    (wire::JSON, json!({"object": "list", "data": [model]}).to_string())
}

async fn metrics(State(pod): State<Arc<Pod>>) -> impl IntoResponse {
    let page = metrics::render(&pod.config, pod.runner.stats(), pod.started);
    ([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], page)
}

fn unix_time() -> Duration {
    SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default()
}
