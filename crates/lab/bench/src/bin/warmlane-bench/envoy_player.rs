//! Plays Envoy's part of ext_proc, in full-duplex mode.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::Streaming;
use tonic::transport::{Channel, Endpoint};
use warmlane_proto::body_mutation::Mutation;
use warmlane_proto::external_processor_client::ExternalProcessorClient;
use warmlane_proto::processing_request::Request;
use warmlane_proto::processing_response::Response;
use warmlane_proto::value::Kind;
use warmlane_proto::{
    BodySendMode, HeaderMap, HeaderValue, HttpBody, HttpHeaders, ListValue, Metadata,
    ProcessingRequest, ProcessingResponse, ProtocolConfiguration, Struct, Value,
};

use crate::latencies::Latencies;

/// A request body is sent in pieces of this size, as Envoy sends what it has read so far.
const PIECE_BYTES: usize = 64 << 10;

/// Envoy's default flow-control windows.
const STREAM_WINDOW: u32 = 16 << 20;
const CONNECTION_WINDOW: u32 = 24 << 20;

#[derive(Clone)]
pub(crate) struct EnvoyPlayer {
    /// Each request takes any of them.
    connections: Vec<ExternalProcessorClient<Channel>>,
    /// What is sent with every message.
    metadata: Option<Metadata>,
}

/// The stream of a request that has been routed.
pub(crate) struct OpenStream {
    messages: mpsc::UnboundedSender<ProcessingRequest>,
    replies: Streaming<ProcessingResponse>,
    metadata: Option<Metadata>,
}

impl EnvoyPlayer {
    pub(crate) async fn connect(address: SocketAddr) -> Result<Self> {
        Self::connect_each(&[address]).await
    }

    pub(crate) async fn connect_each(addresses: &[SocketAddr]) -> Result<Self> {
        let mut connections = Vec::new();
        for address in addresses {
            let endpoint = Endpoint::from_shared(format!("http://{address}"))?
                .initial_stream_window_size(STREAM_WINDOW)
                .initial_connection_window_size(CONNECTION_WINDOW);
            let channel =
                endpoint.connect().await.with_context(|| format!("cannot connect to {address}"))?;
            connections.push(ExternalProcessorClient::new(channel));
        }
        Ok(Self { connections, metadata: None })
    }

    /// Sends these `pods` as a subset hint with every message, as Envoy does if a filter has set one.
    pub(crate) fn with_subset(self, pods: impl Iterator<Item = SocketAddr>) -> Self {
        let text = |pod: SocketAddr| Value { kind: Some(Kind::StringValue(pod.to_string())) };
        let kind = Some(Kind::ListValue(ListValue { values: pods.map(text).collect() }));
        let fields = [("x-gateway-destination-endpoint-subset".into(), Value { kind })].into();
        let filter_metadata = [("envoy.lb.subset_hint".into(), Struct { fields })].into();
        Self { metadata: Some(Metadata { filter_metadata }), ..self }
    }

    /// Plays one request and its answer. Each event is awaited, and then any `gap`, before the next is sent.
    pub(crate) async fn play(
        &self,
        body: Bytes,
        events: &[Bytes],
        gap: Option<Duration>,
        latencies: &mut Latencies,
    ) -> Result<()> {
        let start = Instant::now();
        let mut stream = self.open(body).await?;
        latencies.requests.push(start.elapsed().as_secs_f64());
        stream.start_answer().await?;
        for (number, event) in (1..).zip(events) {
            let start = Instant::now();
            stream.pass(event, number == events.len()).await?;
            latencies.events.push(start.elapsed().as_secs_f64());
            if let Some(gap) = gap {
                tokio::time::sleep(gap).await;
            }
        }
        drop(stream.messages);
        ensure!(stream.replies.message().await?.is_none(), "a reply came after the end");
        Ok(())
    }

