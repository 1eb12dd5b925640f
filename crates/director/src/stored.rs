//! Which endpoint holds each stored response of the Responses API.

use std::mem;

use foldhash::HashMap;
use parking_lot::Mutex;
use warmlane_types::{EndpointKey, InferenceRequest};
use xxhash_rust::xxh3::xxh3_64;

/// At least this many of the latest responses are remembered, and at most twice as many.
const GENERATION: usize = 200_000;

/// The younger and the older generation, by the hash of the id.
#[derive(Debug, Default)]
pub(crate) struct StoredResponses(Mutex<[HashMap<u64, EndpointKey>; 2]>);

impl StoredResponses {
    pub(crate) fn insert(&self, id: &[u8], endpoint: EndpointKey) {
        let [young, old] = &mut *self.0.lock();
        if young.len() >= GENERATION {
            mem::swap(young, old);
            young.clear();
        }
        young.insert(xxh3_64(id), endpoint);
    }

    /// The endpoint of the response that `request` continues, fetches or cancels.
    pub(crate) fn home_of(&self, request: &InferenceRequest) -> Option<EndpointKey> {
        let in_path = || {
            warmlane_parser::bare_path(&request.path).split_once("/responses/")?.1.split('/').next()
        };
        let id = Some(request.previous_response_id.as_str()).filter(|id| !id.is_empty());
        let hash = xxh3_64(id.or_else(in_path)?.as_bytes());
        self.0.lock().iter().find_map(|generation| generation.get(&hash).copied())
    }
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
    }
}
