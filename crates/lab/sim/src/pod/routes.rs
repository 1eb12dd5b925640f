use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use axum::Router;
use axum::extract::rejection::BytesRejection;
use axum::extract::{DefaultBodyLimit, Path, State};
use axum::middleware::map_response;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue, StatusCode, Uri};
use serde_json::json;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::answer::Answer;
use super::error::ApiError;
use super::faults::{Fault, Faults};
use super::headers::{JSON, POD_HEADER, PREFILLER_HEADER};
use super::publisher::unix_time;
use super::reply::Reply;
use super::request::{Api, Request};
use super::runner::Runner;
use super::sidecar::{Incoming, Sidecar};
use super::wire::Envelope;
use super::{PodConfig, metrics, tokens};
use crate::engine::Job;

const MAX_BODY_BYTES: usize = 128 << 20;

/// A request with this header has its pod die after the delay, and stay dead for the duration.
const KILL_HEADER: &str = "x-sim-kill";
const KILL_DELAY: Duration = Duration::from_millis(400);
const KILL_DURATION: Duration = Duration::from_secs(5);

pub(super) fn router(
    config: PodConfig,
    name: HeaderValue,
    runner: Arc<Runner>,
    faults: Faults,
) -> Router {
    let pod = Pod {
        config,
        runner,
        faults,
        sidecar: Sidecar::new(),
        started: unix_time(),
        responses: AtomicU64::new(0),
    };
    Router::new()
        .route(
            "/v1/chat/completions",
            post(|pod, uri, headers, body| complete(Api::Chat, pod, uri, headers, body)),
        )
        .route(
            "/v1/completions",
            post(|pod, uri, headers, body| complete(Api::Completions, pod, uri, headers, body)),
        )
        .route("/v1/chat/completions/render", post(async |pod, body| render(Api::Chat, pod, body)))
        .route(
            "/v1/completions/render",
            post(async |pod, body| render(Api::Completions, pod, body)),
        )
        .route("/tokenize", post(tokenize))
        .route("/v1/models", get(models))
        .route("/sim/{fault}/{seconds}", post(inject))
        .route("/health", get(StatusCode::OK))
        .route("/metrics", get(metrics))
        .fallback((StatusCode::NOT_FOUND, JSON, r#"{"detail":"Not Found"}"#))
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .layer(map_response(move |mut response: Response| {
            // A response that was passed on from another rank keeps that rank's name.
            response.headers_mut().entry(POD_HEADER).or_insert(name.clone());
            std::future::ready(response)
        }))
        .with_state(Arc::new(pod))
}

struct Pod {
    config: PodConfig,
    runner: Arc<Runner>,
    faults: Faults,
    sidecar: Sidecar,
    started: Duration,
    responses: AtomicU64,
}

async fn complete(
    api: Api,
    State(pod): State<Arc<Pod>>,
    uri: Uri,
    headers: HeaderMap,
    body: Result<Bytes, BytesRejection>,
) -> Result<Response, ApiError> {
    let (Pod { config, runner, sidecar, responses, .. }, body) = (&*pod, body?);
    if pod.faults.current() == Some(Fault::Refuse) {
        let error = r#"{"error":{"message":"the pod was told to refuse","code":503}}"#;
        return Ok((StatusCode::SERVICE_UNAVAILABLE, JSON, error).into_response());
    }
    let incoming = Incoming { uri: &uri, headers: &headers, body: &body };
    if let Some(response) = sidecar.pass_on(&incoming).await? {
        return Ok(response);
    }
    let request = Request::parse(api, &body, &config.model)?;
    if headers.contains_key(KILL_HEADER) && request.answered_bytes == 0 {
        let faults = pod.faults.clone();
        tokio::spawn(async move {
            tokio::time::sleep(KILL_DELAY).await;
            faults.inject(Fault::Kill, KILL_DURATION);
        });
    }
    let prefiller = sidecar.run_stages(&incoming).await?;
    let answers = Answer::write_all(&request, config.seed);
    let job = |it: &Answer| Job { is_prefilled: prefiller.is_some(), ..it.job(&request, config) };
    let jobs = answers.iter().map(job).collect();
    let submission = runner.submit(jobs)?;

    let number = responses.fetch_add(1, Ordering::Relaxed);
    let envelope = Envelope {
        api,
        id: xxh3_64_with_seed(config.name.as_bytes(), number ^ config.seed.rotate_left(32)),
        created: unix_time().as_secs(),
        model: config.model.as_str().into(),
    };
    let response = Reply::new(&request, config, envelope, answers, submission).deliver().await;
    Ok((prefiller.map(|name| [(PREFILLER_HEADER, name)]), response).into_response())
}

async fn inject(State(pod): State<Arc<Pod>>, Path((fault, seconds)): Path<(Fault, u16)>) {
    pod.faults.inject(fault, Duration::from_secs(seconds.into()));
}

fn render(
    api: Api,
    State(pod): State<Arc<Pod>>,
    body: Result<Bytes, BytesRejection>,
) -> Result<Response, ApiError> {
    let request = Request::parse(api, &body?, &pod.config.model)?;
    let rendered = json!({"token_ids": tokens::ids(&request.prompt), "model": pod.config.model});
    let rendered = if api == Api::Chat { rendered } else { json!([rendered]) };
    Ok((JSON, rendered.to_string()).into_response())
}

async fn tokenize(
    State(pod): State<Arc<Pod>>,
    body: Result<Bytes, BytesRejection>,
) -> Result<Response, ApiError> {
    let (body, config) = (body?, &pod.config);
    let parse = |api| Request::parse(api, &body, &config.model);
    let ids = tokens::ids(&parse(Api::Chat).or_else(|_| parse(Api::Completions))?.prompt);
    let limit = config.engine.kv_tokens();
    let tokenized = json!({"count": ids.len(), "max_model_len": limit, "tokens": ids});
    Ok((JSON, tokenized.to_string()).into_response())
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
    (JSON, json!({"object": "list", "data": [model]}).to_string())
}

async fn metrics(State(pod): State<Arc<Pod>>) -> impl IntoResponse {
    let is_awake = pod.faults.current() != Some(Fault::Sleep);
    let page = metrics::render(&pod.config, pod.runner.stats(), pod.started, is_awake);
    ([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], page)
}
