use std::collections::hash_map::Entry;
use std::num::NonZeroUsize;
use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::RwLock;
use warmlane_plugin::{
    BYTES_PER_TOKEN, Candidate, DataProducer, Departure, Endpoint, EndpointKey, Error,
    InferenceRequest, InferenceResponse, Key, Outcome, Plugin, PostResponse, PreRequest,
    RequestState, Scorer, Setup, async_trait, config, register,
};
use warmlane_prefix_cache::{BlockHash, Chain, Seed};

use crate::least_cost::{self, Prefill, prefer_cheapest};

register!(
    "dynamo-cost-scorer",
    DynamoCostScorer: DataProducer + Scorer + PreRequest + PostResponse,
);

const BLOCK_TOKENS: usize = 64;
const BLOCK_BYTES: NonZeroUsize = NonZeroUsize::new(BLOCK_TOKENS * BYTES_PER_TOKEN).unwrap();
/// The most blocks of one sequence that count: a million tokens.
const MAX_BLOCKS: usize = 1 << 14;

struct DynamoCostScorer {
    prefill: Prefill,
    active: Arc<RwLock<ActiveBlocks>>,
    tracked: Key<Tracked>,
}

/// Minimises the tokens to prefill plus the tokens in the KV cache, including this request's.
///
/// This is the rule of Dynamo's KV router. A candidate's cost is p + h, where p is the tokens in
/// flight plus this request's cost, which is at least 1, and h is the prompt tokens that the
/// requests in flight and this one would hold. The score is (1 + least cost) / (1 + cost).
///
/// Prompts count in whole blocks of 64 tokens, up to 2²⁰ tokens a sequence. A block that several
/// requests share counts once, and answers hold nothing.
#[config]
struct Config(least_cost::Config);

struct Tracked {
    /// One for each sequence of the prompt.
    chains: Vec<Chain>,
    holder: Option<EndpointKey>,
}

impl Plugin for DynamoCostScorer {
    type Config = Config;

    fn build(Config(config): Config, setup: &mut Setup<'_>) -> Result<Self, Error> {
        Ok(Self {
            prefill: Prefill::new(&config, setup),
            active: setup.lasting_state(RwLock::default),
            tracked: setup.request_state(),
        })
    }
}

#[async_trait]
impl DataProducer for DynamoCostScorer {
    async fn produce(
        &self,
        request: &InferenceRequest,
        state: &mut RequestState,
        _: &[Candidate<'_>],
    ) -> Result<(), Error> {
        let seed = Seed::of(request);
        let chains = request.prompt.sequences().map(|sequence| {
            let mut chain = Chain::new(seed, BLOCK_BYTES, MAX_BLOCKS);
            chain.extend(sequence);
            chain
        });
        state.insert(self.tracked, Tracked { chains: chains.collect(), holder: None });
        Ok(())
    }
}

impl Scorer for DynamoCostScorer {
    fn score(
        &self,
        request: &InferenceRequest,
        state: &RequestState,
        candidates: &[Candidate<'_>],
        scores: &mut [f64],
    ) {
        let chains = state.get(self.tracked).map_or(&[][..], |tracked| &tracked.chains);
        let active = self.active.read();
        let cost = |candidate: &Candidate<'_>| {
            let held = active.count_with(candidate.endpoint().key(), chains) * BLOCK_TOKENS;
            self.prefill.tokens(request, state, candidate) + held as f64
        };
        prefer_cheapest(candidates, cost, scores);
    }
}

impl PreRequest for DynamoCostScorer {
    fn pre_request(
        &self,
        _: &InferenceRequest,
        state: &mut RequestState,
        departure: &mut Departure<'_>,
    ) -> Result<(), Error> {
        if let Some(Tracked { chains, holder }) = state.get_mut(self.tracked) {
            let picked = departure.primary().first().endpoint().key();
            self.active.write().hold(*holder.insert(picked), chains);
        }
        Ok(())
    }

    fn on_attempt_failed(&self, _: &InferenceRequest, state: &mut RequestState, _: &Endpoint) {
        self.release(state);
    }
}

impl PostResponse for DynamoCostScorer {
    fn on_end(
        &self,
        _: &InferenceRequest,
        state: &mut RequestState,
        _: &InferenceResponse<'_>,
        _: Outcome,
    ) {
        self.release(state);
    }
}

impl DynamoCostScorer {
    fn release(&self, state: &mut RequestState) {
        if let Some(Tracked { chains, holder: Some(holder) }) = state.remove(self.tracked) {
            self.active.write().release(holder, &chains);
        }
    }
}

/// How many running requests hold each block, by endpoint.
///
/// The prefix index cannot give this: it does not tell a block in use from one that is only cached.
#[derive(Default)]
struct ActiveBlocks(HashMap<EndpointKey, HashMap<BlockHash, usize>>);

impl ActiveBlocks {
    /// The blocks that `endpoint` would hold if it took `chains` too.
    fn count_with(&self, endpoint: EndpointKey, chains: &[Chain]) -> usize {
        let held = self.0.get(&endpoint);
        let is_held = |block: &BlockHash| held.is_some_and(|held| held.contains_key(block));
        // An endpoint that holds a block holds all before it, so binary search works.
        let added = |chain: &Chain| chain.hashes().len() - chain.hashes().partition_point(is_held);
        held.map_or(0, HashMap::len) + chains.iter().map(added).sum::<usize>()
    }

