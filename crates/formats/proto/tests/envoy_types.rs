//! Every message and field agrees on the wire with `envoy-types`, which is generated from Envoy's
//! own definitions.

use std::fmt::Debug;

use prost::Message;
use prost::bytes::Bytes;

/// Builds the same samples from whichever types are in scope, so a field must also have the same
/// name in both.
///
/// Every field has a value other than its default somewhere, and differs from its neighbours
/// somewhere.
macro_rules! samples {
    () => {
        pub(crate) fn requests() -> Vec<ProcessingRequest> {
            use processing_request::Request;
            let map = || Some(HeaderMap { headers: vec![header(), HeaderValue::default()] });
            let headers =
                || HttpHeaders { headers: map(), end_of_stream: true, ..Default::default() };
            let body = || HttpBody { body: bytes(), end_of_stream: true, ..Default::default() };
            let events = [
                Request::RequestHeaders(headers()),
                Request::ResponseHeaders(headers()),
                Request::RequestBody(body()),
                Request::ResponseBody(body()),
                Request::RequestTrailers(HttpTrailers { trailers: map() }),
                Request::ResponseTrailers(HttpTrailers { trailers: map() }),
            ];
            let modes = [
                BodySendMode::None,
                BodySendMode::Streamed,
                BodySendMode::Buffered,
                BodySendMode::BufferedPartial,
                BodySendMode::FullDuplexStreamed,
                BodySendMode::Grpc,
            ];
            let request = |(event, mode): (Request, BodySendMode)| ProcessingRequest {
                request: Some(event),
                metadata_context: Some(Metadata {
                    filter_metadata: [("envoy.lb".into(), every_value())].into(),
                    ..Default::default()
                }),
                observability_mode: true,
                protocol_config: Some(ProtocolConfiguration {
                    request_body_mode: mode.into(),
                    response_body_mode: BodySendMode::Buffered.into(),
                    send_body_without_waiting_for_header_response: true,
                }),
                ..Default::default()
            };
            events.into_iter().zip(modes).map(request).collect()
        }

        pub(crate) fn responses() -> Vec<ProcessingResponse> {
            use body_mutation::Mutation;
            use processing_response::Response;
            let common = |mutation| {
                Some(CommonResponse {
                    header_mutation: Some(header_mutation()),
                    body_mutation: Some(BodyMutation { mutation }),
                    clear_route_cache: true,
                    ..Default::default()
                })
            };
            let piece =
                StreamedBodyResponse { body: bytes(), end_of_stream: true, ..Default::default() };
            let replies = [
                Response::RequestHeaders(HeadersResponse { response: common(None) }),
                Response::ResponseHeaders(HeadersResponse {
                    response: common(Some(Mutation::ClearBody(true))),
                }),
                Response::RequestBody(BodyResponse {
                    response: common(Some(Mutation::Body(bytes()))),
                }),
                Response::ResponseBody(BodyResponse {
                    response: common(Some(Mutation::StreamedResponse(piece))),
                }),
                Response::RequestTrailers(TrailersResponse {
                    header_mutation: Some(header_mutation()),
                }),
                Response::ResponseTrailers(TrailersResponse {
                    header_mutation: Some(header_mutation()),
                }),
                Response::ImmediateResponse(ImmediateResponse {
                    status: Some(HttpStatus { code: 503 }),
                    headers: Some(header_mutation()),
                    body: bytes(),
                    details: "no_endpoint".into(),
                    ..Default::default()
                }),
            ];
            let response = |reply| ProcessingResponse {
                response: Some(reply),
                dynamic_metadata: Some(every_value()),
                ..Default::default()
            };
            replies.into_iter().map(response).collect()
        }

        fn header_mutation() -> HeaderMutation {
            let actions = [
                HeaderAppendAction::AppendIfExistsOrAdd,
                HeaderAppendAction::AddIfAbsent,
                HeaderAppendAction::OverwriteIfExistsOrAdd,
                HeaderAppendAction::OverwriteIfExists,
            ];
            let set = |action: HeaderAppendAction| HeaderValueOption {
                header: Some(header()),
                append: Some(BoolValue { value: true }),
                append_action: action.into(),
                ..Default::default()
            };
            HeaderMutation {
                set_headers: actions.map(set).into(),
                remove_headers: vec!["a".into(), "b".into()],
            }
        }

        fn header() -> HeaderValue {
            HeaderValue { key: "x-name".into(), value: "é".into(), raw_value: bytes() }
        }

        fn every_value() -> Struct {
            use value::Kind;
            let value = |kind| Value { kind: Some(kind) };
            let fields = [
                ("null", Kind::NullValue(NullValue::NullValue.into())),
                ("number", Kind::NumberValue(-0.5)),
                ("string", Kind::StringValue("10.0.0.1:8000".into())),
                ("bool", Kind::BoolValue(true)),
                (
                    "struct",
                    Kind::StructValue(Struct {
                        fields: [("inner".into(), Value::default())].into(),
                    }),
                ),
                (
                    "list",
                    Kind::ListValue(ListValue {
                        values: vec![value(Kind::BoolValue(false)), Value::default()],
                    }),
                ),
            ];
            Struct {
                fields: fields.into_iter().map(|(name, kind)| (name.into(), value(kind))).collect(),
            }
        }

        /// Bytes that are not UTF-8.
        fn bytes<T: From<Vec<u8>>>() -> T {
            vec![0, 0xff, b'x'].into()
        }
    };
}

