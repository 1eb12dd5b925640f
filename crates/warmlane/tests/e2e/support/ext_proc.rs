//! Plays the proxy's side of an ext_proc stream.

use std::net::SocketAddr;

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
    BodyResponse, BodySendMode, HeaderMap, HeaderMutation, HeaderValue, HttpBody, HttpHeaders,
    ListValue, Metadata, ProcessingRequest, ProcessingResponse, ProtocolConfiguration,
    StreamedBodyResponse, Struct, Value,
};

use super::chat;
use super::wait::bounded;

pub(crate) const DESTINATION: &str = "x-gateway-destination-endpoint";

/// A plaintext gRPC connection.
pub(crate) async fn connect(address: SocketAddr) -> Channel {
    let endpoint = Endpoint::from_shared(format!("http://{address}")).unwrap();
    bounded("a gRPC connection", endpoint.connect()).await.unwrap()
}

/// The stream of one HTTP request. Dropping it closes it.
pub(crate) struct Stream {
    messages: mpsc::UnboundedSender<ProcessingRequest>,
    replies: Streaming<ProcessingResponse>,
}

impl Stream {
    pub(crate) async fn open(channel: &Channel) -> Self {
        let (messages, receiver) = mpsc::unbounded_channel();
        let mut client = ExternalProcessorClient::new(channel.clone());
        let call = client.process(UnboundedReceiverStream::new(receiver));
        Self { messages, replies: bounded("a stream to open", call).await.unwrap().into_inner() }
    }

    pub(crate) fn send(&self, request: Request) {
        self.send_with(request, None);
    }

    pub(crate) fn send_with(&self, request: Request, metadata_context: Option<Metadata>) {
        let message =
            ProcessingRequest { request: Some(request), metadata_context, ..Default::default() };
        self.messages.send(message).unwrap();
    }

    /// Sends a stream's first message, which says that both bodies come in `mode`.
    pub(crate) fn announce(&self, request: Request, mode: BodySendMode) {
        let protocol_config = Some(ProtocolConfiguration {
            request_body_mode: mode.into(),
            response_body_mode: mode.into(),
            ..Default::default()
        });
        let message =
            ProcessingRequest { request: Some(request), protocol_config, ..Default::default() };
        self.messages.send(message).unwrap();
    }

    /// Says that no message follows, and goes on listening.
    pub(crate) fn half_close(&mut self) {
        self.messages = mpsc::unbounded_channel().0;
    }

    /// The replies up to the end of the stream, which must end well.
    pub(crate) async fn rest(mut self) -> Vec<Response> {
        let mut replies = Vec::new();
        while let Some(reply) =
            bounded("the end of a stream", self.replies.message()).await.unwrap()
        {
            replies.extend(reply.response);
        }
        replies
    }

    pub(crate) async fn next_message(&mut self) -> ProcessingResponse {
        let message = bounded("an ext_proc reply", self.replies.message()).await;
        message.unwrap().expect("the stream has ended")
    }

    pub(crate) async fn next(&mut self) -> Response {
        self.next_message().await.response.unwrap()
    }

    /// Sends a whole chat of one `question`, with `metadata` on its headers.
    pub(crate) fn send_chat(&self, question: &str, metadata: Option<Metadata>) {
        self.send_with(Request::RequestHeaders(headers(&[(":path", chat::PATH)], false)), metadata);
        self.send(Request::RequestBody(body(chat::body(&[question]), true)));
    }

    /// As [`Stream::send_chat`], then takes the replies and returns the destination.
    pub(crate) async fn route(&mut self, question: &str, metadata: Option<Metadata>) -> String {
        self.send_chat(question, metadata);
        let destination = destination(&self.next().await);
        while !piece(self.next().await).end_of_stream {}
        destination
    }
}

pub(crate) fn headers(fields: &[(&str, &str)], end_of_stream: bool) -> HttpHeaders {
    let field = |&(name, value): &(&str, &str)| HeaderValue {
        key: name.to_owned().into(),
        raw_value: value.to_owned().into(),
        value: Bytes::new(),
    };
    let headers = fields.iter().map(field).collect();
    HttpHeaders { headers: Some(HeaderMap { headers }), end_of_stream }
}

/// `headers`, with the values of the names that `is_moved` in `value` instead of `raw_value`.
pub(crate) fn in_value_field(mut headers: HttpHeaders, is_moved: fn(&[u8]) -> bool) -> HttpHeaders {
    let fields = headers.headers.iter_mut().flat_map(|map| &mut map.headers);
    for field in fields.filter(|field| is_moved(&field.key)) {
        field.value = std::mem::take(&mut field.raw_value);
    }
    headers
}

pub(crate) fn body(body: impl Into<Bytes>, end_of_stream: bool) -> HttpBody {
    HttpBody { body: body.into(), end_of_stream }
}

/// The hint that only `pods` may be picked.
pub(crate) fn subset(pods: &[SocketAddr]) -> Metadata {
    let values = pods.iter().map(|pod| Value { kind: Some(Kind::StringValue(pod.to_string())) });
    let list = Kind::ListValue(ListValue { values: values.collect() });
    metadata("envoy.lb.subset_hint", "x-gateway-destination-endpoint-subset", list)
}

/// The proxy's word that `pod` has answered.
pub(crate) fn served(pod: SocketAddr) -> Metadata {
    let key = "x-gateway-destination-endpoint-served";
    metadata("envoy.lb", key, Kind::StringValue(pod.to_string()))
}

pub(crate) fn metadata(namespace: &str, key: &str, kind: Kind) -> Metadata {
    Metadata { filter_metadata: [(namespace.to_owned(), entry(key, kind))].into() }
}

pub(crate) fn entry(key: &str, kind: Kind) -> Struct {
    Struct { fields: [(key.to_owned(), Value { kind: Some(kind) })].into() }
}

/// The destination header of a reply to the request's headers.
pub(crate) fn destination(reply: &Response) -> String {
    let Response::RequestHeaders(reply) = reply else { panic!("{reply:?} is not a pick") };
    header(reply.response.as_ref().unwrap().header_mutation.as_ref().unwrap(), DESTINATION)
}

pub(crate) fn header(mutation: &HeaderMutation, name: &str) -> String {
    let mut fields = mutation.set_headers.iter().filter_map(|option| option.header.as_ref());
    let field = fields.find(|field| field.key == name);
    String::from_utf8(field.unwrap_or_else(|| panic!("{name} is not set")).raw_value.to_vec())
        .unwrap()
}

/// The piece of a body, in either direction, that `reply` hands back.
pub(crate) fn piece(reply: Response) -> StreamedBodyResponse {
    let (Response::RequestBody(BodyResponse { response })
    | Response::ResponseBody(BodyResponse { response })) = reply
    else {
        panic!("{reply:?} is not a body")
    };
    match response.unwrap().body_mutation.unwrap().mutation.unwrap() {
        Mutation::StreamedResponse(piece) => piece,
        other => panic!("{other:?} is not a full-duplex reply"),
    }
}