    /// Sends a request, and waits until all of its body is back.
    pub(crate) async fn open(&self, body: Bytes) -> Result<OpenStream> {
        let (messages, outgoing) = mpsc::unbounded_channel();
        let duplex = BodySendMode::FullDuplexStreamed.into();
        let modes = ProtocolConfiguration {
            request_body_mode: duplex,
            response_body_mode: duplex,
            ..Default::default()
        };
        messages.send(ProcessingRequest {
            protocol_config: Some(modes),
            ..message(request_headers(body.len()), self.metadata.as_ref())
        })?;
        for start in (0..body.len()).step_by(PIECE_BYTES) {
            let end = body.len().min(start + PIECE_BYTES);
            let piece = HttpBody { body: body.slice(start..end), end_of_stream: end == body.len() };
            messages.send(message(Request::RequestBody(piece), self.metadata.as_ref()))?;
        }
        let mut client = self.connections[fastrand::usize(..self.connections.len())].clone();
        let replies = client.process(UnboundedReceiverStream::new(outgoing)).await?.into_inner();
        let mut stream = OpenStream { messages, replies, metadata: self.metadata.clone() };
        ensure!(
            matches!(stream.reply().await?, Response::RequestHeaders(_)),
            "the headers were not answered"
        );
        stream.expect_back(&body).await?;
        Ok(stream)
    }
}

impl OpenStream {
    pub(crate) async fn start_answer(&mut self) -> Result<()> {
        let fields = [
            (":status", "200"),
            ("server", "uvicorn"),
            ("content-type", "text/event-stream; charset=utf-8"),
        ];
        self.send(Request::ResponseHeaders(headers(&fields)))?;
        ensure!(
            matches!(self.reply().await?, Response::ResponseHeaders(_)),
            "the headers were not answered"
        );
        Ok(())
    }

    pub(crate) async fn pass(&mut self, chunk: &Bytes, end_of_stream: bool) -> Result<()> {
        self.send(Request::ResponseBody(HttpBody { body: chunk.clone(), end_of_stream }))?;
        self.expect_back(chunk).await
    }

    fn send(&self, request: Request) -> Result<()> {
        Ok(self.messages.send(message(request, self.metadata.as_ref()))?)
    }

    /// Reads pieces up to one that completes `sent`. A server that re-serialises a request may change its length.
    async fn expect_back(&mut self, sent: &[u8]) -> Result<()> {
        loop {
            let (is_request, reply) = match self.reply().await? {
                Response::RequestBody(reply) => (true, reply),
                Response::ResponseBody(reply) => (false, reply),
                _ => bail!("a body was not handed back"),
            };
            let mutation = reply.response.and_then(|common| common.body_mutation?.mutation);
            let Some(Mutation::StreamedResponse(piece)) = mutation else {
                bail!("the reply is not a streamed body")
            };
            ensure!(is_request || piece.body == sent, "an event came back changed");
            if !is_request || piece.end_of_stream {
                return Ok(());
            }
        }
    }

    async fn reply(&mut self) -> Result<Response> {
        match self
            .replies
            .message()
            .await?
            .and_then(|reply| reply.response)
            .context("the stream ended early")?
        {
            Response::ImmediateResponse(refusal) => {
                bail!("refused: {}", String::from_utf8_lossy(&refusal.body))
            }
            response => Ok(response),
        }
    }
}

fn message(request: Request, metadata: Option<&Metadata>) -> ProcessingRequest {
    let metadata_context = metadata.cloned();
    ProcessingRequest { request: Some(request), metadata_context, ..ProcessingRequest::default() }
}

fn request_headers(body_bytes: usize) -> Request {
    Request::RequestHeaders(headers(&[
        (":authority", "llm.example"),
        (":path", "/v1/chat/completions"),
        (":method", "POST"),
        (":scheme", "http"),
        ("accept", "application/json"),
        ("content-type", "application/json"),
        ("content-length", &body_bytes.to_string()),
        ("user-agent", "OpenAI/Python"),
        ("x-forwarded-proto", "http"),
        ("x-request-id", &format!("{:032x}", fastrand::u128(..))),
    ]))
}

fn headers(fields: &[(&str, &str)]) -> HttpHeaders {
    let copy = |text: &str| Bytes::copy_from_slice(text.as_bytes());
    let field = |&(name, value): &(&str, &str)| HeaderValue {
        key: copy(name),
        value: Bytes::new(),
        raw_value: copy(value),
    };
    HttpHeaders {
        headers: Some(HeaderMap { headers: fields.iter().map(field).collect() }),
        end_of_stream: false,
    }
}
