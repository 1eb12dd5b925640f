//! Which snapshot to write next.
//!
//! The log of changes reaches back only so far. So the endpoints are split into shards, the live replicas
//! split the shards among them, and each writes its shards out again and again. A fixed number of keys
//! needs no tidying when endpoints leave.

use std::time::{Duration, Instant};

use warmlane_plugin::EndpointKey;

pub(crate) const SHARDS: usize = 64;

/// The rest between two rounds over the shards.
const ROUND_PAUSE: Duration = Duration::from_secs(5);

/// The most that one replica writes of snapshots.
const BYTES_A_SECOND: f64 = 2e6;

pub(crate) struct Schedule {
    next_shard: usize,
    due: Instant,
}

impl Schedule {
    pub(crate) fn new(now: Instant) -> Self {
        Self { next_shard: 0, due: now + ROUND_PAUSE }
    }

    /// The shard to write now, with its part of `endpoints`, for the replica at `rank` among `replicas`.
    pub(crate) fn next(
        &mut self,
        endpoints: &(impl Iterator<Item = EndpointKey> + Clone),
        (rank, replicas): (usize, usize),
        now: Instant,
    ) -> Option<(usize, Vec<EndpointKey>)> {
        if now < self.due {
            return None;
        }
        let is_left = |&shard: &usize| shard >= self.next_shard && shard % replicas == rank;
        let Some(shard) = endpoints.clone().map(shard_of).filter(is_left).min() else {
            *self = Self::new(now);
            return None;
        };
        self.next_shard = shard + 1;
        Some((shard, endpoints.clone().filter(|&key| shard_of(key) == shard).collect()))
    }

    pub(crate) fn note_written(&mut self, bytes: usize, now: Instant) {
        self.due = now + Duration::from_secs_f64(bytes as f64 / BYTES_A_SECOND);
    }
}

fn shard_of(endpoint: EndpointKey) -> usize {
    usize::from(endpoint.to_bits().to_le_bytes()[0]) % SHARDS
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_replica_writes_its_own_shards_at_a_bounded_rate_and_then_rests() {
        let (start, endpoints) =
            (Instant::now(), [1, 2, 3, 65].map(EndpointKey::from_bits).into_iter());
        let mut schedule = Schedule::new(start);
        let written = [4, 5, 6, 7, 8, 9, 13, 14].map(|seconds| {
            let now = start + Duration::from_secs(seconds);
            let (shard, members) = schedule.next(&endpoints, (1, 2), now)?;
            schedule.note_written(3_000_000, now);
            Some((shard, members.len()))
        });
        assert_eq!(
            written,
            [None, Some((1, 2)), None, Some((3, 1)), None, None, None, Some((1, 2))]
        );
    }
}
