//! agentgateway, which has an ext_proc client of its own.

use std::net::SocketAddr;

use warmlane_proto::processing_request::Request;
use warmlane_proto::processing_response::Response;
use warmlane_proto::{BodySendMode, HttpHeaders, HttpTrailers};

use super::questions;
use crate::support::chat::{self, DONE, FINISH};
use crate::support::ext_proc::{
    self, Stream, body, destination, headers, in_value_field, piece, served,
};
use crate::support::pods::MockPods;
use crate::support::warmlane::{LOG_USAGE, Warmlane};

/// Pseudo-headers come last, and in the other field than the rest.
fn its_headers(fields: &[(&str, &str)]) -> HttpHeaders {
    in_value_field(headers(fields, false), |name| name.starts_with(b":"))
}

fn request_headers() -> Request {
    let fields = [("content-type", "application/json"), (":method", "POST"), (":path", chat::PATH)];
    Request::RequestHeaders(its_headers(&fields))
}

/// Takes a chat through the picker, and returns its pod.
async fn exchange(warmlane: &Warmlane, turns: &[&str]) -> SocketAddr {
    let mut stream = Stream::open(&ext_proc::connect(warmlane.grpc).await).await;
    stream.announce(request_headers(), BodySendMode::FullDuplexStreamed);
    // A body of unknown length ends with an empty chunk.
    stream.send(Request::RequestBody(body(chat::body(turns), false)));
    stream.send(Request::RequestBody(body("", true)));
    let pod: SocketAddr = destination(&stream.next().await).parse().unwrap();
    assert_eq!(piece(stream.next().await).body, chat::body(turns));

    let fields = its_headers(&[("content-type", "text/event-stream"), (":status", "200")]);
    stream.send_with(Request::ResponseHeaders(fields), Some(served(pod)));
    let events = [chat::delta("Hi"), FINISH.into(), DONE.into(), String::new()];
    for event in &events {
        stream.send(Request::ResponseBody(body(event.clone(), event.is_empty())));
    }
    // It may close its half before it has read what is handed back.
    stream.half_close();
    let pieces = stream.rest().await.into_iter().skip(1).map(piece);
    assert_eq!(pieces.map(|piece| piece.body).collect::<Vec<_>>(), events);
    pod
}

#[tokio::test]
async fn routes_by_prefix_and_hands_back_all_of_the_answer() {
    let pods = MockPods::start(3).await;
    let warmlane = Warmlane::start(&pods.addresses, &[LOG_USAGE]).await;
    for question in questions() {
        let first = exchange(&warmlane, &[&question]).await;
        assert_eq!(exchange(&warmlane, &[&question, "Hi", "More"]).await, first);
    }
    warmlane.assert_ended(&["completed"; 12]).await;
}

#[tokio::test]
async fn an_empty_chunk_after_the_trailers_is_not_handed_back() {
    let pods = MockPods::start(1).await;
    let warmlane = Warmlane::start(&pods.addresses, &[]).await;
    let mut stream = Stream::open(&ext_proc::connect(warmlane.grpc).await).await;
    stream.send(request_headers());
    stream.send(Request::RequestBody(body(chat::body(&["Hello"]), false)));
    stream.send(Request::RequestTrailers(HttpTrailers::default()));
    stream.send(Request::RequestBody(body("", true)));
    stream.half_close();
    let replies = stream.rest().await;
    assert!(
        matches!(
            replies[..],
            [Response::RequestHeaders(_), Response::RequestBody(_), Response::RequestTrailers(_)]
        ),
        "{replies:?}"
    );
}
