//! The kinds of replicated state that this replica has, and which of their snapshots it has read.

use std::collections::BTreeMap;
use std::sync::Arc;

use warmlane_director::Route;
use warmlane_plugin::Replicated;

use crate::cipher::ReplicaId;
use crate::snapshots::SHARDS;

/// By name.
pub(crate) type Kinds = BTreeMap<String, Kind>;

pub(crate) struct Kind {
    /// Those of one route are next to each other.
    pub(crate) holders: Vec<Holder>,
    shards: [SnapshotState; SHARDS],
}

/// A plugin that has state.
pub(crate) struct Holder {
    pub(crate) plugin: Arc<dyn Replicated>,
    /// The route whose endpoints that is about, unless it is about all.
    pub(crate) route: Option<Arc<Route>>,
}

impl Holder {
    pub(crate) fn model(&self) -> String {
        self.route.as_ref().and_then(|it| it.model()).as_deref().cloned().unwrap_or_default()
    }

    /// Whether changes that are of `model` may be about its endpoints.
    pub(crate) fn may_have(&self, model: &str) -> bool {
        model.is_empty()
            || self.route.as_ref().and_then(|it| it.model()).is_none_or(|it| *it == model)
    }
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

/// Groups `holders` into `kinds`. A new kind starts with all its snapshots unread.
pub(crate) fn set_holders(kinds: &mut Kinds, holders: impl Iterator<Item = Holder>) {
    for kind in kinds.values_mut() {
        kind.holders.clear();
    }
    for holder in holders {
        kinds.entry(holder.plugin.kind()).or_default().holders.push(holder);
    }
    kinds.retain(|_, kind| !kind.holders.is_empty());
}

impl Default for Kind {
    fn default() -> Self {
        Self { holders: Vec::new(), shards: [SnapshotState::Unread; SHARDS] }
    }
}

impl Kind {
    /// The first holder of each route. A route's others hold the same state.
    pub(crate) fn sources(&self) -> impl Iterator<Item = &Holder> {
        let route = |it: &Holder| it.route.as_ref().map(Arc::as_ptr);
        self.holders.chunk_by(move |a, b| route(a) == route(b)).filter_map(<[Holder]>::first)
    }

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
