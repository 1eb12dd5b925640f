//! Turns this replica's state into entries, and the others' entries into its state.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Instant;

use warmlane_director::Director;
use warmlane_plugin::runtime::Named;
use warmlane_plugin::{EndpointKey, Replicated};
use warmlane_pool::Member;

use crate::cipher::{self, Cipher, IgnoreReason, ReplicaId};
use crate::kinds::{self, Holder, Kind, Kinds, SnapshotAction};
use crate::loads::Peers;
use crate::message::{Message, Part, Report};
use crate::metrics::Metrics;
use crate::snapshots::shard_of;

/// About the most that one entry holds of each kind of state.
const BATCH_BYTES: usize = 128 << 10;

/// The size limit of one snapshot, so that it transfers well within the store's timeout.
const MAX_SNAPSHOT_BYTES: usize = 8 << 20;

/// The most senders for which a logged warning is remembered.
const MAX_WARNED: usize = 1024;

pub(crate) struct State {
    pub(crate) director: Director,
    pub(crate) kinds: Kinds,
    peers: Peers,
    cipher: Cipher,
    metrics: Metrics,
    warned_of: BTreeSet<ReplicaId>,
}

impl State {
    pub(crate) fn new(director: Director, cipher: Cipher, metrics: Metrics) -> Self {
        let (kinds, peers, warned_of) = Default::default();
        Self { director, kinds, peers, cipher, metrics, warned_of }
    }

    /// Picks up the plugins of the current pipelines, which a reload may have replaced.
    pub(crate) fn refresh_plugins(&mut self) {
        let mut holders = vec![Holder { plugin: self.director.stored_responses(), route: None }];
        for route in &self.director.table().routes {
            let holder = |it: &Named<dyn Replicated>| Holder {
                plugin: it.plugin.clone(),
                route: Some(route.clone()),
            };
            holders.extend(route.plugins().replicated.iter().map(holder));
        }
        kinds::set_holders(&mut self.kinds, holders.into_iter());
    }

    pub(crate) fn fingerprint(&self, kind: &str) -> String {
        self.cipher.fingerprint(kind)
    }

    /// What there is to do about `shard`, by kind.
    pub(crate) fn actions(&mut self, shard: usize) -> Vec<(String, SnapshotAction)> {
        let action = |(name, kind): (&String, &mut Kind)| {
            Some((
                name.clone(),
                kind.action(shard, self.cipher.id, &self.peers.snapshot_writers(name))?,
            ))
        };
        self.kinds.iter_mut().filter_map(action).collect()
    }

    /// An entry of the oldest changes that have not been taken, if there are any.
    pub(crate) fn take_changes(&mut self) -> Option<Vec<u8>> {
        let mut parts = Vec::new();
        for (name, kind) in &self.kinds {
            let max_bytes = BATCH_BYTES / kind.sources().count();
            for holder in kind.sources() {
                let taken = holder.plugin.take_changes(max_bytes);
                self.metrics.dropped_changes.add(taken.dropped);
                if !taken.bytes.is_empty() {
                    parts.push(Part {
                        kind: name.clone(),
                        changes: taken.bytes,
                        model: holder.model(),
                    });
                }
            }
        }
        (!parts.is_empty()).then(|| self.cipher.encrypt(&Message { parts, report: None }))?
    }

    /// A snapshot of `kind` for `shard`, within its share of the `room` for all snapshots.
    pub(crate) fn snapshot(&mut self, kind: &str, shard: usize, room: usize) -> Option<Vec<u8>> {
        let members = self.director.members();
        let in_shard = |members: &[Arc<Member>]| -> Vec<EndpointKey> {
            let keys = members.iter().map(|member| member.endpoint().key());
            keys.filter(|&key| shard_of(key) == shard).collect()
        };
        let holders = self.kinds.values().filter_map(|kind| kind.holders.first());
        let (weights, all) =
            (holders.map(|it| it.plugin.weight()).sum::<usize>(), in_shard(&members));
        let mut parts = Vec::new();
        for holder in self.kinds.get(kind)?.sources().filter(|_| !all.is_empty()) {
            let own = holder.route.as_ref().map(|it| in_shard(&it.pool().snapshot()));
            let Some(endpoints) = Some(own.as_ref().unwrap_or(&all)).filter(|it| !it.is_empty())
            else {
                continue;
            };
            let each_bytes = room.checked_div(weights * members.len())? * holder.plugin.weight();
            let max_bytes = each_bytes.min(MAX_SNAPSHOT_BYTES / all.len()) * endpoints.len();
            let changes = holder.plugin.snapshot(endpoints, max_bytes);
            parts.push(Part { kind: kind.into(), changes, model: holder.model() });
        }
        self.cipher.encrypt(&Message { parts, report: None })
    }

    pub(crate) fn report(&mut self, mut report: Report) -> Option<Vec<u8>> {
        let kept =
            self.kinds.iter().filter(|(_, kind)| report.is_full && kind.has_read_snapshots());
        report.snapshot_kinds = kept.map(|(name, _)| name.clone()).collect();
        self.cipher.encrypt(&Message { parts: Vec::new(), report: Some(report) })
    }

    /// Applies `entry`, unless this replica wrote it.
    pub(crate) fn apply_entry(&mut self, mut entry: Vec<u8>, now: Instant) {
        self.metrics.received_bytes.add(entry.len() as u64);
        let sender = cipher::sender(&entry);
        if sender == self.cipher.id {
            return;
        }
        let Err(cause) =
            self.cipher.decrypt(&mut entry).and_then(|message| self.apply(sender, message, now))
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

    /// Gives the pool the load that the live peers have in flight.
    pub(crate) fn publish_peer_load(&mut self, now: Instant) {
        self.peers.expire(now);
        let mut requests = 0.0;
        for member in self.director.members() {
            let load = self.peers.load_on(member.endpoint().key());
            member.set_peer_load(load);
            requests += f64::from(load.requests);
        }
        self.metrics.peers.set(self.peers.count() as f64);
        self.metrics.peer_requests.set(requests);
    }

    /// Applies all that it can of `message`. Load is applied even if a part has an unknown kind.
    fn apply(
        &mut self,
        sender: ReplicaId,
        message: Message,
        now: Instant,
    ) -> Result<(), IgnoreReason> {
        if let Some(report) = &message.report {
            self.peers.apply_report(sender, report, now);
        }
        let apply = |Part { kind, changes, model }| {
            let Some(Kind { holders, .. }) = self.kinds.get(&kind) else {
                let ours = self.kinds.keys().cloned().collect();
                return Err(IgnoreReason::Kind { theirs: kind, ours });
            };
            (holders.iter().filter(|it| it.may_have(&model)))
                .try_for_each(|it| it.plugin.apply(&changes))
                .map_err(|_| IgnoreReason::Malformed)
        };
        let results: Vec<_> = message.parts.into_iter().map(apply).collect();
        results.into_iter().collect()
    }
}
