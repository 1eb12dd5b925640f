//! Acts as llm-d's sidecar on a decode pod, which sends the encode and prefill stages to other
//! pods.

use std::net::SocketAddr;

use axum::body::Body;
use axum::response::Response;
use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, Request, Uri};
use http_body_util::{BodyExt, Full};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use serde_json::{Map, Value};

use super::error::ApiError;
use super::headers::POD_HEADER;

const ENCODERS_HEADER: &str = "x-encoder-hosts-ports";
const PREFILLER_HEADER: &str = "x-prefiller-host-port";
const RANK_HEADER: &str = "x-data-parallel-host-port";

pub(super) struct Sidecar(Client<HttpConnector, Full<Bytes>>);

/// A request as the sidecar got it.
pub(super) struct Incoming<'a> {
    pub(super) uri: &'a Uri,
    pub(super) headers: &'a HeaderMap,
    pub(super) body: &'a Bytes,
}

impl Sidecar {
    pub(super) fn new() -> Self {
        Self(Client::builder(TokioExecutor::new()).pool_max_idle_per_host(0).build_http())
    }

    /// The response of the data-parallel rank that `request` names, if it names one.
    pub(super) async fn pass_on(
        &self,
        request: &Incoming<'_>,
    ) -> Result<Option<Response>, ApiError> {
        let Some(&rank) = request.addresses(RANK_HEADER)?.first() else { return Ok(None) };
        let stages = [ENCODERS_HEADER, PREFILLER_HEADER];
        self.post(rank, request, request.body.clone(), &stages).await.map(Some)
    }

    /// Has each encoder and then the prefiller work on `request`. Returns the prefiller's name, if any.
    pub(super) async fn run_stages(
        &self,
        request: &Incoming<'_>,
    ) -> Result<Option<String>, ApiError> {
        for encoder in request.addresses(ENCODERS_HEADER)? {
            self.run_stage(encoder, request).await?;
        }
        match request.addresses(PREFILLER_HEADER)?.first() {
            Some(&prefiller) => self.run_stage(prefiller, request).await.map(Some),
            None => Ok(None),
        }
    }

    /// Asks `pod` for one token, which leaves the prompt in its cache. Returns its name.
    async fn run_stage(&self, pod: SocketAddr, request: &Incoming<'_>) -> Result<String, ApiError> {
        let mut body: Map<String, Value> = serde_json::from_slice(request.body)?;
        for key in ["stream", "stream_options", "max_completion_tokens", "min_tokens", "n"] {
            body.remove(key);
        }
        body.insert("max_tokens".into(), 1.into());
        let response = self.post(pod, request, Value::from(body).to_string().into(), &[]).await?;
        let (head, body) = response.into_parts();
        body.collect().await.map_err(|error| ApiError::Peer(pod, error.to_string()))?;
        if !head.status.is_success() {
            return Err(ApiError::Peer(pod, format!("the status is {}", head.status)));
        }
        let name = head.headers.get(POD_HEADER).and_then(|name| name.to_str().ok());
        Ok(name.map_or_else(|| pod.to_string(), str::to_owned))
    }

    async fn post(
        &self,
        pod: SocketAddr,
        request: &Incoming<'_>,
        body: Bytes,
        kept_headers: &[&'static str],
    ) -> Result<Response, ApiError> {
        let failed = |error: &dyn std::error::Error| ApiError::Peer(pod, error.to_string());
        let mut call = Request::post(format!("http://{pod}{}", request.uri.path()));
        for &name in kept_headers {
            if let Some(value) = request.headers.get(name) {
                call = call.header(name, value);
            }
        }
        let call = call.header(CONTENT_TYPE, "application/json").body(Full::new(body));
        let response = self.0.request(call.map_err(|error| failed(&error))?).await;
        Ok(response.map_err(|error| failed(&error))?.map(Body::new))
    }
}

impl Incoming<'_> {
    /// The addresses in the header `name`. A simulated pod calls nothing beyond its own machine.
    fn addresses(&self, name: &'static str) -> Result<Vec<SocketAddr>, ApiError> {
        let Some(list) = self.headers.get(name) else { return Ok(Vec::new()) };
        let local =
            |text: &str| text.trim().parse().ok().filter(|it: &SocketAddr| it.ip().is_loopback());
        let addresses = list.to_str().ok().and_then(|list| list.split(',').map(local).collect());
        addresses.ok_or(ApiError::Invalid { parameter: name, expected: "IP:PORT on loopback" })
    }
}
