//! Bytes in are bytes out, however a body is cut and however it ends.

use bytes::Bytes;
use fastrand::Rng;
use prost::Message;
use warmlane_proto::HttpTrailers;
use warmlane_proto::processing_request::Request;
use warmlane_proto::processing_response::Response;

use crate::support::chat;
use crate::support::ext_proc::{Stream, body, headers, piece};

/// The most that Envoy takes in one chunk.
const CHUNK_LIMIT: usize = 64 << 10;

#[tokio::test]
async fn any_body_comes_back_whole() {
    let (_pods, warmlane, channel) = super::start(1, &[]).await;
    for seed in 0..200 {
        println!("seed {seed}");
        let mut rng = Rng::with_seed(seed);
        let mut stream = Stream::open(&channel).await;

        let (path, request) = if rng.bool() {
            ("/upload", noise(&mut rng))
        } else {
            let question = (0..length(&mut rng)).map(|_| rng.alphanumeric()).collect::<String>();
            (chat::PATH, chat::body(&[&question]).into())
        };
        stream.send(Request::RequestHeaders(headers(&[(":path", path)], false)));
        let ending = send(&stream, Direction::Request, request.clone(), &mut rng);
        assert!(matches!(stream.next().await, Response::RequestHeaders(_)));
        assert!(receive(&mut stream, Direction::Request, ending).await == request);

        let content_type = rng.choice(["text/event-stream", "application/json"]).unwrap();
        let fields = [(":status", "200"), ("content-type", content_type)];
        let response = if rng.bool() {
            noise(&mut rng)
        } else {
            chat::delta("né").repeat(length(&mut rng) / 64).into()
        };
        stream.send(Request::ResponseHeaders(headers(&fields, false)));
        let ending = send(&stream, Direction::Response, response.clone(), &mut rng);
        assert!(matches!(stream.next().await, Response::ResponseHeaders(_)));
        assert!(receive(&mut stream, Direction::Response, ending).await == response);

        // The body's end releases the request, though the stream is still open.
        assert_eq!(warmlane.metrics().await.sum("llm_d_epp_request_running"), 0);
    }
}

/// Envoy 1.35 to 1.37 does this with a large body on a route that has retries.
#[tokio::test]
async fn a_repeated_last_chunk_is_not_handed_back() {
    let (_pods, _warmlane, channel) = super::start(1, &[]).await;
    let (mut stream, request) = (Stream::open(&channel).await, chat::body(&["Hello"]));
    stream.send_chat("Hello", None);
    stream.send(Request::RequestBody(body(request[20..].to_owned(), true)));
    stream.half_close();
    let pieces = stream.rest().await.into_iter().skip(1).map(piece);
    assert_eq!(pieces.map(|piece| piece.body).collect::<Vec<_>>(), [request]);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Direction {
    Request,
    Response,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Ending {
    FlagOnLastChunk,
    FlagOnEmptyChunk,
    Trailers,
}

/// From nothing to several pieces, with every order of magnitude about as likely.
fn length(rng: &mut Rng) -> usize {
    let bits = rng.u32(0..=19);
    rng.usize(..1 << bits)
}

fn noise(rng: &mut Rng) -> Bytes {
    let mut bytes = vec![0; length(rng)];
    rng.fill(&mut bytes);
    bytes.into()
}

/// Sends `bytes` in random chunks, some of them empty, and returns the random way that it ended them.
fn send(stream: &Stream, direction: Direction, mut bytes: Bytes, rng: &mut Rng) -> Ending {
    let (chunk, trailers): (fn(_) -> _, fn(_) -> _) = match direction {
        Direction::Request => (Request::RequestBody, Request::RequestTrailers),
        Direction::Response => (Request::ResponseBody, Request::ResponseTrailers),
    };
    for _ in 0..rng.usize(0..6) {
        stream.send(chunk(body(bytes.split_to(rng.usize(..=bytes.len())), false)));
    }
    let endings = [Ending::FlagOnLastChunk, Ending::FlagOnEmptyChunk, Ending::Trailers];
    let ending = rng.choice(endings).unwrap();
    stream.send(chunk(body(bytes, ending == Ending::FlagOnLastChunk)));
    match ending {
        Ending::FlagOnLastChunk => {}
        Ending::FlagOnEmptyChunk => stream.send(chunk(body("", true))),
        Ending::Trailers => stream.send(trailers(HttpTrailers::default())),
    }
    ending
}

/// Joins the pieces that come back, and checks that they end as the chunks did.
async fn receive(stream: &mut Stream, direction: Direction, ending: Ending) -> Vec<u8> {
    let mut joined = Vec::new();
    loop {
        let message = stream.next_message().await;
        assert!(message.encoded_len() < CHUNK_LIMIT);
        match (direction, message.response.unwrap()) {
            (Direction::Request, Response::RequestTrailers(_))
            | (Direction::Response, Response::ResponseTrailers(_)) => {
                assert_eq!(ending, Ending::Trailers);
                return joined;
            }
            (Direction::Request, reply @ Response::RequestBody(_))
            | (Direction::Response, reply @ Response::ResponseBody(_)) => {
                let piece = piece(reply);
                joined.extend_from_slice(&piece.body);
                if piece.end_of_stream {
                    assert_ne!(ending, Ending::Trailers);
                    return joined;
                }
            }
            (_, reply) => panic!("{reply:?} came amid the {direction:?} body"),
        }
    }
}