    fn hold(&mut self, endpoint: EndpointKey, chains: &[Chain]) {
        let held = self.0.entry(endpoint).or_default();
        for &block in chains.iter().flat_map(Chain::hashes) {
            *held.entry(block).or_default() += 1;
        }
    }

    fn release(&mut self, endpoint: EndpointKey, chains: &[Chain]) {
        let Some(held) = self.0.get_mut(&endpoint) else { return };
        for &block in chains.iter().flat_map(Chain::hashes) {
            if let Entry::Occupied(mut holders) = held.entry(block) {
                *holders.get_mut() -= 1;
                if *holders.get() == 0 {
                    holders.remove();
                }
            }
        }
        if held.is_empty() {
            self.0.remove(&endpoint);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::mem;

    use warmlane_testkit::{Harness, Pod, request_with_prompt};

    use super::*;
    use crate::least_cost::tests::uncached;

    const TYPE: &str = "dynamo-cost-scorer";

    /// A prompt with a block for each of `letters`.
    fn request(letters: &str) -> InferenceRequest {
        let blocks = letters.bytes().flat_map(|letter| [letter; BLOCK_BYTES.get()]);
        request_with_prompt(blocks.collect::<Vec<_>>())
    }

    /// Sends a request to the first of two pods.
    fn start(scorer: &mut Harness, letters: &str) -> RequestState {
        let (request, pods) = (request(letters), Pod::many(2));
        scorer.produce(&request, &pods).pre_request(&request, &pods, &[0]);
        mem::take(scorer.state())
    }

    /// Ends a request as if the proxy had fallen back on another pod.
    fn end(scorer: &Harness, mut state: RequestState) {
        let other = Pod::new("other");
        let response = InferenceResponse::pending("id", other.endpoint());
        let hook = scorer.role::<dyn PostResponse>();
        hook.on_end(&request(""), &mut state, &response, Outcome::Completed);
    }

    /// Checks the blocks that the first pod would hold with `letters`, against an idle pod.
    #[track_caller]
    fn assert_would_hold(scorer: &mut Harness, letters: &str, blocks: usize) {
        let (request, pods) = (request(letters), Pod::many(2));
        scorer.produce(&request, &pods).plant(uncached(&[63, 63]));
        let expected = (1 + letters.len()) as f64 / (1 + blocks) as f64;
        assert_eq!(scorer.score(&request, &pods), [expected, 1.0]);
    }

    #[test]
    fn adds_the_queued_the_uncached_and_the_held_tokens() {
        let (mut scorer, request) = (Harness::new(TYPE, ""), request("xy"));
        start(&mut scorer, "abc");
        let pods = [Pod::new("pod-0").load(1, 51), Pod::new("pod-1").load(0, 0)];
        scorer.produce(&request, &pods).plant(uncached(&[128, 21]));
        // The costs are 51 + 128 + 5 × 64 and 21 + 2 × 64.
        assert_eq!(scorer.score(&request, &pods), [0.3, 1.0]);
    }

    #[test]
    fn a_shared_prefix_is_held_once() {
        let mut scorer = Harness::new(TYPE, "");
        start(&mut scorer, "abc");
        start(&mut scorer, "abde");
        assert_would_hold(&mut scorer, "abd", 5);
        assert_would_hold(&mut scorer, "abx", 6);
        assert_would_hold(&mut scorer, "xbc", 8);
    }

    #[test]
    fn a_block_is_held_until_its_last_request_ends() {
        let mut scorer = Harness::new(TYPE, "");
        let (first, second) = (start(&mut scorer, "abc"), start(&mut scorer, "abde"));
        end(&scorer, first);
        assert_would_hold(&mut scorer, "x", 5);
        end(&scorer, second);
        assert_would_hold(&mut scorer, "x", 1);
    }

    #[test]
    fn a_request_that_never_left_releases_nothing() {
        let mut scorer = Harness::new(TYPE, "");
        start(&mut scorer, "ab");
        let never_left = mem::take(scorer.produce(&request("ab"), &Pod::many(2)).state());
        end(&scorer, never_left);
        assert_would_hold(&mut scorer, "x", 3);
    }
}
