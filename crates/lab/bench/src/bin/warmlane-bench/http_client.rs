use std::mem;
use std::net::SocketAddr;
use std::time::Instant;

use anyhow::{Result, bail, ensure};
use bytes::Bytes;
use http::Request;
use http::header::CONTENT_TYPE;
use http_body_util::{BodyExt, Full};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;

use crate::latencies::Latencies;

/// Plays an OpenAI client, over kept-alive connections.
pub(crate) struct HttpClient {
    client: Client<HttpConnector, Full<Bytes>>,
    proxy: SocketAddr,
    /// Where Envoy sends a request that its picker leaves alone, as the echo does.
    fallback_pod: SocketAddr,
}

impl HttpClient {
    pub(crate) fn new(proxy: SocketAddr, fallback_pod: SocketAddr) -> Self {
        let mut connector = HttpConnector::new();
        connector.set_nodelay(true);
        Self { client: Client::builder(TokioExecutor::new()).build(connector), proxy, fallback_pod }
    }

    pub(crate) async fn play(
        &self,
        body: Bytes,
        events: &[Bytes],
        latencies: &mut Latencies,
    ) -> Result<()> {
        let request = Request::post(format!("http://{}/v1/chat/completions", self.proxy))
            .header(CONTENT_TYPE, "application/json")
            .header(warmlane_director::DESTINATION_HEADER, self.fallback_pod.to_string())
            .body(Full::new(body))?;
        let start = Instant::now();
        let response = self.client.request(request).await?;
        latencies.requests.push(start.elapsed().as_secs_f64());
        let (status, mut body) = (response.status(), response.into_body());
        if !status.is_success() {
            bail!("{status}: {}", String::from_utf8_lossy(&body.collect().await?.to_bytes()));
        }
        let (mut size, mut last) = (0, Instant::now());
        while let Some(frame) = body.frame().await {
            size += frame?.data_ref().map_or(0, Bytes::len);
            let now = Instant::now();
            latencies.events.push((now - mem::replace(&mut last, now)).as_secs_f64());
        }
        ensure!(
            size == events.iter().map(Bytes::len).sum::<usize>(),
            "the answer came back changed"
        );
        Ok(())
    }
}
