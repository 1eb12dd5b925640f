//! One ext_proc stream, through the service and a real director, in process.
//!
//! Each line of the input is a message. A letter gives its kind, and the next character is `.` if it
//! ends its HTTP stream:
//!
//! | Letter | The rest of the line |
//! | --- | --- |
//! | `H`, `B`, `T` | A request's headers, body or trailers. Headers are `name=value;name=value`. |
//! | `R`, `C`, `E` | The same of a response. |
//! | `M` | Two digits: the body modes that the next message announces. |
//! | `P` | A protobuf message. |
//! | `W` | Bytes on the wire, with no gRPC prefix added. |
//!
//! Any other line is a line of a response's body, and an input that starts with one gets [`OPENING`].
//!
//! Replies must not depend on where frames end, and no booking or buffer may outlast the stream.

#![no_main]

use bytes::Bytes;
use futures_util::stream;
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use libfuzzer_sys::fuzz_target;
use prost::Message;
use tonic::Status;
use tonic::body::Body;
use tower_service::Service;
use warmlane_director::{Director, DirectorSettings, Limits};
use warmlane_ext_proc::{ExtProc, ExtProcSettings};
use warmlane_plugin::{Endpoint, EndpointId, Host, Labels, Load};
use warmlane_pool::{Pool, PoolSettings};
use warmlane_proto::processing_request::Request;
use warmlane_proto::{
    HeaderMap, HeaderValue, HttpBody, HttpHeaders, HttpTrailers, ProcessingRequest,
    ProcessingResponse, ProtocolConfiguration,
};
use warmlane_testkit::TestWorld;
use {
    warmlane_cost as _, warmlane_load as _, warmlane_parsers as _, warmlane_pickers as _,
    warmlane_prefix as _, warmlane_profiles as _, warmlane_scraping as _,
};

const PROFILE: &[u8] = include_bytes!("../../configs/profiles/default.yaml");
const OPENING: &[u8] = br#"M 44
H :path=/v1/chat/completions;content-type=application/json
B.{"model":"m","stream":true,"messages":[{"role":"user","content":"hi"}]}
R :status=200;content-type=text/event-stream
"#;

fuzz_target!(|input: &[u8]| {
    let has_opening = input.first().is_some_and(|letter| b"HBTRCEMPW".contains(letter));
    let wire = wire(&[if has_opening { &[] } else { OPENING }, input].concat());
    let run = |frame_bytes| {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        runtime.enable_time().start_paused(true).build().unwrap().block_on(run(&wire, frame_bytes))
    };
    assert_eq!(run(1 + input.len() % 61), run(usize::MAX), "it matters where frames end");
});

/// The replies to `wire`, and the stream's status.
async fn run(wire: &[u8], frame_bytes: usize) -> (Vec<ProcessingResponse>, http::HeaderValue) {
    let host = TestWorld::new().host();
    let director = director(&host);
    let settings = ExtProcSettings {
        max_message_bytes: 1024,
        honours_subset: true,
        checks_endpoints: false,
        reveals_pod_key: false,
        metrics: None,
    };
    let frame = |bytes| Ok::<_, Status>(Frame::data(Bytes::copy_from_slice(bytes)));
    let frames: Vec<_> = wire.chunks(frame_bytes).map(frame).collect();
    let request = http::Request::post("/envoy.service.ext_proc.v3.ExternalProcessor/Process")
        .body(Body::new(StreamBody::new(stream::iter(frames))));
    let Ok(response) = ExtProc::new(director.clone(), settings).call(request.unwrap()).await;
    let response = response.into_body().collect().await.unwrap();

    // A request whose proxy wanted only the pick stays booked for a moment.
    host.sleep(std::time::Duration::from_secs(1)).await;
    let page = host.metrics().render();
    for gauge in ["warmlane_buffered_bytes", "warmlane_open_streams"] {
        let line = page.lines().find(|line| line.starts_with(gauge)).unwrap();
        assert!(line.ends_with(" 0.0"), "{line}");
    }
    for member in director.members() {
        assert_eq!(member.load(), Load::default());
    }

    let status = response.trailers().expect("a stream ends with a status")["grpc-status"].clone();
    let (mut rest, mut replies) = (response.to_bytes(), Vec::new());
    while !rest.is_empty() {
        let length = u32::from_be_bytes(rest.split_to(5)[1..].try_into().unwrap());
        replies.push(ProcessingResponse::decode(rest.split_to(length as usize)).unwrap());
    }
    (replies, status)
}

fn director(host: &Host) -> Director {
    let pipeline = warmlane_config::load("profile", PROFILE, host).unwrap().pipeline;
    let pool = Pool::new(host, &pipeline.data_layer, PoolSettings::default());
    let address = ([127, 0, 0, 1], 8000).into();
    pool.set_endpoints([Endpoint::new(EndpointId::new("fuzz", "a"), address, Labels::new())]);
    let limits = Limits { max_body_bytes: 512, ..Limits::default() };
    Director::new(host, pipeline, pool, DirectorSettings { limits, ..DirectorSettings::default() })
}

fn wire(script: &[u8]) -> Vec<u8> {
    let (mut wire, mut modes) = (Vec::new(), None);
    for line in script.split(|&byte| byte == b'\n') {
        let message = match *line {
            [b'W', _, ref bytes @ ..] => {
                wire.extend(bytes);
                continue;
            }
            [b'M', _, request, response] => {
                modes = Some(ProtocolConfiguration {
                    request_body_mode: i32::from(request % 8),
                    response_body_mode: i32::from(response % 8),
                    ..ProtocolConfiguration::default()
                });
                continue;
            }
            [b'P', _, ref bytes @ ..] => bytes.to_vec(),
            _ => ProcessingRequest {
                request: Some(request(line)),
                protocol_config: modes.take(),
                ..ProcessingRequest::default()
            }
            .encode_to_vec(),
        };
        wire.push(0);
        wire.extend(u32::try_from(message.len()).unwrap().to_be_bytes());
        wire.extend(message);
    }
    wire
}

fn request(line: &[u8]) -> Request {
    let (end_of_stream, rest) = (line.get(1) == Some(&b'.'), line.get(2..).unwrap_or_default());
    let headers = || HttpHeaders { headers: Some(header_map(rest)), end_of_stream };
    let body = || HttpBody { body: rest.to_vec().into(), end_of_stream };
    let trailers = || HttpTrailers { trailers: Some(header_map(rest)) };
    match line.first() {
        Some(b'H') => Request::RequestHeaders(headers()),
        Some(b'B') => Request::RequestBody(body()),
        Some(b'T') => Request::RequestTrailers(trailers()),
        Some(b'R') => Request::ResponseHeaders(headers()),
        Some(b'C') => Request::ResponseBody(body()),
        Some(b'E') => Request::ResponseTrailers(trailers()),
        _ => Request::ResponseBody(HttpBody {
            body: [line, b"\n"].concat().into(),
            end_of_stream: false,
        }),
    }
}

fn header_map(text: &[u8]) -> HeaderMap {
    let header = |pair: &[u8]| {
        let mut parts = pair.splitn(2, |&byte| byte == b'=').map(Bytes::copy_from_slice);
        let (key, raw_value) = (parts.next().unwrap_or_default(), parts.next().unwrap_or_default());
        HeaderValue { key, raw_value, ..HeaderValue::default() }
    };
    HeaderMap { headers: text.split(|&byte| byte == b';').map(header).collect() }
}
