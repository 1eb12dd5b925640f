//! Numbers for pods and models, since a recording has no names or addresses.

use std::collections::BTreeMap;
use std::sync::Arc;

use warmlane_director::Route;
use warmlane_plugin::EndpointKey;
use warmlane_pool::Member;
use warmlane_trace::Served;

#[derive(Debug, Default)]
pub(super) struct Numbering {
    pods: BTreeMap<EndpointKey, u32>,
    models: BTreeMap<Arc<String>, u32>,
}

impl Numbering {
    /// What a recording says of `member` of `route`. It has no times yet.
    pub(super) fn describe(&mut self, route: &Route, member: &Member) -> Served {
        let (key, members) = (member.endpoint().key(), route.pool().snapshot());
        // In the pool's order, so that replicas which see the same pods give them the same numbers.
        if !self.pods.contains_key(&key) {
            for member in members.iter() {
                number(&mut self.pods, member.endpoint().key());
            }
        }
        let now = member.candidate(0);
        let reported = now.running().unwrap_or(0).saturating_add(now.waiting().unwrap_or(0));
        Served {
            model: route.model().map_or(0, |model| number(&mut self.models, model)),
            pod: number(&mut self.pods, key),
            pods: members.len().try_into().unwrap_or(u32::MAX),
            kv_tokens: now.metrics().cache_tokens,
            load: reported.max(now.load().requests).saturating_sub(1),
            ..Served::default()
        }
    }
}

fn number<K: Ord>(numbers: &mut BTreeMap<K, u32>, key: K) -> u32 {
    let next = numbers.len().try_into().unwrap_or(u32::MAX);
    *numbers.entry(key).or_insert(next)
}