#[expect(clippy::needless_update, reason = "Envoy's messages have more fields than ours")]
mod ours {
    use warmlane_proto::header_value_option::HeaderAppendAction;
    use warmlane_proto::*;

    samples!();
}

#[expect(deprecated, reason = "Envoy's processing filter still reads `append`")]
mod envoys {
    use envoy_types::pb::envoy::config::core::v3::header_value_option::HeaderAppendAction;
    use envoy_types::pb::envoy::config::core::v3::{
        HeaderMap, HeaderValue, HeaderValueOption, Metadata,
    };
    use envoy_types::pb::envoy::extensions::filters::http::ext_proc::v3::processing_mode::BodySendMode;
    use envoy_types::pb::envoy::service::ext_proc::v3::*;
    use envoy_types::pb::envoy::r#type::v3::HttpStatus;
    use envoy_types::pb::google::protobuf::{
        BoolValue, ListValue, NullValue, Struct, Value, value,
    };

    samples!();
}

/// Each of `sent`, once encoded, decodes as its counterpart in `expected`.
#[track_caller]
fn check<T: Message + Default + PartialEq + Debug>(sent: &[impl Message], expected: Vec<T>) {
    let received: Result<Vec<T>, _> =
        sent.iter().map(|message| T::decode(&*message.encode_to_vec())).collect();
    assert_eq!(received, Ok(expected));
}

#[test]
fn requests_agree_both_ways() {
    check(&envoys::requests(), ours::requests());
    check(&ours::requests(), envoys::requests());
}

#[test]
fn responses_agree_both_ways() {
    check(&envoys::responses(), ours::responses());
    check(&ours::responses(), envoys::responses());
}

#[test]
fn the_service_has_envoys_name() {
    assert_eq!(
        warmlane_proto::external_processor_server::SERVICE_NAME,
        envoy_types::pb::envoy::service::ext_proc::v3::external_processor_server::SERVICE_NAME
    );
}

#[test]
fn a_decoded_body_shares_the_bytes_that_arrived() {
    let sent = warmlane_proto::HttpBody { body: "prompt".into(), end_of_stream: true };
    let wire = Bytes::from(sent.encode_to_vec());
    let received = warmlane_proto::HttpBody::decode(wire.clone()).unwrap();
    assert!(wire.as_ptr_range().contains(&received.body.as_ptr()));
}
