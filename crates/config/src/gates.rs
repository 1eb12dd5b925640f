//! The `featureGates` list.

use std::collections::BTreeMap;

use warmlane_yaml::{Node, unknown_name};

use crate::fields::list;
use crate::problem::Report;

const FLOW_CONTROL: &str = "flowControl";
const GATES: [&str; 5] = [
    FLOW_CONTROL,
    "haPopulateNonLeaderDatastore",
    "dataLayer",
    "prepareDataPlugins",
    "enableLegacyMetrics",
];

/// The item that switches flow control on, if one does. No other gate has an effect.
pub(crate) fn flow_control<'a>(gates: Option<&'a Node>, report: &mut Report) -> Option<&'a Node> {
    // Of two settings of one gate, the later wins.
    let mut gates: BTreeMap<_, _> = list(gates, report, read_gate).into_iter().collect();
    let flow_control = gates.remove(FLOW_CONTROL);
    for (gate, (_, node)) in gates {
        report.warn(node, format!("the gate `{gate}` has no effect"));
    }
    flow_control.and_then(|(is_on, node)| is_on.then_some(node))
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
