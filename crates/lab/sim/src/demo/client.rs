use std::error::Error;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{Method, Request, Response, StatusCode};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper_util::client::legacy::{self, connect::HttpConnector};
use hyper_util::rt::TokioExecutor;
use serde_json::{Value, json};

use super::DemoError;
use crate::pod::headers::{POD_HEADER, PREFILLER_HEADER};

/// Enough for two blocks of a router's index, and about a second of a simulated pod's time.
const ANSWER_TOKENS: usize = 144;
const MAX_RESPONSE_BYTES: usize = 1 << 20;
const RETRY_INTERVAL: Duration = Duration::from_millis(50);

/// As much of an OpenAI client as the demo needs.
pub(super) struct Client {
    address: SocketAddr,
    http: legacy::Client<HttpConnector, Full<Bytes>>,
}

/// A streamed answer, and what was measured of it.
#[derive(Debug, Default)]
pub(super) struct Reply {
    pub(super) text: String,
    /// `PREFILLER>POD` if one pod handed the prompt to another.
    pub(super) pod: Option<String>,
    pub(super) prompt_tokens: Option<u64>,
    pub(super) cached_tokens: Option<u64>,
    pub(super) first_token: Option<Duration>,
}

impl Client {
    pub(super) fn new(address: SocketAddr) -> Self {
        let mut connector = HttpConnector::new();
        connector.set_nodelay(true);
        Self { address, http: legacy::Client::builder(TokioExecutor::new()).build(connector) }
    }

    pub(super) async fn wait_until_ready(&self, timeout: Duration) -> Result<(), DemoError> {
        let mut cause = "it did not answer".to_owned();
        let ready = tokio::time::timeout(timeout, async {
            while let Err(error) = self.send(Method::GET, "/v1/models", Bytes::new()).await {
                cause = root_cause(&error).to_string();
                tokio::time::sleep(RETRY_INTERVAL).await;
            }
        });
        let ready = ready.await;
        ready.map_err(|_| DemoError::NotReady { address: self.address, waited: timeout, cause })
    }

    pub(super) async fn chat(&self, model: &str, messages: &[Value]) -> Result<Reply, DemoError> {
        let request = json!({
            "model": model,
            "messages": messages,
            "max_tokens": ANSWER_TOKENS,
            "stream": true,
            "stream_options": {"include_usage": true},
        });
        let sent = Instant::now();
        let request = request.to_string().into();
        let mut response = self.send(Method::POST, "/v1/chat/completions", request).await?;
        let pods = [PREFILLER_HEADER, POD_HEADER].map(|name| response.headers().get(name));
        let pods = pods.iter().flatten().map(|name| String::from_utf8_lossy(name.as_bytes()));
        let pod = pods.map(String::from).reduce(|prefiller, pod| format!("{prefiller}>{pod}"));

        let mut reply = Reply { pod, ..Reply::default() };
        let mut unread = Vec::new();
        let mut is_done = false;
        while let Some(frame) = response.body_mut().frame().await {
            unread.extend(frame.map_err(transport)?.into_data().unwrap_or_default());
            while let Some(end) = unread.iter().position(|&byte| byte == b'\n') {
                match unread[..end].strip_prefix(b"data:").map(<[u8]>::trim_ascii) {
                    Some(b"[DONE]") => is_done = true,
                    Some(event) => reply.add(&serde_json::from_slice(event)?, sent.elapsed()),
                    None => {}
                }
                unread.drain(..=end);
            }
        }
        if is_done { Ok(reply) } else { Err(DemoError::CutShort) }
    }

    /// Any status but 200 is an error.
    async fn send(
        &self,
        method: Method,
        path: &str,
        json: Bytes,
    ) -> Result<Response<Limited<Incoming>>, DemoError> {
        let request = Request::builder()
            .method(method)
            .uri(format!("http://{}{path}", self.address))
            .header(CONTENT_TYPE, "application/json")
            .body(Full::new(json))
            .map_err(transport)?;
        let response = self.http.request(request).await.map_err(transport)?;
        let response = response.map(|body| Limited::new(body, MAX_RESPONSE_BYTES));
        let status = response.status();
        if status == StatusCode::OK {
            return Ok(response);
        }
        let body = response.into_body().collect().await.map_err(transport)?.to_bytes();
        Err(DemoError::Status { status, body: String::from_utf8_lossy(&body).into_owned() })
    }
}

impl Reply {
    fn add(&mut self, event: &Value, elapsed: Duration) {
        let content = event["choices"][0]["delta"]["content"].as_str().unwrap_or_default();
        if !content.is_empty() {
            self.first_token.get_or_insert(elapsed);
            self.text.push_str(content);
        }
        let usage = &event["usage"];
        if usage.is_object() {
            self.prompt_tokens = usage["prompt_tokens"].as_u64();
            self.cached_tokens = usage["prompt_tokens_details"]["cached_tokens"].as_u64();
        }
    }
}

fn transport(error: impl Into<Box<dyn Error + Send + Sync>>) -> DemoError {
    DemoError::Transport(error.into())
}

fn root_cause(error: &dyn Error) -> &dyn Error {
    error.source().map_or(error, root_cause)
}

#[cfg(test)]
mod tests {
    use tokio::net::TcpListener;

    use super::*;

    #[tokio::test]
    async fn the_wait_for_a_silent_server_ends() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let error = Client::new(address).wait_until_ready(Duration::from_millis(1)).await;
        assert_eq!(
            error.unwrap_err().to_string(),
            format!("{address} was not ready within 1ms: it did not answer")
        );
    }
}
