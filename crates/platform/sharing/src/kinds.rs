//! The kinds of state that this replica has, and what it owes to the snapshots of each.

use std::collections::BTreeMap;
use std::sync::Arc;

use warmlane_plugin::Replicated;

use crate::seal::ReplicaId;
use crate::snapshots::SHARDS;

/// By name.
pub(crate) type Kinds = BTreeMap<String, Kind>;

pub(crate) struct Kind {
    /// Plugins of one kind see the same requests. The first speaks for them all.
    pub(crate) holders: Vec<Arc<dyn Replicated>>,
    shards: [Reading; SHARDS],
}

/// How far this replica has got with one snapshot.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Reading {
    Untried,
    /// The store did not have it.
    Missing,
    Done,
}

/// What to do about one snapshot.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Duty {
    Read,
    Write,
}

/// Makes `kinds` those of `holders`. A kind that is new has its snapshots yet to read.
pub(crate) fn regroup(kinds: &mut Kinds, holders: Vec<Arc<dyn Replicated>>) {
    for kind in kinds.values_mut() {
        kind.holders.clear();
    }
    for holder in holders {
        kinds.entry(holder.kind()).or_default().holders.push(holder);
    }
    kinds.retain(|_, kind| !kind.holders.is_empty());
}

impl Default for Kind {
    fn default() -> Self {
        Self { holders: Vec::new(), shards: [Reading::Untried; SHARDS] }
    }
}

impl Kind {
    pub(crate) fn is_untried(&self, shard: usize) -> bool {
        self.shards[shard] == Reading::Untried
    }

    pub(crate) fn note_read(&mut self, shard: usize, was_there: bool) {
        self.shards[shard] = if was_there { Reading::Done } else { Reading::Missing };
    }

    /// Whether it knows all that the others do. Until then its snapshots would take the place of better ones.
    pub(crate) fn is_kept(&self) -> bool {
        self.shards == [Reading::Done; SHARDS]
    }

    /// What the replica `own` has to do about `shard`, while the other `keepers` live.
    pub(crate) fn duty(
        &mut self,
        shard: usize,
        own: ReplicaId,
        keepers: &[ReplicaId],
    ) -> Option<Duty> {
        if keepers.is_empty() && !self.shards.contains(&Reading::Untried) {
            // Nobody is going to write what is missing.
            self.shards = [Reading::Done; SHARDS];
        }
        if self.shards[shard] != Reading::Done {
            return Some(Duty::Read);
        }
        let rank = keepers.partition_point(|&keeper| keeper < own);
        (self.is_kept() && shard % (keepers.len() + 1) == rank).then_some(Duty::Write)
    }
}

#[cfg(test)]
mod tests {
    use super::Duty::{Read, Write};
    use super::*;

    fn duties(kind: &mut Kind, keepers: &[ReplicaId]) -> [Option<Duty>; 3] {
        [0, 1, 2].map(|shard| kind.duty(shard, [5; 16], keepers))
    }

    #[test]
    fn a_replica_writes_its_share_once_it_has_read_all_or_nobody_knows_more() {
        let keepers = [[1; 16], [9; 16]];
        let lacking_one = || {
            let mut kind = Kind::default();
            assert_eq!(duties(&mut kind, &[]), [Some(Read), Some(Read), Some(Read)]);
            (0..SHARDS).for_each(|shard| kind.note_read(shard, shard != 2));
            kind
        };
        let mut kind = lacking_one();
        assert_eq!(duties(&mut kind, &keepers), [None, None, Some(Read)]);
        kind.note_read(2, true);
        assert_eq!(duties(&mut kind, &keepers), [None, Some(Write), None]);
        assert_eq!(duties(&mut lacking_one(), &[]), [Some(Write), Some(Write), Some(Write)]);
    }
}
