//! Between Envoy's messages and the director's types.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use bytes::Bytes;
use warmlane_director::{DESTINATION_HEADER, Dispatch, Refusal, Subset};
use warmlane_proto::header_value_option::HeaderAppendAction;
use warmlane_proto::processing_response::Response;
use warmlane_proto::value::Kind;
use warmlane_proto::{
    CommonResponse, HeaderMap, HeaderMutation, HeaderValue, HeaderValueOption, HeadersResponse,
    HttpStatus, ImmediateResponse, Metadata, ProcessingResponse, Struct, Value,
};
use warmlane_types::{HeaderEdits, Headers};

const BALANCER_NAMESPACE: &str = "envoy.lb";
const SUBSET_NAMESPACE: &str = "envoy.lb.subset_hint";
const SUBSET_KEY: &str = "x-gateway-destination-endpoint-subset";
const SERVED_KEY: &str = "x-gateway-destination-endpoint-served";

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

pub(crate) fn path(headers: &Headers) -> String {
    let mut names = [":path", "x-original-path", "x-forwarded-path"].into_iter();
    names.find_map(|name| headers.get(name)).unwrap_or("/v1/completions").to_owned()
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

/// The address that the proxy says has answered.
pub(crate) fn served_by(metadata: &Metadata) -> Option<SocketAddr> {
    text(look_up(metadata, BALANCER_NAMESPACE, SERVED_KEY)?)?.parse().ok()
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

/// The reply, of the kind that `wrap` makes, that sends a request on its way.
pub(crate) fn destination(
    dispatch: &Dispatch,
    wrap: impl FnOnce(Option<CommonResponse>) -> Response,
) -> ProcessingResponse {
    let entry = |key: &str, kind| Struct {
        fields: BTreeMap::from([(key.to_owned(), Value { kind: Some(kind) })]),
    };
    let balancer = entry(DESTINATION_HEADER, Kind::StringValue(dispatch.destinations.clone()));
    let common = CommonResponse {
        header_mutation: Some(mutation(&dispatch.headers)),
        body_mutation: None,
        clear_route_cache: true,
    };
    ProcessingResponse {
        response: Some(wrap(Some(common))),
        dynamic_metadata: Some(entry(BALANCER_NAMESPACE, Kind::StructValue(balancer))),
    }
}

pub(crate) fn response_headers(edits: &HeaderEdits) -> ProcessingResponse {
    let common =
        CommonResponse { header_mutation: Some(mutation(edits)), ..CommonResponse::default() };
    reply(Response::ResponseHeaders(HeadersResponse { response: Some(common) }))
}

pub(crate) fn refusal(refusal: Refusal) -> ProcessingResponse {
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
