//! The `featureGates` list.

use std::collections::BTreeMap;
use std::str::FromStr;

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

/// The setting of one gate, written `NAME` or `NAME=BOOL`.
#[derive(Clone, Copy, Debug)]
pub struct FeatureGate {
    name: &'static str,
    is_on: bool,
}

impl FromStr for FeatureGate {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, value) = text.split_once('=').unwrap_or((text, "true"));
        let known = GATES.into_iter().find(|gate| *gate == name.trim());
        let name = known.ok_or_else(|| unknown_name("gate", name, &GATES))?;
        let is_on = match value.trim().to_ascii_lowercase().as_str() {
            "true" | "t" | "1" => true,
            "false" | "f" | "0" => false,
            _ => return Err(format!("expected `{name}=true` or `{name}=false`")),
        };
        Ok(Self { name, is_on })
    }
}

/// What switches flow control on, if anything does: an item of `listed`, or `root` for one of the
/// `overrides`. No other gate has an effect.
pub(crate) fn flow_control<'a>(
    root: &'a Node,
    listed: Option<&'a Node>,
    overrides: &[FeatureGate],
    report: &mut Report,
) -> Option<&'a Node> {
    let all = list(listed, report, read_gate).into_iter();
    let all = all.chain(overrides.iter().map(|&gate| (gate, root)));
    // Of two settings of one gate, the later wins.
    let mut gates: BTreeMap<_, _> =
        all.map(|(gate, node)| (gate.name, (gate.is_on, node))).collect();
    let flow_control = gates.remove(FLOW_CONTROL);
    for (gate, (_, node)) in gates {
        report.warn(node, format!("the gate `{gate}` has no effect"));
    }
    flow_control.and_then(|(is_on, node)| is_on.then_some(node))
}

fn read_gate<'a>(node: &'a Node, report: &mut Report) -> Option<(FeatureGate, &'a Node)> {
    let text: String = report.ok(node.deserialize())?;
    let gate = report.ok(text.parse().map_err(|cause: String| node.error(cause)))?;
    Some((gate, node))
}
