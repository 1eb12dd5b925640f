use std::collections::HashMap;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{Method, Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper_util::client::legacy::{self, connect::HttpConnector};
use hyper_util::rt::TokioExecutor;
use serde_json::{Value, json};
use tokio::time::sleep;
use warmlane_plugin::BYTES_PER_TOKEN;
use warmlane_workload::{Conversation, Segment, Turn};

use crate::servers::DISCOVERY_TIMEOUT;

/// What a client saw of one request.
pub(crate) struct Timing {
    /// It is known only of a stream.
    pub(crate) first_token: Option<Duration>,
    pub(crate) end: Duration,
}

/// Plays conversations as legacy completions.
pub(crate) struct Client {
    http: legacy::Client<HttpConnector, Full<Bytes>>,
    proxy: SocketAddr,
}

impl Client {
    pub(crate) fn new(proxy: SocketAddr) -> Self {
        let mut connector = HttpConnector::new();
        connector.set_nodelay(true);
        Self { http: legacy::Client::builder(TokioExecutor::new()).build(connector), proxy }
    }

    /// A client of `proxy`, once a request that leaves nothing cached has come through it.
    pub(crate) async fn connect(proxy: SocketAddr) -> Result<Self> {
        let (client, start) = (Self::new(proxy), Instant::now());
        while let Err(error) = client.get(proxy, "/v1/models").await {
            ensure!(start.elapsed() < DISCOVERY_TIMEOUT, "the proxy does not route: {error:#}");
            sleep(Duration::from_millis(100)).await;
        }
        Ok(client)
    }

    /// Waits for the conversation's start, and plays it with the answers that it really gets.
    pub(crate) async fn converse(
        &self,
        conversation: &Conversation,
        speed: f64,
    ) -> Result<Vec<Timing>> {
        sleep(conversation.start.div_f64(speed)).await;
        let mut answers: HashMap<Segment, String> = HashMap::new();
        let mut timings = Vec::new();
        for turn in &conversation.turns {
            sleep(turn.think_time.div_f64(speed)).await;
            let mut prompt = Vec::new();
            for segment in &turn.prompt {
                match answers.get(segment) {
                    Some(answer) => prompt.extend_from_slice(answer.as_bytes()),
                    None => segment.write_text(BYTES_PER_TOKEN, &mut prompt),
                }
            }
            let (answer, timing) = self.complete(turn, str::from_utf8(&prompt)?).await?;
            answers.insert(turn.answer, answer);
            timings.push(timing);
        }
        Ok(timings)
    }

    pub(crate) async fn get(&self, server: SocketAddr, path: &str) -> Result<String> {
        Ok(self
            .send(Request::get(format!("http://{server}{path}")).body(Full::default())?)
            .await?
            .0)
    }

    async fn complete(&self, turn: &Turn, prompt: &str) -> Result<(String, Timing)> {
        // The router reads `max_tokens`, so that would tell it more than a replay does.
        let body = json!({
            "model": "sim",
            "prompt": prompt,
            "min_tokens": turn.answer.tokens,
            "stream": turn.is_streaming,
            "stream_options": {"include_usage": turn.asks_for_usage},
        });
        let request = Request::post(format!("http://{}/v1/completions", self.proxy))
            .header(CONTENT_TYPE, "application/json")
            .body(Full::from(body.to_string()))?;
        let start = Instant::now();
        let (response, first_bytes) = self.send(request).await?;
        let first_token = first_bytes.filter(|_| turn.is_streaming).map(|time| time - start);
        let timing = Timing { first_token, end: start.elapsed() };

        let mut answer = String::new();
        // A whole response is one line, and reads like one event.
        for line in response.lines().filter(|line| line.ends_with('}')) {
            let object: Value = serde_json::from_str(line.trim_start_matches("data: "))?;
            answer.extend(object["choices"][0]["text"].as_str());
        }
        let (bytes, expected) = (answer.len(), turn.answer.tokens as usize * BYTES_PER_TOKEN);
        ensure!(bytes == expected, "an answer has {bytes} bytes instead of {expected}");
        Ok((answer, timing))
    }

    /// Returns once the response's headers have come.
    pub(crate) async fn open(&self, method: Method, url: &str) -> Result<Response<Incoming>> {
        Ok(self
            .http
            .request(Request::builder().method(method).uri(url).body(Full::default())?)
            .await?)
    }

    async fn send(&self, request: Request<Full<Bytes>>) -> Result<(String, Option<Instant>)> {
        Self::read(self.http.request(request).await?).await
    }

    /// The body of `response`, and when it began.
    pub(crate) async fn read(
        mut response: Response<Incoming>,
    ) -> Result<(String, Option<Instant>)> {
        let (mut body, mut began) = (Vec::new(), None);
        while let Some(frame) = response.frame().await {
            began.get_or_insert_with(Instant::now);
            body.extend_from_slice(&frame?.into_data().unwrap_or_default());
        }
        let (status, body) = (response.status(), String::from_utf8(body)?);
        ensure!(status.is_success(), "{status}: {body}");
        Ok((body, began))
    }
}
