//! Reads and writes snapshots.

use std::time::Instant;

use warmlane_plugin::Error;

use super::Replica;
use crate::kinds::SnapshotAction;
use crate::snapshots::SHARDS;
use crate::store::{Connection, Writes};

impl Replica {
    pub(super) async fn read_new_snapshots(
        &mut self,
        connection: &mut Connection,
    ) -> Result<(), Error> {
        self.state.refresh_plugins();
        for shard in 0..SHARDS {
            let unread = self.state.kinds.iter().filter(|(_, kind)| kind.is_unread(shard));
            for kind in unread.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
                self.read_snapshot(&kind, shard, connection).await?;
            }
        }
        Ok(())
    }

    /// Reads or writes `shard` of each kind, as needed. Returns the bytes transferred.
    pub(super) async fn sync_snapshots(
        &mut self,
        shard: usize,
        connection: &mut Connection,
        writes: &mut Writes,
    ) -> Result<usize, Error> {
        let mut bytes = 0;
        for (kind, action) in self.state.actions(shard) {
            match action {
                SnapshotAction::Read => {
                    bytes += self.read_snapshot(&kind, shard, connection).await?;
                }
                SnapshotAction::Write if self.is_full => {
                    writes.delete(&self.snapshot_key(&kind, shard));
                }
                SnapshotAction::Write => {
                    if let Some(entry) = self.state.snapshot(&kind, shard, self.snapshot_bytes) {
                        writes.set(&self.snapshot_key(&kind, shard), &entry);
                        bytes += entry.len();
                    }
                }
            }
        }
        Ok(bytes)
    }

    async fn read_snapshot(
        &mut self,
        kind: &str,
        shard: usize,
        connection: &mut Connection,
    ) -> Result<usize, Error> {
        let entry = connection.get(&self.snapshot_key(kind, shard)).await?;
        if let Some(kind) = self.state.kinds.get_mut(kind) {
            kind.note_read(shard, entry.is_some());
        }
        let Some(entry) = entry else { return Ok(0) };
        let bytes = entry.len();
        self.state.apply_entry(entry, Instant::now());
        Ok(bytes)
    }

    /// The key has a fingerprint, so that replicas with another secret or version use other keys.
    fn snapshot_key(&self, kind: &str, shard: usize) -> String {
        format!("{}:snapshot:{}:{shard}", self.prefix, self.state.fingerprint(kind))
    }
}
