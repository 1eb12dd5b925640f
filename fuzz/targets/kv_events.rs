//! The decoder of KV events, and the index behind it. The input is batches with `\xc1\xc1` between them,
//! which MessagePack never has outside a string or a number.
//!
//! The index must keep to its budget, and be empty once the pods have left.

#![no_main]

use libfuzzer_sys::fuzz_target;
use warmlane_kv_events::{Batch, Caches, Tiers};
use warmlane_testkit::Pod;

const BUDGET_BYTES: usize = 16 << 10;

fuzz_target!(|input: &[u8]| {
    let mut caches = Caches::new(Tiers::new([("cpu".to_owned(), 0.5)]).unwrap(), BUDGET_BYTES);
    let pods = ["a", "b"].map(|name| Pod::new(name).endpoint().key());
    for pod in pods {
        caches.add(pod);
    }

    let mut rest = input;
    while !rest.is_empty() {
        let end = rest.windows(2).position(|pair| pair == b"\xc1\xc1").unwrap_or(rest.len());
        if let Ok(batch) = Batch::decode(&rest[..end]) {
            // The length decides which pod it is from, so that the two share runs.
            let pod = pods[end % 2];
            let tally = caches.apply(pod, caches.next_sequence(pod), &batch);
            assert_eq!(tally.unreadable > 0, batch.first_error().is_some());
        }
        let held = pods.map(|pod| caches.index().blocks_on(pod));
        assert_eq!(caches.index().blocks(), held.iter().sum::<usize>());
        assert!(pods.iter().all(|&pod| caches.index().bytes_on(pod) <= BUDGET_BYTES / 2));
        rest = rest.get(end + 2..).unwrap_or_default();
    }
    for pod in pods {
        caches.remove(pod);
    }
    assert_eq!(caches.index().blocks(), 0);
});
