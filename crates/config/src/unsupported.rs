//! Upstream's settings for features that Warmlane lacks. None passes in silence: one that would
//! change what is served is refused, and any other gets a warning.

use std::collections::BTreeMap;

use warmlane_yaml::{GoDuration, Node, unknown_name};

use crate::fields::{list, optional_name};
use crate::problem::Report;

const FLOW_CONTROL: &str = "flowControl";
const GATES: [&str; 5] = [
    FLOW_CONTROL,
    "haPopulateNonLeaderDatastore",
    "dataLayer",
    "prepareDataPlugins",
    "enableLegacyMetrics",
];

pub(crate) fn feature_gates(gates: Option<&Node>, report: &mut Report) {
    // Of two settings of one gate, the later wins.
    let gates: BTreeMap<_, _> = list(gates, report, read_gate).into_iter().collect();
    for (gate, (is_on, node)) in gates {
        if gate != FLOW_CONTROL {
            report.warn(node, format!("the gate `{gate}` has no effect"));
        } else if is_on {
            report.error(node, format!("the gate `{gate}` is not supported; switch it off"));
        }
    }
}

/// Reads `name` or `name=BOOL`.
fn read_gate<'a>(node: &'a Node, report: &mut Report) -> Option<(&'static str, (bool, &'a Node))> {
    let text: String = report.ok(node.deserialize())?;
    let (name, value) = text.split_once('=').unwrap_or((&text, "true"));
    let Some(gate) = GATES.into_iter().find(|gate| *gate == name.trim()) else {
        report.error(node, unknown_name("gate", name, &GATES));
        return None;
    };
    let is_on = match value.trim().to_ascii_lowercase().as_str() {
        "true" | "t" | "1" => true,
        "false" | "f" | "0" => false,
        _ => {
            report.error(node, format!("expected `{gate}=true` or `{gate}=false`"));
            return None;
        }
    };
    Some((gate, (is_on, node)))
}

pub(crate) fn flow_control(sections: [Option<&Node>; 2], report: &mut Report) {
    for section in sections.into_iter().flatten() {
        report.warn(section, "this section has no effect, since flow control is not supported");
    }
}

pub(crate) fn replica_syncing(
    peer_discovery: Option<&Node>,
    syncer: Option<&Node>,
    interval: Option<&Node>,
    report: &mut Report,
) {
    if let Some(node) = peer_discovery {
        report.error(node, "peer discovery is not supported");
    }
    if let Some(name) = optional_name(syncer, report) {
        report.error(name.node, "syncing across replicas is not supported");
    }
    if let Some(node) = interval {
        report.ok(node.deserialize::<GoDuration>());
        report.warn(node, "this has no effect, since syncing across replicas is not supported");
    }
}
