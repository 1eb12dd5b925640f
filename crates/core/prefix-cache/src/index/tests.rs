use std::num::NonZeroUsize;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use warmlane_types::{Endpoint, EndpointId, Labels};

use super::Certainty::{Confirmed, Speculative};
use super::*;
use crate::{Chain, Seed};

fn pod(number: usize) -> EndpointKey {
    Endpoint::new(
        EndpointId::new("test", number.to_string()),
        ([127, 0, 0, 1], 1).into(),
        Labels::new(),
    )
    .key()
}

/// A block for each letter.
fn chain(text: &str) -> Vec<BlockHash> {
    let mut chain = Chain::new(Seed::new(&[]), NonZeroUsize::MIN, usize::MAX);
    chain.extend(text.as_bytes());
    chain.hashes().to_vec()
}

fn index(capacities: &[usize]) -> Index {
    let mut index = Index::new(usize::MAX);
    for (number, &capacity) in capacities.iter().enumerate() {
        index.set_capacity(pod(number), capacity);
    }
    index
}

fn held(index: &Index, number: usize, text: &str) -> usize {
    index.matches([chain(text).as_slice()]).blocks(pod(number))
}

#[test]
fn a_tail_is_evicted_before_its_head() {
    let mut index = index(&[6]);
    index.insert(pod(0), &chain("abcde"), Confirmed);
    index.insert(pod(0), &chain("xyz"), Confirmed);
    assert_eq!((held(&index, 0, "abcde"), held(&index, 0, "xyz"), index.blocks()), (3, 3, 6));
}

#[test]
fn the_chains_of_a_batch_are_matched_apart_and_summed() {
    let mut index = index(&[99, 99]);
    index.insert(pod(0), &chain("abc"), Confirmed);
    index.insert(pod(0), &chain("xy"), Confirmed);
    index.insert(pod(1), &chain("xyzw"), Confirmed);
    let chains = [chain("abc"), chain("q"), chain("xyz")];
    let matches = index.matches(chains.iter().map(Vec::as_slice));
    assert_eq!((matches.blocks(pod(0)), matches.blocks(pod(1))), (5, 3));
}

#[test]
fn retracting_keeps_what_was_confirmed() {
    let mut index = index(&[99]);
    index.insert(pod(0), &chain("abXY"), Confirmed);
    let [branch, extension] =
        ["abcde", "abXYZ"].map(|text| index.insert(pod(0), &chain(text), Speculative));
    assert_eq!(held(&index, 0, "abcde"), 5);
    index.retract(branch);
    assert_eq!((held(&index, 0, "abcde"), held(&index, 0, "abXYZ")), (2, 5));
    index.retract(extension);
    assert_eq!((held(&index, 0, "abXYZ"), index.blocks()), (4, 4));
}

#[test]
fn retracting_keeps_what_another_request_expects() {
    for (first_to_fail, left) in [(0, [2, 3]), (1, [5, 2])] {
        let mut index = index(&[99]);
        let mut insertions = vec!["abcde", "abX"]
            .into_iter()
            .map(|text| index.insert(pod(0), &chain(text), Speculative))
            .collect::<Vec<_>>();
        index.retract(insertions.remove(first_to_fail));
        assert_eq!([held(&index, 0, "abcde"), held(&index, 0, "abX")], left);
        index.retract(insertions.remove(0));
        assert_eq!(index.blocks(), 0);
    }
}

#[test]
fn a_request_that_is_refused_evicts_nothing() {
    let mut index = index(&[4]);
    index.insert(pod(0), &chain("ab"), Confirmed);
    let too_long = index.insert(pod(0), &chain("stuvwxyz"), Speculative);
    index.insert(pod(0), &chain("cd"), Confirmed);
    index.retract(too_long);
    assert_eq!((held(&index, 0, "ab"), held(&index, 0, "cd"), index.blocks()), (2, 2, 4));
}

#[test]
fn an_endpoint_that_left_is_not_brought_back_by_a_late_answer() {
    let mut index = index(&[99]);
    index.insert(pod(0), &chain("abc"), Confirmed);
    index.remove(pod(0));
    index.insert(pod(0), &chain("abc"), Confirmed);
    index.set_capacity(pod(1), 99);
    assert_eq!((held(&index, 0, "abc"), held(&index, 1, "abc"), index.runs.len()), (0, 0, 0));
}

#[test]
fn the_budget_binds_before_the_capacity() {
    let mut index = Index::new(USE_BYTES + 10 * HASH_BYTES);
    index.set_capacity(pod(0), usize::MAX);
    index.insert(pod(0), &chain(&"a".repeat(50)), Confirmed);
    assert_eq!(index.blocks(), 10);
    index.set_capacity(pod(1), usize::MAX);
    assert_eq!(index.blocks(), 0);
}

#[test]
fn contents_leave_out_what_is_only_expected_and_then_the_oldest() {
    let mut index = index(&[99]);
    for (text, certainty) in [("old", Confirmed), ("new", Confirmed), ("newer", Speculative)] {
        index.insert(pod(0), &chain(text), certainty);
    }
    for (most_blocks, expected) in [(6, &["old", "new"][..]), (5, &["new"])] {
        let mut chains = Vec::new();
        index.contents(pod(0), most_blocks, |chain| chains.push(chain.to_vec()));
        assert_eq!(chains, expected.iter().map(|text| chain(text)).collect::<Vec<_>>());
    }
}

