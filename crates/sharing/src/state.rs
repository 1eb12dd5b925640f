//! Turns this replica's state into entries, and the others' entries into its state.

use std::collections::BTreeSet;
use std::time::Instant;

use warmlane_director::Director;
use warmlane_plugin::runtime::Named;
use warmlane_plugin::{EndpointKey, Replicated};

use crate::loads::Peers;
use crate::message::{Message, Report};
use crate::metrics::Metrics;
use crate::seal::{self, ReplicaId, Seal, Unusable};

/// About the most that one entry holds of each kind of state.
const BATCH_BYTES: usize = 128 << 10;

/// How many replicas are remembered to have been warned of.
const MAX_WARNED: usize = 1024;

pub(crate) struct State {
    pub(crate) director: Director,
    pub(crate) peers: Peers,
    seal: Seal,
    metrics: Metrics,
    kinds: Vec<Named<dyn Replicated>>,
    layout: String,
    warned_of: BTreeSet<ReplicaId>,
}

impl State {
    pub(crate) fn new(director: Director, seal: Seal, metrics: Metrics) -> Self {
        let (peers, kinds, layout, warned_of) = Default::default();
        Self { director, peers, seal, metrics, kinds, layout, warned_of }
    }

    /// Takes up the plugins of the profile in use.
    pub(crate) fn follow_reloads(&mut self) {
        self.kinds = self.director.replicated();
        let layouts =
            self.kinds.iter().map(|kind| format!("{}: {}", kind.name, kind.plugin.layout()));
        self.layout = layouts.collect::<Vec<_>>().join("; ");
    }

    pub(crate) fn fingerprint(&self) -> String {
        self.seal.fingerprint(&self.layout)
    }

    /// This replica's place among those that live, and how many those are.
    pub(crate) fn rank(&self) -> (usize, usize) {
        (self.peers.rank_of(self.seal.id), self.peers.count() + 1)
    }

    /// An entry of the oldest changes that have not been taken, if there are any.
    pub(crate) fn take_changes(&mut self) -> Option<Vec<u8>> {
        let take = |kind: &Named<dyn Replicated>| {
            let changes = kind.plugin.take_changes(BATCH_BYTES);
            self.metrics.dropped_changes.add(changes.dropped);
            changes.bytes
        };
        let parts: Vec<_> = self.kinds.iter().map(take).collect();
        parts.iter().any(|part| !part.is_empty()).then(|| self.close(parts, None))?
    }

    /// An entry of about `max_bytes` at most. A kind gets its share of what those before it have left.
    pub(crate) fn snapshot(
        &mut self,
        endpoints: &[EndpointKey],
        mut max_bytes: usize,
    ) -> Option<Vec<u8>> {
        let mut parts = vec![Vec::new(); self.kinds.len()];
        // The director's own state is last and is the smallest.
        for (position, kind) in self.kinds.iter().enumerate().rev() {
            parts[position] = kind.plugin.snapshot(endpoints, max_bytes / (position + 1));
            max_bytes = max_bytes.saturating_sub(parts[position].len());
        }
        self.close(parts, None)
    }

    pub(crate) fn report(&mut self, report: Report) -> Option<Vec<u8>> {
        self.close(Vec::new(), Some(report))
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
            tracing::warn!("another replica of this pool is ignored: {cause}");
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

    fn close(&mut self, parts: Vec<Vec<u8>>, report: Option<Report>) -> Option<Vec<u8>> {
        self.seal.close(&Message { layout: self.layout.clone(), parts, report })
    }

    fn apply(&mut self, sender: ReplicaId, message: Message, now: Instant) -> Result<(), Unusable> {
        if message.layout != self.layout {
            return Err(Unusable::Layout { theirs: message.layout, ours: self.layout.clone() });
        }
        if let Some(report) = &message.report {
            self.peers.hear(sender, report, now);
        }
        let mut parts = self.kinds.iter().zip(&message.parts);
        parts.try_for_each(|(kind, part)| kind.plugin.apply(part)).map_err(|_| Unusable::Malformed)
    }
}
