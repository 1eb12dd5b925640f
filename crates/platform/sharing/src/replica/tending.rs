//! Reads and writes snapshots.

use std::time::Instant;

use warmlane_plugin::Error;

use super::Replica;
use crate::kinds::Duty;
use crate::snapshots::SHARDS;
use crate::store::{Connection, Writes};

impl Replica {
    pub(super) async fn read_untried_snapshots(
        &mut self,
        connection: &mut Connection,
    ) -> Result<(), Error> {
        self.state.follow_reloads();
        for shard in 0..SHARDS {
            let untried = self.state.kinds.iter().filter(|(_, kind)| kind.is_untried(shard));
            for kind in untried.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
                self.read_snapshot(&kind, shard, connection).await?;
            }
        }
        Ok(())
    }

    /// Reads or writes `shard` of each kind, as it has to, and returns how many bytes that is.
    pub(super) async fn tend_snapshots(
        &mut self,
        shard: usize,
        connection: &mut Connection,
        writes: &mut Writes,
    ) -> Result<usize, Error> {
        let mut bytes = 0;
        for (kind, duty) in self.state.duties(shard) {
            match duty {
                Duty::Read => bytes += self.read_snapshot(&kind, shard, connection).await?,
                Duty::Write if self.is_full => writes.delete(&self.snapshot_key(&kind, shard)),
                Duty::Write => {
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
        self.state.absorb(entry, Instant::now());
        Ok(bytes)
    }

    /// Replicas that cannot read each other's snapshots must not overwrite them.
    fn snapshot_key(&self, kind: &str, shard: usize) -> String {
        format!("{}:snapshot:{}:{shard}", self.prefix, self.state.fingerprint(kind))
    }
}
