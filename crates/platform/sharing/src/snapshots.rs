//! The schedule for reading and writing snapshots.
//!
//! The log of changes is trimmed, so a new replica needs snapshots too. Endpoints are split into
//! shards, the live replicas divide the shards among them, and each rewrites its own in a loop. The
//! number of keys is fixed, so nothing has to be deleted when an endpoint leaves.

use std::time::{Duration, Instant};

use warmlane_plugin::EndpointKey;

pub(crate) const SHARDS: usize = 64;

/// The pause between two rounds over the shards. Every live replica sends a heartbeat within it.
const ROUND_PAUSE: Duration = Duration::from_secs(5);

/// The rate limit on one replica's snapshot traffic, after its warm-up.
const BYTES_A_SECOND: f64 = 2e6;

pub(crate) struct Schedule {
    next_shard: usize,
    due: Instant,
}

impl Schedule {
    pub(crate) fn new(now: Instant) -> Self {
        Self { next_shard: 0, due: now + ROUND_PAUSE }
    }

    /// The shard whose turn it is now, if any.
    pub(crate) fn next(&mut self, now: Instant) -> Option<usize> {
        let shard = Some(self.next_shard).filter(|_| now >= self.due)?;
        (self.next_shard, self.due) = (shard + 1, now);
        if self.next_shard == SHARDS {
            *self = Self::new(now);
        }
        Some(shard)
    }

    pub(crate) fn note_transferred(&mut self, bytes: usize) {
        self.due += Duration::from_secs_f64(bytes as f64 / BYTES_A_SECOND);
    }
}

pub(crate) fn shard_of(endpoint: EndpointKey) -> usize {
    usize::from(endpoint.to_bits().to_le_bytes()[0]) % SHARDS
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_shards_take_turns_at_a_bounded_rate_with_a_rest_after_each_round() {
        let start = Instant::now();
        let (mut schedule, at) = (Schedule::new(start), |it| start + Duration::from_secs(it));
        assert_eq!([4, 5].map(|seconds| schedule.next(at(seconds))), [None, Some(0)]);
        schedule.note_transferred(3_000_000);
        assert_eq!(schedule.next(at(6)), None);
        assert!(std::iter::from_fn(|| schedule.next(at(7))).eq(1..SHARDS));
        assert_eq!([11, 12].map(|seconds| schedule.next(at(seconds))), [None, Some(0)]);
    }
}
