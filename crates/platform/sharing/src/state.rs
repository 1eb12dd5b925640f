//! Turns this replica's state into entries, and the others' entries into its state.

use std::collections::BTreeSet;
use std::time::Instant;

use warmlane_director::Director;

use crate::kinds::{self, Duty, Kind, Kinds};
use crate::loads::Peers;
use crate::message::{Message, Part, Report};
use crate::metrics::Metrics;
use crate::seal::{self, ReplicaId, Seal, Unusable};
use crate::snapshots::shard_of;

/// About the most that one entry holds of each kind of state.
const BATCH_BYTES: usize = 128 << 10;

/// The most that one snapshot holds, so that it passes well within the time that the store has to answer.
const MAX_SNAPSHOT_BYTES: usize = 8 << 20;

/// How many replicas are remembered to have been warned of.
const MAX_WARNED: usize = 1024;

pub(crate) struct State {
    pub(crate) director: Director,
    pub(crate) kinds: Kinds,
    peers: Peers,
    seal: Seal,
    metrics: Metrics,
    warned_of: BTreeSet<ReplicaId>,
}

impl State {
    pub(crate) fn new(director: Director, seal: Seal, metrics: Metrics) -> Self {
        let (kinds, peers, warned_of) = Default::default();
        Self { director, kinds, peers, seal, metrics, warned_of }
    }

    /// Takes up the plugins of the profile in use.
    pub(crate) fn follow_reloads(&mut self) {
        kinds::regroup(&mut self.kinds, self.director.replicated());
    }

    pub(crate) fn fingerprint(&self, kind: &str) -> String {
        self.seal.fingerprint(kind)
    }

    /// What there is to do about `shard`, by kind.
    pub(crate) fn duties(&mut self, shard: usize) -> Vec<(String, Duty)> {
        let duty = |(name, kind): (&String, &mut Kind)| {
            Some((name.clone(), kind.duty(shard, self.seal.id, &self.peers.keepers_of(name))?))
        };
        self.kinds.iter_mut().filter_map(duty).collect()
    }

    /// An entry of the oldest changes that have not been taken, if there are any.
    pub(crate) fn take_changes(&mut self) -> Option<Vec<u8>> {
        let take = |(name, kind): (&String, &Kind)| {
            let taken = kind.holders.first()?.take_changes(BATCH_BYTES);
            self.metrics.dropped_changes.add(taken.dropped);
            (!taken.bytes.is_empty()).then(|| Part { kind: name.clone(), changes: taken.bytes })
        };
        let parts: Vec<_> = self.kinds.iter().filter_map(take).collect();
        (!parts.is_empty()).then(|| self.seal.close(&Message { parts, report: None }))?
    }

    /// An entry of what `kind` knows of `shard`, in its share of the `room` for all snapshots.
    pub(crate) fn snapshot(&mut self, kind: &str, shard: usize, room: usize) -> Option<Vec<u8>> {
        let members = self.director.pool().snapshot();
        let endpoints = members.iter().map(|member| member.endpoint().key());
        let endpoints: Vec<_> = endpoints.filter(|&key| shard_of(key) == shard).collect();
        let mut parts = Vec::new();
        if !endpoints.is_empty() {
            let holder = self.kinds.get(kind)?.holders.first()?;
            let holders = self.kinds.values().filter_map(|kind| kind.holders.first());
            let weights: usize = holders.map(|holder| holder.weight()).sum();
            let each_bytes = room.checked_div(weights * members.len())? * holder.weight();
            let max_bytes = MAX_SNAPSHOT_BYTES.min(each_bytes * endpoints.len());
            parts.push(Part { kind: kind.into(), changes: holder.snapshot(&endpoints, max_bytes) });
        }
        self.seal.close(&Message { parts, report: None })
    }

    pub(crate) fn report(&mut self, mut report: Report) -> Option<Vec<u8>> {
        let kept = self.kinds.iter().filter(|(_, kind)| report.is_whole && kind.is_kept());
        report.kept_kinds = kept.map(|(name, _)| name.clone()).collect();
        self.seal.close(&Message { parts: Vec::new(), report: Some(report) })
    }

    /// Applies `entry`, unless this replica wrote it.
    pub(crate) fn absorb(&mut self, mut entry: Vec<u8>, now: Instant) {
        self.metrics.received_bytes.add(entry.len() as u64);
        let sender = seal::sender(&entry);
        if sender == self.seal.id {
            return;
        }
        let Err(cause) =
            self.seal.open(&mut entry).and_then(|message| self.apply(sender, message, now))
        else {
            return;
        };
        self.metrics.count_ignored(cause.label());
        if self.warned_of.len() == MAX_WARNED {
            self.warned_of.clear();
        }
        if self.warned_of.insert(sender) {
            tracing::warn!("an entry from another replica of this pool is ignored: {cause}");
        }
    }

    /// Shows the pool what the replicas that still live have in flight.
    pub(crate) fn show_peers(&mut self, now: Instant) {
        self.peers.forget_the_silent(now);
        let mut requests = 0.0;
        for member in self.director.pool().snapshot().iter() {
            let load = self.peers.load_on(member.endpoint().key());
            member.set_peer_load(load);
            requests += f64::from(load.requests);
        }
        self.metrics.peers.set(self.peers.count() as f64);
        self.metrics.peer_requests.set(requests);
    }

    /// Applies all that it can of `message`. Load means the same whatever the profile.
    fn apply(&mut self, sender: ReplicaId, message: Message, now: Instant) -> Result<(), Unusable> {
        if let Some(report) = &message.report {
            self.peers.hear(sender, report, now);
        }
        let apply = |Part { kind, changes }| {
            let Some(Kind { holders, .. }) = self.kinds.get(&kind) else {
                let ours = self.kinds.keys().cloned().collect();
                return Err(Unusable::Kind { theirs: kind, ours });
            };
            holders.iter().try_for_each(|it| it.apply(&changes)).map_err(|_| Unusable::Malformed)
        };
        let results: Vec<_> = message.parts.into_iter().map(apply).collect();
        results.into_iter().collect()
    }
}
