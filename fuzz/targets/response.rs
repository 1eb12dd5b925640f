//! The readers of a response's body, which is the input. None may care where it is cut.

#![no_main]

use libfuzzer_sys::fuzz_target;
use serde_json::Value;
use warmlane_parser::{NameRestorer, Progress, ResponseReader, SseDecoder};
use warmlane_types::{Api, DeltaKind, Headers, Usage};

const STREAM: &str = "text/event-stream";
const JSON: &str = "application/json";
const APIS: [Api; 8] = [
    Api::Chat,
    Api::Completions,
    Api::Responses,
    Api::Embeddings,
    Api::Messages,
    Api::VllmGenerate,
    Api::SglangGenerate,
    Api::Other,
];

fuzz_target!(|body: &[u8]| {
    let whole = [body];
    let cut: Vec<_> = body.chunks(1 + body.len() % 61).collect();
    let bytes: Vec<_> = body.chunks(1).collect();

    let events = decode(&whole);
    assert_eq!(decode(&cut), events);
    assert_eq!(decode(&bytes), events);

    let apart = kept_apart(&events);
    for api in APIS {
        let expected = read(api, STREAM, &whole);
        assert_eq!(read(api, STREAM, &cut), expected, "{api:?}");
        assert_eq!(read(api, STREAM, &[&apart]), expected, "{api:?}, with each event parsed");
        assert_eq!(read(api, JSON, &cut), read(api, JSON, &whole), "{api:?}");
    }

    for content_type in [STREAM, JSON] {
        assert_eq!(restore(content_type, &bytes), restore(content_type, &whole));
    }
    if serde_json::from_slice::<Value>(body).is_ok() {
        serde_json::from_slice::<Value>(&restore(JSON, &whole)).expect("JSON stays JSON");
    }
});

fn decode(chunks: &[&[u8]]) -> Vec<Vec<u8>> {
    let (mut decoder, mut events) = (SseDecoder::default(), Vec::new());
    let mut on_event = |data: &[u8]| events.push(data.to_vec());
    for chunk in chunks {
        decoder.push(chunk, &mut on_event);
    }
    decoder.finish(&mut on_event);
    events
}

/// A stream of `events` in which none is like the one before, so that the reader has no short cut.
fn kept_apart(events: &[Vec<u8>]) -> Vec<u8> {
    let mut stream = Vec::new();
    for event in events {
        stream.extend(b"data: ");
        stream
            .extend(event.split(|&byte| byte == b'\n').collect::<Vec<_>>().join(&b"\ndata: "[..]));
        stream.extend(b"\n\ndata: nothing\n\n");
    }
    stream
}

#[derive(Debug, PartialEq)]
struct Reading {
    deltas: Vec<(u32, DeltaKind, String)>,
    usage: Usage,
    progress: Progress,
    id: Option<Vec<u8>>,
}

fn read(api: Api, content_type: &str, chunks: &[&[u8]]) -> Reading {
    let mut reader = ResponseReader::new(api, 1, 200, &headers(content_type));
    let mut deltas = Vec::new();
    for (chunk, is_last) in chunks.iter().map(|&chunk| (chunk, false)).chain([(&[][..], true)]) {
        reader.read(chunk, is_last);
        deltas.extend(reader.deltas().iter().map(|it| (it.choice, it.kind, it.text.to_owned())));
    }
    Reading { deltas, usage: reader.usage(), progress: reader.progress(), id: reader.take_id() }
}

fn restore(content_type: &str, chunks: &[&[u8]]) -> Vec<u8> {
    let mut restorer = NameRestorer::new("the \"name\"", 200, &headers(content_type)).unwrap();
    chunks.iter().flat_map(|chunk| restorer.restore(chunk)).collect()
}

fn headers(content_type: &str) -> Headers {
    Headers::from_iter([("content-type", content_type)])
}
