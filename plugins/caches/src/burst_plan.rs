//! Shares the requests of one burst out among the replicas.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use warmlane_prefix_cache::{BlockHash, shared_length};

#[derive(Clone, Copy)]
pub(crate) struct Rules {
    pub(crate) max_per_replica: usize,
    /// 0 if only equal prompts are put together.
    pub(crate) min_shared_blocks: usize,
    pub(crate) balances_blocks: bool,
}

/// The requests that have one prompt.
struct Group<'a> {
    prompt: &'a [BlockHash],
    members: Vec<usize>,
}

#[derive(Clone, Default)]
struct Replica<'a> {
    load: usize,
    prompts: BTreeSet<&'a [BlockHash]>,
}

impl Rules {
    /// The replica for each of `prompts`, if it has company. Ties go to the lower replica.
    pub(crate) fn plan(self, prompts: &[&[BlockHash]], replicas: usize) -> Vec<Option<usize>> {
        let groups = self.groups(prompts);
        let size = |group: &Group<'_>| {
            if self.balances_blocks { group.prompt.len() } else { group.members.len() }
        };
        let fair_share = groups.iter().map(size).sum::<usize>().div_ceil(replicas.max(1));
        let (mut replicas, mut plan) =
            (vec![Replica::default(); replicas], vec![None; prompts.len()]);
        for group in &groups {
            self.place(group, fair_share, &mut replicas, &mut plan);
        }
        plan
    }

    /// The groups to place: those of several requests first, and then the longer prompts first.
    fn groups<'a>(self, prompts: &[&'a [BlockHash]]) -> Vec<Group<'a>> {
        // A block's hash covers all that comes before it.
        let opening = |prompt: &'a [BlockHash]| prompt.get(self.min_shared_blocks.checked_sub(1)?);
        let (mut groups, mut openings) = (BTreeMap::new(), BTreeMap::new());
        for (member, &prompt) in prompts.iter().enumerate() {
            let Some(last) = prompt.last() else { continue };
            groups
                .entry(last)
                .or_insert(Group { prompt, members: Vec::new() })
                .members
                .push(member);
            if let Some(opening) = opening(prompt) {
                *openings.entry(opening).or_insert(0_usize) += 1;
            }
        }
        let has_company = |group: &Group<'a>| {
            group.members.len() > 1
                || opening(group.prompt).and_then(|it| openings.get(it)) > Some(&1)
        };
        let mut groups: Vec<_> = groups.into_values().filter(has_company).collect();
        groups.sort_by_key(|it| {
            (it.members.len() == 1, Reverse(it.prompt.len()), it.members.first().copied())
        });
        groups
    }

    fn place<'a>(
        self,
        group: &Group<'a>,
        fair_share: usize,
        replicas: &mut [Replica<'a>],
        plan: &mut [Option<usize>],
    ) {
        let shared: Vec<_> = replicas.iter().map(|it| it.shared_blocks(group.prompt)).collect();
        let is_warm = |&at: &usize| {
            (1..=shared[at]).contains(&self.min_shared_blocks) && replicas[at].load < fair_share
        };
        let mut warmest = (0..replicas.len())
            .filter(is_warm)
            .min_by_key(|&at| (Reverse(shared[at]), replicas[at].load));
        let (mut taken, mut rest) = (vec![0; replicas.len()], group.members.as_slice());
        while !rest.is_empty() {
            // Blocks are booked once, so among full replicas only the count can spread the rest.
            let order = |&at: &usize| {
                let beyond_limit = (taken[at] + 1_usize).saturating_sub(self.max_per_replica);
                (beyond_limit, replicas[at].load)
            };
            let Some(at) = warmest.take().or_else(|| (0..replicas.len()).min_by_key(order)) else {
                return;
            };
            let count = self.max_per_replica.saturating_sub(taken[at]).clamp(1, rest.len());
            let members;
            (members, rest) = rest.split_at(count);
            for &member in members {
                plan[member] = Some(at);
            }
            if !self.balances_blocks {
                replicas[at].load += count;
            } else if taken[at] == 0 {
                replicas[at].load += group.prompt.len() - shared[at];
            }
            taken[at] += count;
            replicas[at].prompts.insert(group.prompt);
        }
    }
}

impl<'a> Replica<'a> {
    /// The most leading blocks that `prompt` shares with one placed here, which is a neighbour in
    /// sorted order.
    fn shared_blocks(&self, prompt: &'a [BlockHash]) -> usize {
        let before = self.prompts.range::<&[BlockHash], _>(..prompt).next_back();
        let after = self.prompts.range::<&[BlockHash], _>(prompt..).next();
        before.into_iter().chain(after).map(|other| shared_length(other, prompt)).max().unwrap_or(0)
    }
}

#[cfg(test)]
mod tests {
    use warmlane_prefix_cache::Seed;

    use super::*;

    const PLAIN: Rules =
        Rules { max_per_replica: usize::MAX, min_shared_blocks: 0, balances_blocks: false };

    /// Each word is a prompt with a block for each letter, and gets a replica's digit or `-`.
    fn plan(rules: Rules, words: &str, replicas: usize) -> String {
        let blocks = |word: &str| -> Vec<BlockHash> {
            (1..=word.len())
                .map(|end| Seed::new(&[]).hash(&word.as_bytes()[..end]).into())
                .collect()
        };
        let prompts: Vec<_> = words.split(' ').map(blocks).collect();
        let plan = rules.plan(&prompts.iter().map(Vec::as_slice).collect::<Vec<_>>(), replicas);
        plan.iter().map(|at| at.map_or("-".to_owned(), |at| at.to_string())).collect()
    }

    #[test]
    fn equal_prompts_stay_together_and_the_longest_go_first() {
        assert_eq!(plan(PLAIN, "a bb a c bb ddd ddd a", 2), "010-1000");
        assert_eq!(plan(PLAIN, "a a", 0), "--");
        assert_eq!(plan(PLAIN, "  a", 2), "---");
    }

    #[test]
    fn a_group_spills_at_the_limit_and_evenly_once_all_are_full() {
        let rules = Rules { max_per_replica: 2, ..PLAIN };
        assert_eq!(plan(rules, "a a a a a", 3), "00112");
        assert_eq!(plan(rules, "a a a a a a a", 2), "0011010");
        assert_eq!(plan(Rules { balances_blocks: true, ..rules }, "a a a a a a", 2), "001101");
    }

    #[test]
    fn a_shared_start_attracts_up_to_a_fair_share() {
        let rules = Rules { min_shared_blocks: 2, ..PLAIN };
        assert_eq!(plan(PLAIN, "ssa ssb ssc ssd sx", 2), "-----");
        assert_eq!(plan(rules, "ssa ssb ssc ssd sx", 2), "0011-");
        assert_eq!(plan(rules, "ssaa ttaa ttb ssb", 2), "0110");
        assert_eq!(plan(rules, "ttaa ttbb ssa ssa", 2), "1100");
    }

    #[test]
    fn balancing_blocks_packs_the_short_prompts() {
        let (rules, burst) = (Rules { balances_blocks: true, ..PLAIN }, "aaaa aaaa b b c c d d");
        assert_eq!(plan(PLAIN, burst, 2), "00110011");
        assert_eq!(plan(rules, burst, 2), "00111111");
        // The third prompt adds one block to the first replica, and not four.
        assert_eq!(plan(rules, "sssa sssa tttt tttt sssb sssb uu uu v v", 2), "0011001100");
    }
}
