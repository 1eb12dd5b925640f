//! How requests are divided among revisions.

use std::collections::{BTreeMap, BTreeSet};

use warmlane_plugin::Endpoint;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::config::{Gating, Mode};

/// The share of each revision that can serve. They add up to 1, unless there is none.
pub(super) type Shares<'a> = BTreeMap<&'a str, f64>;

pub(super) fn of<'a>(gating: &Gating, endpoints: impl Iterator<Item = &'a Endpoint>) -> Shares<'a> {
    let roles = &gating.required_roles;
    // The ranks of one pod count once.
    let mut pods: BTreeMap<&str, Vec<BTreeSet<&str>>> = BTreeMap::new();
    for endpoint in endpoints {
        let revision = endpoint.label(&gating.revision_label_key).filter(|it| !it.is_empty());
        let role = endpoint.label(&gating.role_label_key);
        let role = roles.iter().position(|it| Some(it.as_str()) == role);
        if let Some((revision, role)) = revision.zip(role) {
            let by_role =
                pods.entry(revision).or_insert_with(|| vec![BTreeSet::new(); roles.len()]);
            by_role[role].insert(endpoint.pod_name());
        }
    }
    pods.retain(|_, by_role| by_role.iter().all(|pods| !pods.is_empty()));

    let in_role = |&role: &usize| pods.values().map(|by_role| by_role[role].len()).sum::<usize>();
    let counted = match (0..roles.len()).rev().max_by_key(in_role) {
        Some(largest) if gating.mode == Mode::MaxRole => largest..largest + 1,
        _ => 0..roles.len(),
    };
    let weight = |by_role: &Vec<BTreeSet<&str>>| {
        by_role[counted.clone()].iter().map(BTreeSet::len).sum::<usize>() as f64
    };
    let total: f64 = pods.values().map(weight).sum();
    pods.iter().map(|(&revision, by_role)| (revision, weight(by_role) / total)).collect()
}

/// The revision that `seed` draws. This is weighted rendezvous hashing: replicas agree without
/// sharing any state, and a change of the shares moves few seeds.
pub(super) fn draw<'a>(shares: &Shares<'a>, seed: u64) -> Option<&'a str> {
    let distances = shares.iter().map(|(&revision, share)| {
        let fraction = xxh3_64_with_seed(revision.as_bytes(), seed) as f64 / u64::MAX as f64;
        (revision, -fraction.ln() / share)
    });
    distances.min_by(|a, b| a.1.total_cmp(&b.1)).map(|(revision, _)| revision)
}
