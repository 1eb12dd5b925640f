//! The parts of the hot path, one at a time.

use std::num::NonZeroUsize;

use divan::counter::{BytesCount, ItemsCount};
use divan::{Bencher, Divan, black_box};
use warmlane_bench::{Shape, Workload};
use warmlane_parser::{ResponseReader, SseDecoder};
use warmlane_plugin::{Api, Endpoint, EndpointId, EndpointKey, Headers, InferenceRequest, Labels};
use warmlane_prefix_cache::{Certainty, Chain, Index, Seed};

pub(crate) fn run() {
    println!();
    Divan::default().sample_count(300).run_benches();
}

#[divan::bench(args = [4000, 40_000, 400_000])]
fn request_scan(bencher: Bencher<'_, '_>, prompt_bytes: usize) {
    let mut request = InferenceRequest::default();
    (request.api, request.body) =
        (Api::Chat, Workload::new(Shape { prompt_bytes, ..Shape::PROMPT }).next_request());
    bencher
        .counter(BytesCount::of_slice(&request.body))
        .bench_local(|| warmlane_parser::read_request(&mut request));
}

#[divan::bench]
fn sse_decoder(bencher: Bencher<'_, '_>) {
    let workload = Workload::new(Shape::AGENTIC);
    bencher.counter(ItemsCount::of_iter(workload.events())).bench_local(|| {
        let mut decoder = SseDecoder::default();
        workload
            .events()
            .iter()
            .for_each(|event| decoder.push(event, &mut |data| _ = black_box(data)));
    });
}

#[divan::bench]
fn sse_to_deltas(bencher: Bencher<'_, '_>) {
    let (workload, headers) = (
        Workload::new(Shape::AGENTIC),
        Headers::from_iter([("content-type", "text/event-stream")]),
    );
    bencher.counter(ItemsCount::of_iter(workload.events())).bench_local(|| {
        let mut reader = ResponseReader::new(Api::Chat, 1, 200, &headers);
        workload.events().iter().for_each(|event| reader.read(event, false));
        reader.usage()
    });
}

#[divan::bench]
fn block_hashes(bencher: Bencher<'_, '_>) {
    let body = Workload::new(Shape::PROMPT).next_request();
    bencher.counter(BytesCount::of_slice(&body)).bench_local(|| chain(&body));
}

#[divan::bench(args = [10, 100, 1000])]
fn index_look_up(bencher: Bencher<'_, '_>, pods: u16) {
    let (index, workload) = filled_index(pods);
    bencher
        .with_inputs(|| chain(&workload.next_request()))
        .bench_local_refs(|chain| index.matches([chain.hashes()]).blocks(pod(0)));
}

#[divan::bench(args = [10, 100, 1000])]
fn index_insert(bencher: Bencher<'_, '_>, pods: u16) {
    let (mut index, workload) = filled_index(pods);
    bencher
        .with_inputs(|| (pod(fastrand::u16(..pods)), chain(&workload.next_request())))
        .bench_local_refs(|(pod, chain)| index.insert(*pod, chain.hashes(), Certainty::Confirmed));
}

/// An index in which each of `pods` has had ten prompts of 100,000 tokens, and is full.
fn filled_index(pods: u16) -> (Index, Workload) {
    let (mut index, workload) = (Index::new(512 << 20), Workload::new(Shape::PROMPT));
    for key in (0..pods).map(pod) {
        index.set_capacity(key, 7300);
        for _ in 0..10 {
            index.insert(key, chain(&workload.next_request()).hashes(), Certainty::Confirmed);
        }
    }
    (index, workload)
}

fn chain(text: &[u8]) -> Chain {
    let mut chain = Chain::new(Seed::new(&[]), NonZeroUsize::MIN.saturating_add(255), usize::MAX);
    chain.extend(text);
    chain
}

fn pod(number: u16) -> EndpointKey {
    Endpoint::new(
        EndpointId::new("bench", number.to_string()),
        ([127, 0, 0, 1], 1).into(),
        Labels::new(),
    )
    .key()
}