/// An engine's cache, block by block: the most recently used last.
#[derive(Clone, Default)]
struct Model(Vec<BlockHash>);

impl Model {
    fn insert(&mut self, chain: &[BlockHash], capacity: usize) {
        self.0.retain(|hash| !chain.contains(hash));
        self.0.extend(chain.iter().rev());
        self.0.drain(..self.0.len().saturating_sub(capacity));
    }

    fn held(&self, chain: &[BlockHash]) -> usize {
        chain.iter().take_while(|hash| self.0.contains(hash)).count()
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn behaves_as_a_plain_lru_of_blocks(
        capacities in prop::array::uniform3(0..30_usize),
        steps in prop::collection::vec((0..3_usize, "a{0,5}[ab]{0,7}", 0..20_u8), 1..50),
    ) {
        let mut index = index(&capacities);
        let mut models = vec![Model::default(); 3];
        let chains: Vec<_> = steps.iter().map(|(_, text, _)| chain(text)).collect();
        for (&(number, _, dice), inserted) in steps.iter().zip(&chains) {
            if dice == 0 {
                index.clear(pod(number));
                models[number] = Model::default();
            }
            index.insert(pod(number), inserted, Confirmed);
            models[number].insert(inserted, capacities[number]);
            prop_assert_eq!(index.blocks(), models.iter().map(|model| model.0.len()).sum::<usize>());
            for chain in &chains {
                let matches = index.matches([chain.as_slice()]);
                for (number, model) in models.iter().enumerate() {
                    prop_assert_eq!(matches.blocks(pod(number)), model.held(chain));
                }
            }
        }
    }

    #[test]
    fn its_contents_make_another_index_that_goes_on_alike(
        steps in prop::collection::vec((0..2_usize, "a{0,5}[ab]{0,7}"), 1..50),
        copied_after in 0..50_usize,
    ) {
        let (before, after) = steps.split_at(copied_after.min(steps.len()));
        let (mut original, mut copy) = (index(&[20, 20]), index(&[20, 20]));
        for (number, text) in before {
            original.insert(pod(*number), &chain(text), Confirmed);
        }
        for key in [pod(1), pod(0)] {
            original.contents(key, usize::MAX, |chain| _ = copy.insert(key, chain, Confirmed));
        }
        for (number, text) in after {
            for index in [&mut original, &mut copy] {
                index.insert(pod(*number), &chain(text), Confirmed);
            }
        }
        for (number, text) in &steps {
            prop_assert_eq!(held(&copy, *number, text), held(&original, *number, text));
        }
    }

    #[test]
    fn retractions_leak_nothing(steps in prop::collection::vec((0..2_usize, "a{0,5}[ab]{0,7}", 0..3_u8), 1..60)) {
        let mut index = index(&[25, 25]);
        let mut insertions = Vec::new();
        for (number, text, action) in steps {
            if action == 0 && !insertions.is_empty() {
                index.retract(insertions.swap_remove(text.len() % insertions.len()));
            } else {
                insertions.push(index.insert(pod(number), &chain(&text), if action == 1 { Speculative } else { Confirmed }));
                prop_assert_eq!(held(&index, number, &text), text.len());
            }
        }
        index.remove(pod(0));
        index.remove(pod(1));
        prop_assert_eq!((index.blocks(), index.runs.len(), index.caches[0].confirmed_blocks), (0, 0, 0));
    }
}

#[test]
fn a_shared_chain_outlives_what_the_index_forgets() {
    let mut index = index(&[99]);
    for text in ["abcdef", "abcdxy", "abcdxyz12345678"] {
        index.insert(pod(0), &chain(text), Confirmed);
    }
    let mut prompt = Chain::new(Seed::new(&[]), NonZeroUsize::MIN, 9);
    prompt.extend(b"abcdxy!");
    index.share(&mut prompt);
    assert_eq!(prompt.hashes().len(), 1);

    index.insert(pod(0), &chain("abcdefgh"), Confirmed);
    index.clear(pod(0));
    let mut answer = prompt.branch();
    answer.extend(b"123");
    assert_eq!(prompt.followed_by(&answer), chain("abcdxy!12"));
    assert!(answer.is_full() && !prompt.is_full());
}

#[test]
fn the_longest_holders_are_found_and_ties_take_turns() {
    let mut index = index(&[99; 6]);
    for (number, text) in ["ab", "x", "abcd", "ab", "a"].into_iter().enumerate() {
        index.insert(pod(number), &chain(text), Confirmed);
    }
    let prompt = chain("abcde");
    let longest = |count, lot| {
        let found = index.matches([prompt.as_slice()]).longest(count, lot);
        (0..6).filter(|&it| found.contains(&pod(it))).collect::<Vec<_>>()
    };
    assert_eq!(longest(9, 0), [0, 2, 3, 4]);
    assert_eq!(longest(3, 4), [0, 2, 3]);
    let pairs: std::collections::BTreeSet<_> = (0..6).map(|lot| longest(2, lot)).collect();
    assert_eq!(pairs.into_iter().collect::<Vec<_>>(), [[0, 2], [2, 3]]);
}
