//! Upstream's settings for features that Warmlane lacks. None passes in silence: one that would
//! change what is served is refused, and any other gets a warning.

use warmlane_yaml::{GoDuration, Node};

use crate::fields::optional_name;
use crate::problem::Report;

pub(crate) fn eviction(enabled: Option<&Node>, report: &mut Report) {
    if let Some(node) = enabled
        && report.ok(node.deserialize()) == Some(true)
    {
        report.error(node, "evicting running requests is not supported; remove `enableEviction`");
    }
}

pub(crate) fn priority_propagation(enabled: Option<&Node>, report: &mut Report) {
    if let Some(node) = enabled
        && report.ok(node.deserialize()) == Some(true)
    {
        report.error(
            node,
            "handing priorities on to the engine is not supported; remove `propagatePriority`",
        );
    }
}

pub(crate) fn replica_syncing(
    peer_discovery: Option<&Node>,
    [syncer, interval, timeout]: [Option<&Node>; 3],
    report: &mut Report,
) {
    if let Some(node) = peer_discovery {
        report.error(
            node,
            "peer discovery is not supported; replicas find each other through --state-url",
        );
    }
    if let Some(name) = optional_name(syncer, report) {
        report.error(
            name.node,
            "there are no syncer plugins; replicas share their state through --state-url",
        );
    }
    for node in [interval, timeout].into_iter().flatten() {
        report.ok(node.deserialize::<GoDuration>());
        report
            .warn(node, "this has no effect, since replicas that have --state-url sync every 25ms");
    }
}
