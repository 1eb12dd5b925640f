//! The kinds of replicated state that this replica has, and which of their snapshots it has read.

use std::collections::BTreeMap;
use std::sync::Arc;

use warmlane_plugin::Replicated;

use crate::cipher::ReplicaId;
use crate::snapshots::SHARDS;

/// By name.
pub(crate) type Kinds = BTreeMap<String, Kind>;

pub(crate) struct Kind {
    /// Plugins of one kind hold the same state, so changes and snapshots are taken from the first.
    pub(crate) plugins: Vec<Arc<dyn Replicated>>,
    shards: [SnapshotState; SHARDS],
}

/// Whether this replica has read one snapshot.
#[derive(Clone, Copy, PartialEq, Eq)]
enum SnapshotState {
    Unread,
    /// The store did not have it.
    Missing,
    Done,
}

/// What to do about one snapshot.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum SnapshotAction {
    Read,
    Write,
}

/// Groups `plugins` into `kinds`. A new kind starts with all its snapshots unread.
pub(crate) fn set_plugins(kinds: &mut Kinds, plugins: Vec<Arc<dyn Replicated>>) {
    for kind in kinds.values_mut() {
        kind.plugins.clear();
    }
    for plugin in plugins {
        kinds.entry(plugin.kind()).or_default().plugins.push(plugin);
    }
    kinds.retain(|_, kind| !kind.plugins.is_empty());
}

impl Default for Kind {
    fn default() -> Self {
        Self { plugins: Vec::new(), shards: [SnapshotState::Unread; SHARDS] }
    }
}

impl Kind {
    pub(crate) fn is_unread(&self, shard: usize) -> bool {
        self.shards[shard] == SnapshotState::Unread
    }

    pub(crate) fn note_read(&mut self, shard: usize, was_there: bool) {
        self.shards[shard] = if was_there { SnapshotState::Done } else { SnapshotState::Missing };
    }

    /// Until it has read every snapshot it writes none, since it would overwrite more complete
    /// ones.
    pub(crate) fn has_read_snapshots(&self) -> bool {
        self.shards == [SnapshotState::Done; SHARDS]
    }

    /// What the replica `own` must do about `shard`, given the other live snapshot `writers`.
    pub(crate) fn action(
        &mut self,
        shard: usize,
        own: ReplicaId,
        writers: &[ReplicaId],
    ) -> Option<SnapshotAction> {
        if writers.is_empty() && !self.shards.contains(&SnapshotState::Unread) {
            // No other replica will write the missing snapshots, so stop waiting for them.
            self.shards = [SnapshotState::Done; SHARDS];
        }
        if self.shards[shard] != SnapshotState::Done {
            return Some(SnapshotAction::Read);
        }
        let rank = writers.partition_point(|&writer| writer < own);
        (self.has_read_snapshots() && shard % (writers.len() + 1) == rank)
            .then_some(SnapshotAction::Write)
    }
}

#[cfg(test)]
mod tests {
    use super::SnapshotAction::{Read, Write};
    use super::*;

    fn actions(kind: &mut Kind, writers: &[ReplicaId]) -> [Option<SnapshotAction>; 3] {
        [0, 1, 2].map(|shard| kind.action(shard, [5; 16], writers))
    }

    #[test]
    fn a_replica_writes_its_share_once_it_has_read_all_or_nobody_knows_more() {
        let writers = [[1; 16], [9; 16]];
        let lacking_one = || {
            let mut kind = Kind::default();
            assert_eq!(actions(&mut kind, &[]), [Some(Read), Some(Read), Some(Read)]);
            (0..SHARDS).for_each(|shard| kind.note_read(shard, shard != 2));
            kind
        };
        let mut kind = lacking_one();
        assert_eq!(actions(&mut kind, &writers), [None, None, Some(Read)]);
        kind.note_read(2, true);
        assert_eq!(actions(&mut kind, &writers), [None, Some(Write), None]);
        assert_eq!(actions(&mut lacking_one(), &[]), [Some(Write), Some(Write), Some(Write)]);
    }
}
