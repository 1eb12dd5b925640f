//! Which endpoint holds each stored response of the Responses API.

use std::mem;

use foldhash::HashSet;
use foldhash::fast::RandomState;
use indexmap::IndexMap;
use parking_lot::Mutex;
use warmlane_plugin::runtime::{Changes, Outbox};
use warmlane_plugin::{Error, Replicated};
use warmlane_types::{EndpointKey, InferenceRequest};
use xxhash_rust::xxh3::xxh3_64;

/// At least this many of the latest responses are remembered, and at most twice as many.
const GENERATION: usize = 200_000;

/// How many a snapshot looks at before it lets requests in.
const SCAN: usize = 4096;

/// What replicas tell each other of a response: the hash of its id and its endpoint's key, little-endian.
type Record = [[u8; 8]; 2];

#[derive(Debug, Default)]
pub(crate) struct StoredResponses {
    /// The younger and the older generation, by the hash of the id.
    generations: Mutex<[IndexMap<u64, EndpointKey, RandomState>; 2]>,
    outbox: Outbox<Record>,
}

impl StoredResponses {
    pub(crate) fn insert(&self, id: &[u8], endpoint: EndpointKey) {
        let hash = xxh3_64(id);
        self.remember(hash, endpoint);
        self.outbox.push(record(hash, endpoint), 0);
    }

    fn remember(&self, hash: u64, endpoint: EndpointKey) {
        let [young, old] = &mut *self.generations.lock();
        if young.len() >= GENERATION {
            mem::swap(young, old);
            young.clear();
        }
        young.insert(hash, endpoint);
    }

    /// The endpoint of the response that `request` continues, fetches or cancels.
    pub(crate) fn home_of(&self, request: &InferenceRequest) -> Option<EndpointKey> {
        let in_path = || {
            warmlane_parser::bare_path(&request.path).split_once("/responses/")?.1.split('/').next()
        };
        let id = Some(request.previous_response_id.as_str()).filter(|id| !id.is_empty());
        let hash = xxh3_64(id.or_else(in_path)?.as_bytes());
        self.generations.lock().iter().find_map(|generation| generation.get(&hash).copied())
    }
}

impl Replicated for StoredResponses {
    fn kind(&self) -> String {
        "stored-responses:hash=1".to_owned()
    }

    fn weight(&self) -> usize {
        1
    }

    fn take_changes(&self, max_bytes: usize) -> Changes {
        let mut bytes = Vec::new();
        let dropped = self.outbox.drain(|record| {
            bytes.extend_from_slice(record.as_flattened());
            bytes.len() < max_bytes
        });
        Changes { bytes, dropped }
    }

    fn snapshot(&self, endpoints: &[EndpointKey], max_bytes: usize) -> Vec<u8> {
        let (wanted, mut records) = (HashSet::from_iter(endpoints), Vec::new());
        for generation in [1, 0] {
            for start in (0..GENERATION).step_by(SCAN) {
                let generations = self.generations.lock();
                let Some(rest) = generations[generation].get_range(start..) else { break };
                let homes = rest.iter().take(SCAN).filter(|(_, it)| wanted.contains(it));
                records.extend(homes.map(|(&hash, &endpoint)| record(hash, endpoint)));
            }
        }
        let too_many = records.len().saturating_sub(max_bytes / size_of::<Record>());
        records[too_many..].as_flattened().concat()
    }

    fn apply(&self, changes: &[u8]) -> Result<(), Error> {
        for &[hash, endpoint] in changes.as_chunks().0.as_chunks().0 {
            let endpoint = EndpointKey::from_bits(u64::from_le_bytes(endpoint));
            self.remember(u64::from_le_bytes(hash), endpoint);
        }
        Ok(())
    }
}

fn record(hash: u64, endpoint: EndpointKey) -> Record {
    [hash, endpoint.to_bits()].map(u64::to_le_bytes)
}

#[cfg(test)]
mod tests {
    use warmlane_testkit::{Pod, post};

    use super::*;

    #[test]
    fn a_response_is_found_by_body_or_path_until_two_generations_have_passed() {
        let (stored, pod) = (StoredResponses::default(), Pod::new("a").endpoint().key());
        stored.insert(b"resp_1", pod);
        let next = post("/v1/responses", r#"{"previous_response_id":"resp_1","input":"?"}"#);
        assert_eq!(stored.home_of(&post("/v1/responses/resp_1/cancel?x", "")), Some(pod));
        assert_eq!(stored.home_of(&post("/v1/responses/resp_2", "")), None);
        for (generation, home) in [(0, Some(pod)), (1, None)] {
            for number in 0..GENERATION {
                stored.insert(&(generation * GENERATION + number).to_le_bytes(), pod);
            }
            assert_eq!(stored.home_of(&next), home);
        }
        let latest = record(xxh3_64(&(2 * GENERATION - 1).to_le_bytes()), pod);
        assert_eq!(stored.snapshot(&[pod], 16), latest.concat());
        assert_eq!(stored.snapshot(&[pod], usize::MAX).len(), 16 * (GENERATION + 1));
    }

    #[test]
    fn another_replica_learns_of_a_response_from_changes_or_a_snapshot() {
        let (stored, pod) = (StoredResponses::default(), EndpointKey::from_bits(7));
        stored.take_changes(99);
        stored.insert(b"resp_1", pod);
        let changes = stored.take_changes(99).bytes;
        assert_eq!(
            changes,
            [xxh3_64(b"resp_1"), 7].map(u64::to_le_bytes).concat(),
            "the format is fixed"
        );
        assert_eq!(
            (stored.snapshot(&[pod], 99), stored.snapshot(&[], 99)),
            (changes.clone(), vec![])
        );

        assert_eq!(stored.kind(), "stored-responses:hash=1");

        let other = StoredResponses::default();
        other.apply(&changes).unwrap();
        assert_eq!(other.home_of(&post("/v1/responses/resp_1", "")), Some(pod));
    }
}
