use std::collections::BTreeMap;
use std::num::NonZeroUsize;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use warmlane_types::{Endpoint, EndpointId, Labels};

use super::*;
use crate::Chain;

const GPU: Tier = Tier(0);
const CPU: Tier = Tier(1);
const WEIGHTS: [f64; TIERS] = [1.0, 0.5, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0];

fn pod(number: u16) -> EndpointKey {
    Endpoint::new(EndpointId::new("", ""), ([127, 0, 0, 1], number).into(), Labels::new()).key()
}

/// The engine's name for the last block of `text`, where each letter is a block.
fn id(text: &str) -> BlockId {
    xxhash_rust::xxh3::xxh3_64(text.as_bytes())
}

/// Stores the blocks of `text` from `start` on.
fn store(index: &mut PreciseIndex, on: u16, tier: Tier, text: &str, start: usize) -> bool {
    let parent =
        if start == 0 { Parent::Root(Seed::new(&[])) } else { Parent::Block(id(&text[..start])) };
    let blocks = (start..text.len()).map(|at| (id(&text[..=at]), &text.as_bytes()[at..=at]));
    index.store(pod(on), tier, parent, blocks).is_ok()
}

fn worth(index: &PreciseIndex, on: u16, text: &str) -> String {
    let mut chain = Chain::new(Seed::new(&[]), NonZeroUsize::MIN, usize::MAX);
    chain.extend(text.as_bytes());
    index.weighted_matches([chain.hashes()])(pod(on)).to_string()
}

#[test]
fn a_hole_hides_the_blocks_after_it_until_it_is_filled() {
    let mut index = PreciseIndex::new(WEIGHTS);
    store(&mut index, 0, GPU, "abcd", 0);
    index.evict(pod(0), GPU, id("ab")).unwrap();
    assert_eq!(worth(&index, 0, "abcd"), "1");
    store(&mut index, 0, GPU, "ab", 1);
    assert_eq!(worth(&index, 0, "abcd"), "4");
}

#[test]
fn a_block_is_worth_its_best_tier() {
    let mut index = PreciseIndex::new(WEIGHTS);
    store(&mut index, 0, GPU, "abc", 0);
    index.copy(pod(0), CPU, id("ab")).unwrap();
    assert_eq!(worth(&index, 0, "abc"), "3");
    index.evict(pod(0), GPU, id("ab")).unwrap();
    assert_eq!(worth(&index, 0, "abc"), "2.5");
}

#[test]
fn two_ids_for_one_content_leave_nothing_behind() {
    let mut index = PreciseIndex::new(WEIGHTS);
    for id in [1, 2] {
        index.store(pod(0), GPU, Parent::Root(Seed::new(&[])), [(id, &b"a"[..])]).unwrap();
    }
    index.evict(pod(0), GPU, 1).unwrap();
    index.store(pod(0), GPU, Parent::Block(2), [(3, &b"b"[..])]).unwrap();
    for id in [2, 3] {
        index.evict(pod(0), GPU, id).unwrap();
    }
    assert_eq!((index.blocks(), index.runs.len(), index.bytes_on(pod(0))), (0, 0, 0));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn it_agrees_with_a_plain_map_of_copies(
        steps in prop::collection::vec((0..20_u8, 0..2_u16, 0..2_u8, "[ab]{1,5}", 0..5_usize), 0..120),
    ) {
        let mut index = PreciseIndex::new(WEIGHTS);
        let mut copies = BTreeMap::<(u16, String, u8), u32>::new();
        for (action, on, tier, text, start) in steps {
            let start = start % text.len();
            let has = |copies: &BTreeMap<_, u32>, text: &str, tier| {
                copies.get(&(on, text.to_owned(), tier)) > Some(&0)
            };
            match action {
                0 => {
                    index.remove(pod(on));
                    copies.retain(|key, _| key.0 != on);
                }
                1..8 => {
                    let has_parent = start == 0 || (0..2).any(|it| has(&copies, &text[..start], it));
                    prop_assert_eq!(store(&mut index, on, Tier(tier), &text, start), has_parent);
                    for end in (start + 1..=text.len()).filter(|_| has_parent) {
                        *copies.entry((on, text[..end].to_owned(), tier)).or_default() += 1;
                    }
                }
                _ => {
                    let was_held = has(&copies, &text, tier);
                    prop_assert_eq!(index.evict(pod(on), Tier(tier), id(&text)).is_ok(), was_held);
                    *copies.entry((on, text.clone(), tier)).or_default() -= u32::from(was_held);
                }
            }
            for text in [&text, "aaaaa", "ababa", "bbaab"] {
                let best = |end| (0..2).find(|&tier| has(&copies, &text[..end], tier));
                let tiers = (1..=text.len()).map_while(best);
                let expected = tiers.fold(0.0, |sum, tier| sum + WEIGHTS[usize::from(tier)]);
                prop_assert_eq!(worth(&index, on, text), expected.to_string());
            }
        }
        index.remove(pod(0));
        index.remove(pod(1));
        prop_assert_eq!((index.blocks(), index.runs.len()), (0, 0));
    }
}
