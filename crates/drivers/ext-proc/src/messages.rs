//! Between Envoy's messages and the director's types.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use bytes::Bytes;
use warmlane_director::{DESTINATION_HEADER, Dispatch, LocalReply, Subset};
use warmlane_proto::body_mutation::Mutation;
use warmlane_proto::header_value_option::HeaderAppendAction;
use warmlane_proto::processing_response::Response;
use warmlane_proto::value::Kind;
use warmlane_proto::{
    BodyMutation, BodyResponse, CommonResponse, HeaderMap, HeaderMutation, HeaderValue,
    HeaderValueOption, HeadersResponse, HttpStatus, ImmediateResponse, Metadata,
    ProcessingResponse, Struct, Value,
};
use warmlane_types::{HeaderEdits, Headers};

const BALANCER_NAMESPACE: &str = "envoy.lb";
const SUBSET_NAMESPACE: &str = "envoy.lb.subset_hint";
const SUBSET_KEY: &str = "x-gateway-destination-endpoint-subset";
const SCORES_KEY: &str = "x-gateway-destination-endpoint-scores";
const SERVED_KEY: &str = "x-gateway-destination-endpoint-served";
const SERVED_ATTRIBUTE: &str = "upstream.address";
const FALLBACK_NAMESPACE: &str = "warmlane.fallbacks";
const FALLBACK_KEYS: [&str; 2] = ["second", "third"];

pub(crate) fn headers(map: Option<&HeaderMap>) -> Headers {
    let fields = map.map_or(&[][..], |map| &map.headers).iter();
    // Proxies differ in which of the two fields they fill.
    Headers::from_fields(fields.map(|field| {
        (
            &field.key[..],
            &if field.raw_value.is_empty() { &field.value } else { &field.raw_value }[..],
        )
    }))
}

/// The request's path, which NGINX Gateway Fabric leaves out.
pub(crate) fn path(headers: &Headers) -> Option<&str> {
    let mut names = [":path", "x-original-path", "x-forwarded-path"].into_iter();
    names.find_map(|name| headers.get(name))
}

/// Whether the request opens a tunnel, whose bytes follow only once an endpoint has agreed to it.
pub(crate) fn is_upgrade(headers: &Headers) -> bool {
    headers.asks_for_websocket()
        && headers.get(":method").is_none_or(|method| method == "GET")
        && headers.get("content-length").is_none_or(|length| length == "0")
        && headers.get("transfer-encoding").is_none()
}

pub(crate) fn status(headers: &Headers) -> u16 {
    headers.get(":status").and_then(|status| status.parse().ok()).unwrap_or(200)
}

/// The proxy's subset hint: a list of addresses, or one string with commas.
pub(crate) fn subset(metadata: &Metadata) -> Option<Subset> {
    match look_up(metadata, SUBSET_NAMESPACE, SUBSET_KEY)? {
        Kind::ListValue(list) => {
            Some(list.values.iter().filter_map(|value| text(value.kind.as_ref()?)).collect())
        }
        other => Some(text(other)?.split(',').collect()),
    }
}

/// The address that the proxy says has answered, in the protocol's metadata or in Envoy's attribute.
pub(crate) fn served_by(
    metadata: Option<&Metadata>,
    attributes: &BTreeMap<String, Struct>,
) -> Option<SocketAddr> {
    let stated = metadata.and_then(|it| look_up(it, BALANCER_NAMESPACE, SERVED_KEY));
    let attribute =
        || attributes.values().find_map(|it| it.fields.get(SERVED_ATTRIBUTE)?.kind.as_ref());
    text(stated.or_else(attribute)?)?.parse().ok()
}

fn look_up<'a>(metadata: &'a Metadata, namespace: &str, key: &str) -> Option<&'a Kind> {
    metadata.filter_metadata.get(namespace)?.fields.get(key)?.kind.as_ref()
}

fn text(kind: &Kind) -> Option<&str> {
    if let Kind::StringValue(text) = kind { Some(text) } else { None }
}

