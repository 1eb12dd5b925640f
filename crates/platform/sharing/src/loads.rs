//! What each replica has in flight.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use warmlane_plugin::{EndpointKey, Load};

use crate::cipher::ReplicaId;
use crate::message::{EndpointLoad, Report};

/// How often a replica reports all of its load. That also shows that it is alive.
pub(crate) const HEARTBEAT: Duration = Duration::from_secs(1);

/// How long a replica's load counts after its last report.
const LIFETIME: Duration = Duration::from_secs(5);

/// Builds the reports of this replica's load.
#[derive(Default)]
pub(crate) struct Reporter {
    reported: HashMap<EndpointKey, Load>,
    next_heartbeat: Option<Instant>,
}

impl Reporter {
    /// The loads that changed, or all of them on a heartbeat. Only a heartbeat drops a removed
    /// endpoint.
    pub(crate) fn report(
        &mut self,
        loads: impl Iterator<Item = (EndpointKey, Load)>,
        now: Instant,
    ) -> Option<Report> {
        let is_full = self.next_heartbeat.is_none_or(|due| now >= due);
        if is_full {
            self.reported.clear();
            self.next_heartbeat = Some(now + HEARTBEAT);
        }
        let changed = loads
            .filter(|&(key, load)| self.reported.insert(key, load).unwrap_or_default() != load);
        let entry = |(key, load): (EndpointKey, Load)| EndpointLoad {
            endpoint: key.to_bits(),
            requests: load.requests,
            tokens: load.tokens,
        };
        let loads: Vec<_> = changed.map(entry).collect();
        (is_full || !loads.is_empty()).then_some(Report { loads, is_full, ..Report::default() })
    }
}

/// The other live replicas, and their load.
#[derive(Default)]
pub(crate) struct Peers {
    peers: BTreeMap<ReplicaId, Peer>,
    /// The requests and tokens of all peers together, in types wide enough not to overflow.
    totals: HashMap<EndpointKey, (u64, u128)>,
}

struct Peer {
    last_report: Instant,
    loads: BTreeMap<EndpointKey, Load>,
    snapshot_kinds: Vec<String>,
}

impl Peers {
    pub(crate) fn apply_report(&mut self, id: ReplicaId, report: &Report, now: Instant) {
        if report.is_full || report.is_leaving {
            self.forget(id);
        }
        if report.is_leaving {
            return;
        }
        let peer = self.peers.entry(id).or_insert_with(|| Peer {
            last_report: now,
            loads: BTreeMap::new(),
            snapshot_kinds: report.snapshot_kinds.clone(),
        });
        peer.last_report = now;
        for &EndpointLoad { endpoint, requests, tokens } in &report.loads {
            let (key, load) = (EndpointKey::from_bits(endpoint), Load::new(requests, tokens));
            replace(&mut self.totals, key, peer.loads.insert(key, load).unwrap_or_default(), load);
        }
    }

    pub(crate) fn expire(&mut self, now: Instant) {
        let silent =
            self.peers.iter().filter(|(_, peer)| now.duration_since(peer.last_report) > LIFETIME);
        for id in silent.map(|(&id, _)| id).collect::<Vec<_>>() {
            self.forget(id);
        }
    }

    pub(crate) fn load_on(&self, endpoint: EndpointKey) -> Load {
        let (requests, tokens) = self.totals.get(&endpoint).copied().unwrap_or_default();
        Load::new(requests.try_into().unwrap_or(u32::MAX), tokens.try_into().unwrap_or(u64::MAX))
    }

    pub(crate) fn count(&self) -> usize {
        self.peers.len()
    }

    /// The peers that write snapshots of `kind`, sorted.
    pub(crate) fn snapshot_writers(&self, kind: &str) -> Vec<ReplicaId> {
        let writers =
            self.peers.iter().filter(|(_, it)| it.snapshot_kinds.iter().any(|it| it == kind));
        writers.map(|(&id, _)| id).collect()
    }

    fn forget(&mut self, id: ReplicaId) {
        for (key, load) in self.peers.remove(&id).into_iter().flat_map(|peer| peer.loads) {
            replace(&mut self.totals, key, load, Load::default());
        }
    }
}

fn replace(totals: &mut HashMap<EndpointKey, (u64, u128)>, key: EndpointKey, old: Load, new: Load) {
    let (requests, tokens) = totals.entry(key).or_default();
    *requests = *requests + u64::from(new.requests) - u64::from(old.requests);
    *tokens = *tokens + u128::from(new.tokens) - u128::from(old.tokens);
    if (*requests, *tokens) == (0, 0) {
        totals.remove(&key);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn loads(requests: &[u32]) -> impl Iterator<Item = (EndpointKey, Load)> {
        let load = |(key, &requests)| {
            (EndpointKey::from_bits(key), Load::new(requests, 10 * u64::from(requests)))
        };
        (0..).zip(requests).map(load)
    }

    fn seen(peers: &Peers) -> [u32; 2] {
        [0, 1].map(|key| peers.load_on(EndpointKey::from_bits(key)).requests)
    }

    #[test]
    fn only_changes_are_told_between_heartbeats() {
        let (mut reporter, start) = (Reporter::default(), Instant::now());
        let mut tell = |requests, milliseconds| {
            let report =
                reporter.report(loads(requests), start + Duration::from_millis(milliseconds))?;
            Some((
                report.is_full,
                report.loads.iter().map(|it| (it.endpoint, it.requests)).collect::<Vec<_>>(),
            ))
        };
        assert_eq!(tell(&[0, 2], 0), Some((true, vec![(1, 2)])));
        assert_eq!(tell(&[0, 2], 10), None);
        assert_eq!(tell(&[1, 0], 20), Some((false, vec![(0, 1), (1, 0)])));
        assert_eq!(tell(&[1, 0], 1000), Some((true, vec![(0, 1)])));
    }

    #[test]
    fn loads_add_up_until_their_replicas_leave_or_fall_silent() {
        let (mut peers, start) = (Peers::default(), Instant::now());
        let (mut first, later) = (Reporter::default(), start + Duration::from_secs(3));
        peers.apply_report([1; 16], &first.report(loads(&[1, 2]), start).unwrap(), start);
        peers.apply_report([1; 16], &first.report(loads(&[3, 2]), start).unwrap(), start);
        let report = Reporter::default().report(loads(&[0, 4]), later).unwrap();
        peers.apply_report(
            [2; 16],
            &Report { snapshot_kinds: vec!["blocks".into()], ..report },
            later,
        );
        assert_eq!((seen(&peers), peers.load_on(EndpointKey::from_bits(1)).tokens), ([3, 6], 60));
        assert_eq!(
            ["blocks", "other"].map(|it| peers.snapshot_writers(it)),
            [vec![[2; 16]], vec![]]
        );

        peers.expire(start + Duration::from_secs(6));
        assert_eq!((seen(&peers), peers.count()), ([0, 4], 1));
        peers.apply_report([2; 16], &Report { is_leaving: true, ..Report::default() }, later);
        assert_eq!((peers.count(), peers.totals.len()), (0, 0));
    }
}
