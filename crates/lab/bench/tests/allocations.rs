//! Costs that can be counted rather than timed, so that a regression fails on any machine.

#![expect(clippy::unwrap_used, reason = "a test's helpers may panic")]

use allocation_counter::measure;
use bytes::Bytes;
use warmlane_bench::{PROFILES, Rig, Shape, Workload};

/// The allocations while `chunks` pass, once the first hundred have grown the buffers.
fn allocations(profile: &str, workload: &Workload, chunks: &[&[u8]]) -> u64 {
    let rig = Rig::new(profile, 8).unwrap();
    let mut request = rig.route(workload.next_request(), None).unwrap();
    Rig::open_stream(&mut request);
    let (warm_up, rest) = chunks.split_at(100);
    for chunk in warm_up {
        request.on_chunk(chunk, false);
    }
    measure(|| rest.iter().for_each(|chunk| _ = request.on_chunk(chunk, false))).count_total
}

#[test]
fn a_chunk_allocates_nothing() {
    let workload = Workload::new(Shape { events: 10_000, ..Shape::CHAT });
    let (_finish, events) = workload.events().split_last().unwrap();
    let stream = events.concat();
    let whole_events: Vec<_> = events.iter().map(Bytes::as_ref).collect();
    for chunks in [whole_events, stream.chunks(333).collect()] {
        let [indexing, not_indexing] =
            PROFILES.map(|(_, profile)| allocations(profile, &workload, &chunks));
        assert_eq!(not_indexing, 0);
        // The answer's list of hashes doubles from 4 to 256.
        assert!(indexing <= 6, "{indexing} allocations");
    }
}

#[test]
fn a_stream_keeps_less_than_its_prompts_hashes() {
    let workload = Workload::new(Shape::AGENTIC);
    let rig = Rig::new(PROFILES[0].1, 1).unwrap();
    let body = workload.next_request();
    // The first makes the metrics and fills the index, which are not the request's to keep.
    Rig::answer(rig.route(body.clone(), None).unwrap(), workload.events());
    let mut kept = None;
    let held = measure(|| {
        let mut request = rig.route(Bytes::copy_from_slice(&body), None).unwrap();
        Rig::open_stream(&mut request);
        workload.events()[..999].iter().for_each(|event| _ = request.on_chunk(event, false));
        kept = Some(request);
    });
    assert!((1000..10_000).contains(&held.bytes_current), "{} bytes", held.bytes_current);
}

#[test]
fn the_index_keeps_to_its_budget_under_unique_prompts() {
    const BUDGET: i64 = 1 << 20;
    let parameters =
        "indexResponses: true\n      memoryBudgetMiB: 1\n      lruCapacityPerServer: 1000000000";
    let profile = PROFILES[0].1.replace("indexResponses: true", parameters);
    // Short prompts cost mostly bookkeeping, and long ones mostly hashes. Each set would need over 2 MiB.
    for (prompt_bytes, requests) in [(100, 12_000), (6400, 3000)] {
        let rig = Rig::new(
            &profile.replace("memoryBudgetMiB", "blockSizeTokens: 16\n      memoryBudgetMiB"),
            4,
        )
        .unwrap();
        let filler = "x".repeat(prompt_bytes);
        let send = |number: usize| {
            let body =
                format!(r#"{{"messages":[{{"role":"user","content":"{number:08}{filler}"}}]}}"#);
            Rig::answer(rig.route(body.into(), None).unwrap(), &[]);
        };
        // These fill the journal, which is not the index's to pay for.
        (0..1000).for_each(|_| send(0));
        let grown = measure(|| (1..requests).for_each(send)).bytes_current;
        assert!(
            (BUDGET / 3..BUDGET).contains(&grown),
            "{grown} bytes for prompts of {prompt_bytes}"
        );
    }
}

#[test]
fn the_journal_keeps_to_its_budget_on_a_large_pool() {
    let rig = Rig::new(PROFILES[1].1, 1000).unwrap();
    let send = |_| Rig::answer(rig.route(Bytes::from_static(b"{}"), None).unwrap(), &[]);
    // Each decision takes over 30 KiB, so all of them would take over 12 MiB.
    let grown = measure(|| (0..400).for_each(send)).bytes_current;
    assert!((7 << 20..9 << 20).contains(&grown), "{grown} bytes");
}