pub(crate) fn reply(response: Response) -> ProcessingResponse {
    ProcessingResponse { response: Some(response), dynamic_metadata: None }
}

/// The reply that sends a request on its way: to its body if that `is_buffered`, else to its headers.
///
/// The `fallbacks` are those that go under keys of their own.
pub(crate) fn destination(
    dispatch: &Dispatch,
    fallbacks: &[SocketAddr],
    is_buffered: bool,
) -> ProcessingResponse {
    let mut balancer = vec![(DESTINATION_HEADER, Kind::StringValue(dispatch.destinations.clone()))];
    if !dispatch.scores.is_empty() {
        let scores = dispatch.scores.iter().map(|(at, score)| (at, Kind::NumberValue(*score)));
        balancer.push((SCORES_KEY, Kind::StructValue(structure(scores))));
    }
    let response = Some(CommonResponse {
        header_mutation: Some(mutation(&dispatch.headers)),
        body_mutation: (is_buffered && dispatch.is_rewritten)
            .then(|| replacement(dispatch.body.clone())),
        clear_route_cache: true,
    });
    let namespace = (BALANCER_NAMESPACE, Kind::StructValue(structure(balancer)));
    let fallbacks = (!fallbacks.is_empty()).then(|| {
        let addresses = fallbacks.iter().map(|address| Kind::StringValue(address.to_string()));
        (FALLBACK_NAMESPACE, Kind::StructValue(structure(FALLBACK_KEYS.iter().zip(addresses))))
    });
    ProcessingResponse {
        response: Some(if is_buffered {
            Response::RequestBody(BodyResponse { response })
        } else {
            Response::RequestHeaders(HeadersResponse { response })
        }),
        dynamic_metadata: Some(structure([namespace].into_iter().chain(fallbacks))),
    }
}

/// The reply to a chunk outside full-duplex mode, which lets it pass unless it was `edited`.
pub(crate) fn body_reply(edited: Option<Bytes>) -> BodyResponse {
    let common = |body| CommonResponse {
        body_mutation: Some(replacement(body)),
        ..CommonResponse::default()
    };
    BodyResponse { response: edited.map(common) }
}

fn replacement(body: Bytes) -> BodyMutation {
    BodyMutation { mutation: Some(Mutation::Body(body)) }
}

fn structure(fields: impl IntoIterator<Item = (impl ToString, Kind)>) -> Struct {
    let fields =
        fields.into_iter().map(|(key, kind)| (key.to_string(), Value { kind: Some(kind) }));
    Struct { fields: fields.collect() }
}

pub(crate) fn response_headers(edits: &HeaderEdits) -> ProcessingResponse {
    let common =
        CommonResponse { header_mutation: Some(mutation(edits)), ..CommonResponse::default() };
    reply(Response::ResponseHeaders(HeadersResponse { response: Some(common) }))
}

pub(crate) fn refusal(refusal: LocalReply) -> ProcessingResponse {
    reply(Response::ImmediateResponse(ImmediateResponse {
        status: Some(HttpStatus { code: refusal.status.into() }),
        headers: Some(mutation(&refusal.headers)),
        body: refusal.body,
        details: "refused_by_endpoint_picker".to_owned(),
    }))
}

/// Only what changes is sent, so that repeated headers survive.
fn mutation(edits: &HeaderEdits) -> HeaderMutation {
    let mut mutation = HeaderMutation::default();
    for (name, value) in edits.iter() {
        let Some(value) = value else {
            mutation.remove_headers.push(name.to_owned());
            continue;
        };
        let (key, raw_value) =
            (Bytes::copy_from_slice(name.as_bytes()), Bytes::copy_from_slice(value.as_bytes()));
        mutation.set_headers.push(HeaderValueOption {
            header: Some(HeaderValue { key, value: Bytes::new(), raw_value }),
            append: None,
            append_action: HeaderAppendAction::OverwriteIfExistsOrAdd.into(),
        });
    }
    mutation
}
